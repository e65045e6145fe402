//! What takes a process of its own. Each test runs itself again, to play rank 1 in a child.

use std::fs::File;
use std::process::{self, Child, Command, Stdio};
use std::{env, iter, mem, ptr, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, setrlimit, waitpid};

use super::*;

const PARENT: &str = "CONTROL_TEST_PARENT";

struct Process(Child);

impl Process {
    fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns rank 0, and a process that runs `child` and then exits without closing anything.
fn with_child(child: impl FnOnce(&Rank)) -> (Rank, Process) {
    let ([listener], [address]) = listeners();
    if let Ok(parent) = env::var(PARENT) {
        let one = Rank::start(listener, 1, &[parent.parse().unwrap(), address]);
        child(&one);
        process::exit(0);
    }
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env(PARENT, address.to_string())
        .stdout(Stdio::null())
        .spawn();
    // The child always dials first, so its address is never needed.
    (Rank::start(listener, 0, &[address, address]), Process(child.unwrap()))
}

/// How often this process's threads have gone to sleep, and the processor time that they used.
fn usage() -> (i64, Duration) {
    // SAFETY: zeros are a valid `rusage`, and the pointer is to one.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as _, time.tv_usec as u32 * 1000);
    (usage.ru_nvcsw, time(usage.ru_utime) + time(usage.ru_stime))
}

#[test]
fn flushed_notices_survive_an_exit() {
    let (zero, _child) = with_child(|one| {
        (0..100).for_each(|number| one.send(0, &[number]));
        one.control.outbox().flush(LONG);
    });
    (0..100).for_each(|number| zero.hears(1, &[number]));
    zero.loses(1, Departure::Died);
}

#[test]
fn a_stopped_rank_loses_nothing_and_is_gone_only_when_it_is_killed() {
    let (zero, child) = with_child(|one| {
        one.send(0, b"ready");
        (0..200).for_each(|number| one.hears(0, &[number; MAX_NOTICE]));
        one.send(0, b"heard all");
        thread::sleep(LONG);
    });
    zero.hears(1, b"ready");
    child.signal(Signal::STOP);
    waitpid(Some(Pid::from_child(&child.0)), WaitOptions::UNTRACED).unwrap();
    (0..200).for_each(|number| zero.send(1, &[number; MAX_NOTICE]));
    zero.hears_nothing();
    child.signal(Signal::CONT);
    zero.hears(1, b"heard all");
    child.signal(Signal::KILL);
    zero.loses(1, Departure::Died);
}

#[test]
fn running_out_of_descriptors_only_delays_dialling_and_accepting() {
    let (zero, mut child) = with_child(|one| {
        let ([first, second], addresses) = listeners();
        let acceptor = Rank::start(first, 0, &addresses);
        let dialler = Rank::start(second, 1, &addresses);
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
            .unwrap();
        let mut hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();

        let (_, before) = usage();
        dialler.send(0, b"delayed");
        dialler.hears_nothing();
        // Enough to dial, but not to accept.
        hoard.pop();
        dialler.hears_nothing();
        assert!(usage().1 - before < A_WHILE / 2);

        drop(hoard);
        acceptor.hears(1, b"delayed");
        one.send(0, b"done");
        one.control.close_within(LONG, true);
    });
    assert!(child.0.wait().unwrap().success());
    zero.hears(1, b"done");
}

#[test]
fn an_idle_service_never_wakes() {
    let (zero, mut child) = with_child(|one| {
        one.send(0, b"ping");
        one.hears(0, b"pong");
        thread::sleep(A_WHILE);
        let (sleeps, time) = usage();
        thread::sleep(5 * A_WHILE);
        // This thread's own sleep, and a margin for others that were late in going to theirs.
        assert!(usage().0 - sleeps <= 4 && usage().1 - time < A_WHILE / 2);
    });
    zero.hears(1, b"ping");
    zero.send(1, b"pong");
    assert!(child.0.wait().unwrap().success());
}

#[test]
fn the_service_thread_blocks_signals_and_its_creator_does_not() {
    fn blocked() -> [bool; 4] {
        // SAFETY: zeros are a valid signal set, and without a new set the mask is only read.
        unsafe {
            let mut mask = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
            [libc::SIGINT, libc::SIGPIPE, libc::SIGPROF, libc::SIGUSR1]
                .map(|signal| libc::sigismember(&mask, signal) == 1)
        }
    }
    let ([listener], addresses) = listeners();
    let (sender, masks) = mpsc::channel();
    let before = blocked();
    let handler = move |_, _: &Outbox| sender.send(blocked()).unwrap();
    let control = Control::start(listener, 0, one_each(&addresses), SECRET, handler).unwrap();
    assert_eq!(blocked(), before);
    control.outbox().send(0, vec![]);
    assert_eq!(masks.recv_timeout(LONG), Ok([true; 4]));
    control.close(true);
}
