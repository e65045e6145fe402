//! Real engines on threads that share one mapping. With a mapping for each rank, as everywhere else,
//! Miri and the sanitisers could not see that two accesses meet.

use std::thread;

use coll_core::{Call, Collective, Datatype, Engine, Progress, TeamKey, VectorLevel};

use crate::{Caches, Geometry, Segment, SharedMemory};

const RANKS: usize = 3;
/// In the ring's line, in several lines, in a short slot, and in a long one.
const COUNTS: [usize; 4] = [1, 40, 70, 1100];
/// Enough for the rings to wrap, and for a trial of the stores.
const ROUNDS: u64 = 12;

fn run(engine: &mut Engine<SharedMemory>, collective: Collective, buffer: &mut [u64]) {
    let call = Call::new(collective).elements(buffer.len(), Datatype::U64);
    let call = call.output(buffer.as_mut_ptr().cast());
    // SAFETY: the buffer has the call's length, and is untouched until the call has ended.
    if let Some(request) = unsafe { engine.submit(TeamKey::WORLD, &call, || false) }.unwrap() {
        while engine.test(request).unwrap() == Progress::Started {
            thread::yield_now();
        }
        engine.release(request);
    }
}

fn rank_main(rank: usize, backend: SharedMemory) {
    let tuning = Geometry::new(RANKS).tuning(Caches::COMMON, false);
    let mut engine = Engine::new(backend, rank, RANKS, tuning, VectorLevel::best());
    for (round, count) in (0..ROUNDS).flat_map(|round| COUNTS.map(|count| (round, count))) {
        let mut buffer = vec![round + rank as u64; count];
        run(&mut engine, Collective::Allreduce, &mut buffer);
        assert!(buffer == vec![3 * round + 3; count]);
        buffer.fill(round + rank as u64);
        run(&mut engine, Collective::Bcast, &mut buffer);
        assert!(buffer == vec![round; count]);
    }
}

#[test]
fn rings_and_slots_order_all_that_threads_read_and_write() {
    let segments = Segment::leaked(Geometry { ranks: RANKS, lines: 64 });
    thread::scope(|scope| {
        for (rank, segment) in segments.enumerate() {
            // SAFETY: each rank of this new segment is used once.
            let backend = unsafe { SharedMemory::new(segment, rank) }.unwrap();
            scope.spawn(move || rank_main(rank, backend));
        }
    });
}
