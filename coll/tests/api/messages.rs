//! Point-to-point messages: their forms, and their errors. The conformance suite has their results.

use std::sync::{Barrier, mpsc};
use std::time::{Duration, Instant};

use coll::ErrorKind::{InvalidArgument, Mismatch, RankGone, TimedOut};
use coll::{Config, Layout, Operation, Result, Team};

use crate::{assert_counts_its_ranks, assert_fails, job, watched};

const LARGE: usize = 1 << 18;

pub(crate) fn on_each_backend(rank_main: impl Fn(Team) -> Result<()> + Sync) {
    for (backend, portable) in crate::BACKENDS {
        let mut config = Config::default();
        config.set("COLL_BACKEND", backend).unwrap().set("COLL_PORTABLE", portable).unwrap();
        watched(|| config.threads(2, &rank_main)).unwrap();
    }
}

#[test]
fn small_blocking_sends_towards_each_other_do_not_wait_for_their_receives() {
    on_each_backend(|mut team| {
        let peer = 1 - team.rank();
        (0..1000_u64).try_for_each(|nth| team.send(&[nth], peer, 0))?;
        for nth in 0..1000 {
            let mut value = [0_u64; 3];
            assert_eq!((team.receive(&mut value, peer, 0)?, value), (1, [nth, 0, 0]));
        }
        Ok(())
    });
}

#[test]
fn large_messages_move_while_both_callers_make_no_call() {
    on_each_backend(|mut team| {
        let (rank, (tell, told)) = (team.rank(), mpsc::channel());
        let (input, output) = (vec![rank as u8; LARGE], vec![9; LARGE + 1]);
        let request = team.start(Operation::send_receive(input, 1 - rank, output, 1 - rank, 0))?;
        request.on_end(move |outcome| tell.send(outcome).unwrap());
        let (_, received) = told.recv().unwrap()?;
        assert_eq!(received.count(), LARGE);
        assert!(received.buffer[..LARGE].iter().all(|&byte| usize::from(byte) == 1 - rank));
        Ok(())
    });
}

#[test]
fn a_send_whose_handle_and_team_are_dropped_still_arrives() {
    on_each_backend(|mut team| {
        if team.rank() == 0 {
            drop(team.start(Operation::send(vec![5_u8; LARGE], 1, 0))?);
            return Ok(());
        }
        let mut buffer = vec![0_u8; LARGE];
        coll::scope(|scope| {
            drop(scope.start(&mut team, Operation::receive(&mut buffer, 0, 0))?);
            Ok(())
        })?;
        assert!(buffer == [5; LARGE]);
        Ok(())
    });
}

#[test]
fn bad_arguments_are_refused_and_the_team_lives_on() {
    job(2, |mut team| {
        let (mut buffer, invalid) = ([0_u32; 8], InvalidArgument);
        assert_fails(team.send(&buffer, 2, 0), invalid, &["`to` is 2", "0 to 1"]);
        assert_fails(team.send_receive(&[1], 0, &mut buffer, 9, 0), invalid, &["`from` is 9"]);
        let (long, twice) = (Layout::strided(0, 1, 4, 3)?, Layout::listed([(0, 3), (2, 2)])?);
        assert_fails(team.send_pieces(&buffer, &long, 0, 0), invalid, &["element 9", "the 8"]);
        assert_fails(team.receive_pieces(&mut buffer, &twice, 0, 0), invalid, &["at element 2"]);
        let other = Layout::contiguous(3..8);
        let exchange = team.send_receive_pieces(&mut buffer, &twice, 0, &other, 0, 0);
        assert_fails(exchange, invalid, &["element 3", "both sent and received"]);
        let failure = team.start(Operation::bcast_pieces(vec![1; 8], &long, 0)).unwrap_err();
        assert_eq!((failure.error.kind(), failure.buffers), (invalid, vec![1; 8]));
        assert_fails(team.persist(Operation::send(vec![1], 0, 0)), invalid, &["persistent"]);
        assert_fails(team.arm(Operation::send(vec![1], 0, 0)), invalid, &["armed"]);
        assert_counts_its_ranks(&mut team);
        Ok(())
    });
}

