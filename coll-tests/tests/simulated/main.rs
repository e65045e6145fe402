//! The engine on the simulator, in scenarios written by hand.

mod results;

use coll_core::{Collective, Datatype, Tuning};
use coll_tests::reference::Case;

/// Cuts a few hundred bytes into many fragments, and uses trees from four ranks up.
fn fine() -> Tuning {
    Tuning {
        fragment_bytes: 32,
        pipeline_from: 8,
        pipeline_bytes: 1024,
        granule: 8,
        depth: 4,
        window_bytes: 600,
        scratch_bytes: 64,
        radix: 2,
        direct_ranks: 3,
        split_bytes: 32,
        ..Tuning::default()
    }
}

/// The least of everything.
fn meagre() -> Tuning {
    Tuning { depth: 1, window_bytes: 1, scratch_bytes: 0, pipeline_bytes: 0, ..fine() }
}

fn floats(collective: Collective, count: usize) -> Case {
    Case::new(collective).elements(count, Datatype::F32).seed(count as u64)
}
