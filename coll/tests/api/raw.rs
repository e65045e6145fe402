//! Byte buffers, with the type and the operator chosen at run time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use coll::ErrorKind::InvalidArgument;
use coll::Parts;
use coll::raw::{Call, Collective, Datatype, Operator};

use crate::{assert_counts_its_ranks, assert_fails, job};

#[test]
fn buffers_may_start_at_any_address() {
    job(3, |mut team| {
        let call = Call::new("allreduce".parse()?).elements(70, "F64".parse()?);
        let bytes = |value: f64| value.to_ne_bytes().repeat(70);
        for offset in 0..64 {
            let (from, to) = ((offset * 3 + team.rank()) % 64, offset);
            let input = [vec![0; from], bytes(team.rank() as f64 + 0.5)].concat();
            let mut output = vec![9; to + 560 + 1];
            let call = call.input(input[from..].as_ptr()).output(output[to..].as_mut_ptr());
            // SAFETY: both buffers have 70 elements from there on.
            unsafe { team.run_raw(&call) }?;
            assert_eq!(output, [vec![9; to], bytes(4.5), vec![9]].concat());
        }
        team.close()
    });
}

#[test]
fn the_input_may_be_the_output_or_the_ranks_own_block_of_it() {
    job(3, |mut team| {
        let (rank, parts) = (team.rank(), Parts::packed(&[1; 3])?);
        for (collective, own, expected) in [
            (Collective::Allgather, rank, [1, 2, 3]),
            (Collective::Allgatherv, rank, [1, 2, 3]),
            (Collective::Alltoall, 0, [1, 2, 3]),
            (Collective::Allreduce, 0, [6, rank as u8 + 1, rank as u8 + 1]),
        ] {
            let mut all = [rank as u8 + 1; 3];
            let call = Call::new(collective).elements(1, Datatype::U8).output_parts(&parts);
            let output = all.as_mut_ptr();
            // SAFETY: the buffer has a block for each rank, and these overlaps are allowed.
            unsafe { team.run_raw(&call.input(output.add(own)).output(output)) }?;
            assert_eq!(all, expected, "{collective}");
        }
        team.close()
    });
}

#[test]
fn a_type_and_an_operator_that_make_no_sense_are_refused_before_anything_is_sent() {
    let refused = AtomicUsize::new(0);
    job(2, |mut team| {
        let (mut buffer, is_odd) = ([7_u8; 64], team.rank() == 1);
        for &datatype in Datatype::ALL {
            for &operator in Operator::ALL.iter().filter(|it| is_odd && !it.accepts(datatype)) {
                for count in [0, 1] {
                    let call = Call::new(Collective::Scan).elements(count, datatype);
                    let call = call.operator(operator).output(buffer.as_mut_ptr());
                    let words =
                        format!("`operator` is {operator}, which does not apply to {datatype};");
                    // SAFETY: the buffer has room for an element of any type.
                    assert_fails(unsafe { team.run_raw(&call) }, InvalidArgument, &[&words]);
                }
                refused.fetch_add(1, Relaxed);
            }
        }
        assert_eq!(buffer, [7; 64]);
        assert_counts_its_ranks(&mut team);
        team.close()
    });
    // One operator for each integer, six for each float, and ten for each of the other three.
    assert_eq!(refused.into_inner(), 10 + 4 * 6 + 3 * 10);
}

#[test]
fn records_without_an_operator_and_parts_that_are_missing_or_huge_are_refused() {
    job(1, |mut team| {
        let (mut buffer, far) = ([7_u8; 64], Parts::new(&[1], &[usize::MAX / 4])?);
        let gather = Call::new(Collective::Allgatherv).elements(0, Datatype::U64);
        for (call, words) in [
            (
                Call::new(Collective::Allreduce).records(1, 3),
                "sum, which does not apply to records",
            ),
            (
                Call::new(Collective::Bcast).records(usize::MAX / 2, 3),
                " × 3 bytes, but a block holds less",
            ),
            (gather, "`output_parts` is missing"),
            (gather.output_parts(&far), "of `output_parts` ends past 256 TiB"),
        ] {
            // SAFETY: a call that is refused touches no buffer.
            let outcome = unsafe { team.run_raw(&call.output(buffer.as_mut_ptr())) };
            assert_fails(outcome, InvalidArgument, &[words]);
        }
        team.close()
    });
}

#[test]
fn asking_what_is_supported_changes_nothing() {
    job(2, |team| {
        let of = |datatype| Call::new(Collective::Allreduce).elements(9, datatype);
        let asked = [Datatype::U8, Datatype::F32].map(|it| of(it).operator(Operator::BitXor));
        let before = team.counters();
        assert_eq!(asked.map(|call| team.algorithm(&call).is_ok()), [true, false]);
        assert!(team.algorithm(&of(Datatype::U8).elements(usize::MAX, Datatype::F64)).is_err());
        assert_eq!(team.counters(), before);
        team.close()
    });
}
