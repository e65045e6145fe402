//! Messages that are taken with wildcards, probes and cancellations.

use std::thread;

use coll::{Operation, Result, Status, Team};

use super::case::{Case, assert_same};

/// A tag that no message has.
const UNUSED: u32 = u32::MAX;

pub(super) fn ring(team: &mut Team, case: &mut Case) -> Result<()> {
    let (left, right) = case.neighbours();
    exchange(team, case, right, vec![left], false)
}

pub(super) fn to_a_tolerant_root(team: &mut Team, case: &mut Case) -> Result<()> {
    let senders = if case.me == case.root { 0..case.size } else { 0..0 };
    exchange(team, case, case.root, senders.collect(), true)
}

/// Sends one message, and receives one from each of `senders`.
fn exchange(
    team: &mut Team,
    case: &mut Case,
    to: usize,
    mut senders: Vec<usize>,
    is_tolerant: bool,
) -> Result<()> {
    let Case { me, count, tag, .. } = *case;
    let message = |case: &Case, from| case.values(from, 0..count - from % 2);
    let sending = team.start(Operation::send(message(case, me), to, tag))?;
    let mut has_heard = false;
    while let Some(&next) = senders.first() {
        // A wildcard hears of a death only once, and poisons nothing. From then on each sender is
        // named, so that a message which cannot come ends the other ranks' waits too.
        let mut received = None;
        if !has_heard && team.gone_ranks().is_empty() {
            team.set_fault_tolerant(is_tolerant);
            let outcome = receive_somehow(team, case, next);
            received = case.survive(outcome);
            has_heard = received.is_none();
            team.set_fault_tolerant(false);
        }
        let (values, status) = received.map_or_else(|| team.receive_vec(next, tag), Ok)?;
        assert_eq!((status.tag, status.count::<u32>()), (tag, values.len()));
        assert_same(&values, &message(case, status.from));
        senders.remove(senders.iter().position(|&rank| rank == status.from).expect("it is new"));
    }
    sending.wait()?;
    Ok(())
}

/// Receives a message of this call, from any rank or from `next`.
fn receive_somehow(team: &mut Team, case: &mut Case, next: usize) -> Result<(Vec<u32>, Status)> {
    let Case { count, tag, .. } = *case;
    let mut buffer = vec![0; count];
    let take_probed = |team: &mut Team, buffer: &mut [u32], probed: Status| {
        assert_eq!(team.receive_any(buffer, probed.from, probed.tag)?, probed);
        Result::Ok(probed)
    };
    let status = match case.way(9) {
        0 => return team.receive_vec(None, tag),
        1 => team.receive_any(&mut buffer, None, tag)?,
        2 => team.receive_any(&mut buffer, next, None)?,
        // SAFETY: the buffer has that many bytes.
        3 => unsafe { team.receive_raw(buffer.as_mut_ptr().cast(), count * 4, None, Some(tag)) }?,
        4 => team.probe(None, tag).and_then(|probed| take_probed(team, &mut buffer, probed))?,
        5 => {
            let probed = team.start(Operation::probe(next, None))?.wait()?.status();
            take_probed(team, &mut buffer, probed)?
        }
        6 => loop {
            match team.try_probe(None, tag)? {
                Some(probed) => break take_probed(team, &mut buffer, probed)?,
                None => thread::yield_now(),
            }
        },
        7 => match team.start(Operation::receive_any(buffer, None, tag))?.cancel() {
            Ok(untouched) => {
                assert_same(&untouched.buffer, &vec![0; count]);
                return team.receive_vec(None, tag);
            }
            Err(matched) => {
                let received = matched.wait()?;
                let status = received.status();
                buffer = received.buffer;
                status
            }
        },
        _ => {
            let mut idle = team.start(Operation::probe(None, UNUSED))?;
            let mut receive = team.start(Operation::receive_any(buffer, next, tag))?;
            let first = coll::wait_any_of(&mut [&mut idle, &mut receive]);
            match idle.cancel() {
                Ok(_) => assert!(first == Some(1) && receive.test()),
                Err(failed) => assert!(case.survive(failed.wait().map_err(Into::into)).is_none()),
            }
            let received = receive.wait()?;
            let status = received.status();
            buffer = received.buffer;
            status
        }
    };
    buffer.truncate(status.count::<u32>());
    Ok((buffer, status))
}
