//! Watches the ranks of a node that does not lead: reports their ends, and obeys the leader.

use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use coll_boot::launch::BlameLog;
use rustix::process::Signal;

use super::Event;
use super::group::Group;
use super::nodes::{Message, Nodes};
use super::supervise::{GRACE, conclude, forward, take_signal};
use crate::failure::{FAILED, Failure, Result};

/// How long the leader has to end the job once the time here is up. It may be stopped, as by Ctrl-Z.
const LEADERS_GRACE: Duration = Duration::from_secs(10);

/// Returns when the ranks here have exited, their output is written, and the job has its verdict.
pub(super) fn follow(
    mut group: Group,
    (nodes, blame): (&Nodes, Option<BlameLog>),
    keep_going: bool,
    events: &Receiver<Event>,
    ranks_running: PipeWriter,
) -> Result<()> {
    let leader = &nodes.peers[0];
    leader.send(&Message::Started { processes: group.processes() });
    let mut ranks_running = Some(ranks_running);
    let (mut verdict, mut relayed) = (None, None::<super::relay::Outcome>);
    let (mut first_interrupt, mut kill_at) = (None, None::<Instant>);
    let mut overdue = None::<(Instant, Failure)>;

    while verdict.is_none() || relayed.is_none() || group.running() > 0 {
        if group.running() == 0 {
            drop(ranks_running.take());
        }
        let event = match kill_at.into_iter().chain(overdue.as_ref().map(|&(at, _)| at)).min() {
            Some(at) => events.recv_timeout(at.saturating_duration_since(Instant::now())).ok(),
            None => Some(events.recv().expect("the signal thread never ends")),
        };
        let is_ending = kill_at.is_some();
        let mut end_here = || {
            group.signal(Signal::TERM);
            kill_at = kill_at.or(Some(Instant::now() + GRACE));
        };
        match event {
            Some(Event::Node(_, Ok(Message::End { status, message }))) => {
                if status != 0 {
                    end_here();
                }
                (verdict, overdue) = (Some(Failure::new(status, message)), None);
            }
            Some(Event::Node(_, Err(loss))) if verdict.is_none() => {
                if !keep_going {
                    end_here();
                }
                let why = format!("lost the launcher of {}: {loss}", leader.name());
                verdict = Some(Failure::new(FAILED, why));
            }
            Some(Event::TimeIsUp(failure)) if verdict.is_none() => {
                leader.send(&Message::end(Some(&failure)));
                overdue = Some((Instant::now() + LEADERS_GRACE, failure));
            }
            // The ranks have been left to run on after the loss of the leader.
            Some(Event::TimeIsUp(failure)) if group.running() > 0 && !is_ending => {
                end_here();
                verdict = Some(failure);
            }
            Some(Event::Node(_, Ok(Message::Signal(signal)))) => forward(signal, &group),
            Some(Event::Node(..) | Event::TimeIsUp(_)) => {}
            None => {
                if let Some((_, failure)) = overdue.take_if(|(at, _)| *at <= Instant::now()) {
                    end_here();
                    verdict = Some(failure);
                } else {
                    // With no verdict, only the user makes this launcher end ranks. The leader must
                    // hear so first, or it would take them for the cause.
                    if verdict.is_none() && group.running() > 0 {
                        leader.send(&Message::Interrupted);
                    }
                    group.signal(Signal::KILL);
                    kill_at = None;
                }
            }
            Some(Event::Child(first)) => {
                let ends = group.reap(first).into_iter();
                let ends = ends.map(|(rank, how)| (nodes.first_rank + rank, how.into_raw()));
                let blame = blame.as_ref().map(BlameLog::read).unwrap_or_default();
                leader.send(&Message::Exited { ends: ends.collect(), blame });
            }
            Some(Event::Signal(signal)) => {
                let is_second_interrupt = take_signal(signal, &group, &mut first_interrupt)?;
                if is_second_interrupt {
                    kill_at = kill_at.or(Some(Instant::now() + GRACE));
                }
            }
            Some(Event::Relayed(outcome)) => relayed = Some(outcome),
        }
    }

    let (Some(verdict), Some(relayed)) = (verdict, relayed) else { unreachable!("both have come") };
    let lost_output = relayed.error.filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
    let failure = match lost_output.map(Failure::of_output) {
        // No other launcher knows of it, and it may be why ranks have failed.
        Some(own) if verdict.status != 0 => {
            Some(Failure::new(verdict.status, format!("{}\n{}", own.message, verdict.message)))
        }
        own => own.or((verdict.status != 0).then_some(verdict)),
    };
    conclude(group, failure, relayed.stderr_is_mid_line)
}
