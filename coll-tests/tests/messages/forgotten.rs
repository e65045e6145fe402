//! Teams that a rank has dropped so long ago that it has no record of them.

use coll_core::{Collective, Datatype, Error, ErrorKind, Tuning};
use coll_tests::reference::Case;
use coll_tests::sim::{Conditions, Outcome, Sim, Team};

use crate::job::{Job, Memory, whole};
use crate::{fine, meagre};

/// The rank that forgets, which is the first of each team, and the rank that goes on.
const FORGETFUL: usize = 2;
const OTHER: usize = 0;
const MEMBERS: [usize; 2] = [FORGETFUL, OTHER];

const REMEMBERED: usize = 2;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Counted,
    Labelled,
    /// So many generations below the world. A lineage lists 64.
    Nested(usize),
}

const KINDS: [Kind; 5] =
    [Kind::Counted, Kind::Labelled, Kind::Nested(2), Kind::Nested(64), Kind::Nested(70)];

/// Moves the job to a new team. Gives its ancestors below the world, and then the team.
fn descend(job: &mut Job, kind: Kind, label: u64) -> Vec<Team> {
    job.team = Team::WORLD;
    let generations = if let Kind::Nested(generations) = kind { generations } else { 1 };
    let child = |_| {
        job.team = match kind {
            Kind::Labelled => job.sim.define_labelled_team(job.team, &MEMBERS, label),
            _ => job.sim.define_team(job.team, &MEMBERS),
        };
        job.team
    };
    (0..generations).map(child).collect()
}

fn drop_all(job: &mut Job, rank: usize, teams: &[Team]) {
    teams.iter().for_each(|&team| job.sim.drop_team(rank, team));
}

/// Pushes all other teams out of the record of those that have gone.
fn forget(job: &mut Job) {
    for _ in 0..REMEMBERED {
        let team = job.sim.define_team(Team::WORLD, &[FORGETFUL]);
        job.sim.drop_team(FORGETFUL, team);
    }
}

fn each_kind(scenario: impl Fn(Job, Vec<Team>)) {
    for kind in KINDS {
        for (seed, conditions) in Conditions::ALL.into_iter().enumerate() {
            for sizes in [Tuning::default(), fine(), meagre()] {
                println!("{kind:?}, depth {}, {conditions:?}", sizes.depth);
                let tuning = Tuning { remembered_teams: REMEMBERED, ..sizes };
                let mut job = Job::new(Sim::new(3, tuning, conditions, seed as u64));
                let teams = descend(&mut job, kind, u64::MAX);
                // The other rank keeps only the last team too.
                drop_all(&mut job, OTHER, &teams[..teams.len() - 1]);
                scenario(job, teams);
            }
        }
    }
}

#[track_caller]
fn assert_names_the_forgetful(error: &Error) {
    assert_eq!((error.kind(), error.rank()), (ErrorKind::RankGone, Some(0)), "{error}");
    let words = error.to_string();
    assert!(words.ends_with("needs rank 2 (0 in the team), which has left the team"), "{words}");
}

#[test]
fn a_collective_in_a_team_that_the_peer_has_forgotten_fails_and_names_it() {
    for collective in [Collective::Barrier, Collective::Bcast, Collective::Allreduce] {
        each_kind(|mut job, teams| {
            drop_all(&mut job, FORGETFUL, &teams);
            forget(&mut job);
            let case = Case::new(collective).elements(50, Datatype::U64);
            let call = job.sim.submit(OTHER, job.team, case);
            job.drain();
            let Outcome::Failed(error) = job.sim.outcome(call) else { panic!("{case:?} succeeds") };
            assert_names_the_forgetful(error);
            assert_eq!(job.sim.census(FORGETFUL).early, 0);
        });
    }
}

