//! Feeds any bytes to a backend, and compares what it reports with a naive parser. The property
//! tests and the fuzzer share this.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::slice;

use coll_core::backend::{Event, Header, Incoming, Place, Posted, Tag, Ticket};
use coll_core::{Backend, Link};
use coll_tcp::{MAX_PAYLOAD, Tcp};

const LINK: Link = Link(1);
const HEAD: usize = 4 + size_of::<Header>();

/// A header, and the payload if all of it is there.
type Frame<'a> = (&'a [u8], Option<&'a [u8]>);

/// Each frame whose head is whole, and whether a huge one follows.
fn parse(mut stream: &[u8]) -> (Vec<Frame<'_>>, bool) {
    let mut frames = Vec::new();
    while let Some((head, rest)) = stream.split_at_checked(HEAD) {
        let len = u32::from_le_bytes(head[..4].try_into().unwrap()) as usize;
        if len > MAX_PAYLOAD {
            return (frames, true);
        }
        frames.push((&head[4..], rest.get(..len)));
        stream = rest.get(len..).unwrap_or_default();
    }
    (frames, false)
}

#[derive(PartialEq)]
enum Fate {
    Announced(u64),
    Fetching,
    Whole,
    Lost,
    GivenUp,
}

struct Message {
    header: Header,
    payload: Vec<u8>,
    fate: Fate,
}

struct Receiver<C> {
    tcp: Tcp,
    choose: C,
    messages: Vec<Message>,
    /// Once the link is closed, whether that was with an error.
    end: Option<bool>,
}

impl<C: FnMut() -> u8> Receiver<C> {
    fn poll(&mut self) {
        while let Some(event) = self.tcp.poll() {
            match event {
                Event::Arrived(message) => self.arrive(&message),
                Event::Finished { tag, delivered, .. } => match &mut self.messages[tag.0].fate {
                    Fate::GivenUp => assert!(!delivered),
                    fate => {
                        assert!(*fate == Fate::Fetching);
                        *fate = if delivered { Fate::Whole } else { Fate::Lost };
                    }
                },
                Event::Closed(_, cause) => assert!(self.end.replace(cause.is_some()).is_none()),
            }
        }
    }

    fn arrive(&mut self, &Incoming { header, len, place, token, .. }: &Incoming) {
        assert!(self.end.is_none());
        if let Place::Passing(data) = place {
            // SAFETY: the payload is there until it is released.
            let payload = unsafe { slice::from_raw_parts(data, len) }.to_vec();
            self.messages.push(Message { header, payload, fate: Fate::Whole });
            return self.tcp.release(LINK, token);
        }
        self.messages.push(Message { header, payload: vec![0; len], fate: Fate::Announced(token) });
        if (self.choose)().is_multiple_of(2) {
            self.fetch(self.messages.len() - 1);
        }
    }

    fn fetch(&mut self, nth: usize) {
        let message = &mut self.messages[nth];
        let Fate::Announced(token) = message.fate else { return };
        let (into, ticket) = (message.payload.as_mut_ptr(), Ticket::new(Tag(nth), false));
        // SAFETY: the payload is as long as was announced, and stays until the backend is dropped.
        let posted = unsafe { self.tcp.fetch(LINK, token, into, ticket) };
        message.fate = if posted == Posted::Complete { Fate::Whole } else { Fate::Fetching };
    }

    /// Does one of the things that an engine or a peer may do between two polls.
    fn meddle(&mut self) {
        let Some(latest) = self.messages.len().checked_sub(1) else { return };
        match ((self.choose)() % 16, &self.messages[latest].fate) {
            (0, &Fate::Announced(token)) => self.tcp.release(LINK, token),
            (0, Fate::Fetching) => self.tcp.cancel(Tag(latest)),
            (1..=3, _) => return self.fetch(latest),
            (4..=5, _) => return self.tcp.hear(LINK, b"h"),
            _ => return,
        }
        self.messages[latest].fate = Fate::GivenUp;
    }
}

/// `choose` decides how the stream is cut, and when each payload is fetched or given up.
pub(crate) fn check(stream: &[u8], choose: impl FnMut() -> u8) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    theirs.set_nonblocking(true).unwrap();
    let mut it = Receiver { tcp: Tcp::new(2).unwrap(), choose, messages: Vec::new(), end: None };
    it.tcp.connected(LINK, Ok(OwnedFd::from(ours).into()));
    let mut rest = stream;
    while !rest.is_empty() && it.end.is_none() {
        let most = usize::from((it.choose)()).pow(1 + u32::from((it.choose)() % 2)) + 1;
        rest = &rest[theirs.write(&rest[..most.min(rest.len())]).unwrap_or(0)..];
        it.meddle();
        it.poll();
    }
    drop(theirs);
    it.tcp.close(LINK);
    it.poll();
    (0..it.messages.len()).for_each(|nth| it.fetch(nth));
    it.poll();

    let (frames, has_huge) = parse(stream);
    assert_eq!(it.end, Some(has_huge));
    let whole = frames.iter().filter(|(_, payload)| payload.is_some()).count();
    assert!((whole..=frames.len()).contains(&it.messages.len()));
    for (message, (header, payload)) in it.messages.iter().zip(frames) {
        assert_eq!(bytemuck::bytes_of(&message.header), header);
        match message.fate {
            Fate::Whole => assert!(payload == Some(&message.payload)),
            Fate::Lost => assert!(payload.is_none()),
            Fate::GivenUp => {}
            Fate::Announced(_) | Fate::Fetching => panic!("a fetch has not ended"),
        }
    }
}
