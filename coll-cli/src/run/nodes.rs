//! The launchers of a job on several nodes: how they meet, and what they tell each other.
//!
//! Node 0's launcher *leads*: it hears of every rank's end, ends the job after a failure, and gives
//! the verdict. The others follow it.

use std::fmt;
use std::io::{self, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use coll_boot::launch::{Place, meet_launchers};
use coll_boot::{JobKey, Settings, times};
use serde::{Deserialize, Serialize};

use crate::failure::{FAILED, Failure, REFUSED, Result};

#[derive(clap::Args)]
#[group(id = "several")]
#[command(next_help_heading = "Several hosts")]
pub(crate) struct Options {
    /// How many launchers make the job, one on each host
    #[arg(long, value_name = "N", value_parser = super::parse_ranks)]
    #[arg(value_hint = clap::ValueHint::Other, requires_all = ["node_rank", "root"])]
    nodes: Option<usize>,
    /// Which of them this is, from 0
    #[arg(long, value_name = "K", requires = "nodes", value_hint = clap::ValueHint::Other)]
    node_rank: Option<usize>,
    /// Where node 0 listens, and the others find it
    #[arg(long, value_name = "HOST:PORT", requires = "nodes", value_parser = parse_root)]
    #[arg(value_hint = clap::ValueHint::Other)]
    root: Option<String>,
}

impl Options {
    /// How many this launcher needs for the others: two for each, and node 0 more while they arrive.
    pub(super) fn descriptors(&self) -> usize {
        match (self.nodes, self.node_rank) {
            (Some(nodes @ 2..), Some(0)) => nodes.saturating_mul(2).saturating_add(96).min(1 << 20),
            (Some(2..), _) => 2,
            _ => 0,
        }
    }
}

fn parse_root(text: &str) -> coll::Result<String> {
    coll_boot::launch::check_root(text).map(|()| text.into())
}

/// JSON on the wire. Ranks are those of the whole job.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// A follower's first.
    Hello {
        version: String,
        host: String,
        ranks: usize,
    },
    /// The leader's answer.
    Welcome {
        host: String,
        first_rank: usize,
        size: usize,
    },
    Started {
        processes: Vec<u32>,
    },
    /// Each rank with its wait status, and all the blame that the node's ranks have reported.
    Exited {
        ends: Vec<(usize, i32)>,
        blame: Vec<(usize, usize)>,
    },
    /// From the leader, for the follower's ranks.
    Signal(i32),
    /// From a follower that is about to kill its ranks after a second interrupt.
    Interrupted,
    /// From a follower, that the job must end. From the leader, that it has; status 0 is success.
    End {
        status: u8,
        message: String,
    },
}

impl Message {
    pub(super) fn end(failure: Option<&Failure>) -> Self {
        let (status, message) = failure.map_or((0, ""), |it| (it.status, &it.message));
        Self::End { status, message: message.into() }
    }
}

/// Why another node's launcher is heard no more.
#[derive(Clone, Copy)]
pub(super) enum Loss {
    Closed,
    Silent,
    /// It has not confirmed that its ranks were killed.
    Unresponsive,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "it has exited or was killed",
            Self::Silent => "its host has stopped answering",
            Self::Unresponsive => "it is stopped, or its host has stopped answering",
        })
    }
}

/// How a verdict names a node.
fn name(node: usize, host: &str) -> String {
    format!("node {node} (host {host})")
}

/// Another node's launcher.
pub(super) struct Peer {
    pub(super) node: usize,
    pub(super) host: String,
    /// Empty for the leader, whose ranks no follower knows.
    pub(super) ranks: Range<usize>,
    stream: TcpStream,
    reader: Option<BufReader<TcpStream>>,
    /// The system tells only once that a connection has timed out, and may tell a write. This is
    /// locked during each write, so that a reader which then finds the end learns of it.
    has_timed_out: Arc<Mutex<bool>>,
}

impl Peer {
    fn new(node: usize, stream: TcpStream, host_timeout: Duration) -> io::Result<Self> {
        coll_tcp::socket::tune(&stream, host_timeout);
        // Keepalive rests while bytes are under way. These few never fill a window.
        #[cfg(target_os = "linux")]
        rustix::net::sockopt::set_tcp_user_timeout(&stream, host_timeout.as_millis() as u32)?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(host_timeout))?;
        stream.set_write_timeout(Some(host_timeout))?;
        let reader = Some(BufReader::new(stream.try_clone()?));
        let has_timed_out = Arc::default();
        Ok(Self { node, host: String::new(), ranks: 0..0, stream, reader, has_timed_out })
    }

    pub(super) fn name(&self) -> String {
        name(self.node, &self.host)
    }

    /// A connection that has broken shows when it is read.
    pub(super) fn send(&self, message: &Message) {
        let bytes = serde_json::to_vec(message).expect("a message is plain data");
        let mut has_timed_out = self.has_timed_out.lock().expect("nothing panics with it");
        let written = (&self.stream).write_all(&bytes);
        *has_timed_out |= written.is_err_and(|error| is_silence(&error));
    }

    fn receive(&mut self) -> Option<Message> {
        read(self.reader.as_mut()?).ok()
    }

    /// All that it says from now on, and last why it has gone.
    pub(super) fn messages(&mut self) -> impl Iterator<Item = Heard> + Send + use<> {
        let _ = self.stream.set_read_timeout(None);
        let (mut reader, has_timed_out) = (self.reader.take(), self.has_timed_out.clone());
        std::iter::from_fn(move || {
            Some(read(reader.as_mut()?).map_err(|loss| {
                reader = None;
                if has_timed_out.lock().is_ok_and(|it| *it) { Loss::Silent } else { loss }
            }))
        })
    }
}

