//! A plugged-in network that panics, in each of its methods and under each kind of call.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use coll::network::{
    Backend, Direct, Event, Handle, Link, Network, Outgoing, Pin, Posted, Progress, Provider,
    Reach, Site, Tag, Ticket, Watch, Work,
};
use coll::{Config, Error, ErrorKind, Operation, Result, Sum, Team};
use coll_core::backend::{Borrow, Borrowed};
use coll_tests::conformance::Watchdog;
use coll_tests::verbs_model::Settings;
use coll_verbs::model::Fabric;

/// So many bytes are lent and fetched, not copied.
const LARGE: usize = 256 << 10;

/// Makes one rank's network panic, and knows what that has of the callers' memory.
#[derive(Default)]
struct Trap {
    methods: Vec<&'static str>,
    is_set: AtomicBool,
    borrowed: Mutex<Vec<Tag>>,
}

impl Trap {
    fn spring(&self, method: &str) {
        assert!(!(self.is_set.load(SeqCst) && self.methods.contains(&method)), "boom");
    }

    fn borrowed(&self) -> std::sync::MutexGuard<'_, Vec<Tag>> {
        self.borrowed.lock().unwrap()
    }
}

struct Trapped<T> {
    inner: T,
    trap: Arc<Trap>,
}

impl Provider for Trapped<Fabric> {
    fn name(&self) -> &'static str {
        "trapped"
    }

    fn open(&self, site: &Site) -> Result<Box<dyn Network>> {
        let trap = if site.rank == 0 { self.trap.clone() } else { Arc::default() };
        trap.spring("open");
        let inner = Box::new(self.inner.open(site.rank, Settings::NORMAL.options(site.rank))?);
        Ok(Box::new(TrappedNetwork { inner, trap }))
    }
}

struct TrappedNetwork {
    inner: Box<dyn Network>,
    trap: Arc<Trap>,
}

impl Drop for TrappedNetwork {
    fn drop(&mut self) {
        self.trap.borrowed().clear();
    }
}

// SAFETY: every call is passed on. Those that start a task panic last, when the most is at stake.
unsafe impl Backend for TrappedNetwork {
    fn queue_depth(&self) -> u32 {
        self.trap.spring("queue_depth");
        self.inner.queue_depth()
    }

    unsafe fn post(&mut self, message: &Outgoing) -> Posted {
        // SAFETY: the caller's promise is passed on.
        let posted = unsafe { self.inner.post(message) };
        self.trap
            .borrowed()
            .extend(message.ticket.filter(|_| posted == Posted::Lent).map(|it| it.tag));
        self.trap.spring("post");
        posted
    }

    unsafe fn fetch(&mut self, link: Link, token: u64, into: *mut u8, ticket: Ticket) -> Posted {
        // SAFETY: the caller's promise is passed on.
        let posted = unsafe { self.inner.fetch(link, token, into, ticket) };
        self.trap.borrowed().extend((posted == Posted::Started).then_some(ticket.tag));
        self.trap.spring("fetch");
        posted
    }

    unsafe fn access(&mut self, access: Direct, tag: Tag) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.inner.access(access, tag) };
        self.trap.borrowed().push(tag);
        self.trap.spring("access");
    }

    fn zero_copy_from(&self, link: Link) -> usize {
        self.inner.zero_copy_from(link)
    }

    unsafe fn borrow(&mut self, memory: &Borrow) -> Option<Borrowed> {
        self.trap.spring("borrow");
        // SAFETY: the caller's promise is passed on.
        unsafe { self.inner.borrow(memory) }
    }

    fn poll(&mut self) -> Option<Event> {
        self.trap.spring("poll");
        let event = self.inner.poll();
        if let Some(Event::Finished { tag, work: Work::Loan | Work::Fetch, .. }) = event {
            let mut borrowed = self.trap.borrowed();
            borrowed.iter().position(|&it| it == tag).map(|nth| borrowed.remove(nth));
        }
        event
    }

    fn cancel(&mut self, tag: Tag) {
        self.trap.spring("cancel");
        self.inner.cancel(tag);
        self.trap.borrowed().retain(|&it| it != tag);
    }

    fn release(&mut self, link: Link, token: u64) {
        self.trap.spring("release");
        self.inner.release(link, token)
    }

    fn doorbell(&mut self) {
        self.trap.spring("doorbell");
        self.inner.doorbell()
    }

    fn progress(&mut self) -> Progress {
        self.trap.spring("progress");
        self.inner.progress()
    }

    fn close(&mut self, link: Link) {
        self.trap.spring("close");
        self.inner.close(link)
    }
}

