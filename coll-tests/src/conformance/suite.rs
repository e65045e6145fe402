//! The scripts. They go through every collective, type and operator that the engine lists, so a new
//! one needs only its reference.

use coll_core::{Collective, Datatype, Operator};

use super::{Script, Sizes, Step};
use crate::reference::Case;

const WORLD: usize = Script::WORLD;
/// No rank, every rank, and two mixtures.
const IN_PLACE: [u64; 4] = [0, u64::MAX, 0x5555_5555_5555_5555, 0x6666_6666_6666_6666];
/// A larger job gets small blocks only, since checking costs the square of its size.
const SMALL_JOB: usize = 8;

type Writer = fn(&mut Script, &Sizes);

/// Every script, for a job of `ranks` ranks.
pub fn suite(ranks: usize, sizes: &Sizes) -> Vec<Script> {
    let most = if ranks > SMALL_JOB { sizes.most.min(128) } else { sizes.most };
    let sizes = Sizes { most, ..sizes.clone() };
    let scripts: &[(_, Writer)] = &[
        ("roots", roots),
        ("thresholds", thresholds),
        ("split", split),
        ("types", types),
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

fn cycle<T: Copy>(choices: &[T], nth: usize) -> T {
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
    for collective in those(Collective::moves_data) {
        for &bytes in sizes.thresholds.iter().filter(|&&bytes| bytes <= sizes.most) {
            around(script, Case::new(collective), bytes);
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
    for collective in those(Collective::reduces) {
        for (t, &datatype) in Datatype::ALL.iter().enumerate() {
            for (o, &operator) in Operator::ALL.iter().enumerate() {
                let case = Case::new(collective).elements(128 / datatype.size() + 3, datatype);
                let case = case.operator(operator).in_place(cycle(&IN_PLACE, t + o));
                script.run(WORLD, case.root(t % script.ranks()));
            }
        }
    }
}

/// More than a window and a pool hold, so that credits must come back during the call.
fn pipelines(script: &mut Script, sizes: &Sizes) {
    let bytes = ((5 << 19) / script.ranks()).min(sizes.most);
    for collective in those(Collective::moves_data) {
        let case = Case::new(collective).elements(bytes / 8 + 1, Datatype::F64);
        script.run(WORLD, case.root(script.ranks() - 1).in_place(IN_PLACE[2]));
        let case = script.fresh(case.in_place(!IN_PLACE[2]));
        script.each(WORLD, |_| [Step::Start(WORLD, case), Step::WaitOldest]);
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
    for nth in 0..8 * Collective::ALL.len() {
        let case = script.fresh(assorted(nth, script.ranks(), mixed_bytes(nth, sizes)));
        script.each(WORLD, |rank| match (rank + nth) % 4 {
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
    for round in 0..3 {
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
