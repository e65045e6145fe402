//! The virtual clock gives the times that can be worked out by hand.

use coll_core::Collective::{Bcast, FanOut};
use coll_core::{Algorithm, Forced, Tuning};
use coll_tests::sim::{Timed, rdma_tuning};

use crate::{KIB, inside};

#[test]
fn a_message_takes_its_latency_its_bytes_and_an_overhead_at_each_end() {
    let mut apart = Timed::spread(2, rdma_tuning());
    assert_eq!(apart.run(FanOut, 0, 0).nanoseconds, 200 + 1500 + 200);
    assert_eq!(apart.run(Bcast, 4 * KIB, 1).nanoseconds, 200 + 1500 + 4 * 85 + 200);
    let mut together = Timed::placed(&[0, 0], inside(), rdma_tuning());
    assert_eq!(together.run(Bcast, 4 * KIB, 0).nanoseconds, 2 * (50 + 4 * 100) + 200);
}

#[test]
fn a_link_carries_one_message_at_a_time() {
    let forced = Forced::default().everywhere(Algorithm::Flat);
    let trace = Timed::spread(4, Tuning { forced, ..rdma_tuning() }).run(Bcast, 16 * KIB, 0);
    assert_eq!(trace.nanoseconds, 200 + 1500 + 3 * 16 * 85 + 200);
    assert_eq!(trace.left, [48 * KIB, 0, 0, 0]);
    assert_eq!(trace.entered, [0, 16 * KIB, 16 * KIB, 16 * KIB]);
}