impl Network for TrappedNetwork {
    fn address(&self) -> Vec<u8> {
        self.trap.spring("address");
        self.inner.address()
    }

    fn obstacle(&self, addresses: &[&[u8]]) -> Option<String> {
        self.trap.spring("obstacle");
        self.inner.obstacle(addresses)
    }

    fn has_letters(&self) -> bool {
        self.trap.spring("has_letters");
        self.inner.has_letters()
    }

    fn take_letters(&mut self) -> Vec<(Link, Vec<u8>)> {
        self.trap.spring("take_letters");
        self.inner.take_letters()
    }

    fn hear(&mut self, from: Link, bytes: &[u8]) {
        self.trap.spring("hear");
        self.inner.hear(from, bytes)
    }

    fn drain(&mut self) -> Progress {
        self.trap.spring("drain");
        self.inner.drain()
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize) -> Result<Option<(Pin, Handle)>> {
        self.trap.spring("expose");
        // SAFETY: the caller's promise is passed on.
        unsafe { self.inner.expose(start, len) }
    }

    fn watch(&self) -> Arc<dyn Watch> {
        self.trap.spring("watch");
        Arc::new(Trapped { inner: self.inner.watch(), trap: self.trap.clone() })
    }
}

impl Watch for Trapped<Arc<dyn Watch>> {
    fn arm(&self) {
        self.trap.spring("arm");
        self.inner.arm()
    }

    fn has_news(&self) -> bool {
        self.trap.spring("has_news");
        self.inner.has_news()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.trap.spring("descriptors");
        self.inner.descriptors()
    }

    fn acknowledge(&self) {
        self.trap.spring("acknowledge");
        self.inner.acknowledge()
    }
}

