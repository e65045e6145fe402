//! Each typed method, and each operation, does what its name says.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use coll::{Max, Min, Operation, Product, Result, Sum, Team};

use crate::job;

/// Rank `r` has `10r + 1`, `10r + 2` and `10r + 3`.
fn own(team: &Team) -> Vec<i32> {
    (1..=3).map(|nth| 10 * team.rank() as i32 + nth).collect()
}

const ALL: [i32; 9] = [1, 2, 3, 11, 12, 13, 21, 22, 23];
const SUMS: [i32; 3] = [33, 36, 39];
const TRANSPOSED: [[i32; 3]; 3] = [[1, 11, 21], [2, 12, 22], [3, 13, 23]];
/// The sums over the first 0, 1, 2 and 3 ranks.
const PREFIXES: [[i32; 3]; 4] = [[0; 3], [1, 2, 3], [12, 14, 16], SUMS];

/// Room for every rank's block, with this rank's filled in.
fn placed(team: &Team) -> Vec<i32> {
    let mut all = vec![0; 9];
    all[3 * team.rank()..][..3].copy_from_slice(&own(team));
    all
}

#[test]
fn a_method_with_one_buffer_works_in_place() {
    job(3, |mut team| {
        let rank = team.rank();

        let mut values = own(&team);
        team.bcast(&mut values, 2)?;
        assert_eq!(values, [21, 22, 23]);

        let mut values = own(&team);
        team.reduce(&mut values, Sum, 1)?;
        assert_eq!(values, if rank == 1 { SUMS.to_vec() } else { own(&team) });

        let mut values = own(&team);
        team.allreduce(&mut values, Product)?;
        assert_eq!(values, [231, 528, 897]);

        let mut all = placed(&team);
        team.allgather(&mut all)?;
        assert_eq!(all, ALL);

        let mut values = own(&team);
        team.alltoall(&mut values)?;
        assert_eq!(values, TRANSPOSED[rank]);

        let mut values = own(&team);
        team.reduce_scatter(&mut values, Sum)?;
        assert_eq!(values[rank], SUMS[rank]);
        team.close()
    });
}

#[test]
fn a_method_with_two_buffers_writes_its_result_into_the_second() {
    job(3, |mut team| {
        let (rank, input) = (team.rank(), own(&team));

        let mut least = [0; 3];
        team.reduce_into(&input, &mut least, Min, 2)?;
        assert_eq!(least, if rank == 2 { [1, 2, 3] } else { [0; 3] });

        let mut most = [0; 3];
        team.allreduce_into(&input, &mut most, Max)?;
        assert_eq!(most, [21, 22, 23]);

        let mut all = [0; 9];
        team.allgather_into(&input, &mut all)?;
        assert_eq!(all, ALL);

        let mut column = [0; 3];
        team.alltoall_into(&input, &mut column)?;
        assert_eq!(column, TRANSPOSED[rank]);

        let mut sum = [0];
        team.reduce_scatter_into(&input, &mut sum, Sum)?;
        assert_eq!(sum, [SUMS[rank]]);
        team.close()
    });
}

#[test]
fn each_operation_gives_its_result_and_its_buffers_back() {
    job(3, |mut team| {
        let (rank, own, placed) = (team.rank(), own(&team), placed(&team));
        let shared: Arc<[i32]> = own.clone().into();
        let at_root = vec![0; if rank == 0 { 3 } else { 0 }];
        let mut scattered = own.clone();
        scattered[rank] = SUMS[rank];
        let in_place = [
            (Operation::bcast(own.clone(), 1), &[11, 12, 13][..]),
            (Operation::reduce(own.clone(), Sum, 2), if rank == 2 { &SUMS } else { &own }),
            (Operation::allreduce(own.clone(), Sum), &SUMS),
            (Operation::allgather(placed), &ALL),
            (Operation::alltoall(own.clone()), &TRANSPOSED[rank]),
            (Operation::reduce_scatter(own.clone(), Sum), &scattered),
        ];
        let apart = [
            (
                Operation::reduce_into(shared.clone(), at_root.clone(), Sum, 0),
                &SUMS[..at_root.len()],
            ),
            (Operation::allreduce_into(shared.clone(), vec![0; 3], Sum), &SUMS),
            (Operation::allgather_into(shared.clone(), vec![0; 9]), &ALL),
            (Operation::alltoall_into(shared.clone(), vec![0; 3]), &TRANSPOSED[rank]),
            (Operation::reduce_scatter_into(shared.clone(), vec![0], Sum), &SUMS[rank..=rank]),
        ];
        let in_place = in_place.map(|(operation, result)| (team.start(operation), result));
        let apart = apart.map(|(operation, result)| (team.start(operation), result));
        for (request, result) in apart {
            assert_eq!(request?.wait()?, (shared.clone(), result.to_vec()));
        }
        for (request, result) in in_place {
            assert_eq!(request?.wait()?, result);
        }
        team.close()
    });
}

