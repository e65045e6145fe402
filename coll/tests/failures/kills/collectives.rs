//! Collectives on slices, scalars, vectors of unknown length, and values.

use coll::{Operation, Parts, Result, Sum, Team};

use super::case::{Case, assert_same};

fn sums(case: &Case, indices: std::ops::Range<usize>) -> Vec<u32> {
    indices.map(|index| case.sum(case.size, index)).collect()
}

pub(super) fn rooted(team: &mut Team, case: &mut Case) -> Result<()> {
    let Case { me, root, count, .. } = *case;
    let mut values = case.values(me, 0..count);
    match case.way(3) {
        0 => team.bcast(&mut values, root)?,
        1 => {
            let mut lent = team.allocate(count)?;
            lent.copy_from_slice(&values);
            team.bcast(&mut lent[..], root)?;
            values.copy_from_slice(&lent);
        }
        _ => {
            team.reduce(&mut values, Sum, root)?;
            if me == root {
                assert_same(&values, &sums(case, 0..count));
            }
            return Ok(());
        }
    }
    assert_same(&values, &case.values(root, 0..count));
    Ok(())
}

pub(super) fn allreduce(team: &mut Team, case: &mut Case) -> Result<()> {
    let mut values = case.values(case.me, 0..case.count);
    match case.way(4) {
        0 => return team.barrier(),
        1 => team.allreduce(&mut values, Sum)?,
        2 => values = team.start(Operation::allreduce(values, Sum))?.wait()?,
        _ => {
            let mut sum = team.start(Operation::allreduce(values, Sum))?;
            let mut barrier = team.start(Operation::barrier())?;
            coll::wait_all_of(&mut [&mut barrier, &mut sum]);
            assert!(barrier.test() && sum.test());
            values = sum.wait()?;
            barrier.wait()?;
        }
    }
    assert_same(&values, &sums(case, 0..case.count));
    Ok(())
}

/// The collectives that `Algorithm::Batched` serves.
pub(super) fn exchange(team: &mut Team, case: &mut Case) -> Result<()> {
    let Case { me, size, count, .. } = *case;
    let block = count / size;
    let (mut values, mine) = (case.values(me, 0..block * size), me * block..(me + 1) * block);
    if case.way(2) == 0 {
        team.alltoall(&mut values)?;
        let blocks = (0..size).flat_map(|rank| case.values(rank, mine.clone()));
        assert_same(&values, &Vec::from_iter(blocks));
    } else {
        let mut output = vec![0; block];
        team.reduce_scatter_into(&values, &mut output, Sum)?;
        assert_same(&output, &sums(case, mine));
    }
    Ok(())
}

pub(super) fn scalars(team: &mut Team, case: &mut Case) -> Result<()> {
    let Case { me, size, root, .. } = *case;
    let mine = case.value(me, 0);
    let (got, ranks) = match case.way(4) {
        0 => (Some(team.allreduce_scalar(mine, Sum)?), Some(size)),
        1 => (team.reduce_scalar(mine, Sum, root)?, (me == root).then_some(size)),
        2 => (Some(team.scan_scalar(mine, Sum)?), Some(me + 1)),
        _ => (team.exscan_scalar(mine, Sum)?, (me > 0).then_some(me)),
    };
    assert_eq!(got, ranks.map(|ranks| case.sum(ranks, 0)));
    Ok(())
}

/// What one rank has for another. The lengths differ, and some are 0.
fn block(case: &Case, from: usize, to: usize) -> Vec<u32> {
    case.values(from, to..to + case.count.div_ceil(case.size) * ((from + to + case.root) % 3))
}

/// Checks that `got` has what each of the first so many `ranks` has for the rank `to`.
#[track_caller]
fn assert_blocks(case: &Case, got: &[Vec<u32>], ranks: usize, to: usize) {
    assert_eq!(got.len(), ranks);
    got.iter().enumerate().for_each(|(from, got)| assert_same(got, &block(case, from, to)));
}

pub(super) fn vectors(team: &mut Team, case: &mut Case) -> Result<()> {
    let Case { me, size, root, .. } = *case;
    let split = |(all, parts): (Vec<u32>, Parts)| {
        Vec::from_iter((0..parts.ranks()).map(|rank| all[parts.part(rank)].to_vec()))
    };
    let mut mine = block(case, me, 0);
    match case.way(4) {
        0 => {
            team.bcast_vec(&mut mine, root)?;
            assert_same(&mine, &block(case, root, 0));
        }
        1 => {
            let ranks = if me == root { size } else { 0 };
            assert_blocks(case, &split(team.gather_vec(&mine, root)?), ranks, 0);
        }
        2 => assert_blocks(case, &split(team.allgather_vec(&mine)?), size, 0),
        _ => {
            let blocks = Vec::from_iter((0..size).map(|to| block(case, me, to)));
            assert_blocks(case, &split(team.alltoall_vec(&blocks)?), size, me);
        }
    }
    Ok(())
}

#[cfg(feature = "serde")]
pub(super) fn values(team: &mut Team, case: &mut Case) -> Result<()> {
    // Or most of the time would go to encoding.
    case.count = case.count.min(40_000);
    let Case { me, size, root, .. } = *case;
    let mine = block(case, me, 0);
    match case.way(4) {
        0 => assert_same(&team.bcast_value(Some(&mine), root)?, &block(case, root, 0)),
        1 => {
            let ranks = if me == root { size } else { 0 };
            assert_blocks(case, &team.gather_value(&mine, root)?, ranks, 0);
        }
        2 => assert_blocks(case, &team.allgather_value(&mine)?, size, 0),
        _ => {
            let blocks = Vec::from_iter((0..size).map(|to| block(case, me, to)));
            assert_blocks(case, &team.alltoall_value(&blocks)?, size, me);
        }
    }
    Ok(())
}

/// So that a seed draws the same other calls without the feature.
#[cfg(not(feature = "serde"))]
pub(super) use self::vectors as values;