/// For two ranks, of which rank 0 panics in `methods` once the trap is set.
fn trapped(methods: &[&'static str]) -> (Config, Arc<Trap>) {
    let trap = Arc::new(Trap { methods: methods.into(), ..Trap::default() });
    let inner = Fabric::running((0..2).map(|rank| Settings::NORMAL.host(rank)).collect(), 1);
    let mut config = Config::default();
    config.set_network(Trapped { inner, trap: trap.clone() }, Reach::Everywhere);
    // A hang fails with this timeout, in place of the cause.
    config.set("COLL_SPIN", "0").unwrap().set("COLL_TIMEOUT", "60s").unwrap();
    (config, trap)
}

#[track_caller]
fn assert_is_the_panic(error: &Error, case: &str) {
    assert_eq!(error.kind(), ErrorKind::Aborted, "{case}: {error}");
    assert!(error.to_string().contains("the network trapped panicked: boom"), "{case}: {error}");
}

/// Repeats `call` at two sizes until it fails, which it must do with the cause, on both ranks.
fn check(methods: &[&'static str], call: impl Fn(&mut Team, usize) -> Result<()> + Sync) {
    for &method in methods {
        let ((config, trap), both) = (trapped(&[method]), Barrier::new(2));
        let rank_main = |mut team: Team| {
            let (mut other, is_trapped) = (team.duplicate()?, team.rank() == 0);
            trap.is_set.fetch_or(is_trapped, SeqCst);
            // Some methods are called only for the first message, which must find the trap set.
            both.wait();
            let first = (0..2000).try_for_each(|round| {
                // Rank 0 has to sleep.
                thread::sleep(Duration::from_millis(team.rank() as u64));
                call(&mut team, [LARGE, 8][round % 2])
            });
            let has_let_go = !is_trapped || trap.borrowed().is_empty();
            let later = [other.barrier(), team.duplicate()?.barrier()];
            both.wait();
            assert!(has_let_go, "{method}");
            // A read of a buffer that has been taken back may fail before the cause arrives.
            let is_of_link = |error: &Error| !is_trapped && error.kind() == ErrorKind::Transport;
            for outcome in [first].into_iter().chain(later) {
                let error = outcome.expect_err(method);
                if !is_of_link(&error) {
                    assert_is_the_panic(&error, method);
                }
            }
            Ok(())
        };
        config.threads(2, rank_main).unwrap();
    }
}

const MOVING: &[&str] =
    &["post", "fetch", "release", "doorbell", "poll", "progress", "has_letters"];

#[test]
fn a_blocking_call_fails_with_the_cause_and_has_its_buffers_back() {
    let others = ["take_letters", "hear", "arm", "has_news", "descriptors", "acknowledge"];
    check(&[MOVING, &others].concat(), |team, len| team.allreduce(&mut vec![1_u8; len], Sum));
}

#[test]
fn so_does_a_request_that_is_tested_or_left_to_the_progress_thread() {
    let start = |team: &mut Team, len| team.start(Operation::allreduce(vec![1_u8; len], Sum));
    check(MOVING, |team, len| {
        let mut request = start(team, len)?;
        while !request.test() {
            thread::yield_now();
        }
        Ok(request.wait().map(drop)?)
    });
    check(MOVING, |team, len| {
        let (ended, end) = std::sync::mpsc::channel();
        start(team, len)?.on_end(move |outcome| ended.send(outcome.map(drop)).unwrap());
        Ok(end.recv_timeout(Duration::from_secs(60)).unwrap()?)
    });
}

#[test]
fn so_do_sends_and_receives() {
    check(MOVING, |team, len| {
        let (mut buffer, peer) = (vec![1_u8; len], 1 - team.rank());
        (0..2).try_for_each(|sender| match sender == peer {
            true => team.receive(&mut buffer, peer, 0).map(drop),
            false => team.send(&buffer, peer, 0),
        })
    });
}

#[test]
fn so_do_windows() {
    check(&["expose", "access", "doorbell", "poll"], |team, len| {
        let mut window = team.window::<u8>(len)?;
        window.put(&vec![1; len], 1 - team.rank(), 0)?;
        window.free()
    });
}

#[test]
fn a_network_that_cannot_even_cancel_is_dropped_before_the_buffers_come_back() {
    let _watchdog = Watchdog::new("a job whose network cannot cancel");
    let ((config, trap), ended) = (trapped(&["cancel"]), Barrier::new(2));
    let rank_main = |mut team: Team| {
        let mut other = team.duplicate()?;
        team.barrier()?;
        // The abort would rightly fail that call on a rank that is still in it.
        ended.wait();
        let mut outcome = None;
        if team.rank() == 0 {
            let request = team.start(Operation::bcast(vec![1_u8; LARGE], 0))?;
            while trap.borrowed().is_empty() {
                team.progress();
            }
            trap.is_set.store(true, SeqCst);
            team.abort("enough");
            outcome = Some((trap.borrowed().len(), request.wait().is_err(), other.barrier()));
        }
        ended.wait();
        Ok(outcome)
    };
    let (borrowed, has_failed, later) = config.threads(2, rank_main).unwrap().remove(0).unwrap();
    assert_eq!((borrowed, has_failed), (0, true));
    assert_is_the_panic(&later.unwrap_err(), "cancel");
}

#[test]
fn a_panic_as_the_job_ends_does_not_hold_it_up() {
    let (config, trap) = trapped(&["drain", "close"]);
    trap.is_set.store(true, SeqCst);
    config.threads(2, |mut team| Ok(team.barrier().is_ok())).unwrap();
}

#[test]
fn a_panic_as_the_job_starts_fails_it_on_all_ranks() {
    for method in ["open", "address", "obstacle", "watch", "queue_depth"] {
        let (config, trap) = trapped(&[method]);
        trap.is_set.store(true, SeqCst);
        let error = config.threads(2, |_| Ok(())).unwrap_err();
        let start = "rank 0 cannot start: it panicked: boom [rank 0: host ";
        assert!(error.to_string().starts_with(start), "{method}: {error}");
        let end = format!(", pid {}]", std::process::id());
        assert!(error.to_string().ends_with(&end), "{method}: {error}");
    }
}