#[test]
fn a_signal_holds_a_rank_until_those_it_waits_for_have_entered() {
    type Signal = fn(&mut Team) -> Result<()>;
    // Each with a rank that comes late, and one that must wait for it.
    let signals: [(Signal, usize, usize); 6] = [
        (|team| team.barrier(), 0, 2),
        (|team| team.fan_in(1), 2, 1),
        (|team| team.fan_out(1), 1, 0),
        (|team| Ok(team.start(Operation::barrier())?.wait()?), 2, 0),
        (|team| Ok(team.start(Operation::fan_in(2))?.wait()?), 0, 2),
        (|team| Ok(team.start(Operation::fan_out(2))?.wait()?), 2, 1),
    ];
    let entered = AtomicUsize::new(0);
    job(3, |mut team| {
        for (nth, (signal, late, held)) in signals.into_iter().enumerate() {
            if team.rank() == late {
                thread::sleep(Duration::from_millis(20));
                entered.fetch_or(1 << nth, SeqCst);
            }
            signal(&mut team)?;
            assert!(team.rank() != held || entered.load(SeqCst) >> nth & 1 == 1, "signal {nth}");
        }
        Ok(())
    });
}

#[test]
fn a_scan_sums_the_ranks_up_to_this_one() {
    job(3, |mut team| {
        let expected = PREFIXES[team.rank() + 1];

        let mut values = own(&team);
        team.scan(&mut values, Sum)?;
        assert_eq!(values, expected);
        let request = team.start(Operation::scan(own(&team), Sum))?;
        assert_eq!(request.wait()?, expected);

        let mut sums = [0; 3];
        team.scan_into(&own(&team), &mut sums, Sum)?;
        assert_eq!(sums, expected);
        let request = team.start(Operation::scan_into(own(&team), vec![0; 3], Sum))?;
        assert_eq!(request.wait()?.1, expected);
        team.close()
    });
}

#[test]
fn an_exscan_sums_the_ranks_before_this_one_and_leaves_the_first_alone() {
    job(3, |mut team| {
        let expected = PREFIXES[team.rank()];
        let in_place = if team.rank() == 0 { [1, 2, 3] } else { expected };

        let mut values = own(&team);
        team.exscan(&mut values, Sum)?;
        assert_eq!(values, in_place);
        let request = team.start(Operation::exscan(own(&team), Sum))?;
        assert_eq!(request.wait()?, in_place);

        let mut sums = [0; 3];
        team.exscan_into(&own(&team), &mut sums, Sum)?;
        assert_eq!(sums, expected);
        let request = team.start(Operation::exscan_into(own(&team), vec![0; 3], Sum))?;
        assert_eq!(request.wait()?.1, expected);
        team.close()
    });
}

#[test]
fn a_gather_gives_the_root_every_block() {
    job(3, |mut team| {
        let (root, mine) = (1, own(&team));
        let is_root = team.rank() == root;

        let before = if is_root { placed(&team) } else { mine.clone() };
        let expected = if is_root { &ALL[..] } else { &mine };
        let mut buffer = before.clone();
        team.gather(&mut buffer, root)?;
        assert_eq!(buffer, expected);
        let request = team.start(Operation::gather(before, root))?;
        assert_eq!(request.wait()?, expected);

        let expected = if is_root { &ALL[..] } else { &[] };
        let mut all = vec![0; expected.len()];
        team.gather_into(&mine, &mut all, root)?;
        assert_eq!(all, expected);
        let request = team.start(Operation::gather_into(mine, vec![0; expected.len()], root))?;
        assert_eq!(request.wait()?.1, expected);
        team.close()
    });
}

#[test]
fn a_scatter_gives_each_rank_its_block() {
    job(3, |mut team| {
        let (root, mine) = (1, own(&team));
        let is_root = team.rank() == root;

        let before = if is_root { ALL.to_vec() } else { vec![0; 3] };
        let expected = if is_root { &ALL[..] } else { &mine };
        let mut buffer = before.clone();
        team.scatter(&mut buffer, root)?;
        assert_eq!(buffer, expected);
        let request = team.start(Operation::scatter(before, root))?;
        assert_eq!(request.wait()?, expected);

        let all = if is_root { ALL.to_vec() } else { Vec::new() };
        let mut block = vec![0; 3];
        team.scatter_into(&all, &mut block, root)?;
        assert_eq!(block, mine);
        let request = team.start(Operation::scatter_into(all, vec![0; 3], root))?;
        assert_eq!(request.wait()?.1, mine);
        team.close()
    });
}

#[test]
fn plain_data_of_any_size_can_be_moved() {
    job(2, |mut team| {
        let mut triples = [[0_u8; 3]; 2];
        team.allgather_into(&[[team.rank() as u8 + 1; 3]], &mut triples)?;
        assert_eq!(triples, [[1; 3], [2; 3]]);
        team.alltoall(&mut [(); 4])?;
        team.close()
    });
}

#[test]
fn in_a_team_of_one_the_input_is_the_result() {
    job(1, |mut team| {
        let input = [1, 2, 3];
        let mut values = input;
        team.bcast(&mut values, 0)?;
        assert_eq!(values, input);

        let mut results = [[0; 3]; 5];
        team.reduce_into(&input, &mut results[0], Sum, 0)?;
        team.allreduce_into(&input, &mut results[1], Product)?;
        team.allgather_into(&input, &mut results[2])?;
        team.alltoall_into(&input, &mut results[3])?;
        team.reduce_scatter_into(&input, &mut results[4], Min)?;
        assert_eq!(results, [input; 5]);
        team.close()
    });
}
