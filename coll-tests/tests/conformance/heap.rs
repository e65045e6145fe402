//! What a rank asks of the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use coll::{Config, Max, Sum, Team};
use coll_core::{Collective, Datatype};
use coll_tests::conformance::Watchdog;
use coll_tests::reference::Case;
use coll_tests::sim::{Timed, rdma_tuning};

/// One thread's use of the heap.
#[derive(Clone, Copy, Default)]
struct Use {
    allocations: usize,
    bytes: isize,
    peak: isize,
}

thread_local! {
    static USE: Cell<Use> = const { Cell::new(Use { allocations: 0, bytes: 0, peak: 0 }) };
}

static LIVE: AtomicIsize = AtomicIsize::new(0);

/// What all threads of the process hold.
#[cfg(target_os = "linux")]
pub(crate) fn live_bytes() -> isize {
    LIVE.load(Relaxed)
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(allocations: usize, change: isize) {
    LIVE.fetch_add(change, Relaxed);
    let before = USE.get();
    let (allocations, bytes) = (before.allocations + allocations, before.bytes + change);
    USE.set(Use { allocations, bytes, peak: before.peak.max(bytes) });
}

// SAFETY: the system's allocator does the work, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        // SAFETY: as the caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, -(layout.size() as isize));
        // SAFETY: as the caller promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn measure(work: impl FnOnce()) -> Use {
    USE.take();
    work();
    USE.get()
}

#[test]
fn the_allocator_counts() {
    let used = measure(|| (0..2).for_each(|_| drop(black_box(vec![0_u8; 100]))));
    assert_eq!((used.allocations, used.bytes, used.peak), (2, 0, 100));
}

/// The engine's free lists grow whenever a rank gets further ahead than ever before, which is up to
/// the scheduler. So the steady state is the first run of calls in which no rank allocates.
fn assert_settles(team: &mut Team, case: Case, calls: usize) {
    let mut buffers = case.buffers(team.rank(), team.size());
    let (call, mut counts) = (buffers.call(), Vec::new());
    while counts.last() != Some(&0) {
        assert!(counts.len() < 30, "allocations in each {calls} calls: {counts:?}, of {case:?}");
        // SAFETY: the buffers fit the call, and nothing else has them.
        let used = measure(|| (0..calls).for_each(|_| unsafe { team.run_raw(&call) }.unwrap()));
        let mut most = [used.allocations];
        team.allreduce(&mut most, Max).unwrap();
        counts.push(most[0]);
    }
}

#[test]
fn blocking_collectives_allocate_nothing_in_the_steady_state() {
    let _watchdog = Watchdog::new("counting allocations");
    for (ranks, spin) in [(1, ""), (2, ""), (2, "0"), (5, "")] {
        let job = Config::default().set("COLL_SPIN", spin).unwrap().threads(ranks, |mut team| {
            for &collective in Collective::ALL {
                for (count, calls) in [(1, 200), (1000, 50), (50_000, 8)] {
                    for in_place in [0, u64::MAX] {
                        let case = Case::new(collective).elements(count, Datatype::U64);
                        assert_settles(&mut team, case.in_place(in_place), calls);
                    }
                }
            }
            team.close()
        });
        job.unwrap();
    }
}

#[test]
fn small_blocking_messages_allocate_nothing_in_the_steady_state() {
    let _watchdog = Watchdog::new("counting the allocations of messages");
    let job = Config::default().threads(2, |mut team| {
        let (peer, mut counts) = (1 - team.rank(), Vec::new());
        while counts.last() != Some(&0) {
            assert!(counts.len() < 30, "allocations in each 200 round trips: {counts:?}");
            let mut exchange = |nth: u64| {
                team.send(&[nth], peer, nth as u32)?;
                team.receive(&mut [0_u64], peer, nth as u32).map(drop)
            };
            let mut most = [measure(|| (0..200).try_for_each(&mut exchange).unwrap()).allocations];
            team.allreduce(&mut most, Max)?;
            counts.push(most[0]);
        }
        Ok(())
    });
    job.unwrap();
}

#[test]
fn a_large_allreduce_needs_the_same_few_mebibytes_at_any_size() {
    let _watchdog = Watchdog::new("measuring the heap");
    for ranks in [2, 3] {
        for mebibytes in [8, 64] {
            let peaks = Config::default().threads(ranks, |mut team| {
                let mut values = vec![1_u64; mebibytes << 17];
                let used = measure(|| team.allreduce(&mut values, Sum).unwrap());
                assert!(values.iter().all(|&sum| sum == ranks as u64));
                Ok(used.peak)
            });
            let peak = peaks.unwrap().into_iter().max().unwrap();
            println!("{mebibytes} MiB on {ranks} ranks took {peak} bytes");
            assert!(peak < 4 << 20, "{mebibytes} MiB on {ranks} ranks took {peak} bytes");
        }
    }
}

#[test]
fn the_state_of_a_rank_that_makes_small_calls_grows_with_the_logarithm_of_its_team() {
    let [few, many] = [512, 4096].map(|ranks| {
        let mut job = Timed::spread(ranks, rdma_tuning());
        for collective in [Collective::Barrier, Collective::Bcast, Collective::Allreduce] {
            job.run(collective, 8, 0);
        }
        let states = job.engines.drain(..).map(|engine| -measure(|| drop(engine)).bytes);
        states.max().unwrap()
    });
    println!("an engine holds at most {few} bytes among 512 ranks, and {many} among 4,096");
    // One more byte for each rank of the team would not fit.
    assert!(few > 0 && many <= few * 12 / 9 && many - few < 4096 - 512);
}