pub(super) type Heard = Result<Message, Loss>;

fn read(reader: &mut BufReader<TcpStream>) -> Heard {
    let mut json = serde_json::Deserializer::from_reader(reader);
    Message::deserialize(&mut json)
        .map_err(|error| if is_silence(&error.into()) { Loss::Silent } else { Loss::Closed })
}

fn is_silence(error: &io::Error) -> bool {
    // A socket's own time limit gives `WouldBlock`.
    error.kind() == ErrorKind::WouldBlock || coll_control::is_silence(error)
}

/// This launcher's place among several.
pub(super) struct Nodes {
    pub(super) node: usize,
    pub(super) root: String,
    pub(super) first_rank: usize,
    pub(super) size: usize,
    /// The followers, or the leader.
    pub(super) peers: Vec<Peer>,
}

/// Waits for the other launchers, if there are any. This one has `ranks` ranks.
pub(super) fn meet(options: &Options, ranks: usize) -> Result<Option<Nodes>> {
    let Options { nodes: Some(size), node_rank: Some(node), root: Some(root) } = options else {
        return Ok(None);
    };
    let place = Place { rank: *node, size: *size };
    if node >= size {
        let why = format!("--node-rank is {node}, but with --nodes {size} it must be below {size}");
        return Err(Failure::new(REFUSED, why));
    }
    if *size == 1 {
        return Ok(None);
    }
    let all = coll::Config::from_env()?.settings();
    let time = |name| times::parse_limit(&all.iter().find(|it| it.name == name)?.value).ok()?;
    let key = std::env::var_os("COLL_JOB_KEY").unwrap_or_default();
    let mut settings =
        Settings { job_key: JobKey::parse(key.to_string_lossy().trim())?, ..Settings::default() };
    settings.start_timeout = time("COLL_START_TIMEOUT").unwrap_or(settings.start_timeout);
    let host_timeout = time("COLL_HOST_TIMEOUT").unwrap_or(coll_tcp::socket::HOST_TIMEOUT);

    let streams = meet_launchers(place, root, &settings, time("COLL_WARN_AFTER"))?;
    let peers = (usize::from(*node == 0)..).zip(streams);
    let peers = peers.map(|(node, stream)| Peer::new(node, stream, host_timeout));
    let peers = peers.collect::<io::Result<_>>().map_err(|error| {
        Failure::new(FAILED, super::start::explain("a job on several nodes", &error))
    })?;
    let mut nodes = Nodes { node: *node, root: root.clone(), first_rank: 0, size: ranks, peers };
    match node {
        0 => nodes.number_all_ranks().inspect_err(|failure| nodes.tell(Some(failure)))?,
        _ => nodes.ask_for_ranks()?,
    }
    Ok(Some(nodes))
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

impl Nodes {
    pub(super) fn name(&self) -> String {
        name(self.node, &coll_boot::host_name())
    }

    /// Says how this launcher ends. A signal needs no message here, but does on the other hosts.
    pub(super) fn tell(&self, failure: Option<&Failure>) {
        let by_signal = failure.filter(|it| it.message.is_empty()).and_then(|it| {
            let signal = signal_hook::low_level::signal_name(i32::from(it.status) - 128)?;
            let why = format!("the launcher of {} was ended by {signal}", self.name());
            Some(Failure::new(it.status, why))
        });
        let end = Message::end(by_signal.as_ref().or(failure));
        self.peers.iter().for_each(|peer| peer.send(&end));
    }

    fn number_all_ranks(&mut self) -> Result<()> {
        for peer in &mut self.peers {
            let node = peer.node;
            let Some(Message::Hello { version, host, ranks }) = peer.receive() else {
                return Err(lost_at_the_start(node));
            };
            if version != VERSION {
                let why = format!("node {node} has coll {version:?}, but node 0 has {VERSION:?}");
                return Err(Failure::new(FAILED, why));
            }
            (peer.host, peer.ranks) = (host, self.size..self.size.saturating_add(ranks));
            self.size = peer.ranks.end;
        }
        coll::launch::Job::new(self.size)?;
        for peer in &self.peers {
            let host = coll_boot::host_name();
            peer.send(&Message::Welcome { host, first_rank: peer.ranks.start, size: self.size });
        }
        Ok(())
    }

    fn ask_for_ranks(&mut self) -> Result<()> {
        let (version, host) = (VERSION.into(), coll_boot::host_name());
        self.peers[0].send(&Message::Hello { version, host, ranks: self.size });
        match self.peers[0].receive() {
            Some(Message::Welcome { host, first_rank, size }) => {
                (self.peers[0].host, self.first_rank, self.size) = (host, first_rank, size);
                Ok(())
            }
            Some(Message::End { status, message }) => Err(Failure::new(status, message)),
            _ => Err(lost_at_the_start(0)),
        }
    }
}

fn lost_at_the_start(node: usize) -> Failure {
    Failure::new(FAILED, format!("lost the launcher of node {node} before the ranks had started"))
}
