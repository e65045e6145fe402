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

fn after(mut buffer: Vec<i32>, call: impl FnOnce(&mut [i32]) -> Result<()>) -> Vec<i32> {
    call(&mut buffer).unwrap();
    buffer
}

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
fn each_number_is_reduced_as_its_own_type() {
    job(2, |mut team| {
        macro_rules! check {
            ($($type:ty)*) => {$(
                let mine = [[<$type>::MIN, 3 as $type], [<$type>::MAX, 2 as $type]][team.rank()];
                let mut most = mine;
                team.allreduce_into(&mine, &mut most, Max)?;
                assert_eq!(most, [<$type>::MAX, 3 as $type]);
                team.allreduce_into(&mine[1..], &mut most[1..], Product)?;
                assert_eq!(most[1], 6 as $type);
            )*};
        }
        check!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);
        Ok(())
    });
}

#[test]
fn integers_wrap_and_a_nan_on_any_rank_wins() {
    job(3, |mut team| {
        for len in [1, 31, 32, 33, 64, 65, 5000] {
            let mut bytes = vec![[5_u8, 253, 0][team.rank()]; len];
            team.allreduce(&mut bytes, Sum)?;
            assert_eq!(bytes, vec![2; len]);
            for odd in 0..3 {
                let mut least = vec![if team.rank() == odd { f32::NAN } else { 1.0 }; len];
                let mut most = least.clone();
                team.allreduce(&mut least, Min)?;
                team.allreduce(&mut most, Max)?;
                assert!(least.iter().chain(&most).all(|value| value.is_nan()));
            }
        }
        Ok(())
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
