//! PMI-1, which Hydra and `srun --mpi=pmi2` speak over an inherited socket.
//!
//! A round is a put, a barrier, and a get for each rank. Every request waits for its reply, since
//! a launcher may take one read for one request.

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::time::Duration;

use socket2::Socket;

use self::text::{END, Reply, invalid};
use super::absence::{Deadline, GRACE, Warning, still_waiting};
use super::inherited::{self, NOT_INHERITED};
use super::wire::{self, MAX_FRAME};
use super::{Channel, Place, variables};
use crate::{Error, Result};

/// Slurm advertises values of 1,024 bytes, but loses those whose whole line is longer than that.
const LONGEST_PIECE: usize = 768;

const NAMELESS: &str = "PMI does not tell which, but a start by COLL_ROOT does";

pub(super) struct Pmi {
    socket: BufReader<Socket>,
    place: Place,
    /// The name of the job's store.
    store: String,
    piece: usize,
    rounds: u64,
}

impl Pmi {
    pub(super) fn connect(place: Place) -> Result<Self> {
        let descriptor = variables::number("PMI_FD", 0..=i32::MAX as usize)? as i32;
        let is_local = |socket: &Socket, _| socket.local_addr().is_ok_and(|own| own.is_unix());
        let socket = inherited::take(descriptor, is_local).ok_or_else(|| {
            let why = format!("PMI_FD is {descriptor}, which is not the launcher's socket");
            place.cannot_join(format!("{why}: {NOT_INHERITED}"))
        })?;
        let socket = BufReader::new(socket);
        Ok(Self { socket, place, store: String::new(), piece: 0, rounds: 0 })
    }

    fn greet(&mut self, limit: Duration) -> io::Result<()> {
        self.ask("init pmi_version=1 pmi_subversion=1", "response_to_init", limit)?;
        let maxes = self.ask("get_maxes", "maxes", limit)?;
        let most = maxes.require("vallen_max")?;
        // The limit counts the zero that ends a string in C.
        let piece = most.parse::<usize>().ok().filter(|&most| most > 1).map(|most| most - 1);
        let piece = piece.ok_or_else(|| invalid(format!("{most:?} as the length of a value")))?;
        self.piece = piece.min(LONGEST_PIECE);
        self.store = self.ask("get_my_kvsname", "my_kvsname", limit)?.require("kvsname")?.into();
        Ok(())
    }

    fn ask(&mut self, request: &str, reply: &str, limit: Duration) -> io::Result<Reply> {
        self.give_up_after(limit)?;
        wire::send_all(self.socket.get_ref(), format!("cmd={request}\n").as_bytes())?;
        Reply::read(&mut self.socket, reply)
    }

    fn give_up_after(&self, limit: Duration) -> io::Result<()> {
        self.socket.get_ref().set_read_timeout(Some(limit.max(Duration::from_millis(1))))
    }

    /// No put can be seen before the barrier ends, so nobody knows who has not come. Nor does any
    /// rank know that another is there to give the warning, so each does.
    fn barrier(&mut self, deadline: Deadline, warning: Option<Warning>) -> io::Result<Reply> {
        wire::send_all(self.socket.get_ref(), b"cmd=barrier_in\n")?;
        if let Some(Warning { due, say }) = warning
            && self.is_silent_until(due)?
        {
            let waiting = still_waiting(self.place.rank, &self.some_ranks(), due, deadline);
            say(&format!("{waiting}; {NAMELESS}"));
        }
        self.give_up_after(deadline.left())?;
        Reply::read(&mut self.socket, "barrier_out")
    }

    fn is_silent_until(&mut self, end: Deadline) -> io::Result<bool> {
        loop {
            self.give_up_after(end.left())?;
            match self.socket.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(true),
                outcome => return outcome.map(|_| false),
            }
        }
    }

    fn some_ranks(&self) -> String {
        format!("some of the {} ranks", self.place.size)
    }

    /// A key may be put only once.
    fn key(&self, rank: usize, piece: usize) -> String {
        format!("kvsname={} key=coll-{}-{rank}-{piece}", self.store, self.rounds)
    }

    fn put(&mut self, entry: &[u8], limit: Duration) -> io::Result<()> {
        if self.rounds == 0 {
            self.greet(limit)?;
        }
        self.rounds += 1;
        for (index, piece) in text::encode(entry).as_bytes().chunks(self.piece).enumerate() {
            let (key, piece) = (self.key(self.place.rank, index), String::from_utf8_lossy(piece));
            self.ask(&format!("put {key} value={piece}"), "put_result", limit)?;
        }
        Ok(())
    }

    fn get(&mut self, rank: usize, limit: Duration) -> io::Result<Vec<u8>> {
        let mut value = String::new();
        for index in 0..=2 * MAX_FRAME / self.piece {
            let reply = self.ask(&format!("get {}", self.key(rank, index)), "get_result", limit)?;
            let piece = reply.require("value")?;
            value += piece;
            if piece.ends_with(END) || piece.len() != self.piece {
                break;
            }
        }
        text::decode(&value, MAX_FRAME)
            .ok_or_else(|| invalid(format!("rank {rank}'s entry damaged or cut short")))
    }

    fn explain(&self, error: &io::Error) -> Error {
        self.place.cannot_join(match error.kind() {
            ErrorKind::InvalidData => format!("the launcher at PMI_FD sent {error}"),
            ErrorKind::WouldBlock => "the launcher at PMI_FD does not answer".into(),
            _ => format!("the launcher at PMI_FD has gone, or has been finalised ({error})"),
        })
    }
}

impl Channel for Pmi {
    fn place(&self) -> Place {
        self.place
    }

    fn allgather(
        &mut self,
        mine: &[u8],
        deadline: Deadline,
        warning: Option<Warning>,
    ) -> Result<Vec<Vec<u8>>> {
        let (Place { size, .. }, limit) = (self.place, deadline.timeout + GRACE);
        self.put(mine, limit).map_err(|error| self.explain(&error))?;
        match self.barrier(deadline, warning) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let missed = deadline.missed_by(&self.some_ranks());
                Err(self.place.cannot_join(format!("{missed}; {NAMELESS}")))
            }
            barrier => (barrier
                .and_then(|_| (0..size).map(|rank| self.get(rank, limit)).collect()))
            .map_err(|error| self.explain(&error)),
        }
    }

    /// Hydra ends the whole job if a rank that has greeted it exits without this.
    fn finish(&mut self) {
        if self.rounds > 0 {
            let _ = self.ask("finalize", "finalize_ack", GRACE);
        }
    }
}
