//! The launcher's loop, which gathers an entry from every rank and sends each rank all of them.
//!
//! It never blocks on one rank, so a slow rank cannot delay the news that another has gone.

use std::io::{self, Read};
use std::sync::Arc;

use coll_core::Roster;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitIdStatus};
use socket2::Socket;

use super::BlameLog;
use super::absence::{Deadline, GRACE, name_ranks, still_waiting};
use super::wire::{self, Reply, Request};

/// A rank's socket outlives it if a process that it started holds a copy. So a round that has been
/// quiet for this long asks the kernel about the ranks that it lacks, and looks at the clock.
const EXIT_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// How many missing ranks a message gives the process of.
const MOST_LOCATED: usize = 4;

/// The launcher's end of one rank's socket, which is non-blocking.
#[derive(Debug)]
pub(super) struct Link {
    socket: Socket,
    process: Option<Pid>,
    state: State,
}

#[derive(Debug)]
enum State {
    /// Holds as much of a request as has arrived.
    Reading(Vec<u8>),
    /// Holds the rank's entry until the round ends.
    Joined(Request),
    Replying {
        reply: Arc<[u8]>,
        sent: usize,
    },
}

impl Link {
    pub(super) fn new(socket: Socket, process: Option<Pid>) -> Self {
        Self { socket, process, state: State::Reading(Vec::new()) }
    }

    fn interest(&self) -> Option<PollFlags> {
        match self.state {
            State::Reading(_) => Some(PollFlags::IN),
            State::Joined(..) => None,
            State::Replying { .. } => Some(PollFlags::OUT),
        }
    }

    fn request(&self) -> Option<&Request> {
        match &self.state {
            State::Joined(request) => Some(request),
            _ => None,
        }
    }

    fn has_joined(&self) -> bool {
        self.request().is_some()
    }

    fn is_replying(&self) -> bool {
        matches!(self.state, State::Replying { .. })
    }

    fn has_exited(&self) -> bool {
        // NOWAIT leaves the status for the owner of the `Child`, who may also have taken it already.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.process.is_some_and(|pid| is_exit(rustix::process::waitid(WaitId::Pid(pid), peek)))
    }

    /// Reads or writes until the socket would block, or the rank has joined the round.
    fn advance(&mut self) -> io::Result<()> {
        loop {
            match &mut self.state {
                State::Reading(request) => {
                    let missing = Request::missing(request)?;
                    if missing == 0 {
                        self.state = State::Joined(Request::decode(request));
                    } else if (&self.socket).take(missing as u64).read_to_end(request)? < missing {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                }
                State::Joined(..) => return Ok(()),
                State::Replying { reply, sent } => {
                    *sent += wire::send(&self.socket, &reply[*sent..])?;
                    if *sent == reply.len() {
                        self.state = State::Reading(Vec::new());
                    }
                }
            }
        }
    }
}

/// macOS also reports a process that is only stopped, though it was not asked to.
pub(super) fn is_exit(report: Result<Option<WaitIdStatus>, Errno>) -> bool {
    match report {
        Ok(status) => status.is_some_and(|it| it.exited() || it.killed() || it.dumped()),
        Err(error) => error == Errno::CHILD,
    }
}

struct Server {
    /// By rank; `None` once a rank has gone.
    links: Vec<Option<Link>>,
    /// Why no round can finish any more, and the rank that is to blame. The first cause is kept.
    failure: Option<(String, usize)>,
    /// A round has at most one warning.
    has_warned: bool,
    roster: Roster,
    blame: Option<BlameLog>,
}

/// Serves until every rank has gone.
pub(super) fn serve(links: Vec<Option<Link>>, blame: Option<BlameLog>) {
    serve_while(links, blame, |links| links.iter().any(Option::is_some));
}

/// Serves until rank 0 has gone, and the replies that are under way have been sent, or have had
/// time enough.
pub(super) fn serve_while_rank_0_stays(links: Vec<Option<Link>>) {
    let mut end = None;
    serve_while(links, None, |links| {
        links[0].is_some()
            || (links.iter().flatten().any(Link::is_replying)
                && !end.get_or_insert_with(|| Deadline::after(GRACE)).has_passed())
    });
}

fn serve_while(
    links: Vec<Option<Link>>,
    blame: Option<BlameLog>,
    mut is_needed: impl FnMut(&[Option<Link>]) -> bool,
) {
    let absent = links.iter().position(Option::is_none);
    let failure = absent.map(|rank| (format!("rank {rank} was never started"), rank));
    let mut server = Server { roster: roster(&links), links, failure, has_warned: false, blame };
    while is_needed(&server.links) {
        match server.poll() {
            Ok(ready) if ready.is_empty() => {
                server.drop_exited();
                server.check_deadlines();
                server.check_warnings();
            }
            Ok(ready) => ready.into_iter().for_each(|rank| server.advance(rank)),
            Err(Errno::INTR | Errno::AGAIN) => {}
            // Closing the sockets tells the ranks.
            Err(_) => return,
        }
        server.end_round();
    }
}

/// Knows of no rank unless this process has started them all.
fn roster(links: &[Option<Link>]) -> Roster {
    let process = |link: &Option<Link>| Some(link.as_ref()?.process?.as_raw_pid() as u32);
    crate::local_roster(links.iter().map(process).collect::<Option<Vec<_>>>().unwrap_or_default())
}

impl Server {
    /// Waits for ranks whose sockets are ready.
    fn poll(&self) -> Result<Vec<usize>, Errno> {
        let (ranks, mut sockets): (Vec<_>, Vec<_>) = (self.links.iter().enumerate())
            .filter_map(|(rank, link)| {
                let link = link.as_ref()?;
                Some((rank, PollFd::new(&link.socket, link.interest()?)))
            })
            .unzip();
        let round_is_open =
            self.links.iter().flatten().any(|link| link.has_joined() || link.is_replying());
        rustix::event::poll(&mut sockets, round_is_open.then_some(&EXIT_CHECK))?;
        let ready = ranks.into_iter().zip(sockets).filter(|(_, fd)| !fd.revents().is_empty());
        Ok(ready.map(|(rank, _)| rank).collect())
    }

