//! The collectives with a count and an offset for each rank.

use coll::ErrorKind::{InvalidArgument, Mismatch};
use coll::{Operation, Parts, Result, Sum, Team};

use crate::arguments::assert_refused;
use crate::{assert_fails, job};

/// Out of order, with gaps, and with an empty part that lies outside any buffer.
fn ragged() -> Parts {
    parts([2, 0, 1], [3, usize::MAX, 1])
}

fn parts(counts: [usize; 3], offsets: [usize; 3]) -> Parts {
    Parts::new(&counts, &offsets).unwrap()
}

/// The blocks of the three ranks.
const OWN: [&[i32]; 3] = [&[1, 2], &[], &[21]];
/// Each of those blocks alone, and all together, where `ragged` puts them.
const PLACED: [[i32; 6]; 3] = [[0, 0, 0, 1, 2, 0], [0; 6], [0, 21, 0, 0, 0, 0]];
const WHOLE: [i32; 6] = [0, 21, 0, 1, 2, 0];

#[test]
fn a_gatherv_puts_each_block_where_the_roots_parts_say() {
    job(3, |mut team| {
        let (rank, mine) = (team.rank(), OWN[team.rank()]);
        for root in 0..3 {
            let parts = if rank == root { ragged() } else { Parts::default() };

            let before = if rank == root { &PLACED[rank] } else { mine };
            let expected = if rank == root { &WHOLE } else { mine };
            let mut buffer = before.to_vec();
            team.gatherv(&mut buffer, &parts, root)?;
            assert_eq!(buffer, expected);
            let request = team.start(Operation::gatherv(before.to_vec(), &parts, root))?;
            assert_eq!(request.wait()?, expected);

            let expected = if rank == root { &WHOLE[..] } else { &[] };
            let mut all = vec![0; expected.len()];
            team.gatherv_into(mine, &mut all, &parts, root)?;
            assert_eq!(all, expected);
            let gather = Operation::gatherv_into(mine.to_vec(), vec![0; all.len()], &parts, root);
            assert_eq!(team.start(gather)?.wait()?.1, expected);
        }
        team.close()
    });
}

#[test]
fn a_scatterv_takes_each_block_from_where_the_roots_parts_say() {
    job(3, |mut team| {
        let (rank, mine) = (team.rank(), OWN[team.rank()]);
        for root in 0..3 {
            let parts = if rank == root { ragged() } else { Parts::default() };

            let before = if rank == root { WHOLE.to_vec() } else { vec![0; mine.len()] };
            let expected = if rank == root { &WHOLE } else { mine };
            let mut buffer = before.clone();
            team.scatterv(&mut buffer, &parts, root)?;
            assert_eq!(buffer, expected);
            let request = team.start(Operation::scatterv(before, &parts, root))?;
            assert_eq!(request.wait()?, expected);

            let all = if rank == root { WHOLE.to_vec() } else { Vec::new() };
            let mut block = vec![0; mine.len()];
            team.scatterv_into(&all, &parts, &mut block, root)?;
            assert_eq!(block, mine);
            let scatter = Operation::scatterv_into(all, &parts, vec![0; mine.len()], root);
            assert_eq!(team.start(scatter)?.wait()?.1, mine);
        }
        team.close()
    });
}

#[test]
fn an_allgatherv_gives_every_rank_all_the_blocks() {
    job(3, |mut team| {
        let (rank, parts) = (team.rank(), ragged());

        let mut all = PLACED[rank];
        team.allgatherv(&mut all, &parts)?;
        assert_eq!(all, WHOLE);
        let request = team.start(Operation::allgatherv(PLACED[rank].to_vec(), &parts))?;
        assert_eq!(request.wait()?, WHOLE);

        let mut all = [0; 6];
        team.allgatherv_into(OWN[rank], &mut all, &parts)?;
        assert_eq!(all, WHOLE);
        let gather = Operation::allgatherv_into(OWN[rank].to_vec(), vec![0; 6], &parts);
        assert_eq!(team.start(gather)?.wait()?.1, WHOLE);
        team.close()
    });
}

