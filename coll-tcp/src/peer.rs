//! One link: its connection, its two halves, and how it ends.
//!
//! Two things tell of a peer's going, in either order: the end of its stream, and the engine's
//! `close`. A link waits for both. The first follows the last message, and the second the reason.

use std::collections::VecDeque;
use std::io::{self, ErrorKind::UnexpectedEof};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use coll_core::backend::{Event, Incoming, Outgoing, Posted, Tag, Work};
use coll_core::{Error, ErrorKind, Link};

use crate::input::{Fault, Input, Step};
use crate::output::Output;
use crate::socket::{Backlog, try_holds};
use crate::unexpected::Unexpected;
use crate::wire::Wire;
use crate::{MAX_PAYLOAD, Traffic};

/// How long one sign of a peer's going waits for the other, with nothing arriving.
const GRACE: Duration = Duration::from_secs(2);

/// What all links share.
#[derive(Default)]
pub(crate) struct Common {
    pub(crate) events: VecDeque<Event>,
    pub(crate) unexpected: Unexpected,
}

impl Common {
    pub(crate) fn finish(&mut self, link: Link, tag: Tag, work: Work, delivered: bool) {
        self.events.push_back(Event::Finished { link, tag, work, delivered });
    }
}

enum Phase {
    /// A connection has been asked for.
    Connecting,
    Open,
    /// A write has failed for this reason, and the stream has been quiet since then. What the peer
    /// had sent can still be read.
    Mute(Instant, Error),
    /// The engine has closed the link, and the stream has been quiet since then.
    Leaving(Instant),
    /// The stream ended then, and this is the reason unless the engine gives a better one.
    Cut(Instant, Error),
    Closed,
}

pub(crate) struct Peer {
    link: Link,
    phase: Phase,
    pub(crate) stream: Option<TcpStream>,
    pub(crate) input: Input,
    output: Output,
    pub(crate) traffic: Traffic,
    /// It is in the backend's queue of links to serve.
    pub(crate) is_queued: bool,
    /// It has been asked to take what we have sent, and has not answered.
    pub(crate) is_hurried: bool,
    /// How many of our bytes it had read when it last answered.
    pub(crate) taken: u64,
}

pub(crate) enum Served {
    /// There is nothing to do until its socket changes.
    Idle,
    Busy,
    Arrived(Incoming),
}

impl Peer {
    pub(crate) fn new(link: Link) -> Self {
        Self {
            link,
            phase: Phase::Connecting,
            stream: None,
            input: Input::default(),
            output: Output::default(),
            traffic: Traffic::default(),
            is_queued: false,
            is_hurried: false,
            taken: 0,
        }
    }

