//! The model's side of each call, and the rules that it holds the caller to.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::ptr::with_exposed_provenance;
use std::sync::Arc;
use std::{io, slice, thread};

use rand::Rng;

use super::Fabric;
use super::execute::is_read;
use super::state::{Pair, Posted, Queue, Region, State, pages};
use crate::device::{
    Access, Alarm, Capacities, Completion, Device, Keys, Operation, Path, Port, Request, Stopped,
};

/// One host's device.
pub struct Model {
    pub(super) fabric: Fabric,
    pub(super) host: usize,
    /// The two ends of the completion channel, on a fabric that runs by itself.
    pub(super) channel: Option<(UnixDatagram, Arc<UnixDatagram>)>,
}

/// A region, a completion queue or a queue pair.
pub struct Object(Fabric, u32);

impl Drop for Object {
    fn drop(&mut self) {
        let (state, name) = (&mut *self.0.0.lock(), self.1);
        state.regions.remove(&name);
        state.pairs.remove(&name);
        state.busy.retain(|&busy| busy != name);
        if state.queues.remove(&name).is_some() && !thread::panicking() {
            let is_used = state.pairs.values().any(|pair| pair.queue == name);
            assert!(!is_used, "a completion queue was destroyed before its queue pair");
        }
    }
}

fn error(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

impl State {
    fn port_of(&self, pair: &Pair) -> &Port {
        let mut ports = self.hosts[pair.host].settings.description.ports.iter();
        ports.find(|port| port.number == pair.port).expect("the port exists")
    }

    fn check_path(&self, pair: &Pair, path: &Path) {
        assert!(pair.path.is_none(), "a queue pair was connected twice");
        assert!(path.retries < 7, "a retry count of 7 can mean for ever");
        let Some(peer) = self.pairs.get(&path.number) else { return };
        let (mine, theirs) = (self.port_of(pair), self.port_of(peer));
        assert!(mine.is_active, "the port is down");
        assert!(path.mtu <= mine.mtu.min(theirs.mtu), "the path's MTU is above an end's");
        assert!(peer.path.is_none_or(|back| back.mtu == path.mtu), "the ends' MTUs differ");
        let reads = [pair, peer].map(|end| self.hosts[end.host].settings.description.limits.reads);
        assert!(reads.iter().all(|&most| path.reads <= most), "an end allows fewer reads");
        assert!(mine.is_ethernet || path.lid == theirs.lid, "the LID is not the peer's");
        let Some(route) = path.route else {
            return assert!(!mine.is_ethernet && !mine.requires_route, "the port needs a route");
        };
        assert_eq!(route.hops, 255, "the hop limit is too low");
        let source = mine.gids.iter().find(|gid| gid.index == route.source);
        let wanted = (route.destination, source.expect("the source GID is a hole").protocol);
        let is_theirs = theirs.gids.iter().any(|gid| (gid.value, gid.protocol) == wanted);
        assert!(is_theirs, "the destination GID is not the peer's");
    }

    /// # Safety
    /// As for `Device::post`.
    unsafe fn accept(&mut self, number: u32, request: Request) {
        let pair = &self.pairs[&number];
        let path = pair.path.expect("a request was posted on a queue pair that is not connected");
        assert!(pair.held < pair.capacities.sends as usize, "the send queue has overrun");
        assert!(request.len <= self.port_of(pair).max_message, "a request is above max_msg_sz");
        assert!(!request.inline || request.len <= pair.capacities.inline, "too much is inline");
        self.check_local(pair.host, &request);
        let (left, mut bytes) = (request.len as usize, Vec::new());
        if let Operation::Read { .. } = request.operation {
            let reads = pair.sends.iter().filter(|posted| is_read(posted)).count();
            assert!(reads < path.reads.into(), "more reads are outstanding than max_rd_atomic");
            assert!(!request.inline, "a read cannot be inline");
        } else if left > 0 {
            let start = with_exposed_provenance(request.local.address as usize);
            // SAFETY: the caller vouches for the memory.
            bytes = unsafe { slice::from_raw_parts(start, left) }.to_vec();
        }
        self.inlined += u64::from(request.inline);
        let pair = self.pair(number);
        pair.held += 1;
        pair.sends.push_back(Posted { request, bytes, left, is_done: false });
        if pair.has_failed {
            self.fail(number, None);
        } else if pair.sends.len() == 1 {
            self.busy.push(number);
        }
    }

    /// A flush of everything must fit.
    fn check_room(&self, number: u32) {
        let name = self.pairs[&number].queue;
        let pairs = self.pairs.values().filter(|pair| pair.queue == name);
        let possible: usize = pairs.map(|pair| pair.sends.len() + pair.receives.len()).sum();
        let queue = &self.queues[&name];
        assert!(possible + queue.entries.len() <= queue.capacity, "a flush would overrun a queue");
    }
}

// SAFETY: `execute` checks both keys each time that it touches memory, and a queue pair's requests
// go with it.
unsafe impl Device for Model {
    type Region = Object;
    type Completions = Object;
    type QueuePair = Object;

    fn lock_limit(&self) -> Option<usize> {
        self.fabric.alter(self.host, |host| host.lockable.filter(|_| host.tells_limit))
    }

    unsafe fn register(
        &self,
        start: *const u8,
        len: usize,
        access: Access,
    ) -> io::Result<(Object, Keys)> {
        assert!(len > 0, "an empty region was registered");
        let (state, host) = (&mut *self.fabric.0.lock(), self.host);
        let start = start.expose_provenance() as u64;
        let (range, settings) = (start..start + len as u64, &state.hosts[host].settings);
        let is_borrowed = matches!(access, Access::LocalWrite | Access::RemoteRead);
        let chance = if is_borrowed { settings.refusals } else { 0.0 };
        if settings.lockable.is_some_and(|limit| state.live(host).locked + pages(&range) > limit)
            || state.rng.random_bool(chance)
        {
            return Err(error(libc::ENOMEM));
        }
        let name = state.name();
        state.regions.insert(name, Region { host, range, access });
        Ok((Object(self.fabric.clone(), name), Keys { local: name, remote: !name }))
    }

    fn create_completions(&self, entries: u32) -> io::Result<Object> {
        let (state, host) = (&mut *self.fabric.0.lock(), self.host);
        if entries > state.hosts[host].settings.description.limits.completions {
            return Err(error(libc::EINVAL));
        }
        let (name, capacity) = (state.name(), entries as usize);
        state.queues.insert(name, Queue { host, capacity, entries: VecDeque::new() });
        Ok(Object(self.fabric.clone(), name))
    }

    fn create_queue_pair(
        &self,
        completions: &Object,
        port: u8,
        wanted: Capacities,
    ) -> io::Result<(Object, u32, Capacities)> {
        let (state, host) = (&mut *self.fabric.0.lock(), self.host);
        let settings = &state.hosts[host].settings;
        if wanted.inline > settings.inline
            || wanted.sends.max(wanted.receives) > settings.description.limits.queue_entries
        {
            return Err(error(libc::EINVAL));
        }
        let capacities = Capacities { sends: wanted.sends.min(settings.sends), ..wanted };
        let name = state.name();
        let pair = Pair {
            host,
            queue: completions.1,
            port,
            capacities,
            path: None,
            has_failed: false,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            held: 0,
            silent: 0,
        };
        state.pairs.insert(name, pair);
        Ok((Object(self.fabric.clone(), name), name, capacities))
    }

    fn connect(&self, pair: &mut Object, path: &Path) -> io::Result<()> {
        let state = &mut *self.fabric.0.lock();
        state.check_path(&state.pairs[&pair.1], path);
        state.pair(pair.1).path = Some(*path);
        Ok(())
    }

    fn post_receives(&self, pair: &mut Object, id: u64, count: u32) -> io::Result<()> {
        let (state, number) = (&mut *self.fabric.0.lock(), pair.1);
        let pair = state.pair(number);
        pair.receives.extend((0..count).map(|_| id));
        assert!(pair.receives.len() <= pair.capacities.receives as usize, "too many receives");
        if pair.has_failed {
            state.fail(number, None);
        }
        state.check_room(number);
        Ok(())
    }

    unsafe fn post(&self, pair: &mut Object, chain: &[Request]) -> Result<(), Stopped> {
        let state = &mut *self.fabric.0.lock();
        let settings = &state.hosts[self.host].settings;
        let tells = settings.sets_bad_request;
        let is_cut = state.rng.random_bool(settings.partial_posts);
        let posted = if is_cut { state.rng.random_range(0..chain.len()) } else { chain.len() };
        for &request in &chain[..posted] {
            // SAFETY: the caller's promise is passed on.
            unsafe { state.accept(pair.1, request) };
        }
        state.check_room(pair.1);
        state.activity += 1;
        state.cut += u64::from(is_cut);
        state.serve_sleepers();
        let stopped = Stopped { posted: tells.then_some(posted), cause: error(libc::ENOMEM) };
        if is_cut { Err(stopped) } else { Ok(()) }
    }

    fn poll(&self, queue: &mut Object, into: &mut [Completion]) -> io::Result<usize> {
        let state = &mut *self.fabric.0.lock();
        if state.runs_by_itself {
            (0..state.rng.random_range(1..8)).for_each(|_| _ = state.step());
        }
        let entries = &mut state.queues.get_mut(&queue.1).expect("the queue exists").entries;
        let count = into.len().min(entries.len());
        for (slot, (completion, number, frees)) in into.iter_mut().zip(entries.drain(..count)) {
            *slot = completion;
            state.pairs.entry(number).and_modify(|pair| pair.held -= frees);
            state.activity += 1;
        }
        Ok(count)
    }

    fn arm(&self) -> io::Result<()> {
        let state = &mut *self.fabric.0.lock();
        if let Some((_, bell)) = &self.channel {
            state.hosts[self.host].armed = Some(Arc::clone(bell));
        }
        state.serve_sleepers();
        Ok(())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.channel.iter().map(|(channel, _)| channel.as_fd()).collect()
    }

    fn acknowledge(&self) {
        if let Some((channel, _)) = &self.channel {
            while channel.recv(&mut [0]).is_ok() {}
        }
    }

    fn pause(&self) {
        (0..16).take_while(|_| self.fabric.step()).for_each(drop);
    }

    fn alarm(&self) -> Option<Alarm> {
        self.fabric.0.lock().hosts[self.host].alarms.pop_front()
    }
}
