//! Collectives by real engines, which take turns in one thread or sleep in threads of their own.

use std::thread;

use coll_core::{Call, Collective, Datatype, Engine, Progress, RequestKey, TeamKey, VectorLevel};
use coll_sm::{Flavour, Geometry, SharedMemory};

use crate::sleeping::sleep_until_woken;
use crate::{FLAVOURS, backends};

type Rank = Engine<SharedMemory>;

const COLLECTIVES: [Collective; 4] =
    [Collective::Bcast, Collective::Allreduce, Collective::Allgather, Collective::Alltoall];
const COUNTS: [usize; 6] = [1, 7, 1000, 2100, 40_000, 300_001];

fn engines(size: usize, flavour: Flavour, crowded: bool) -> Vec<Rank> {
    let tuning = Geometry::new(size).tuning(coll_sm::Caches::COMMON, crowded);
    let engine = |(rank, backend)| Engine::new(backend, rank, size, tuning, VectorLevel::best());
    backends(size, size, flavour).into_iter().enumerate().map(engine).collect()
}

fn value(rank: usize, at: usize) -> u32 {
    (at * 31 + rank * 1_000_003) as u32
}

/// One rank's part in a collective in place, rooted at the team's first rank.
struct Running {
    request: Option<RequestKey>,
    buffer: Vec<u32>,
    expected: Vec<u32>,
}

impl Running {
    fn start(rank: &mut Rank, team: TeamKey, collective: Collective, count: usize) -> Self {
        let (me, size) = rank.position(team);
        let has_blocks = matches!(collective, Collective::Allgather | Collective::Alltoall);
        let len = if has_blocks { count * size } else { count };
        let result = |at: usize| match collective {
            Collective::Bcast => value(0, at),
            Collective::Allreduce => (0..size).map(|rank| value(rank, at)).sum(),
            Collective::Allgather => value(at / count, at),
            _ => value(at / count, me * count + at % count),
        };
        let mut buffer: Vec<_> = (0..len).map(|at| value(me, at)).collect();
        let call = Call::new(collective).elements(count, Datatype::U32);
        // SAFETY: the buffer has the call's length, and is kept, untouched, while the engine runs.
        let request =
            unsafe { rank.submit(team, &call.output(buffer.as_mut_ptr().cast()), || false) };
        Self { request: request.unwrap(), buffer, expected: (0..len).map(result).collect() }
    }

    /// Advances the rank, and checks the result if the call is complete.
    fn is_done(&mut self, rank: &mut Rank) -> bool {
        rank.progress();
        if let Some(request) = self.request {
            if rank.status(request).unwrap() == Progress::Started {
                return false;
            }
            rank.release(request);
            self.request = None;
        }
        assert!(self.buffer == self.expected, "a wrong result of {} elements", self.buffer.len());
        true
    }

    /// Waits as `Engine` prescribes, with no spinning, so that a lost wake-up shows.
    fn wait(mut self, rank: &mut Rank) {
        let sleeper = rank.backend().sleeper();
        loop {
            sleeper.arm();
            rank.backend().prepare_to_sleep();
            rank.tidy();
            let before = rank.activity();
            if self.is_done(rank) {
                return sleeper.disarm();
            }
            if rank.activity() == before {
                sleep_until_woken(&sleeper);
            }
        }
    }
}

/// Gives each rank turns until its call is complete, and none after that.
fn finish(ranks: &mut [Rank], calls: Vec<Running>) {
    let mut unfinished: Vec<_> = ranks.iter_mut().zip(calls).collect();
    for _ in 0..1_000_000 {
        unfinished.retain_mut(|(rank, call)| !call.is_done(rank));
        if unfinished.is_empty() {
            return;
        }
    }
    panic!("{} ranks are stuck", unfinished.len());
}

fn run(ranks: &mut [Rank], teams: &[TeamKey], collective: Collective, count: usize) {
    let start = |(rank, &team)| Running::start(rank, team, collective, count);
    let calls = ranks.iter_mut().zip(teams).map(start).collect();
    finish(ranks, calls);
}

/// Two teams in which rank 0 broadcasts to rank 2, which does nothing, until they hold all of
/// rank 0's pool. Gives rank 0's calls.
fn stall(first: &mut Rank) -> [Running; 2] {
    let mut calls = [(); 2].map(|()| {
        let team = first.make_team(TeamKey::WORLD, &[0, 2]).unwrap();
        Running::start(first, team, Collective::Bcast, 1 << 20)
    });
    calls.iter_mut().for_each(|call| assert!(!call.is_done(first)));
    calls
}

fn pair(ranks: &mut [Rank]) -> [TeamKey; 2] {
    [0, 1].map(|rank| ranks[rank].make_team(TeamKey::WORLD, &[0, 1]).unwrap())
}

#[test]
fn collectives_give_the_right_results_through_ring_and_pool() {
    for (size, crowded) in [(1, false), (2, false), (3, false), (2, true), (3, true)] {
        let mut ranks = engines(size, Flavour::Native, crowded);
        for collective in COLLECTIVES {
            for count in COUNTS {
                run(&mut ranks, &[TeamKey::WORLD; 3], collective, count);
            }
        }
    }
}

#[test]
fn ranks_that_sleep_whenever_they_can_miss_no_wake_up() {
    for flavour in FLAVOURS {
        thread::scope(|scope| {
            for mut rank in engines(3, flavour, false) {
                scope.spawn(move || {
                    for collective in COLLECTIVES {
                        for count in COUNTS.into_iter().chain([1; 300]) {
                            Running::start(&mut rank, TeamKey::WORLD, collective, count)
                                .wait(&mut rank);
                        }
                    }
                });
            }
        });
    }
}

#[test]
fn stalled_teams_that_hold_the_pool_do_not_stop_another_and_can_resume() {
    for crowded in [false, true] {
        let mut ranks = engines(3, Flavour::Native, crowded);
        let stalled = stall(&mut ranks[0]);
        let teams = pair(&mut ranks);

        // Only a message in chunks is still in flight once it has been posted.
        ranks[0].backend().prepare_to_sleep();
        let calls = [0, 1]
            .map(|rank| Running::start(&mut ranks[rank], teams[rank], Collective::Bcast, 1 << 18));
        assert_eq!(coll_core::Backend::progress(ranks[0].backend()), Progress::Started);
        finish(&mut ranks[..2], calls.into());
        for collective in COLLECTIVES {
            run(&mut ranks[..2], &teams, collective, 300_001);
        }

        ranks.remove(1);
        for call in stalled {
            let team = ranks[1].make_team(TeamKey::WORLD, &[0, 2]).unwrap();
            let late = Running::start(&mut ranks[1], team, Collective::Bcast, 1 << 20);
            finish(&mut ranks, vec![call, late]);
        }
    }
}

#[test]
fn ranks_that_sleep_get_past_stalled_teams() {
    for flavour in FLAVOURS {
        let mut ranks = engines(3, flavour, false);
        let _stalled = stall(&mut ranks[0]);
        let teams = pair(&mut ranks);
        thread::scope(|scope| {
            for (rank, team) in ranks.iter_mut().zip(teams) {
                scope.spawn(move || {
                    for collective in COLLECTIVES {
                        Running::start(rank, team, collective, 300_001).wait(rank);
                    }
                });
            }
        });
    }
}