    pub(crate) fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Connecting)
    }

    /// Whether closing now might destroy bytes that the peer still wants.
    pub(crate) fn could_lose_bytes(&self) -> bool {
        let (Phase::Open, Some(stream)) = (&self.phase, &self.stream) else { return false };
        try_holds(stream, Backlog::Unacknowledged).unwrap_or(self.taken < self.traffic.bytes_sent)
    }

    /// Whether only the clock may end it.
    pub(crate) fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Mute(..) | Phase::Leaving(_) | Phase::Cut(..))
    }

    pub(crate) fn open(&mut self, stream: TcpStream) {
        (self.phase, self.stream) = (Phase::Open, Some(stream));
    }

    /// # Safety
    /// As for [`Backend::post`](coll_core::Backend::post).
    #[inline]
    pub(crate) unsafe fn post(&mut self, common: &mut Common, message: &Outgoing) -> Posted {
        let (Phase::Open, Some(stream)) = (&self.phase, &self.stream) else {
            return Posted::Refused;
        };
        if message.len > MAX_PAYLOAD {
            self.fail(common, too_long(message.len));
            return Posted::Refused;
        }
        let wire = &mut Wire { stream, traffic: &mut self.traffic };
        // SAFETY: the caller's promise is passed on.
        let posted = unsafe { self.output.post(wire, message) };
        let posted = posted.inspect_err(|it| self.fall_mute(common, it)).unwrap_or(Posted::Refused);
        self.traffic.messages_sent += u64::from(posted != Posted::Refused);
        posted
    }

    /// Writes once, and reads up to the next thing to report.
    #[inline]
    pub(crate) fn serve(&mut self, common: &mut Common) -> Served {
        let has_room = !self.output.is_empty() && self.write(common);
        let Some(stream) = &self.stream else { return self.await_end(common, false) };
        let (link, before) = (self.link, self.traffic.reads);
        let wire = &mut Wire { stream, traffic: &mut self.traffic };
        match self.input.next(wire, &mut common.unexpected) {
            Ok(Step::Message { header, len, place, token }) => {
                self.traffic.messages_received += 1;
                self.note_life();
                return Served::Arrived(Incoming { link, header, len, place, token });
            }
            Ok(Step::Fetched(tag)) => {
                self.note_life();
                common.finish(link, tag, Work::Fetch, true);
            }
            Ok(Step::Dry) if has_room => {}
            Ok(Step::Dry) => return self.await_end(common, self.traffic.reads != before),
            Err(Fault::Ended(error)) => self.cut(common, ended(&error)),
            Err(Fault::TooLong(len)) => self.fail(common, too_long(len)),
            Err(Fault::NoMemory(len)) => {
                self.fail(common, transport(format!("there is no memory for its {len} bytes")));
            }
        }
        Served::Busy
    }

    /// Says whether more can be written at once.
    #[inline(never)]
    fn write(&mut self, common: &mut Common) -> bool {
        let (Some(stream), link) = (&self.stream, self.link) else { return false };
        let wire = &mut Wire { stream, traffic: &mut self.traffic };
        let written = self.output.write(wire, |tag| common.finish(link, tag, Work::Loan, true));
        written.inspect_err(|it| self.fall_mute(common, it)).unwrap_or(false)
            && !self.output.is_empty()
    }

    #[inline]
    fn note_life(&mut self) {
        if let Phase::Mute(since, _) | Phase::Leaving(since) = &mut self.phase {
            *since = Instant::now();
        }
    }

    #[inline]
    fn await_end(&mut self, common: &mut Common, has_read: bool) -> Served {
        match &self.phase {
            Phase::Mute(..) | Phase::Leaving(_) if has_read => self.note_life(),
            Phase::Leaving(since) if since.elapsed() >= GRACE => self.end(common, None),
            Phase::Mute(since, cause) | Phase::Cut(since, cause) if since.elapsed() >= GRACE => {
                self.fail(common, cause.clone())
            }
            _ => {}
        }
        Served::Idle
    }

    pub(crate) fn has_tasks(&self) -> bool {
        !self.output.is_empty() || self.input.fetch().is_some()
    }

    pub(crate) fn cancel(&mut self, common: &mut Common, tag: Tag) {
        (0..self.output.cancel(tag)).for_each(|_| common.finish(self.link, tag, Work::Loan, false));
        if self.input.fetch() == Some(tag) {
            self.input.skip_body();
            common.finish(self.link, tag, Work::Fetch, false);
        }
    }

    /// Empties the kernel's buffer, so that the peer's can follow, and acknowledges at once. Says
    /// how many bytes have been read in all.
    pub(crate) fn hoard(&mut self) -> u64 {
        let Some(stream) = &self.stream else { return self.traffic.bytes_received };
        self.input.hoard(&mut Wire { stream, traffic: &mut self.traffic });
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(stream).set_tcp_quickack(true);
        self.traffic.bytes_received
    }

    /// The engine says that the peer is gone.
    pub(crate) fn close(&mut self, common: &mut Common) {
        match self.phase {
            Phase::Open | Phase::Mute(..) => {
                self.abandon_output(common);
                self.phase = Phase::Leaving(Instant::now());
            }
            Phase::Connecting | Phase::Cut(..) => self.end(common, None),
            Phase::Leaving(_) | Phase::Closed => {}
        }
    }

    /// The stream has ended, or never began.
    pub(crate) fn cut(&mut self, common: &mut Common, cause: Error) {
        let cause = match &self.phase {
            Phase::Leaving(_) => return self.end(common, None),
            Phase::Mute(_, first) => first.clone(),
            _ => cause,
        };
        self.hang_up(common);
        self.phase = Phase::Cut(Instant::now(), cause);
    }

    pub(crate) fn fail(&mut self, common: &mut Common, cause: Error) {
        self.end(common, Some(cause));
    }

    /// The connection may be healthy, so neither end would learn of this by itself.
    #[cold]
    fn fall_mute(&mut self, common: &mut Common, error: &io::Error) {
        self.abandon_output(common);
        self.phase = Phase::Mute(Instant::now(), ended(error));
        let _ = self.stream.as_ref().map(|stream| stream.shutdown(Shutdown::Write));
    }

    #[cold]
    fn abandon_output(&mut self, common: &mut Common) {
        self.output.abandon().for_each(|tag| common.finish(self.link, tag, Work::Loan, false));
    }

    #[cold]
    fn end(&mut self, common: &mut Common, cause: Option<Error>) {
        self.hang_up(common);
        self.phase = Phase::Closed;
        common.events.push_back(Event::Closed(self.link, cause));
    }

    fn hang_up(&mut self, common: &mut Common) {
        self.abandon_output(common);
        if let Some(tag) = self.input.fetch() {
            common.finish(self.link, tag, Work::Fetch, false);
        }
        self.input.skip_body();
        // A forked child's copy of the descriptor would keep the connection open.
        let _ = self.stream.take().map(|stream| stream.shutdown(Shutdown::Write));
    }
}

pub(crate) fn transport(why: String) -> Error {
    Error::new(ErrorKind::Transport, why)
}

fn too_long(len: usize) -> Error {
    transport(format!("a message of {len} bytes is over TCP's limit of {MAX_PAYLOAD}"))
}

fn ended(error: &io::Error) -> Error {
    transport(match error.kind() {
        UnexpectedEof => "its TCP connection has ended".into(),
        _ => format!("its TCP connection has failed: {error}"),
    })
}
