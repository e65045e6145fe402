//! Watches a running job: forwards signals, and ends the job once a rank has failed or the user
//! insists.

use std::io::{self, PipeWriter, Write};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::followers::{Demand, Followers};
use super::group::Group;
use super::verdict::Verdict;
use super::{Event, signals};
use crate::failure::{Failure, Result, status_of_signal};

/// How long ranks have to report after a failure, and again to obey SIGTERM.
pub(super) const GRACE: Duration = Duration::from_secs(1);
/// How much longer the rank that the others blame has to exit by itself, and so give its status.
const CULPRITS_GRACE: Duration = Duration::from_secs(4);
/// Interrupts that are closer together count as one. `timeout` signals its child and then its group.
const ECHO: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Phase {
    Healthy,
    /// A rank has failed, and the others may say what they saw.
    Reporting {
        until: Instant,
    },
    /// The rank that they blame still runs.
    AwaitingCulprit {
        until: Instant,
    },
    /// The ranks have had SIGTERM, or a second SIGINT.
    Terminating {
        until: Instant,
    },
    /// They have had SIGKILL, which the launchers of other nodes have this long to confirm.
    Killed {
        until: Instant,
    },
    Over,
}

impl Phase {
    fn is_ending(self) -> bool {
        matches!(self, Self::Terminating { .. } | Self::Killed { .. } | Self::Over)
    }

    fn end(self) -> Option<Instant> {
        match self {
            Self::Healthy | Self::Over => None,
            Self::Reporting { until }
            | Self::AwaitingCulprit { until }
            | Self::Terminating { until }
            | Self::Killed { until } => Some(until),
        }
    }
}

/// Returns when every rank has exited and the output is written. Closing `ranks_running` tells the
/// relay to expect no more.
pub(super) fn supervise(
    (mut group, mut followers): (Group, Followers<'_>),
    mut verdict: Verdict,
    keep_going: bool,
    events: &Receiver<Event>,
    ranks_running: PipeWriter,
) -> Result<()> {
    let mut ranks_running = Some(ranks_running);
    let mut phase = Phase::Healthy;
    let mut relayed = None::<super::relay::Outcome>;
    let mut first_interrupt = None;

    let relayed = loop {
        if group.running() == 0 {
            drop(ranks_running.take());
            if followers.running() == 0
                && let Some(relayed) = relayed.take()
            {
                break relayed;
            }
        }
        let event = match phase.end() {
            Some(until) if group.running() + followers.running() > 0 => {
                events.recv_timeout(until.saturating_duration_since(Instant::now())).ok()
            }
            _ => Some(events.recv().expect("the signal thread never ends")),
        };
        let mut demand = None;
        match event {
            None => phase = escalate(phase, (&group, &mut followers), &mut verdict),
            Some(Event::Child(first)) => {
                group.reap(first).into_iter().for_each(|(rank, how)| verdict.record(rank, how));
            }
            Some(Event::Node(node, heard)) => demand = followers.hear(node, heard, &mut verdict),
            Some(Event::TimeIsUp(failure)) => {
                demand =
                    (group.running() + followers.running() > 0).then_some(Demand::End(failure));
            }
            Some(Event::Signal(signal)) => {
                let is_second_interrupt = take_signal(signal, &group, &mut first_interrupt)?;
                if is_second_interrupt && !phase.is_ending() {
                    phase = Phase::Terminating { until: Instant::now() + GRACE };
                }
            }
            Some(Event::Relayed(outcome)) => relayed = Some(outcome),
        }
        phase = match (phase, demand) {
            (Phase::Killed { .. } | Phase::Over, _) => phase,
            (_, Some(Demand::Kill(node))) => {
                verdict.note_interrupt_on(node);
                kill((&group, &followers), &mut verdict)
            }
            (Phase::Healthy, Some(Demand::End(reason))) => {
                verdict.put_down_to(reason);
                terminate((&group, &followers), &mut verdict)
            }
            (Phase::Healthy, _) if verdict.has_failure() && !keep_going => {
                Phase::Reporting { until: Instant::now() + GRACE }
            }
            (Phase::AwaitingCulprit { .. }, _) if !verdict.culprit_is_running() => {
                terminate((&group, &followers), &mut verdict)
            }
            _ => phase,
        };
    };
    conclude(group, verdict.failure(relayed.error), relayed.stderr_is_mid_line)
}

pub(super) fn conclude(group: Group, failure: Option<Failure>, is_mid_line: bool) -> Result<()> {
    let Some(failure) = failure else {
        group.disband();
        return Ok(());
    };
    if is_mid_line && !failure.message.is_empty() {
        let _ = io::stderr().write_all(b"\n");
    }
    Err(failure)
}

fn terminate((group, followers): (&Group, &Followers<'_>), verdict: &mut Verdict) -> Phase {
    verdict.close();
    group.signal(Signal::TERM);
    followers.signal(Signal::TERM);
    Phase::Terminating { until: Instant::now() + GRACE }
}

fn kill((group, followers): (&Group, &Followers<'_>), verdict: &mut Verdict) -> Phase {
    verdict.close();
    group.signal(Signal::KILL);
    followers.signal(Signal::KILL);
    Phase::Killed { until: Instant::now() + CULPRITS_GRACE }
}

fn escalate(
    phase: Phase,
    (group, followers): (&Group, &mut Followers<'_>),
    verdict: &mut Verdict,
) -> Phase {
    match phase {
        Phase::Reporting { .. } if verdict.culprit_is_running() => {
            Phase::AwaitingCulprit { until: Instant::now() + CULPRITS_GRACE }
        }
        Phase::Reporting { .. } | Phase::AwaitingCulprit { .. } => {
            terminate((group, followers), verdict)
        }
        Phase::Killed { .. } => {
            followers.give_up(verdict);
            Phase::Over
        }
        _ => kill((group, followers), verdict),
    }
}

/// Forwards a signal that the launcher got, and says whether it is a second interrupt. Fails if the
/// launcher is to end by it.
pub(super) fn take_signal(
    signal: i32,
    group: &Group,
    first_interrupt: &mut Option<Instant>,
) -> Result<bool> {
    // A reader that does not read may be what keeps the launcher here, so a message could block too.
    if group.running() == 0 && signals::ENDING.contains(&signal) {
        return Err(Failure::silent(status_of_signal(signal)));
    }
    // The first is timed before any rank can answer it, and so prompt a second.
    let is_second =
        signal == libc::SIGINT && first_interrupt.get_or_insert_with(Instant::now).elapsed() > ECHO;
    forward(signal, group);
    Ok(is_second)
}

pub(super) fn forward(signal: i32, group: &Group) {
    let Some(signal) = Signal::from_named_raw(signal) else { return };
    group.signal(signal);
    if signal == Signal::TSTP {
        // The shell waits for the launcher to stop. Its SIGCONT is forwarded in turn.
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
    }
}
