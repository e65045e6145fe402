//! One rank fails, and each of the others exits on its first error, as a program with `?` does.

use coll_core::{Collective, Error};
use coll_tests::sim::{CallId, Conditions, Outcome, Sim, Team};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::{fine, floats};

/// Each rank's first error, once `fail` has struck at a random moment. Each step of the program is
/// a collective in one of the `layouts`, which divide the world into teams.
fn first_errors(
    (sim, rng): (&mut Sim, &mut SmallRng),
    layouts: &[Vec<Team>],
    victim: usize,
    fail: impl FnOnce(&mut Sim),
) -> Vec<Option<Error>> {
    let step = |_| {
        let case = floats(*Collective::ALL.choose(rng).unwrap(), rng.random_range(0..40));
        (layouts.choose(rng).unwrap().clone(), case)
    };
    let mut program = Vec::from_iter((0..4).map(step));
    program.push((vec![Team::WORLD], floats(Collective::Barrier, 0)));
    let (mut fail, last_step) = (Some(fail), rng.random_range(0..program.len()));
    let mut errors = vec![None; sim.ranks()];
    let mut running: Vec<(usize, usize, Option<CallId>)> =
        (0..sim.ranks()).map(|rank| (rank, 0, None)).collect();
    for turn in 1..1_000_000 {
        if running.is_empty() {
            return errors;
        }
        let nth = rng.random_range(0..running.len());
        let (rank, step, call) = running[nth];
        match call.map(|call| sim.outcome(call).clone()) {
            Some(Outcome::Failed(error)) => {
                errors[running.swap_remove(nth).0] = Some(error);
                sim.exit(rank);
            }
            Some(Outcome::Pending) if turn % 64 == 0 => {
                sim.with_engine(rank, |engine| engine.report_stalls());
            }
            Some(Outcome::Pending) => sim.with_engine(rank, |engine| engine.tidy()),
            _ if rank == victim && step == last_step => {
                fail.take().unwrap()(sim);
                running.swap_remove(nth);
                sim.exit(rank);
            }
            _ => {
                let (teams, case) = &program[step];
                let team = *teams.iter().find(|&&it| sim.members(it).contains(&rank)).unwrap();
                running[nth] = (rank, step + 1, Some(sim.submit(rank, team, *case)));
            }
        }
        (0..4).for_each(|_| sim.stir());
    }
    panic!("{running:?} hang");
}

#[test]
fn every_survivor_blames_the_rank_that_failed_first() {
    for seed in 0..1000 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (ranks, conditions) = (rng.random_range(3..=16), Conditions::ALL.choose(&mut rng));
        let mut sim = Sim::new(ranks, fine(), *conditions.unwrap(), seed);
        let (victim, mut layouts) = (rng.random_range(0..ranks), vec![vec![Team::WORLD]]);
        sim.inspects = seed % 10 == 0;
        for _ in 0..seed % 3 {
            let mut order = Vec::from_iter(0..ranks);
            order.shuffle(&mut rng);
            let teams = order.chunks(rng.random_range(2..=ranks));
            layouts.push(teams.map(|members| sim.define_team(Team::WORLD, members)).collect());
        }
        let aborts = layouts.len() == 1 && rng.random();
        let fail = |sim: &mut Sim| aborts.then(|| sim.abort(victim, Team::WORLD, "no input"));
        let errors = first_errors((&mut sim, &mut rng), &layouts, victim, |sim| _ = fail(sim));
        for (rank, error) in errors.into_iter().enumerate().filter(|&(rank, _)| rank != victim) {
            let error = error.expect("the last barrier needs the victim");
            let text = error.to_string();
            // A team without the victim has to blame one of its own, and quotes the first cause.
            let is_outside = text.split(" needs ").next().unwrap().contains("subteam");
            let first = text.rsplit("an earlier failure: ").next().unwrap();
            let names = |end| first.contains(&format!("rank {victim}{end}"));
            assert!(
                (names(",") || names(" ")) && (error.world_rank() == Some(victim) || is_outside),
                "seed {seed}: rank {victim} failed, but rank {rank} has: {error}"
            );
        }
    }
}
