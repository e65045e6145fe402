//! A small runtime with sockets and an event loop of its own, which embeds coll.
//!
//! Its ranks are wired as a star, which gives it an allgather. Its one loop drives that allgather,
//! coll's start-up and coll's requests, and blocks only in `poll`. `docs/embedding.md` walks
//! through it.
//!
//! ```sh
//! cargo run --example embedded_runtime
//! ```

use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread;

use coll::raw::{Call, Collective, Datatype, Operator};
use coll::{Config, JoinStep, Notifier, Request, Team};
use rustix::event::{PollFd, PollFlags, poll};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// A socket that never blocks, with what has come and what has yet to go.
struct Wire {
    socket: UnixStream,
    arrived: Vec<u8>,
    unsent: Vec<u8>,
    is_open: bool,
}

impl Wire {
    fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, arrived: Vec::new(), unsent: Vec::new(), is_open: true })
    }

    fn serve(&mut self) -> io::Result<()> {
        let blocks = |cause: io::Error| match cause.kind() {
            ErrorKind::WouldBlock => Ok(0),
            _ => Err(cause),
        };
        if !self.unsent.is_empty() {
            self.unsent.drain(..self.socket.write(&self.unsent).or_else(blocks)?);
        }
        let read = self.socket.read_to_end(&mut self.arrived);
        self.is_open = read.is_err();
        read.or_else(blocks).map(drop)
    }

    /// Takes `len` bytes, if they have come.
    fn take(&mut self, len: usize) -> io::Result<Option<Vec<u8>>> {
        match self.arrived.len() >= len {
            true => Ok(Some(self.arrived.drain(..len).collect())),
            false if self.is_open => Ok(None),
            false => Err(io::Error::other("a rank has gone")),
        }
    }
}

struct Runtime {
    rank: usize,
    size: usize,
    /// Rank 0 has one to each other rank, and those have one to rank 0.
    wires: Vec<Wire>,
    notifier: Notifier,
}

impl Runtime {
    /// The event loop: serves the sockets until `look` gives something and all has been sent.
    fn run_until<T>(
        &mut self,
        mut look: impl FnMut(&mut Self) -> Outcome<Option<T>>,
    ) -> Outcome<T> {
        let mut found = None;
        loop {
            self.notifier.clear();
            self.wires.iter_mut().try_for_each(Wire::serve)?;
            if found.is_none() {
                found = look(self)?;
            }
            if let Some(found) = found.take_if(|_| self.wires.iter().all(|w| w.unsent.is_empty())) {
                return Ok(found);
            }
            let mut wanted: Vec<(BorrowedFd, _)> = vec![(self.notifier.as_fd(), PollFlags::IN)];
            for wire in self.wires.iter().filter(|wire| wire.is_open) {
                let out = if wire.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
                wanted.push((wire.socket.as_fd(), PollFlags::IN | out));
            }
            poll(&mut Vec::from_iter(wanted.iter().map(|(fd, on)| PollFd::new(fd, *on))), None)?;
        }
    }

    fn allgather(&mut self, mine: &[u8]) -> Outcome<Vec<u8>> {
        if self.rank > 0 {
            self.wires[0].unsent.extend(mine);
            return self.run_until(|me| Ok(me.wires[0].take(me.size * mine.len())?));
        }
        let mut all = mine.to_vec();
        for nth in 0..self.wires.len() {
            all.extend(self.run_until(|me| Ok(me.wires[nth].take(mine.len())?))?);
        }
        self.wires.iter_mut().for_each(|wire| wire.unsent.extend(&all));
        self.run_until(|_| Ok(Some(())))?;
        Ok(all)
    }

    /// coll hands out bytes to allgather, and takes the result back, until it has a team.
    fn join(&mut self) -> Outcome<Team> {
        let mut step = Config::from_env()?.start_join(self.rank, self.size)?;
        loop {
            step = match step {
                JoinStep::Joined(team) => return Ok(team),
                JoinStep::Allgather(joining) => {
                    let all = self.allgather(joining.bytes())?;
                    joining.resume(&all)?
                }
            };
        }
    }

    /// The runtime's own allreduce, on bytes whose type and operator it learns at run time.
    fn allreduce(&mut self, team: &mut Team, bytes: &mut [u8], of: &str, by: &str) -> Outcome<()> {
        let (datatype, operator): (Datatype, Operator) = (of.parse()?, by.parse()?);
        let call = Call::new(Collective::Allreduce)
            .elements(bytes.len() / operator.element_size(datatype), datatype)
            .operator(operator)
            .output(bytes.as_mut_ptr());
        if team.algorithm(&call).is_err() {
            return Err(format!("coll has no {by} of {of}").into());
        }
        // SAFETY: `bytes` is as long as the call says, and is left alone until the wait below.
        let mut request: Request<()> = unsafe { team.start_raw(&call) }?;
        let served = self.run_until(|me| Ok(me.notifier.watch(&mut request).then_some(())));
        if served.is_err() {
            team.abort("its runtime has failed");
        }
        request.wait()?;
        served
    }
}

/// Sums the ranks' numbers in the team of the even ranks, and in that of the odd ones.
fn rank_main(rank: usize, size: usize, sockets: Vec<UnixStream>) -> Outcome<u32> {
    let wires = sockets.into_iter().map(Wire::new).collect::<Result<_, _>>()?;
    let mut runtime = Runtime { rank, size, wires, notifier: Notifier::new()? };
    let mut world = runtime.join()?;
    let mut half = world.subteam(&Vec::from_iter((rank % 2..size).step_by(2)))?;
    let mut bytes = (rank as u32).to_ne_bytes().repeat(1 << 18);
    assert!(runtime.allreduce(&mut half, &mut bytes, "f32", "bit-xor").is_err());
    runtime.allreduce(&mut half, &mut bytes, "u32", "sum")?;
    let sum = u32::from_ne_bytes(bytes[bytes.len() - 4..].try_into()?);
    println!("rank {rank}: the sum is {sum}, after {} fragments", world.counters().fragments);
    Ok(sum)
}

fn launch(size: usize) -> Outcome<Vec<u32>> {
    let pairs = (1..size).map(|_| UnixStream::pair()).collect::<Result<Vec<_>, _>>()?;
    let (hub, spokes): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let sockets = [hub].into_iter().chain(spokes.into_iter().map(|socket| vec![socket]));
    let spawn = |(rank, sockets)| thread::spawn(move || rank_main(rank, size, sockets));
    let ranks: Vec<_> = sockets.enumerate().map(spawn).collect();
    ranks.into_iter().map(|rank| rank.join().expect("no rank panics")).collect()
}

fn main() -> Outcome<()> {
    launch(5).map(drop)
}

#[test]
fn each_half_of_the_ranks_gets_its_sum() {
    assert_eq!(launch(5).unwrap(), [6, 4, 6, 4, 6]);
}
