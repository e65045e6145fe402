//! The scripts. They go through every collective, type and operator that the engine lists, so a new
//! one needs only its reference.

use coll_core::{Collective, Datatype, Operator};

use super::{Script, Sizes, Step};
use crate::reference::{Case, User};

const WORLD: usize = Script::WORLD;
/// No rank, every rank, and two mixtures.
pub(super) const IN_PLACE: [u64; 4] = [0, u64::MAX, 0x5555_5555_5555_5555, 0x6666_6666_6666_6666];

type Writer = fn(&mut Script, &Sizes);

/// Every script, for a job of `ranks` ranks.
pub fn suite(ranks: usize, sizes: &Sizes) -> Vec<Script> {
    let sizes = Sizes { most: sizes.most_for(ranks), ..sizes.clone() };
    let scripts: &[(_, Writer)] = &[
        ("roots", roots),
        ("thresholds", thresholds),
        ("split", split),
        ("types", types),
        ("operators", operators),
        ("reproducible", reproducible),
        ("pipelines", pipelines),
        ("outstanding", outstanding),
        ("dropped handles", dropped_handles),
        ("teams", teams),
    ];
    let write = |&(name, write): &(_, Writer)| {
        let mut script = Script::new(name, ranks);
        write(&mut script, &sizes);
        script
    };
    scripts.iter().map(write).collect()
}

fn those(has: fn(Collective) -> bool) -> impl Iterator<Item = Collective> {
    Collective::ALL.iter().copied().filter(move |&collective| has(collective))
}

pub(super) fn cycle<T: Copy>(choices: &[T], nth: usize) -> T {
    choices[nth % choices.len()]
}

/// A case with about `bytes` in a block, of which all else varies with `nth`.
fn assorted(nth: usize, ranks: usize, bytes: usize) -> Case {
    let lap = nth / Collective::ALL.len();
    let datatype = cycle(&[Datatype::F32, Datatype::I64, Datatype::F64], lap);
    Case::new(cycle(Collective::ALL, nth))
        .elements(bytes / datatype.size(), datatype)
        .root(lap % ranks)
        .in_place(cycle(&IN_PLACE, lap + nth))
}

/// Mostly small, now and then empty, and sometimes too large to travel inline.
fn mixed_bytes(nth: usize, sizes: &Sizes) -> usize {
    cycle(&[8, 200, 0, 24, 3000, 64, 16, 12_000, 40, 8, 500], nth).min(sizes.most)
}

/// Every collective at every root, in place or not, blocking or not, empty or not.
fn roots(script: &mut Script, _: &Sizes) {
    for &collective in Collective::ALL {
        for root in 0..if collective.is_rooted() { script.ranks() } else { 1 } {
            for (nth, in_place) in IN_PLACE.into_iter().enumerate() {
                let case = Case::new(collective).root(root).in_place(in_place);
                script.run(WORLD, case.elements(0, Datatype::F32));
                script.run(WORLD, case.elements(1 + 6 * nth, Datatype::F32));
                let case = script.fresh(case.elements(nth * 5, Datatype::F64));
                script.each(WORLD, |_| [Step::Start(WORLD, case), Step::WaitOldest]);
            }
        }
    }
}

/// Sizes just below, at and just above `bytes`.
fn around(script: &mut Script, case: Case, bytes: usize) {
    // Narrow elements find a limit to the byte; wide ones are quicker to check.
    let is_exact = bytes <= 8 << 10 && (bytes <= 2 << 10 || script.ranks() <= 3);
    let datatype = if is_exact { Datatype::U8 } else { Datatype::F64 };
    let count = bytes / datatype.size();
    for count in count.saturating_sub(1)..=count + 1 {
        let nth = script.programs[0].len();
        let case = case.elements(count, datatype).in_place(cycle(&IN_PLACE, nth));
        script.run(WORLD, case.root(nth % script.ranks()));
    }
}

fn thresholds(script: &mut Script, sizes: &Sizes) {
    for (lap, collective) in those(Collective::moves_data).enumerate() {
        for (nth, &bytes) in sizes.thresholds.iter().enumerate() {
            // Large blocks are slow to check, so the collectives take turns at them.
            let has_turn = bytes <= 2 << 10 || (lap + nth + script.ranks()).is_multiple_of(4);
            if has_turn && bytes <= sizes.most {
                around(script, Case::new(collective), bytes);
            }
        }
    }
}

/// Where a reduction starts to be shared out among the ranks, and at every root beyond that.
fn split(script: &mut Script, _: &Sizes) {
    let bytes = 1024 * script.ranks();
    for collective in [Collective::Reduce, Collective::Allreduce] {
        around(script, Case::new(collective), bytes);
    }
    for root in 0..script.ranks() {
        let case = Case::new(Collective::Reduce).elements(bytes / 8 + 3, Datatype::F64);
        script.run(WORLD, case.root(root).in_place(cycle(&IN_PLACE, root)));
    }
}