#[test]
fn a_reduce_scatterv_gives_each_rank_the_sum_of_its_part() {
    job(3, |mut team| {
        let (rank, parts) = (team.rank(), ragged());

        let expected = [[0, 21, 0, 3, 6, 0], WHOLE, [0, 63, 0, 1, 2, 0]][rank];
        let mut buffer = WHOLE;
        team.reduce_scatterv(&mut buffer, &parts, Sum)?;
        assert_eq!(buffer, expected);
        let request = team.start(Operation::reduce_scatterv(WHOLE.to_vec(), &parts, Sum))?;
        assert_eq!(request.wait()?, expected);

        let tripled: Vec<_> = OWN[rank].iter().map(|value| 3 * value).collect();
        let mut sums = vec![0; tripled.len()];
        team.reduce_scatterv_into(&WHOLE, &parts, &mut sums, Sum)?;
        assert_eq!(sums, tripled);
        let sum = Operation::reduce_scatterv_into(WHOLE.to_vec(), &parts, vec![0; sums.len()], Sum);
        assert_eq!(team.start(sum)?.wait()?.1, tripled);
        team.close()
    });
}

#[test]
fn each_pair_of_an_alltoallv_has_a_count_of_its_own_and_inputs_may_overlap() {
    job(3, |mut team| {
        let rank = team.rank();

        let input = vec![10 * rank as i32 + 1, 10 * rank as i32 + 2];
        let (prefixes, backwards) = (parts([0, 1, 2], [0; 3]), parts([rank; 3], [4, 2, 0]));
        let expected = [[0; 6], [21, 0, 11, 0, 1, 0], [21, 22, 11, 12, 1, 2]][rank];
        let mut output = [0; 6];
        team.alltoallv_into(&input, &prefixes, &mut output, &backwards)?;
        assert_eq!(output, expected);
        let exchange = Operation::alltoallv_into(input, &prefixes, vec![0; 6], &backwards);
        assert_eq!(team.start(exchange)?.wait()?.1, expected);

        let products = Parts::packed(&[0, rank, 2 * rank])?;
        let swapped: &[i32] = [&[][..], &[1, 2, 2], &[1, 1, 2, 2, 2, 2]][rank];
        let mut buffer = vec![rank as i32; 3 * rank];
        team.alltoallv(&mut buffer, &products)?;
        assert_eq!(buffer, swapped);
        let request = team.start(Operation::alltoallv(vec![rank as i32; 3 * rank], &products))?;
        assert_eq!(request.wait()?, swapped);
        team.close()
    });
}

#[test]
fn parts_that_overflow_are_refused_by_entry() {
    let most = usize::MAX;
    assert_fails(Parts::new(&[1, 2], &[0, most - 1]), InvalidArgument, &["part 1,", "overflows"]);
    assert_fails(Parts::packed(&[1, 0, most]), InvalidArgument, &["part 2,", "overflows"]);
    assert_fails(Parts::new(&[1, 2], &[0]), InvalidArgument, &["2 entries", "`offsets` has 1"]);
}

#[test]
fn parts_that_overlap_where_they_are_written_are_refused_by_entry() {
    fn tangled() -> Parts {
        parts([2, 1, 3], [2, 5, 0])
    }
    let words = "entries 0 (2..4) and 2 (0..3) of `";
    assert_refused(&[
        (|team, _, b| team.gatherv(b, &tangled(), 1), 0, 6, words),
        (|team, i, o| team.gatherv_into(i, o, &tangled(), 1), 1, 6, words),
        (|team, _, b| team.allgatherv(b, &tangled()), 0, 6, words),
        (|team, i, o| team.allgatherv_into(i, o, &tangled()), 1, 6, words),
        (|team, _, b| team.alltoallv(b, &tangled()), 0, 6, words),
        (|team, i, o| team.alltoallv_into(i, &tangled(), o, &tangled()), 6, 6, words),
        (|team, _, b| team.reduce_scatterv(b, &tangled(), Sum), 0, 6, words),
    ]);
}

