//! The backend on real loopback connections, with the tests in the engine's place.

mod frames;
mod links;
#[cfg(target_os = "linux")]
mod sandbox;
mod stream;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::slice;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use coll_core::backend::{Event, Header, Incoming, Outgoing, Place, Posted, Tag, Ticket, Work};
use coll_core::{Backend, Link};
use coll_tcp::Tcp;
use coll_tcp::socket::{HOST_TIMEOUT, tune};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Only a failing test waits this long.
const LONG: Duration = Duration::from_secs(60);
/// More than the kernel's buffers take while nobody reads.
const HUGE: usize = 24 << 20;
const HUB: Link = Link(0);
const ONE: Link = Link(1);

/// Rank 0, and that many others which are connected to it.
fn star<const N: usize>() -> (Tcp, [Tcp; N]) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let ready = |stream: TcpStream| {
        stream.set_nonblocking(true).unwrap();
        tune(&stream, HOST_TIMEOUT);
        Ok(stream)
    };
    let mut hub = Tcp::new(N + 1).unwrap();
    let others = std::array::from_fn(|nth| {
        let mut other = Tcp::new(N + 1).unwrap();
        other.connected(HUB, ready(TcpStream::connect(listener.local_addr().unwrap()).unwrap()));
        hub.connected(Link(nth as u32 + 1), ready(listener.accept().unwrap().0));
        other
    });
    (hub, others)
}

/// The payload must outlive a zero-copy send.
fn post(from: &mut Tcp, link: Link, payload: &[u8], tag: usize) -> Posted {
    let (header, ticket) = (Header::zeroed(), Some(Ticket::new(Tag(tag), false)));
    let (data, len) = (payload.as_ptr(), payload.len());
    // SAFETY: each test keeps its payloads until their zero-copy sends have ended.
    unsafe { from.post(&Outgoing::new(link, header, data, len, ticket)) }
}

/// Polls until `tcp` has an event, doing `meanwhile` in between.
fn next_while(tcp: &mut Tcp, mut meanwhile: impl FnMut()) -> Event {
    let start = Instant::now();
    loop {
        if let Some(event) = tcp.poll() {
            return event;
        }
        assert!(start.elapsed() < LONG, "no event comes");
        meanwhile();
        std::thread::sleep(Duration::from_micros(100));
    }
}

fn next(tcp: &mut Tcp) -> Event {
    next_while(tcp, || {})
}

#[track_caller]
fn arrival(event: Event) -> Incoming {
    let Event::Arrived(message) = event else { panic!("{event:?}") };
    message
}

#[track_caller]
fn ending(event: Event) -> (usize, Work, bool) {
    let Event::Finished { tag, work, delivered, .. } = event else { panic!("{event:?}") };
    (tag.0, work, delivered)
}

/// A message's payload, fetched if need be.
fn take(tcp: &mut Tcp, message: Incoming, meanwhile: impl FnMut()) -> Vec<u8> {
    if let Place::Passing(data) = message.place {
        // SAFETY: the payload is there until it is released.
        let payload = unsafe { slice::from_raw_parts(data, message.len) }.to_vec();
        tcp.release(message.link, message.token);
        return payload;
    }
    let (mut payload, ticket) = (vec![0; message.len], Ticket::new(Tag(99), false));
    // SAFETY: there is room, until the fetch has ended.
    let posted = unsafe { tcp.fetch(message.link, message.token, payload.as_mut_ptr(), ticket) };
    if posted == Posted::Started {
        assert_eq!(ending(next_while(tcp, meanwhile)), (99, Work::Fetch, true));
    }
    payload
}

fn receive(tcp: &mut Tcp, mut meanwhile: impl FnMut()) -> Vec<u8> {
    let message = arrival(next_while(tcp, &mut meanwhile));
    take(tcp, message, meanwhile)
}

fn is_readable(tcp: &Tcp, within: Duration) -> bool {
    let (watch, limit) = (tcp.watch(), Timespec::try_from(within).unwrap());
    poll(&mut [PollFd::new(&*watch, PollFlags::IN)], Some(&limit)).unwrap() == 1
}

fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}