    fn advance(&mut self, rank: usize) {
        let Some(Err(error)) = self.links[rank].as_mut().map(Link::advance) else { return };
        match error.kind() {
            io::ErrorKind::WouldBlock => {}
            io::ErrorKind::InvalidData => self.lose(rank, &format!("sent the launcher {error}")),
            _ => self.lose(rank, "exited, or closed its socket to the launcher, without joining"),
        }
    }

    fn drop_exited(&mut self) {
        for rank in 0..self.links.len() {
            if self.links[rank].as_ref().is_some_and(|link| !link.has_joined() && link.has_exited())
            {
                self.lose(rank, "exited without joining");
            }
        }
    }

    /// The ranks that the round lacks, in rising order.
    fn late(&self) -> Vec<usize> {
        let is_late = |&rank: &usize| !self.links[rank].as_ref().is_some_and(Link::has_joined);
        (0..self.links.len()).filter(is_late).collect()
    }

    fn locate(&self, message: String, ranks: &[usize]) -> String {
        self.roster.locate(message, &ranks[..ranks.len().min(MOST_LOCATED)])
    }

    fn check_deadlines(&mut self) {
        let requests = self.links.iter().flatten().filter_map(Link::request);
        let earliest = requests.map(|request| request.deadline).min();
        if let Some(deadline) = earliest.filter(|deadline| deadline.has_passed()) {
            let late = self.late();
            let why = deadline.missed_by(&name_ranks(late.iter().copied()));
            self.fail(why, &late);
        }
    }

    /// A rank gives the warning, since its program may have a log for such things.
    fn check_warnings(&mut self) {
        if self.has_warned || self.failure.is_some() {
            return;
        }
        for (rank, link) in self.links.iter().enumerate() {
            if let Some(link) = link
                && let Some(&Request { deadline, warning: Some(due), .. }) = link.request()
                && due.has_passed()
            {
                let late = self.late();
                let text = still_waiting(rank, &name_ranks(late.iter().copied()), due, deadline);
                // The rank has read all earlier replies, so its socket has room for this much.
                let _ =
                    wire::send_all(&link.socket, &wire::encode_warning(&self.locate(text, &late)));
                self.has_warned = true;
                return;
            }
        }
    }

    fn lose(&mut self, rank: usize, how: &str) {
        self.links[rank] = None;
        self.fail(format!("rank {rank} {how}"), &[rank]);
    }

    fn fail(&mut self, why: String, culprits: &[usize]) {
        if let (None, Some(&first)) = (&self.failure, culprits.first()) {
            self.failure = Some((self.locate(why, culprits), first));
        }
    }

    /// Replies to the ranks in the round, if it is full or never can be.
    fn end_round(&mut self) {
        let reply: Reply = match &self.failure {
            Some((why, _)) => Err(why.clone()),
            None if self.links.iter().flatten().all(Link::has_joined) => {
                let requests = self.links.iter().flatten().filter_map(Link::request);
                Ok(requests.map(|request| request.entry.clone()).collect())
            }
            None => return,
        };
        self.has_warned = false;
        let reply: Arc<[u8]> = wire::encode_reply(&reply).into();
        for (rank, link) in self.links.iter_mut().enumerate() {
            let Some(link) = link.as_mut().filter(|link| link.has_joined()) else { continue };
            if let (Some(log), Some((_, culprit))) = (&self.blame, &self.failure) {
                log.add(rank, *culprit);
            }
            link.state = State::Replying { reply: reply.clone(), sent: 0 };
        }
    }
}