#[test]
fn parts_that_run_past_their_buffer_are_refused_by_entry() {
    let buffer = "entry 0 (3..5) of `parts` runs past the 4 elements of `buffer`";
    let input = "entry 0 (3..5) of `input_parts` runs past the 4 elements of `input`";
    let output = "entry 0 (3..5) of `output_parts` runs past the 4 elements of `output`";
    assert_refused(&[
        (|team, _, b| team.gatherv(b, &ragged(), 1), 0, 4, buffer),
        (|team, _, b| team.scatterv(b, &ragged(), 1), 0, 4, buffer),
        (|team, _, b| team.allgatherv(b, &ragged()), 0, 4, buffer),
        (|team, _, b| team.alltoallv(b, &ragged()), 0, 4, buffer),
        (|team, _, b| team.reduce_scatterv(b, &ragged(), Sum), 0, 4, buffer),
        (|team, i, o| team.gatherv_into(i, o, &ragged(), 1), 0, 4, output),
        (|team, i, o| team.allgatherv_into(i, o, &ragged()), 0, 4, output),
        (|team, i, o| team.alltoallv_into(i, &ragged(), o, &ragged()), 5, 4, output),
        (|team, i, o| team.alltoallv_into(i, &ragged(), o, &ragged()), 4, 5, input),
        (|team, i, o| team.scatterv_into(i, &ragged(), o, 1), 4, 0, input),
        (|team, i, o| team.reduce_scatterv_into(i, &ragged(), o, Sum), 4, 0, input),
    ]);
}

#[test]
fn parts_that_do_not_fit_the_team_or_the_ranks_own_block_are_refused() {
    let (given, taken) =
        ("has 2 elements in the input and 0 in", "has 0 elements in the input and 2 in");
    assert_refused(&[
        (
            |team, _, b| team.allgatherv(b, &Parts::packed(&[1, 1])?),
            0,
            2,
            "2 entries, but the team has 3",
        ),
        (
            |team, _, b| team.scatterv(b, &Parts::default(), 1),
            0,
            2,
            "0 entries, but the team has 3",
        ),
        (|team, i, o| team.gatherv_into(i, o, &ragged(), 1), 2, 5, given),
        (|team, i, o| team.allgatherv_into(i, o, &ragged()), 2, 5, given),
        (|team, i, o| team.scatterv_into(i, &ragged(), o, 1), 5, 2, taken),
        (|team, i, o| team.reduce_scatterv_into(i, &ragged(), o, Sum), 5, 2, taken),
    ]);
}

#[test]
fn two_ends_that_disagree_on_a_count_are_a_mismatch_and_nothing_is_overrun() {
    type Call = fn(&mut Team, &Parts, &mut [u8]) -> Result<()>;
    let calls: [Call; 5] = [
        |team, parts, all| {
            team.gatherv_into(&vec![1; parts.part(team.rank()).len()], all, parts, 0)
        },
        |team, parts, all| {
            let mine = &mut all[parts.part(team.rank())];
            team.scatterv_into(&vec![1; parts.extent()], parts, mine, 0)
        },
        |team, parts, all| team.allgatherv(all, parts),
        |team, parts, all| team.reduce_scatterv(all, parts, Sum),
        |team, parts, all| {
            let each = Parts::packed(&[parts.part(2).len(); 3])?;
            team.alltoallv(all, &each)
        },
    ];
    job(3, |mut world| {
        for call in calls {
            for (usual, odd) in [(4, 5), (4, 0), (0, 4), (100_000, 4), (4, 100_000)] {
                let (mut team, mut all) = (world.duplicate().unwrap(), vec![0; 300_001]);
                let last = if team.rank() == 2 { odd } else { usual };
                let outcome = call(&mut team, &Parts::packed(&[3, 3, last])?, &mut all);
                let words = [usual, odd].map(|count| format!("v({count} "));
                let words = [&words[0], &words[1], "between the two"];
                assert_fails(outcome.and_then(|()| team.close()), Mismatch, &words);
                assert!(all[3 * last.max(3)..].iter().all(|&byte| byte == 0));
            }
        }
        world.close()
    });
}
