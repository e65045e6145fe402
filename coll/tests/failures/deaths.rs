//! Learning of a death with no call that would show it, and going on.

use std::os::unix::net::UnixStream;
use std::time::Instant;
use std::{io, process};

use coll::ErrorKind::{RankGone, TimedOut};
use coll::{Operation, Sum};

use super::*;

#[test]
fn every_rank_learns_of_deaths_past_a_stopped_rank_which_is_not_taken_for_dead() {
    const VICTIMS: [usize; 3] = [4, 5, 6];
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let processes = processes(&mut team);
        let mut rest = (!VICTIMS.contains(&team.rank())).then(|| survivors(&mut team, &VICTIMS));
        team.fan_in(0).unwrap();
        if team.rank() == 0 {
            kill_process(processes[8], Signal::STOP).unwrap();
            VICTIMS.iter().for_each(|&rank| kill_process(processes[rank], Signal::KILL).unwrap());
        }
        let began = Instant::now();
        await_deaths(&team, &VICTIMS);
        if team.rank() == 0 {
            eprintln!("rank 0 knew of all deaths after {:?}", began.elapsed());
            // A fan-out's root waits for nobody, and sends to none of them.
            let error = team.fan_out(0).unwrap_err();
            assert!(error.kind() == RankGone && VICTIMS.contains(&error.rank().unwrap()));
            kill_process(processes[8], Signal::CONT).unwrap();
        }
        let mut rest = rest.take().unwrap().unwrap();
        assert_counts_its_ranks(&mut rest);
        rest.close().unwrap();
    });
    assert_eq!(launch(11, &mut command), killed(11, &VICTIMS));
}

#[test]
fn a_vector_that_a_dead_rank_never_sent_ends_the_waits_of_others_unless_the_team_is_tolerant() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let mut rest = (team.rank() < 2).then(|| survivors(&mut team, &[2]).unwrap());
        team.barrier().unwrap();
        let Some(rest) = &mut rest else { die() };
        let words = ["needs rank 2,"];
        if team.rank() == 0 {
            team.set_fault_tolerant(true);
            assert_fails(team.receive_vec::<u8>(2, 0), RankGone, &words);
            team.send(&[7_u8], 1, 0).unwrap();
            // Rank 1 never answers.
            assert_fails(team.receive_vec::<u8>(1, 0), RankGone, &words);
        } else {
            assert_eq!(team.receive_vec::<u8>(0, 0).unwrap().0, [7]);
            assert_fails(team.receive_vec::<u8>(2, 0), RankGone, &words);
        }
        rest.barrier().unwrap();
    });
    for backend in ["sm", "tcp"] {
        assert_eq!(launch(3, command.env("COLL_BACKEND", backend)), killed(3, &[2]));
    }
}

#[test]
fn a_rank_that_exits_fails_no_call_that_it_had_finished_though_all_know_that_it_has_gone() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let mut sum = [team.rank()];
        if team.rank() == 3 {
            team.reduce(&mut sum, Sum, 0).unwrap();
            process::exit(PASSED);
        }
        await_deaths(&team, &[3]);
        let mut rest = survivors(&mut team, &[3]).unwrap();
        rest.barrier().unwrap();
        team.reduce(&mut sum, Sum, 0).unwrap();
        assert!(team.rank() != 0 || sum == [6]);
        rest.barrier().unwrap();
        assert_fails(team.barrier(), RankGone, &["collective 2", "needs rank 3,"]);
        rest.close().unwrap();
    });
    assert_eq!(launch(4, &mut command), killed(4, &[]));
}

#[test]
fn a_persistent_call_that_only_sends_fails_once_any_rank_has_left() {
    job(12, |mut team| {
        if team.rank() == 7 {
            return Ok(());
        }
        let mut rest = survivors(&mut team, &[7])?;
        if team.rank() == 0 {
            let outcome = team.persist(Operation::fan_out(0)).map_err(coll::Error::from);
            await_deaths(&team, &[7]);
            assert_fails(outcome.and_then(|mut it| it.run(&mut team)), RankGone, &["rank 7,"]);
        }
        rest.barrier()
    });
}

#[test]
fn a_rank_learns_that_a_member_has_gone_though_no_other_makes_the_team() {
    for victim in 1..5 {
        job(5, |mut team| {
            let rest = (team.rank() != victim).then(|| survivors(&mut team, &[victim]));
            let mut lonely = (team.rank() == 0).then(|| team.duplicate()).transpose()?;
            let request = lonely.as_mut().map(|it| it.start(Operation::barrier())).transpose()?;
            team.barrier()?;
            if let Some(request) = request {
                let error = request.wait().unwrap_err().error;
                assert_eq!((error.kind(), error.rank()), (RankGone, Some(victim)), "{error}");
            }
            rest.map_or(Ok(()), |rest| rest?.barrier())
        });
    }
}

#[test]
fn survivors_whose_lists_differ_get_their_deadline() {
    job(4, |mut team| {
        let mut all = team.duplicate()?;
        let mut next = team.subteam(if team.rank() < 2 { &[0, 1, 2] } else { &[1, 2, 3] })?;
        next.set_timeout(Some(Duration::from_millis(50)));
        assert_fails(next.allreduce(&mut [1], Sum), TimedOut, &["allreduce"]);
        all.barrier()
    });
}

#[test]
fn a_forked_child_neither_disturbs_its_parent_nor_hides_its_death() {
    /// Forks a child that does nothing until the process `watched` has gone.
    fn fork(watched: Pid) {
        // SAFETY: the child makes only async-signal-safe calls.
        unsafe {
            if libc::fork() == 0 {
                while rustix::process::test_kill_process(watched).is_ok() {
                    libc::usleep(20_000);
                }
                libc::_exit(0);
            }
        }
    }
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let processes = processes(&mut team);
        fork(processes[0]);
        let mut values = vec![1_u32; 100_000];
        team.allreduce(&mut values, Sum).unwrap();
        assert!(values.iter().all(|&sum| sum == 3));
        team.fan_in(1).unwrap();
        if team.rank() == 1 {
            fork(processes[0]);
            die();
        }
        assert_fails(team.allreduce(&mut values, Sum), RankGone, &["needs rank 1,", "died"]);
        survivors(&mut team, &[1]).unwrap().close().unwrap();
    });
    for backend in ["sm", "tcp"] {
        assert_eq!(launch(3, command.env("COLL_BACKEND", backend)), killed(3, &[1]));
    }
}

#[test]
fn a_forked_child_keeps_the_programs_sockets_that_have_the_numbers_of_old_ones() {
    assert_passes(&mut child(|| {
        job(3, Team::close);
        let pairs: Vec<_> = (0..20).map(|_| UnixStream::pair().unwrap()).collect();
        // SAFETY: the child makes only async-signal-safe calls.
        unsafe {
            if libc::fork() == 0 {
                let write = |end| _ = rustix::io::write(end, b"!");
                pairs.iter().flat_map(|(one, other)| [one, other]).for_each(write);
                libc::_exit(0);
            }
        }
        for mut end in pairs.iter().flat_map(|(one, other)| [one, other]) {
            io::Read::read_exact(&mut end, &mut [0]).unwrap();
        }
    }));
}
