//! Teams that are made from teams.

use coll::ErrorKind::Mismatch;
use coll::{Operation, Sum, Team};

use crate::{assert_counts_its_ranks, assert_fails, job};

/// The members in their order, each by the number that it gives.
fn roll(team: &mut Team, number: usize) -> Vec<usize> {
    let mut numbers = vec![0; team.size()];
    team.allgather_into(&[number], &mut numbers).unwrap();
    assert_eq!(numbers[team.rank()], number);
    numbers
}

#[test]
fn a_split_groups_by_colour_and_orders_by_key_and_then_by_rank() {
    job(7, |mut world| {
        let rank = world.rank();
        let colour = [u64::MAX, 0, u64::MAX, 0, 1 << 40, u64::MAX, 0][rank];
        let mut team = world.split(colour, [i64::MAX, 5, i64::MIN, 5, 0, -1, 4][rank])?;
        let teams: [&[usize]; 3] = [&[2, 5, 0], &[6, 1, 3], &[4]];
        let members = *teams.iter().find(|members| members.contains(&rank)).unwrap();
        assert_eq!(roll(&mut team, rank), members);

        let is_first = team.rank() == 0;
        let mut inner = team.split(is_first.into(), 0)?;
        drop((team, world));
        assert_eq!(roll(&mut inner, rank), if is_first { &members[..1] } else { &members[1..] });
        inner.close()
    });
}

#[test]
fn a_list_makes_a_team_with_no_help_from_the_other_ranks() {
    job(4, |mut world| {
        let rank = world.rank();
        for members in [&[3, 0][..], &[1], &[0, 2, 3], &[3, 0]] {
            if members.contains(&rank) {
                let mut team = world.subteam(members)?;
                assert_eq!(roll(&mut team, rank), members);
                team.close()?;
            }
        }
        world.close()
    });
}

#[test]
fn a_duplicate_and_the_team_of_the_only_host_have_the_same_ranks() {
    job(3, |mut world| {
        let rank = world.rank();
        let mut backwards = world.subteam(&[2, 1, 0])?;
        assert_eq!(roll(&mut backwards.duplicate().unwrap(), rank), [2, 1, 0]);
        assert_eq!(roll(&mut backwards.split_by_host().unwrap(), rank), [2, 1, 0]);
        world.close()
    });
}

#[test]
fn each_rank_may_serve_its_teams_in_an_order_of_its_own() {
    job(4, |mut world| {
        let rank = world.rank();
        let (row, column) = (world.split(rank as u64 / 2, 0)?, world.split(rank as u64 % 2, 0)?);
        let (twin, host) = (world.duplicate().unwrap(), world.split_by_host().unwrap());
        let mut teams: Vec<_> = [row, column, twin, host, world].into_iter().zip(1..).collect();
        for count in [1, 200_000] {
            teams.rotate_left(rank);
            let mut requests = Vec::new();
            for (team, value) in &mut teams {
                let request = team.start(Operation::allreduce(vec![*value; count], Sum))?;
                requests.push((request, *value * team.size()));
            }
            for (request, sum) in requests {
                assert!(request.wait()? == vec![sum; count]);
            }
        }
        teams.sort_by_key(|&(_, value)| value);
        teams.into_iter().try_for_each(|(team, _)| team.close())
    });
}

#[test]
fn a_team_inherits_being_reproducible_from_its_parent_as_that_was() {
    job(2, |mut world| {
        let mut before = world.duplicate().unwrap();
        world.set_reproducible(world.rank() == 0);
        let mut after = world.split(0, 0)?;
        assert_counts_its_ranks(&mut before);
        assert_fails(after.allreduce(&mut [1], Sum), Mismatch, &["sum, reproducible)"]);
        world.close()
    });
}

#[test]
fn a_label_names_only_one_team_of_the_same_ranks() {
    job(2, |mut team| {
        let (mut first, again) =
            (team.labelled_subteam(&[0, 1], 7)?, team.labelled_subteam(&[0, 1], 7));
        crate::assert_fails(again, coll::ErrorKind::InvalidArgument, &["`label` is 7"]);
        first.barrier()?;
        team.labelled_subteam(&[1, 0], 7)?.barrier()
    });
}
