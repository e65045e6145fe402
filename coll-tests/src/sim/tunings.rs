//! The tunings that scenarios are run with.

use coll_core::{Profile, Tuning};

/// That of the verbs backend.
pub fn rdma_tuning() -> Tuning {
    Tuning::for_network(Profile::default())
}

/// Cuts even small calls into many fragments, which soon fill a window of `window_bytes`.
pub fn fine_tuning(window_bytes: usize) -> Tuning {
    Tuning {
        fragment_bytes: 32,
        pipeline_from: 8,
        pipeline_bytes: 1024,
        granule: 8,
        depth: 4,
        window_bytes,
        scratch_bytes: 64,
        radix: 2,
        direct_ranks: 3,
        ..Tuning::default()
    }
}

/// The least of everything, so that even every point-to-point message is announced.
pub fn meagre_tuning() -> Tuning {
    Tuning { depth: 1, scratch_bytes: 0, pipeline_bytes: 0, ..fine_tuning(1) }
}
