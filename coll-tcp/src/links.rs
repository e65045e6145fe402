//! [`Tcp`] as its owner sees it: connections, leaving, sleeping and counters.

use std::collections::VecDeque;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::{io, mem, process};

use coll_core::{Link, Progress};

use crate::peer::{Common, Peer, transport};
use crate::readiness::{Readiness, Watch};
use crate::socket::explain;
use crate::{Counters, Traffic};

/// Up to this many connections are read in turn, without asking the kernel which are ready.
const FEW: usize = 3;
/// After this many arrivals with no sleep, a few connections leave the poll set.
const WAKEFUL: u32 = 64;

/// The out-of-band messages between backends: "take all that I have sent, for I am leaving", and "I
/// have taken so many bytes in all", which that number follows.
const HURRY: &[u8] = b"h";
const TAKEN: &[u8] = b"t";

/// One rank's TCP links. Its owner must carry out its [requests](Self::has_requests), close the
/// link of a peer that is gone, and [`drain`](Self::drain) it before it is dropped.
pub struct Tcp {
    pub(crate) peers: Vec<Option<Box<Peer>>>,
    pub(crate) common: Common,
    /// The links that have a connection, or have lost it and are not closed yet.
    pub(crate) live: Vec<Link>,
    /// The links that may have something to do, each once.
    pub(crate) queue: VecDeque<Link>,
    /// The links that wait for the clock.
    pub(crate) ending: Vec<Link>,
    pub(crate) readiness: Readiness,
    /// Whether the live links are in the poll set.
    is_polled: bool,
    pub(crate) arrivals_awake: u32,
    /// How many links have been served since the others were looked at.
    pub(crate) turns: usize,
    dials: Vec<Link>,
    out_of_band: Vec<(Link, Vec<u8>)>,
    connections: u64,
    process_id: u32,
}

// SAFETY: the raw pointers are into buffers that the engine has posted, which no thread owns.
unsafe impl Send for Tcp {}

impl Tcp {
    /// The backend of one of `size` ranks.
    ///
    /// # Errors
    /// If there are no descriptors for its poll set.
    pub fn new(size: usize) -> io::Result<Self> {
        Ok(Self {
            peers: (0..size).map(|_| None).collect(),
            common: Common::default(),
            live: Vec::new(),
            queue: VecDeque::new(),
            ending: Vec::new(),
            readiness: Readiness::new()?,
            is_polled: false,
            arrivals_awake: 0,
            turns: 0,
            dials: Vec::new(),
            out_of_band: Vec::new(),
            connections: 0,
            process_id: process::id(),
        })
    }

    /// Whether there are dials or out-of-band messages to take.
    #[inline]
    pub fn has_requests(&self) -> bool {
        !self.dials.is_empty() || !self.out_of_band.is_empty()
    }

    /// The links that have come to need their one connection, whose ends must go to
    /// [`connected`](Self::connected) on both ranks. Both may ask at once.
    pub fn take_dials(&mut self) -> Vec<Link> {
        mem::take(&mut self.dials)
    }

    /// What must reach the peers' [`hear`](Self::hear), even while those make no calls.
    pub fn take_letters(&mut self) -> Vec<(Link, Vec<u8>)> {
        mem::take(&mut self.out_of_band)
    }

    /// Takes a link's connection, which must be non-blocking and [tuned](crate::socket::tune), or
    /// the reason why there is none. A thread that sleeps on the watch must be woken afterwards.
    pub fn connected(&mut self, link: Link, stream: Result<TcpStream, String>) {
        let peer = self.peers[link.index()].get_or_insert_with(|| Box::new(Peer::new(link)));
        if !peer.is_connecting() {
            return;
        }
        self.live.push(link);
        match stream {
            Ok(stream) => {
                peer.open(stream);
                self.connections += 1;
            }
            Err(why) => peer.cut(&mut self.common, transport(format!("cannot connect to {why}"))),
        }
        if self.is_polled {
            self.add_to_poll_set(link);
        }
        self.enqueue(link);
    }

    /// Takes in a peer's out-of-band message. A thread that sleeps on the watch must be woken
    /// afterwards.
    pub fn hear(&mut self, from: Link, message: &[u8]) {
        let peer = self.peers.get_mut(from.index()).and_then(Option::as_mut);
        if message == HURRY {
            let taken = peer.map_or(0, |peer| peer.hoard());
            self.enqueue(from);
            self.out_of_band.push((from, [TAKEN, &taken.to_le_bytes()].concat()));
        } else if let Some(peer) = peer {
            let taken = message.strip_prefix(TAKEN).and_then(|number| number.try_into().ok());
            (peer.is_hurried, peer.taken) = (false, taken.map_or(0, u64::from_le_bytes));
        }
    }

