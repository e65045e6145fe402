//! How `coll run` deals with signals and with ranks that fail.

mod common;

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use common::{Terminal, Turns, assert_fails, finish, script, shell, succeed};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Prints a line for each SIGINT, and succeeds on SIGTERM.
const COUNT_INTERRUPTS: &str = "trap 'echo interrupted' INT; trap 'exit 0' TERM; echo ready
    exec 2>/dev/null; while :; do sleep 0.02; done";

/// A job in a process group of its own, as a shell would start it.
struct Running {
    launcher: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(mut command: Command) -> Self {
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut launcher = command.spawn().unwrap();
        let lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
        Self { launcher, lines }
    }

    fn read(&mut self, lines: usize) -> Vec<String> {
        (0..lines).map(|_| self.lines.next().unwrap().unwrap()).collect()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.launcher), signal).unwrap();
    }

    fn status(&mut self) -> Option<i32> {
        self.launcher.wait().unwrap().code()
    }
}

/// Waits until the process's state is one of `states`. One that has gone counts as a zombie, `Z`.
fn await_state(pid: &str, states: &str) {
    let start = Instant::now();
    loop {
        #[cfg(target_os = "linux")]
        let text = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        #[cfg(not(target_os = "linux"))]
        let text = finish(shell(&format!("ps -o state= -p {pid}"))).stdout;
        let state = text.rsplit(") ").next().unwrap().chars().next().unwrap_or('Z');
        if states.contains(state) {
            return;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "process {pid} is in state {state}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_failed_rank_is_named_and_the_others_may_report_before_they_are_ended() {
    let job = "[ $COLL_RANK != 2 ] || { await 0; await 1; say failing; exit 7; }
        say $COLL_RANK; await failing; sleep 0.05; echo report; exec sleep 600";
    let ended = finish(Turns::new().script("-n 3", job));
    assert_eq!((ended.status, ended.stdout.as_str()), (7, "report\nreport\n"));
    assert_eq!(ended.verdict().0, "coll: rank 2 exited with status 7; ended 2 other ranks");
}

#[test]
fn told_to_keep_going_the_survivors_run_to_their_end() {
    let job = "[ $COLL_RANK != 1 ] || kill -KILL $$; sleep 2.5; echo done";
    let ended = finish(script("-n 3 --keep-going", job));
    assert_eq!((ended.status, ended.stdout.as_str()), (137, "done\ndone\n"));
    assert_eq!(ended.verdict().0, "coll: rank 1 was killed by SIGKILL");
}

#[test]
fn a_killed_rank_is_named_rather_than_those_that_merely_failed() {
    let job = "[ $COLL_RANK = 1 ] || { await here; say failing; exit 1; }
        say here; await failing; kill -KILL $$";
    assert_fails(Turns::new().script("-n 3", job), 137, &["rank 1 was killed by SIGKILL"]);
}

#[test]
fn ranks_that_ignore_sigterm_are_killed_with_what_they_started() {
    let job = "[ $COLL_RANK = 1 ] || { await deaf; exit 3; }
        trap '' TERM; sleep 600 & echo $!; say deaf; wait";
    let ended = finish(Turns::new().script("-n 2", job));
    assert_eq!(ended.status, 3);
    await_state(ended.stdout.trim(), "Z");
}

#[test]
fn a_signal_that_kills_the_ranks_gives_the_jobs_status() {
    let mut job = Running::start(script("-n 2", "echo ready; exec sleep 600"));
    job.read(2);
    job.signal(Signal::TERM);
    assert_eq!(job.status(), Some(143));
}

#[test]
fn a_signal_to_the_launcher_or_to_its_group_reaches_each_rank_once() {
    for send in [kill_process, kill_process_group] {
        let mut job = Running::start(script("-n 3", COUNT_INTERRUPTS));
        job.read(3);
        send(Pid::from_child(&job.launcher), Signal::INT).unwrap();
        assert_eq!(job.read(3), ["interrupted"; 3]);
        job.signal(Signal::TERM);
        assert_eq!((job.status(), job.lines.count()), (Some(0), 0));
    }
}

#[test]
fn ctrl_c_reaches_each_rank_once() {
    let mut terminal = Terminal::start(script("-n 3", COUNT_INTERRUPTS));
    terminal.await_text("ready", 3);
    terminal.press("\x03");
    terminal.await_text("interrupted", 3);
    terminal.signal(Signal::TERM);
    let (status, screen) = terminal.finish();
    assert_eq!((status, screen.matches("interrupted").count()), (Some(0), 3));
}

#[test]
fn a_second_ctrl_c_ends_ranks_that_ignore_the_first() {
    let job = "trap '' TERM; trap 'echo interrupted' INT; echo ready
        exec 2>/dev/null; while :; do sleep 0.02; done";
    for options in ["-n 2", "-n 2 --keep-going"] {
        let mut terminal = Terminal::start(script(options, job));
        terminal.await_text("ready", 2);
        terminal.press("\x03");
        terminal.await_text("interrupted", 2);
        std::thread::sleep(Duration::from_millis(300));
        terminal.press("\x03");
        let (status, screen) = terminal.finish();
        assert_eq!(status, Some(130), "{screen}");
        assert!(screen.contains("coll: killed 2 ranks after a second interrupt"), "{screen}");
    }
}

#[test]
fn an_interrupt_that_comes_twice_at_once_leaves_the_ranks_their_time_to_clean_up() {
    let job = "trap 'trap \"\" INT; sleep 2; exit 0' INT; echo ready; while :; do sleep 0.02; done";
    let status = || {
        let mut job = Running::start(script("-n 2", job));
        job.read(2);
        job.signal(Signal::INT);
        std::thread::sleep(Duration::from_millis(1));
        job.signal(Signal::INT);
        job.status()
    };
    // If either process stalls between the signals, they rightly count as two.
    let mut statuses = std::iter::repeat_with(status).take(3);
    assert_eq!(statuses.find(|&status| status != Some(130)), Some(Some(0)));
}

#[test]
fn suspending_and_resuming_the_launcher_does_the_same_to_the_ranks() {
    let mut job = Running::start(script("-n 2", "echo $$; exec sleep 600"));
    let mut processes = job.read(2);
    processes.push(job.launcher.id().to_string());
    job.signal(Signal::TSTP);
    processes.iter().for_each(|pid| await_state(pid, "T"));
    job.signal(Signal::CONT);
    processes.iter().for_each(|pid| await_state(pid, "RS"));
    job.signal(Signal::TERM);
    assert_eq!(job.status(), Some(143));
}

#[test]
fn a_signal_that_the_launcher_ignores_is_ignored_by_the_ranks() {
    let nohup = "trap '' HUP; \"$COLL\" run -n 2 sh -c 'kill -HUP $PPID $$; echo alive'";
    assert_eq!(succeed(shell(nohup)).stdout, "alive\nalive\n");
}

#[test]
fn signals_get_through_while_nobody_reads_the_output() {
    let mut job = Running::start(script("-n 1", "echo $$; exec yes"));
    let rank = job.read(1).remove(0);
    job.signal(Signal::TERM);
    await_state(&rank, "Z");
    while job.launcher.try_wait().unwrap().is_none() {
        job.signal(Signal::TERM);
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(job.status(), Some(143));
}

#[test]
fn neither_ranks_nor_their_children_outlive_a_killed_launcher() {
    let mut job = Running::start(script("-n 2", "sleep 600 & echo $!; echo $$; wait"));
    let processes = job.read(4);
    job.signal(Signal::KILL);
    assert_eq!(job.status(), None);
    processes.iter().for_each(|pid| await_state(pid, "Z"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_rank_that_leaves_the_process_group_still_gets_signals_and_dies_with_the_launcher() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut job = Running::start(script("-n 2", "exec setsid sh -c 'echo $$; exec sleep 600'"));
        let ranks = job.read(2);
        job.signal(signal);
        job.status();
        ranks.iter().for_each(|pid| await_state(pid, "Z"));
    }
}
