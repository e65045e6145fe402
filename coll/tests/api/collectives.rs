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
const DEALT: [[i32; 3]; 3] = [[1, 11, 21], [2, 12, 22], [3, 13, 23]];

fn placed(team: &Team) -> Vec<i32> {
    let mut all = vec![0; 9];
    all[3 * team.rank()..][..3].copy_from_slice(&own(team));
    all
}

pub(crate) fn after(mut buffer: Vec<i32>, call: impl FnOnce(&mut [i32]) -> Result<()>) -> Vec<i32> {
    call(&mut buffer).unwrap();
    buffer
}

/// Blocking, and then through a request.
macro_rules! both {
    ($team:ident.$name:ident($buffer:expr $(, $rest:expr)*) == $expected:expr) => {
        assert_eq!(after($buffer, |buffer| $team.$name(buffer $(, $rest)*)), $expected);
        assert_eq!($team.start(Operation::$name($buffer $(, $rest)*))?.wait()?, $expected);
    };
    ($team:ident.$name:ident($input:expr $(, $parts:expr)? => $output:expr $(, $rest:expr)*) == $expected:expr) => {
        let blocking = after($output, |output| $team.$name(&$input $(, $parts)?, output $(, $rest)*));
        assert_eq!(blocking, $expected);
        let operation = Operation::$name($input.to_vec() $(, $parts)?, $output $(, $rest)*);
        assert_eq!($team.start(operation)?.wait()?.1, $expected);
    };
}
pub(crate) use both;

#[test]
fn each_blocking_method_gives_its_result() {
    job(3, |mut team| {
        let (rank, own, placed) = (team.rank(), own(&team), placed(&team));
        assert_eq!(after(own.clone(), |b| team.bcast(b, 2)), [21, 22, 23]);
        let reduced = after(own.clone(), |b| team.reduce(b, Sum, 1));
        assert_eq!(reduced, if rank == 1 { &SUMS } else { &own[..] });
        assert_eq!(after(own.clone(), |b| team.allreduce(b, Product)), [231, 528, 897]);
        assert_eq!(after(placed, |b| team.allgather(b)), ALL);
        assert_eq!(after(own.clone(), |b| team.alltoall(b)), DEALT[rank]);
        assert_eq!(after(own.clone(), |b| team.reduce_scatter(b, Sum))[rank], SUMS[rank]);

        let reduced = after(vec![0; 3], |b| team.reduce_into(&own, b, Min, 2));
        assert_eq!(reduced, if rank == 2 { [1, 2, 3] } else { [0; 3] });
        assert_eq!(after(vec![0; 3], |b| team.allreduce_into(&own, b, Max)), [21, 22, 23]);
        assert_eq!(after(vec![0; 9], |b| team.allgather_into(&own, b)), ALL);
        assert_eq!(after(vec![0; 3], |b| team.alltoall_into(&own, b)), DEALT[rank]);
        assert_eq!(after(vec![0], |b| team.reduce_scatter_into(&own, b, Sum)), [SUMS[rank]]);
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
            (Operation::alltoall(own.clone()), &DEALT[rank]),
            (Operation::reduce_scatter(own.clone(), Sum), &scattered),
        ];
        let apart = [
            (
                Operation::reduce_into(shared.clone(), at_root.clone(), Sum, 0),
                &SUMS[..at_root.len()],
            ),
            (Operation::allreduce_into(shared.clone(), vec![0; 3], Sum), &SUMS),
            (Operation::allgather_into(shared.clone(), vec![0; 9]), &ALL),
            (Operation::alltoall_into(shared.clone(), vec![0; 3]), &DEALT[rank]),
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
fn scans_gathers_and_scatters_give_their_results() {
    job(3, |mut team| {
        let (rank, own, placed) = (team.rank(), own(&team), placed(&team));
        let prefixes = [[0; 3], [1, 2, 3], [12, 14, 16], SUMS];
        both!(team.scan(own.clone(), Sum) == prefixes[rank + 1]);
        both!(team.scan_into(own => vec![0; 3], Sum) == prefixes[rank + 1]);
        both!(team.exscan(own.clone(), Sum) == prefixes[rank.max(1)]);
        both!(team.exscan_into(own => vec![0; 3], Sum) == prefixes[rank]);
        let either =
            |of_root: &[i32], other: &[i32]| if rank == 1 { of_root } else { other }.to_vec();
        both!(team.gather(either(&placed, &own), 1) == either(&ALL, &own));
        both!(team.gather_into(own => either(&[0; 9], &[]), 1) == either(&ALL, &[]));
        both!(team.scatter(either(&ALL, &[0; 3]), 1) == either(&ALL, &own));
        both!(team.scatter_into(either(&ALL, &[]) => vec![0; 3], 1) == own);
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
        let own = own(&team);
        assert_eq!(after(own.clone(), |b| team.bcast(b, 0)), own);
        assert_eq!(after(vec![0; 3], |b| team.reduce_into(&own, b, Sum, 0)), own);
        assert_eq!(after(vec![0; 3], |b| team.allreduce_into(&own, b, Product)), own);
        assert_eq!(after(vec![0; 3], |b| team.allgather_into(&own, b)), own);
        assert_eq!(after(vec![0; 3], |b| team.alltoall_into(&own, b)), own);
        assert_eq!(after(vec![0; 3], |b| team.reduce_scatter_into(&own, b, Min)), own);
        team.close()
    });
}