/// Every type and operator, on a length that leaves a tail after the widest vectors.
fn types(script: &mut Script, _: &Sizes) {
    for (lap, collective) in those(Collective::reduces).enumerate() {
        for (nth, case) in Case::new(collective).with_every_operator().into_iter().enumerate() {
            // The loops are the same in all collectives, so the others take turns.
            if collective == Collective::Allreduce || (nth + lap + script.ranks()).is_multiple_of(5)
            {
                let case = Case { count: 128 / case.element_size() + 3, ..case };
                script.run(WORLD, case.in_place(cycle(&IN_PLACE, nth)).root(nth % script.ranks()));
            }
        }
    }
}

/// Operators whose result shows the order, the grouping and the number of operands, and records.
fn operators(script: &mut Script, sizes: &Sizes) {
    for collective in those(Collective::moves_data) {
        let case = Case::new(collective).elements(0, Datatype::F32);
        let others = [case.user(User::Commutative), case.operator(Operator::Average)];
        let others = others.into_iter().filter(|_| collective.reduces());
        for case in others.chain([case.user(User::InRankOrder)]) {
            for bytes in [60, (80_000 / script.ranks()).min(sizes.most)] {
                let nth = script.programs[0].len();
                let case = Case { count: bytes / case.element_size(), ..case };
                script.run(WORLD, case.in_place(cycle(&IN_PLACE, nth)).root(nth % script.ranks()));
            }
        }
    }
}

/// Float sums, at sizes at which a network would rather regroup them.
fn reproducible(script: &mut Script, sizes: &Sizes) {
    script.is_reproducible = true;
    let reversed = script.team((0..script.ranks()).rev());
    for collective in those(Collective::reduces) {
        let large = if collective.deals() { 400_000 / script.ranks() } else { 400_000 };
        for (team, bytes) in [(WORLD, 40), (reversed, large.min(sizes.most))] {
            script.run(team, Case::new(collective).elements(bytes / 8, Datatype::F64));
        }
    }
}

/// More than a window and a pool hold, so that credits must come back during the call.
fn pipelines(script: &mut Script, sizes: &Sizes) {
    let bytes = ((5 << 19) / script.ranks()).min(sizes.most);
    for collective in those(Collective::moves_data) {
        let case = Case::new(collective).elements(bytes / 8 + 1, Datatype::F64);
        let nth = collective as usize + script.ranks();
        let case = case.root(nth % script.ranks()).in_place(cycle(&IN_PLACE[2..], nth / 2));
        let case = script.fresh(case);
        script.each(WORLD, |rank| match (rank + nth) % 2 {
            0 => vec![Step::Run(WORLD, case)],
            _ => vec![Step::Start(WORLD, case), Step::WaitOldest],
        });
    }
}

/// Hundreds of requests, a blocking call behind them, and waits in an order of each rank's own.
fn outstanding(script: &mut Script, sizes: &Sizes) {
    const REQUESTS: usize = 300;
    for nth in 0..REQUESTS {
        let case = script.fresh(assorted(nth, script.ranks(), mixed_bytes(nth, sizes)));
        script.each(WORLD, |_| [Step::Start(WORLD, case)]);
    }
    script.run(WORLD, Case::new(Collective::Bcast).elements(3, Datatype::U8));
    let waits = [Step::WaitNewest, Step::WaitOldest, Step::PollOldest];
    script.each(WORLD, |rank| [cycle(&waits, rank); REQUESTS]);
}

/// In one and the same call, some ranks block, some wait later, and some drop their handles.
fn dropped_handles(script: &mut Script, sizes: &Sizes) {
    for nth in 0..5 * Collective::ALL.len() {
        let case = script.fresh(assorted(nth, script.ranks(), mixed_bytes(nth, sizes)));
        script.each(WORLD, |rank| match (rank + nth + nth / Collective::ALL.len()) % 4 {
            0 => vec![Step::Run(WORLD, case)],
            1 => vec![Step::Start(WORLD, case), Step::WaitNewest],
            _ => vec![Step::Abandon(WORLD, case)],
        });
    }
}

/// Overlapping teams, which each rank serves in an order of its own.
fn teams(script: &mut Script, sizes: &Sizes) {
    let ranks = script.ranks();
    script.team(0..ranks);
    script.team((0..ranks).rev());
    script.team((0..ranks).step_by(2));
    script.team(ranks / 2..ranks);
    script.team([ranks - 1]);
    let (teams, batch) = (script.teams.clone(), Collective::ALL.len());
    for round in 0..2 {
        let mut starts = Vec::new();
        for (team, members) in teams.iter().enumerate() {
            let first = (round * teams.len() + team) * batch;
            let case = |nth| assorted(nth, members.len(), mixed_bytes(nth, sizes));
            let start = |nth| Step::Start(team, script.fresh(case(nth)));
            starts.push((first..first + batch).map(start).collect::<Vec<_>>());
        }
        script.each(WORLD, |rank| {
            let order = (0..teams.len()).map(|nth| (nth + rank * (round + 1)) % teams.len());
            let own = order.filter(|&team| teams[team].contains(&rank));
            let mut steps: Vec<_> = own.flat_map(|team| starts[team].clone()).collect();
            let wait = cycle(&[Step::WaitOldest, Step::WaitNewest], rank + round);
            steps.resize(2 * steps.len(), wait);
            steps
        });
        for team in 0..teams.len() {
            script.run(team, Case::new(Collective::Allreduce).elements(5, Datatype::F32));
        }
    }
}
