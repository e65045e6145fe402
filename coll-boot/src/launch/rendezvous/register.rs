//! Rank 0's list of who has arrived, and what is wrong with it.

use socket2::Socket;

use crate::launch::absence::{Deadline, name_ranks, still_waiting};
use crate::launch::wire::{self, Reply};

pub(super) struct Register {
    /// By rank. Rank 0's place stays empty.
    seats: Vec<Option<Socket>>,
    /// Counts processes, so also those that claimed a wrong rank or size.
    arrivals: usize,
    /// The earliest of all who have arrived, so that each hears who is missing.
    pub(super) deadline: Deadline,
    /// The first reason why the job cannot start. Whoever arrives later is told it too.
    fault: Option<String>,
}

impl Register {
    pub(super) fn new(size: usize, deadline: Deadline) -> Self {
        Self { seats: (0..size).map(|_| None).collect(), arrivals: 1, deadline, fault: None }
    }

    pub(super) fn is_open(&self) -> bool {
        self.arrivals < self.seats.len() && !self.deadline.has_passed()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.arrivals == 1
    }

    pub(super) fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    pub(super) fn seated(&self) -> impl Iterator<Item = (usize, &Socket)> {
        self.seats.iter().enumerate().filter_map(|(rank, seat)| Some((rank, seat.as_ref()?)))
    }

    pub(super) fn add(&mut self, rank: usize, size: u64, deadline: Deadline, socket: Socket) {
        self.arrivals += 1;
        self.deadline = self.deadline.min(deadline);
        let ours = self.seats.len();
        if size != ours as u64 || rank >= ours {
            self.fail(format!("rank {rank} is in a job of {size}, but rank 0 is in one of {ours}"));
        } else if rank == 0 || self.seats[rank].is_some() {
            let first = self.seats[rank].as_ref().map_or("the root".into(), origin);
            self.fail(format!("rank {rank} is used twice, at {first} and at {}", origin(&socket)));
        }
        match &self.fault {
            Some(fault) => tell(&socket, &Err(fault.clone())),
            None => self.seats[rank] = Some(socket),
        }
    }

    pub(super) fn fail(&mut self, why: String) {
        let fault = Err(self.fault.get_or_insert(why).clone());
        self.seats.iter_mut().filter_map(Option::take).for_each(|socket| tell(&socket, &fault));
    }

    fn missing(&self) -> String {
        name_ranks((1..self.seats.len()).filter(|&rank| self.seats[rank].is_none()))
    }

    /// What rank 0 is waiting for, now that its warning is `due`.
    pub(super) fn warning(&self, due: Deadline, refused: usize) -> String {
        match &self.fault {
            Some(fault) => {
                format!("the job cannot start, and rank 0 stays to tell latecomers why: {fault}")
            }
            None => still_waiting(0, &self.missing(), due, self.deadline) + note_on(refused),
        }
    }

    /// Tells all how it went, and returns the sockets of rank 1 and up. `refused` is the number of
    /// connections that had a wrong key.
    pub(super) fn close(mut self, refused: usize) -> Result<Vec<Socket>, String> {
        if self.arrivals < self.seats.len() {
            self.fail(self.deadline.missed_by(&self.missing()) + note_on(refused));
        }
        self.seated().for_each(|(_, socket)| tell(socket, &Ok(Vec::new())));
        self.fault.map_or_else(|| Ok(self.seats.into_iter().flatten().collect()), Err)
    }
}

fn note_on(refused: usize) -> &'static str {
    match refused {
        0 => "",
        _ => "; rank 0 turned away a process with another COLL_JOB_KEY, or of another job",
    }
}

/// A new socket has room for this much, and a broken one is noticed in the first round.
fn tell(socket: &Socket, reply: &Reply) {
    let _ = wire::send_all(socket, &wire::encode_reply(reply));
}

fn origin(socket: &Socket) -> String {
    let address = socket.peer_addr().ok().and_then(|address| address.as_socket());
    address.map_or("an unknown address".into(), |address| address.ip().to_canonical().to_string())
}