#[test]
fn a_message_that_does_not_fit_fails_both_ranks_and_writes_nothing() {
    let cases = [(LARGE, "has only 40"), (44, "has only 40"), (7, "elements have 4 each")];
    let failed = Barrier::new(2);
    for (len, fault) in cases {
        on_each_backend(|mut team| {
            let mut buffer = [3_u32; 10];
            let outcome = match team.rank() {
                0 => team.send(&vec![0_u8; len], 1, 0).and_then(|()| team.barrier()),
                _ => team.receive(&mut buffer, 0, 0).map(drop),
            };
            failed.wait();
            assert_fails(outcome, Mismatch, &[&format!("has {len} bytes"), fault]);
            assert_eq!(buffer, [3; 10]);
            Ok(())
        });
    }
}

#[test]
fn broadcast_layouts_whose_totals_differ_are_a_mismatch_that_writes_nothing() {
    job(2, |mut team| {
        let (rank, mut buffer) = (team.rank(), [team.rank() as u32; 10]);
        let outcome = team.bcast_pieces(&mut buffer, &Layout::strided(0, 1, 2, 4 + rank)?, 0);
        assert_fails(outcome.and_then(|()| team.close()), Mismatch, &["16 bytes", "20 bytes"]);
        assert_eq!(buffer, [rank as u32; 10]);
        Ok(())
    });
}

#[test]
fn a_receive_from_a_rank_that_has_left_gets_what_was_sent_and_then_names_it() {
    on_each_backend(|mut team| {
        if team.rank() == 0 {
            return team.send(&[1], 1, 0);
        }
        assert_eq!(team.receive(&mut [0], 0, 0)?, 1);
        assert_fails(team.receive(&mut [0], 0, 0), RankGone, &["needs rank 0, which has"]);
        Ok(())
    });
}

#[test]
fn two_blocking_sends_of_large_messages_time_out_as_a_deadlock() {
    let failed = Barrier::new(2);
    job(2, |mut team| {
        let (peer, large) = (1 - team.rank(), vec![0_u8; LARGE]);
        let outcome = if peer == 0 {
            let request = team.start(Operation::send(large, peer, 4))?;
            // Once this has been received, so has the announcement before it.
            team.send(&[0], peer, 5)?;
            request.wait().map(drop).map_err(Into::into)
        } else {
            team.receive(&mut [0], peer, 5)?;
            team.set_timeout(Some(Duration::from_millis(50)));
            team.send(&large, peer, 4)
        };
        assert_fails(outcome, TimedOut, &["a send of 262144 bytes to rank 1", "deadlock"]);
        failed.wait();
        Ok(())
    });
}

#[test]
fn a_receive_that_misses_its_deadline_names_the_tag_that_came_instead() {
    job(1, |mut team| {
        team.send(&[1], 0, 8)?;
        let request = team.start(Operation::receive(vec![0], 0, 9))?;
        let words = ["with tag 9", "missed its deadline", "but one with tag 8"];
        assert_fails(request.wait_until(Instant::now()), TimedOut, &words);
        Ok(())
    });
}

#[test]
fn leaving_with_long_sends_towards_each_other_does_not_hang() {
    on_each_backend(|mut team| {
        let request = team.start(Operation::send(vec![0_u8; LARGE], 1 - team.rank(), 0))?;
        drop(team);
        assert_eq!(request.wait().unwrap_err().error.kind(), RankGone);
        Ok(())
    });
}

#[test]
fn leaving_with_an_unmatched_transfer_to_oneself_does_not_hang() {
    for sends in [true, false] {
        let rank_main = |mut team: Team| {
            let buffer = vec![0_u8; LARGE];
            let error = if sends {
                let request = team.start(Operation::send(buffer, 0, 0))?;
                drop(team);
                request.wait().err().map(|failure| failure.error)
            } else {
                let request = team.start(Operation::receive(buffer, 0, 0))?;
                drop(team);
                request.wait().err().map(|failure| failure.error)
            };
            assert_eq!(error.unwrap().kind(), RankGone);
            Ok(())
        };
        watched(|| coll::threads(1, rank_main)).unwrap();
    }
}