#[test]
fn a_transfer_in_a_team_that_the_peer_has_forgotten_fails_and_names_it() {
    for nth in 0..4 {
        each_kind(|mut job, teams| {
            let source = |len| Memory::source(&whole(len), 0);
            let sink = || Memory::sink(&whole(100), 100, 0);
            let id = job.expose(FORGETFUL, sink());
            drop_all(&mut job, FORGETFUL, &teams);
            forget(&mut job);
            let transfer = match nth {
                0 => job.send(OTHER, FORGETFUL, 0, source(40_000)),
                1 => job.receive(OTHER, (FORGETFUL, 0), sink(), None),
                2 => job.access(OTHER, (id, None), sink(), None),
                _ => job.access(OTHER, (id, None), source(100), Some(None)),
            };
            job.drain();
            let outcome = job.transfers[transfer].outcome.clone().expect("it has ended");
            assert_names_the_forgetful(&outcome.unwrap_err());
            assert_eq!(job.sim.census(FORGETFUL).early, 0);
        });
    }
}

#[test]
fn a_root_that_has_finished_and_forgotten_its_team_never_fails_a_slow_receiver() {
    for (len, is_posted) in [(8, false), (8, true), (300, false), (300, true)] {
        each_kind(|mut job, teams| {
            let receive = |job: &mut Job| {
                job.bcast(OTHER, 0, Memory::sink(&whole(len), len, 1));
                job.receive(OTHER, (FORGETFUL, 0), Memory::sink(&whole(len), len, 2), None);
            };
            if is_posted {
                receive(&mut job);
            }
            job.bcast(FORGETFUL, 0, Memory::source(&whole(len), 1));
            job.send(FORGETFUL, OTHER, 0, Memory::source(&whole(len), 2));
            drop_all(&mut job, FORGETFUL, &teams);
            // The receiver asks all the time, so that questions overtake the data.
            for step in 0..100 {
                if step % 10 == 0 {
                    forget(&mut job);
                }
                if step == 50 && !is_posted {
                    receive(&mut job);
                }
                job.sim.with_engine(OTHER, |engine| engine.report_stalls());
                job.sim.stir();
                job.collect();
            }
            job.finish();
        });
    }
}

#[test]
fn messages_for_forgotten_teams_do_not_pile_up_over_the_rounds() {
    const EARLY_BYTES: usize = 8000;
    for kind in [Kind::Counted, Kind::Labelled, Kind::Nested(2), Kind::Nested(66)] {
        let tuning =
            Tuning { remembered_teams: REMEMBERED, early_bytes: EARLY_BYTES, ..Tuning::default() };
        let mut job = Job::new(Sim::new(3, tuning, Conditions::CALM, 0));
        for round in 0..20 {
            let teams = descend(&mut job, kind, round);
            drop_all(&mut job, FORGETFUL, &teams);
            forget(&mut job);
            job.send(OTHER, FORGETFUL, 0, Memory::source(&whole(1000), 0));
            drop_all(&mut job, OTHER, &teams);
            job.drain();
            // A message does not say whose child its team is, so it may look early.
            let most = if let Kind::Nested(_) = kind { EARLY_BYTES + 2000 } else { 0 };
            for census in MEMBERS.map(|rank| job.sim.census(rank)) {
                let is_flat = census.teams == 1 && census.early.max(census.stash) <= most;
                assert!(is_flat, "{kind:?} in round {round}: {census:?}");
            }
        }
    }
}

#[test]
fn a_peer_that_stays_paused_still_sends_short_messages_before_their_team_is_made() {
    let tuning = Tuning { remembered_teams: REMEMBERED, early_bytes: 8000, ..Tuning::default() };
    let mut job = Job::new(Sim::new(3, tuning, Conditions::CALM, 0));
    for round in 0..20 {
        let teams = descend(&mut job, Kind::Nested(2), round);
        drop_all(&mut job, FORGETFUL, &teams);
        forget(&mut job);
        job.send(OTHER, FORGETFUL, 0, Memory::source(&whole(1000), 0));
        drop_all(&mut job, OTHER, &teams);
        job.drain();
    }
    assert!(job.sim.census(FORGETFUL).early > 8000);
    for round in 0..40 {
        descend(&mut job, Kind::Counted, round);
        let sent = job.send(OTHER, FORGETFUL, 0, Memory::source(&whole(8), 3));
        job.drain();
        assert_eq!(job.transfers[sent].outcome, Some(Ok(())), "round {round}");
        job.receive(FORGETFUL, (OTHER, 0), Memory::sink(&whole(8), 8, 3), None);
        job.drain();
    }
}
