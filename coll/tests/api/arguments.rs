//! A bad argument is named, writes nothing, and leaves the team usable.

use coll::ErrorKind::InvalidArgument;
use coll::{Operation, Result, Sum, Team};

use crate::{assert_counts_its_ranks, assert_fails, job};

type Call = fn(&mut Team, &[u32], &mut [u32]) -> Result<()>;

/// Only rank 1 of 3 makes the bad call, so the team breaks if the call leaves any trace.
pub(crate) fn assert_refused(calls: &[(Call, usize, usize, &str)]) {
    job(3, |mut team| {
        for &(call, input, output, words) in calls {
            if team.rank() == 1 {
                let mut buffer = vec![7; output];
                let outcome = call(&mut team, &vec![1; input], &mut buffer);
                assert_fails(outcome, InvalidArgument, &[words]);
                assert_eq!(buffer, vec![7; output]);
            }
            assert_counts_its_ranks(&mut team);
        }
        team.close()
    });
}

#[test]
fn a_root_outside_the_team_is_refused() {
    let words = "`root` is 3, but the team's ranks are 0 to 2";
    assert_refused(&[
        (|team, _, _| team.fan_in(3), 0, 0, words),
        (|team, _, _| team.fan_out(usize::MAX), 0, 0, &format!("`root` is {}", usize::MAX)),
        (|team, _, b| team.bcast(b, 3), 0, 4, words),
        (|team, _, b| team.bcast(b, 3), 0, 0, words),
        (|team, _, b| team.reduce(b, Sum, 3), 0, 4, words),
        (|team, i, o| team.reduce_into(i, o, Sum, 3), 4, 4, words),
    ]);
}

#[test]
fn lengths_that_do_not_fit_are_refused() {
    let uneven = "`buffer` has 4 elements, which do not make 3 equal blocks";
    let unequal = "`output` has 6 elements, but `input` has 3";
    assert_refused(&[
        (|team, _, b| team.allgather(b), 0, 4, uneven),
        (|team, _, b| team.alltoall(b), 0, 4, uneven),
        (|team, _, b| team.gather(b, 1), 0, 4, uneven),
        (|team, _, b| team.scatter(b, 1), 0, 4, uneven),
        (|team, i, o| team.gather_into(i, o, 1), 2, 5, "`output` has 5 elements, but needs 6"),
        (|team, i, o| team.scatter_into(i, o, 1), 5, 2, "`input` has 5 elements, but needs 6"),
        (|team, i, o| team.scan_into(i, o, Sum), 3, 6, unequal),
        (|team, i, o| team.exscan_into(i, o, Sum), 3, 6, unequal),
        (|team, _, b| team.reduce_scatter(b, Sum), 0, 4, uneven),
        (|team, i, o| team.reduce_into(i, o, Sum, 1), 3, 6, unequal),
        (|team, i, o| team.allreduce_into(i, o, Sum), 3, 6, unequal),
        (|team, i, o| team.allreduce_into(i, o, Sum), 3, 0, "`output` has 0 elements, but"),
        (|team, i, o| team.alltoall_into(i, o), 3, 6, unequal),
        (|team, i, o| team.alltoall_into(i, o), 4, 4, "`input` has 4 elements, which do not"),
        (|team, i, o| team.allgather_into(i, o), 2, 5, "`output` has 5 elements, but needs 6"),
        (
            |team, i, o| team.reduce_scatter_into(i, o, Sum),
            7,
            2,
            "`input` has 7 elements, but needs 6",
        ),
    ]);
}

#[test]
fn members_that_make_no_team_are_refused() {
    assert_refused(&[
        (|team, _, _| team.subteam(&[1, 3]).map(drop), 0, 0, "`ranks` has 3, but"),
        (|team, _, _| team.subteam(&[1, 0, 1]).map(drop), 0, 0, "`ranks` has 1 twice"),
        (|team, _, _| team.subteam(&[0, 2]).map(drop), 0, 0, "lacks the calling rank"),
        (|team, _, _| team.subteam(&[]).map(drop), 0, 0, "`ranks`"),
    ]);
}

#[test]
fn a_refused_operation_gives_its_buffers_back() {
    job(2, |mut team| {
        let failure = team.start(Operation::allgather_into(vec![1], vec![7; 3])).unwrap_err();
        assert_eq!(failure.buffers, (vec![1], vec![7; 3]));
        assert_eq!(failure.error.kind(), InvalidArgument);
        assert_eq!(team.start(Operation::bcast(vec![7], 2)).unwrap_err().buffers, [7]);
        team.close()
    });
}
