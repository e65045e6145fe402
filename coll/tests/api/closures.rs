//! Operators of the program's own, on structs of its own.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use coll::ErrorKind::{Aborted, InvalidArgument, Mismatch};
use coll::{Config, Operation, Parts, Team, commutative, in_rank_order};

use crate::{assert_counts_its_ranks, assert_fails, job, watched};

/// Decimal digits, which joining keeps in order.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Digits {
    value: u32,
    len: u16,
    joins: u16,
}

fn join(left: Digits, right: Digits) -> Digits {
    let value = left.value * 10_u32.pow(right.len.into()) + right.value;
    Digits { value, len: left.len + right.len, joins: left.joins + right.joins + 1 }
}

#[test]
fn a_closure_is_applied_to_structs_in_the_order_of_the_ranks() {
    job(7, |mut team| {
        let rank = team.rank();
        let mine = vec![Digits { value: rank as u32 + 1, len: 1, joins: 0 }; 7 * 300];
        let first = |len: usize| {
            let value = 1_234_567 / 10_u32.pow(7 - len as u32);
            Digits { value, len: len as u16, joins: len as u16 - 1 }
        };
        let (mut result, join) = (mine.clone(), in_rank_order(join));
        team.reduce_into(&mine, &mut result, join, 4)?;
        assert_eq!(result, [if rank == 4 { first(7) } else { mine[0] }; 2100]);
        team.scan_into(&mine, &mut result, join)?;
        assert_eq!(result, [first(rank + 1); 2100]);
        team.reduce_scatter_into(&mine, &mut result[..300], join)?;
        assert_eq!(result[..300], [first(7); 300]);
        assert_eq!(team.start(Operation::allreduce(mine, join))?.wait()?, [first(7); 2100]);
        team.close()
    });
}

#[test]
fn a_blocking_call_may_borrow_and_a_dropped_request_keeps_its_closure_and_parts() {
    job(3, |mut team| {
        let (modulus, mut sum) = (Arc::new(7), [5]);
        team.allreduce(&mut sum, commutative(|a: u8, b| (a + b) % *modulus))?;
        assert_eq!(sum, [1]);
        let kept = Arc::clone(&modulus);
        let add = commutative(move |a: u8, b| (a + b) % *kept);
        let operation = Operation::reduce_scatterv(vec![5; 6], &Parts::packed(&[1, 2, 3])?, add);
        // Rank 0 is late, so the others' requests are still running when they are dropped.
        if team.rank() == 0 {
            team.duplicate().unwrap().barrier()?;
            assert_eq!(team.start(operation)?.wait()?, [1, 5, 5, 5, 5, 5]);
        } else {
            drop(team.start(operation)?);
            assert_eq!(Arc::strong_count(&modulus), 2);
            team.duplicate().unwrap().barrier()?;
        }
        team.close()?;
        assert_eq!(Arc::strong_count(&modulus), 1);
        Ok(())
    });
}

#[test]
fn an_element_may_be_larger_than_a_fragment_but_not_than_16_kibibytes() {
    type Page = [u64; 2048];
    let add = commutative(|a: Page, b: Page| std::array::from_fn(|nth| a[nth] + b[nth]));
    let rank_main = |mut team: Team| {
        let mut pages = vec![[team.rank() as u64; 2048]; 3];
        team.allreduce(&mut pages, add)?;
        assert!(pages.as_flattened().iter().all(|&sum| sum == 10));
        let too_large = team.allreduce(&mut [[0_u8; 16385]], commutative(|a, _| a));
        assert_fails(too_large, InvalidArgument, &["elements of 16385 bytes", "1 to 16384"]);
        let empty = team.allreduce(&mut [()], commutative(|(), ()| ()));
        assert_fails(empty, InvalidArgument, &["elements of 0 bytes"]);
        team.close()
    };
    for size in ["auto", "16"] {
        let mut config = Config::default();
        let config = config.set("COLL_FRAGMENT_SIZE", size).unwrap();
        watched(|| config.threads(5, rank_main)).unwrap();
    }
}

#[test]
fn a_closure_that_panics_fails_its_team_on_every_rank_and_no_other_team() {
    job(4, |mut world| {
        for (count, blocks) in [(1, true), (1, false), (100_000, true), (100_000, false)] {
            let (mut team, rank) = (world.duplicate().unwrap(), world.rank());
            let faulty =
                commutative(move |a: u32, b| if rank == 0 { panic!("no sum") } else { a + b });
            let outcome = match blocks {
                true => team.allreduce(&mut vec![1; count], faulty),
                false => team
                    .start(Operation::allreduce(vec![1; count], faulty))
                    .and_then(|request| request.wait().map(drop))
                    .map_err(Into::into),
            };
            // Another rank may have had its result before the panic.
            assert!(outcome.is_err() || rank != 0);
            let outcome = outcome.and_then(|()| team.barrier());
            assert_fails(outcome, Aborted, &["the operator of rank 0 panicked: no sum"]);
            assert_counts_its_ranks(&mut world);
        }
        world.close()
    });
}

#[test]
fn ranks_that_disagree_on_whether_a_closure_commutes_are_a_mismatch() {
    job(2, |mut team| {
        let declare = [commutative, in_rank_order][team.rank()];
        let outcome = team.allreduce(&mut [1], declare(u32::max));
        assert_fails(outcome, Mismatch, &["4-byte elements", "commutative", "the user's operator"]);
        Ok(())
    });
}
