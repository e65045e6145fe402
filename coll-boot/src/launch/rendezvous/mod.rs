//! Ranks that know only where rank 0 is: each dials it, and it serves their rounds as `coll run`
//! would. Nothing stays open afterwards, so every context meets afresh.
//!
//! A connection opens with the handshake of the control sockets, under a secret that comes from
//! `COLL_JOB_KEY`. Once all have arrived, or cannot, each gets a reply without entries.

mod acceptor;
mod dial;
mod owner;
mod register;
mod root;

use std::io;
use std::thread::{self, JoinHandle};

use bytemuck::{Pod, Zeroable};
use coll_control::handshake::{self, Hello, Identity};
use coll_control::pending;

use self::acceptor::Acceptor;
pub(super) use self::root::Root;
use super::absence::{Deadline, GRACE, Warning};
use super::connection::Connection;
use super::server::{self, Link};
use super::{Channel, Place, wire};
use crate::{Error, JobKey, Result};

/// All that a dialler sends before it is welcome.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Arrival {
    hello: Hello,
    size: [u8; 8],
    deadline: [u8; 8],
}

pub(super) struct Rendezvous {
    place: Place,
    root: Root,
    identity: Identity,
    /// Without a key, the ranks of a host must be one user's.
    has_key: bool,
    /// Made by the first round.
    connection: Option<Connection>,
    /// On rank 0.
    server: Option<JoinHandle<()>>,
}

impl Rendezvous {
    pub(super) fn new(place: Place, root: Root, key: &JobKey) -> Self {
        let identity =
            Identity { rank: place.rank, secret: key.derive("rendezvous", root.job.as_bytes()) };
        Self { place, root, identity, has_key: key.is_set(), connection: None, server: None }
    }

    /// Only the wait for the ranks to arrive has a warning.
    pub(super) fn allgather(
        &mut self,
        mine: &[u8],
        deadline: Deadline,
        warning: Option<Warning>,
    ) -> Result<Vec<Vec<u8>>> {
        if let Some(connection) = &mut self.connection {
            return connection.allgather(mine, deadline, None);
        }
        let connection = if self.place.rank == 0 {
            self.host(deadline, warning)?
        } else {
            self.visit(deadline, warning)?
        };
        self.connection.insert(connection).allgather(mine, Deadline::after(deadline.timeout), None)
    }

    /// Only brings all together. Gives rank 0 the sockets of rank 1 and up, and those their own.
    pub(super) fn connect(
        &self,
        deadline: Deadline,
        warning: Option<Warning>,
    ) -> Result<Vec<socket2::Socket>> {
        match self.place.rank {
            0 => self.admit(deadline, warning),
            _ => Ok(vec![self.visit(deadline, warning)?.into_socket()]),
        }
    }

    fn may_trust(&self, socket: &socket2::Socket) -> bool {
        self.has_key || !owner::is_another_users(socket)
    }

    fn visit(&self, deadline: Deadline, warning: Option<Warning>) -> Result<Connection> {
        let socket = self.dial(deadline, warning).map_err(|why| self.place.cannot_join(why))?;
        self.await_the_others(socket, deadline)
    }

    fn await_the_others(&self, socket: socket2::Socket, deadline: Deadline) -> Result<Connection> {
        let connection = Connection::new(socket, self.place, "rank 0");
        // This fails only on a broken connection, which reading it will tell.
        let _ = connection.give_up_after(deadline.timeout + GRACE);
        connection.receive(0, |_| ())?;
        Ok(connection)
    }

    fn admit(&self, deadline: Deadline, warning: Option<Warning>) -> Result<Vec<socket2::Socket>> {
        let place = self.place;
        acceptor::check_descriptor_limit(place.size).map_err(|why| place.cannot_join(why))?;
        let listener = loop {
            let error = match self.root.listen() {
                Ok(listener) => break listener,
                Err(error) => error,
            };
            // Another rank 0 may have the port, and then all should hear of it. If nobody listens
            // there, an outgoing connection has it for the moment.
            let may_pass = error.kind() == io::ErrorKind::AddrInUse
                && match self.dial_once(deadline) {
                    Ok(socket) => return Err(self.hear_from_a_rival(socket, deadline)),
                    Err(miss) => miss.is_silence(),
                };
            if !may_pass || deadline.has_passed() {
                return Err(
                    place.cannot_join(format!("it cannot listen at {}: {error}", self.root))
                );
            }
            thread::sleep(dial::LONGEST_PAUSE);
        };
        Acceptor::new(listener, self, deadline, warning).admit_all()
    }

    /// The rank 0 that this one has reached tells all ranks that there are two.
    fn hear_from_a_rival(&self, socket: socket2::Socket, deadline: Deadline) -> Error {
        let told = self.await_the_others(socket, deadline).err();
        told.unwrap_or_else(|| self.place.cannot_join("another rank 0 has taken its place"))
    }

    fn host(&mut self, deadline: Deadline, warning: Option<Warning>) -> Result<Connection> {
        let (place, others) = (self.place, self.admit(deadline, warning)?);
        let serve = || {
            let (served, ours) = wire::pair()?;
            served.set_nonblocking(true)?;
            let links = [served].into_iter().chain(others).map(|end| Some(Link::new(end, None)));
            let links = links.collect();
            let thread = thread::Builder::new().name("coll-root".into());
            let thread = thread.spawn(|| server::serve_while_rank_0_stays(links));
            io::Result::Ok((ours, thread.map_err(coll_sm::explain_thread)?))
        };
        let (ours, server) =
            serve().map_err(|error| place.cannot_join(format!("it cannot serve: {error}")))?;
        self.server = Some(server);
        Ok(Connection::new(ours, place, "its own server"))
    }
}

impl Drop for Rendezvous {
    /// Rank 0 may exit next, so the others' last replies must have gone out.
    fn drop(&mut self) {
        self.connection = None;
        if let Some(server) = self.server.take() {
            let _ = server.join();
        }
    }
}
