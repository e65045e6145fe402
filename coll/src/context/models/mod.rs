//! The hand-over between callers and the progress thread, under loom.
//!
//! The production files are compiled here a second time, on loom's primitives and on a stand-in
//! for the engine. No sleep times out, so a lost wake-up is a deadlock, which loom reports.

#![allow(clippy::duplicate_mod, reason = "that is the point")]
#![allow(dead_code, reason = "the models use only the hand-over")]

#[path = "../lock.rs"]
mod lock;
#[path = "../progress_loop.rs"]
mod progress_loop;
mod sync;
#[path = "../wait.rs"]
mod wait;
mod work;

use std::sync::Arc;
use std::time::Duration;

use lock::ContextLock;
use loom::thread::{self, JoinHandle};
use sync::{Flag, Sleeper};
use wait::WaitPolicy;
use work::Work;

use super::yields;

fn wait_policy() -> WaitPolicy {
    WaitPolicy::new(Some(Duration::ZERO), true, None)
}

/// A rank whose progress thread has been made, and stops looking at its first chance.
struct Rank {
    lock: Arc<ContextLock>,
    sleeper: Sleeper,
    thread: JoinHandle<()>,
}

impl Rank {
    fn new() -> Self {
        let sleeper = Sleeper::default();
        let lock = Arc::new(ContextLock::new(Work::new(&sleeper), sleeper.clone()));
        let shared = lock.clone();
        Self {
            lock,
            sleeper,
            thread: thread::spawn(move || progress_loop::run(&shared, &wait_policy(), 0)),
        }
    }

    /// Starts a request that needs one message. Its callback raises the flag.
    fn start(&self) -> Flag {
        let mut guard = self.lock.acquire();
        guard.note_start();
        guard.start()
    }

    /// Waits, as a caller does, until this many requests have ended.
    fn wait(&self, requests: usize) {
        let mut guard = self.lock.acquire();
        guard.become_waiter();
        wait_policy().wait(&mut guard, None, |guard| {
            guard.progress();
            (guard.ended >= requests).then_some(())
        });
    }

    fn peer_sends(&self) -> JoinHandle<()> {
        let sleeper = self.sleeper.clone();
        thread::spawn(move || sleeper.deliver())
    }

    fn end(self) {
        self.lock.acquire().stop_progress_thread();
        self.thread.join().unwrap();
    }
}

fn model(scenario: fn(&Rank)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || {
        let rank = Rank::new();
        scenario(&rank);
        rank.end();
    });
}

#[test]
fn a_request_ends_though_its_caller_never_calls_again() {
    model(|rank| {
        let (peer, ended) = (rank.peer_sends(), rank.start());
        ended.wait();
        peer.join().unwrap();
    });
}

#[test]
fn a_caller_that_waits_is_woken_whichever_thread_sleeps_on_the_backend() {
    model(|rank| {
        let (ended, peer) = (rank.start(), rank.peer_sends());
        rank.wait(1);
        ended.wait();
        peer.join().unwrap();
    });
}

#[test]
fn what_a_waiter_leaves_behind_is_taken_over() {
    model(|rank| {
        let (_, second, peer) = (rank.start(), rank.start(), rank.peer_sends());
        rank.wait(1);
        rank.sleeper.deliver();
        second.wait();
        peer.join().unwrap();
    });
}

#[test]
fn a_request_that_was_tested_once_is_taken_over() {
    model(|rank| {
        let ended = rank.start();
        rank.lock.acquire().note_test();
        rank.sleeper.deliver();
        ended.wait();
    });
}

#[test]
fn a_callback_that_the_control_thread_leaves_is_run() {
    model(|rank| {
        let ended = rank.start();
        rank.lock.acquire_without_callbacks(None).unwrap().end_oldest();
        ended.wait();
    });
}

#[test]
fn a_progress_thread_that_sleeps_on_the_backend_can_be_stopped() {
    model(|rank| drop(rank.start()));
}
