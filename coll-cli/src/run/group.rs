//! The ranks' processes, in a process group apart from the launcher's.
//!
//! A signal sent to the launcher's group, such as a terminal's Ctrl-C, therefore reaches the ranks
//! only by being forwarded: exactly once. It also reaches the program behind a wrapper script.
//!
//! The group is led by a *keeper*, a fork of the launcher that only sleeps. It keeps the group's id
//! from being reused, and kills the group if the launcher dies.

use std::io::{self, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{self, Pid, Signal, WaitOptions};

/// Dropping it kills every process in the group.
pub(super) struct Group {
    keeper: Pid,
    /// The keeper acts when this closes.
    _lifeline: PipeWriter,
    running: Vec<(usize, Child)>,
    started: usize,
    succeeded: bool,
}

impl Group {
    pub(super) fn new() -> io::Result<Self> {
        let (watched, lifeline) = io::pipe()?;
        // SAFETY: the child runs only `keep`, which is async-signal-safe and never returns.
        let keeper = match unsafe { libc::fork() } {
            ..0 => return Err(io::Error::last_os_error()),
            pid => Pid::from_raw(pid),
        };
        let Some(keeper) = keeper else { keep(&watched, lifeline) };
        process::setpgid(Some(keeper), Some(keeper))?;
        Ok(Self { keeper, _lifeline: lifeline, running: Vec::new(), started: 0, succeeded: false })
    }

    /// Makes `command` start in this group.
    pub(super) fn enrol(&self, command: &mut Command) {
        command.process_group(self.keeper.as_raw_pid());
        #[cfg(target_os = "linux")]
        die_with_launcher(command);
    }

    /// Takes charge of the next rank.
    pub(super) fn add(&mut self, child: Child) {
        self.running.push((self.started, child));
        self.started += 1;
    }

    /// The ids of the ranks that have not been collected, in the order of the ranks.
    pub(super) fn processes(&self) -> Vec<u32> {
        self.running.iter().map(|(_, child)| child.id()).collect()
    }

    pub(super) fn running(&self) -> usize {
        self.running.len()
    }

    /// Collects the ranks that have exited, beginning with the process `first`.
    pub(super) fn reap(&mut self, first: u32) -> Vec<(usize, ExitStatus)> {
        let mut ended = Vec::new();
        self.running.retain_mut(|(rank, child)| {
            let Ok(Some(status)) = child.try_wait() else { return true };
            ended.insert(if child.id() == first { 0 } else { ended.len() }, (*rank, status));
            false
        });
        ended
    }

    /// Signals the group, and any rank that has moved to another. Those that have gone are skipped.
    pub(super) fn signal(&self, signal: Signal) {
        for (_, child) in &self.running {
            let pid = Pid::from_child(child);
            let _ = match process::getpgid(Some(pid)) {
                Ok(group) if group == self.keeper => continue,
                Ok(group) if group == pid => process::kill_process_group(pid, signal),
                _ => process::kill_process(pid, signal),
            };
        }
        let _ = process::kill_process_group(self.keeper, signal);
    }

    /// Ends a job that succeeded, sparing what its ranks chose to leave running.
    pub(super) fn disband(mut self) {
        self.succeeded = true;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.succeeded {
            self.signal(Signal::KILL);
        }
        let _ = process::kill_process(self.keeper, Signal::KILL);
        let _ = process::waitpid(Some(self.keeper), WaitOptions::empty());
        for (_, child) in &mut self.running {
            let _ = child.wait();
        }
    }
}

/// The keeper's whole life.
fn keep(watched: &PipeReader, lifeline: PipeWriter) -> ! {
    drop(lifeline);
    let mut all = MaybeUninit::uninit();
    let mut byte = 0_u8;
    // SAFETY: these calls are async-signal-safe, `sigfillset` initialises `all`, and `byte` has room
    // for what is read. The signal goes to the group with this process's id, which is the ranks'.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
        while libc::read(watched.as_raw_fd(), (&raw mut byte).cast(), 1) != 0 {}
        libc::killpg(libc::getpid(), libc::SIGKILL);
        libc::_exit(0)
    }
}

/// Covers what the keeper cannot: a rank that leaves the group, or the keeper killed as well.
#[cfg(target_os = "linux")]
fn die_with_launcher(command: &mut Command) {
    let launcher = process::getpid();
    let hook = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // The launcher may have died before that took effect.
        if process::getppid() == Some(launcher) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
    };
    // SAFETY: the hook makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(hook) };
}
