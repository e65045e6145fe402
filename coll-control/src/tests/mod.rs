//! Ranks on real loopback sockets, and peers that the tests play themselves.

mod delivery;
mod dialling;
mod processes;
mod properties;
mod strangers;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use bytemuck::{Pod, bytes_of, bytes_of_mut};

use super::handshake::{Greeting, Identity, Proof, Purpose};
use super::{
    Addresses, Control, Departure, Event, Listener, MAX_NOTICE, Outbox, Secret, frame, handshake,
};

const SECRET: Secret = [7; 32];
/// Only a failing test waits this long.
const LONG: Duration = Duration::from_secs(30);
/// How long a test watches for something that must not happen.
const A_WHILE: Duration = Duration::from_millis(200);

struct Rank {
    control: Control,
    events: Receiver<Event>,
}

impl Rank {
    fn start(listener: Listener, rank: usize, addresses: &[SocketAddr]) -> Self {
        Self::with_secret(listener, rank, addresses, SECRET)
    }

    fn with_secret(listener: Listener, rank: usize, all: &[SocketAddr], secret: Secret) -> Self {
        Self::among(listener, rank, one_each(all), secret)
    }

    fn among(listener: Listener, rank: usize, all: Vec<Addresses>, secret: Secret) -> Self {
        let (sender, events) = mpsc::channel();
        let handler = move |event, _: &Outbox| drop(sender.send(event));
        Self { control: Control::start(listener, rank, all, secret, handler).unwrap(), events }
    }

    fn send(&self, to: usize, bytes: &[u8]) {
        self.control.outbox().send(to, bytes.into());
    }

    #[track_caller]
    fn hears(&self, from: usize, bytes: &[u8]) {
        assert_eq!(self.events.recv_timeout(LONG), Ok(Event::Notice { from, bytes: bytes.into() }));
    }

    #[track_caller]
    fn loses(&self, rank: usize, how: Departure) {
        assert_eq!(
            self.events.recv_timeout(LONG),
            Ok(Event::Gone { rank, how, failures: String::new() })
        );
    }

    #[track_caller]
    fn hears_nothing(&self) {
        assert_eq!(self.events.recv_timeout(A_WHILE).ok(), None);
    }
}

/// The two ends of a connection.
pub(super) fn pair() -> [TcpStream; 2] {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    [dialled, listener.accept().unwrap().0]
}

fn one_each(addresses: &[SocketAddr]) -> Vec<Addresses> {
    addresses.iter().map(|&address| [address].into_iter().collect()).collect()
}

fn listeners<const N: usize>() -> ([Listener; N], [SocketAddr; N]) {
    let listeners = [(); N].map(|()| Listener::bind().unwrap());
    let addresses = listeners.each_ref().map(|it| it.addresses().iter().next().unwrap());
    (listeners, addresses)
}

fn job<const N: usize>() -> ([Rank; N], [SocketAddr; N]) {
    let (listeners, addresses) = listeners();
    let mut ranks = 0..;
    (listeners.map(|it| Rank::start(it, ranks.next().unwrap(), &addresses)), addresses)
}

/// Rank 0, its address, and the listener of a rank 1 that the test plays.
fn rank_and_puppet() -> (Rank, SocketAddr, TcpListener) {
    let ([listener], [address]) = listeners();
    let puppet = TcpListener::bind((address.ip(), 0)).unwrap();
    (Rank::start(listener, 0, &[address, puppet.local_addr().unwrap()]), address, puppet)
}

/// A connection whose every byte the test chooses.
struct Wire(TcpStream);

impl Wire {
    const ME: Identity = Identity { rank: 1, secret: SECRET };

    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(LONG)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).unwrap())
    }

    fn accept(listener: &TcpListener) -> Self {
        Self::new(listener.accept().unwrap().0)
    }

    fn introduce(mut self) -> Self {
        let greeting = self.read();
        let hello = Self::ME.hello(&greeting, (0, Purpose::Notices), [1; 16]);
        self.write(bytes_of(&hello));
        assert!(Self::ME.is_welcome(&greeting, &hello, &self.read::<Proof>()));
        self
    }

    fn welcome(mut self) -> Self {
        let greeting = Greeting::new([2; 16]);
        self.write(bytes_of(&greeting));
        let (.., proof) = Self::ME.welcome(&greeting, &self.read()).unwrap();
        self.write(&proof);
        self
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    fn read<T: Pod>(&mut self) -> T {
        let mut message = T::zeroed();
        self.0.read_exact(bytes_of_mut(&mut message)).unwrap();
        message
    }

    fn send(&mut self, notice: &[u8]) {
        self.write(&[&(notice.len() as u32).to_le_bytes(), notice].concat());
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut notice = vec![0; u32::from_le_bytes(self.read()) as usize];
        self.0.read_exact(&mut notice).unwrap();
        notice
    }

    #[track_caller]
    fn expect_hang_up(mut self) {
        if let Err(error) = self.0.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
    }
}
