//! The TCP backend as a [`Network`]. Its connections are made by the control sockets' dialler, at
//! their addresses, so it has no address of its own.

use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use coll_tcp::Tcp;

use super::{Link, Network, Profile, Progress, Provider, Site, Watch};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Sockets;

impl Provider for Sockets {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn profile(&self) -> Profile {
        coll_tcp::profile()
    }

    fn open(&self, site: &Site) -> Result<Box<dyn Network>> {
        let failed = |cause| Error::new(ErrorKind::Startup, coll_tcp::socket::explain(&cause));
        Ok(Box::new(Tcp::new(site.size).map_err(failed)?))
    }
}

impl Network for Tcp {
    fn has_letters(&self) -> bool {
        self.has_requests()
    }

    fn take_letters(&mut self) -> Vec<(Link, Vec<u8>)> {
        self.take_letters()
    }

    fn hear(&mut self, from: Link, letter: &[u8]) {
        self.hear(from, letter);
    }

    fn take_dials(&mut self) -> Vec<Link> {
        self.take_dials()
    }

    fn connected(&mut self, to: Link, stream: Result<TcpStream, String>) {
        self.connected(to, stream);
    }

    fn watch(&self) -> Arc<dyn Watch> {
        self.watch()
    }

    fn drain(&mut self) -> Progress {
        self.drain()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.counters().by_name().into()
    }
}

impl Watch for coll_tcp::Watch {
    fn arm(&self) {
        self.arm();
    }

    fn has_news(&self) -> bool {
        self.has_news()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.as_fd()]
    }
}