    /// Call this between polls until it answers `Complete`. From then on, dropping the backend
    /// loses nothing that was sent.
    ///
    /// A closed socket is reset by whatever it had not read or is sent later, and that destroys
    /// what it had not delivered. So this waits until the peers' kernels have it all. A peer need
    /// make no call for that: it is asked out of band to make room. Where the kernel does not tell
    /// what it holds, this waits for the peer's word that it has it all, or for the end of its stream.
    pub fn drain(&mut self) -> Progress {
        let mut progress = Progress::Complete;
        for &link in &self.live {
            let Some(peer) = &mut self.peers[link.index()] else { continue };
            if peer.could_lose_bytes() {
                progress = Progress::Started;
                if !mem::replace(&mut peer.is_hurried, true) {
                    self.out_of_band.push((link, HURRY.into()));
                }
            }
        }
        progress
    }

    /// What a rank sleeps on.
    pub fn watch(&self) -> Arc<Watch> {
        Arc::clone(&self.readiness.watch)
    }

    /// What has crossed one link.
    pub fn traffic(&self, link: Link) -> Traffic {
        self.peers[link.index()].as_ref().map(|peer| peer.traffic).unwrap_or_default()
    }

    /// What it has done so far.
    pub fn counters(&self) -> Counters {
        let sum = |count: fn(&Traffic) -> u64| {
            self.peers.iter().flatten().map(|peer| count(&peer.traffic)).sum()
        };
        let traffic = Traffic {
            bytes_sent: sum(|it| it.bytes_sent),
            bytes_received: sum(|it| it.bytes_received),
            messages_sent: sum(|it| it.messages_sent),
            messages_received: sum(|it| it.messages_received),
            writes: sum(|it| it.writes),
            reads: sum(|it| it.reads),
        };
        let (connections, bytes_spilled) = (self.connections, self.common.unexpected.spilled);
        Counters { traffic, connections, bytes_spilled }
    }

    #[cold]
    pub(crate) fn ask_for(&mut self, link: Link) {
        self.peers[link.index()] = Some(Box::new(Peer::new(link)));
        self.dials.push(link);
    }

    #[inline]
    pub(crate) fn enqueue(&mut self, link: Link) {
        enqueue(&mut self.peers, &mut self.queue, link);
    }

    /// Queues the links that may have something to do.
    #[inline]
    pub(crate) fn survey(&mut self, is_armed: bool) {
        let is_few = self.live.len() <= FEW;
        if is_armed {
            self.arrivals_awake = 0;
        }
        // Another thread may be asleep, but the arrivals that end the watch have woken it.
        let is_watched = is_armed || (self.is_polled && self.arrivals_awake < WAKEFUL);
        if self.is_polled != (is_watched || !is_few) {
            self.switch_poll_set();
        }
        let Self { peers, queue, .. } = self;
        if is_armed || !is_few {
            self.readiness.harvest().for_each(|link| enqueue(peers, queue, link));
        }
        let always = if is_few { &self.live } else { &self.ending };
        always.iter().for_each(|&link| enqueue(peers, queue, link));
        self.turns = 0;
    }

    #[cold]
    fn switch_poll_set(&mut self) {
        self.is_polled = !self.is_polled;
        for link in self.live.clone() {
            if self.is_polled {
                self.add_to_poll_set(link);
            } else if let Some(stream) =
                self.peers[link.index()].as_ref().and_then(|it| it.stream.as_ref())
            {
                self.readiness.remove(stream);
            }
        }
    }

    fn add_to_poll_set(&mut self, link: Link) {
        let Some(peer) = &mut self.peers[link.index()] else { return };
        if let Some(Err(error)) = peer.stream.as_ref().map(|it| self.readiness.add(link, it)) {
            let why = format!("cannot poll its connection: {}", explain(&error));
            peer.fail(&mut self.common, transport(why));
        }
    }
}

#[inline]
fn enqueue(peers: &mut [Option<Box<Peer>>], queue: &mut VecDeque<Link>, link: Link) {
    if let Some(Some(peer)) = peers.get_mut(link.index())
        && !mem::replace(&mut peer.is_queued, true)
    {
        queue.push_back(link);
    }
}

impl Drop for Tcp {
    /// Ends each stream, even if a forked child holds a copy. Such a child leaves them alone.
    fn drop(&mut self) {
        if process::id() == self.process_id {
            for stream in self.peers.iter().flatten().filter_map(|peer| peer.stream.as_ref()) {
                let _ = stream.shutdown(Shutdown::Write);
            }
        }
    }
}
