//! Counts past 2³², in little memory.
//!
//! A buffer is a row of tiles, most of which are one piece of memory mapped again and again. Data
//! repeat from tile to tile, so all writes to a shared byte agree. A tile's size divides no power
//! of two, so an offset that wraps reads or writes the wrong value. Some tiles have memory of their
//! own, to show bytes that never arrive: the first, the last, those at 2³¹ and 2³², and a sample.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::{ptr, slice};

use coll::{Config, Parts, Sum};
use coll_tests::conformance::Watchdog;

const COUNT: usize = (1 << 32) + 8;
/// A multiple of any page size, and far more than the engine has in flight.
const TILE: usize = 65 << 16;
const TILES: usize = COUNT.div_ceil(TILE);

struct Tiled(*mut u8);

fn is_own(tile: usize) -> bool {
    tile.is_multiple_of(100) || [(1 << 31) / TILE, (1 << 32) / TILE, TILES - 1].contains(&tile)
}

/// Every tile with its own memory, and one of the rest.
fn distinct_tiles() -> impl Iterator<Item = usize> {
    (0..TILES).filter(|&tile| tile == 1 || is_own(tile))
}

impl Tiled {
    fn filled(pattern: &[u8]) -> Self {
        // SAFETY: the descriptor is new, and the mappings replace only parts of the first one.
        let tiled = unsafe {
            let descriptor = libc::memfd_create(c"tile".as_ptr(), libc::MFD_CLOEXEC);
            assert!(descriptor >= 0);
            let file = File::from_raw_fd(descriptor);
            file.set_len(TILE as u64).unwrap();
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            let start = libc::mmap(ptr::null_mut(), TILES * TILE, access, private, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            for tile in (0..TILES).filter(|&tile| !is_own(tile)) {
                let shared = libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_POPULATE;
                let place = start.byte_add(tile * TILE);
                assert_eq!(libc::mmap(place, TILE, access, shared, file.as_raw_fd(), 0), place);
            }
            Self(start.cast())
        };
        for tile in distinct_tiles() {
            // SAFETY: the tile is mapped, and nothing else has it yet.
            unsafe { tiled.0.add(tile * TILE).copy_from(pattern[..TILE].as_ptr(), TILE) };
        }
        tiled
    }

    fn elements(&mut self) -> &mut [u8] {
        // SAFETY: all of it is mapped until `self` is dropped.
        unsafe { slice::from_raw_parts_mut(self.0, COUNT) }
    }

    fn assert_repeats(&mut self, pattern: &[u8]) {
        for tile in distinct_tiles() {
            let found = self.elements().chunks(TILE).nth(tile).unwrap();
            assert!(pattern.starts_with(found), "tile {tile} of {TILES} is wrong");
        }
    }
}

impl Drop for Tiled {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing borrows it any more.
        unsafe { libc::munmap(self.0.cast(), TILES * TILE) };
    }
}

/// From 1 to 101, so that no value and no sum of two looks unwritten.
fn pattern(rank: usize) -> Vec<u8> {
    (0..TILE).map(|index| (index % (101 - 4 * rank)) as u8 + 1).collect()
}

#[test]
#[ignore = "it moves 12 GiB; `.ci/run` runs it"]
fn a_bcast_and_an_allreduce_of_more_than_four_gibi_elements_are_right() {
    let _watchdog = Watchdog::new("counts past 2^32");
    let sum: Vec<_> = pattern(0).iter().zip(pattern(1)).map(|(a, b)| a + b).collect();
    let job = Config::default().threads(2, |mut team| {
        let mut input = Tiled::filled(&pattern(team.rank()));
        let mut output = Tiled::filled(&vec![0; TILE]);
        team.allreduce_into(input.elements(), output.elements(), Sum)?;
        output.assert_repeats(&sum);
        team.bcast(input.elements(), 1)?;
        input.assert_repeats(&pattern(1));
        team.close()
    });
    job.unwrap();
}

#[test]
#[ignore = "it maps 8 GiB; `.ci/run` runs it"]
fn parts_at_offsets_past_four_gibi_elements_arrive_and_touch_nothing_else() {
    let _watchdog = Watchdog::new("offsets past 2^32");
    let parts = Parts::new(&[4, 8], &[(1 << 32) + 4, (1 << 31) - 4]).unwrap();
    let job = Config::default().threads(2, |mut team| {
        let (mut tiled, mine) = (Tiled::filled(&vec![0; TILE]), parts.part(team.rank()));
        let all = tiled.elements();
        team.allgatherv_into(&vec![team.rank() as u8 + 1; mine.len()], all, &parts)?;
        team.reduce_scatterv(all, &parts, Sum)?;
        let (first, second) = [(2, 2), (1, 4)][team.rank()];
        assert_eq!(all[1 << 32..], [[0; 4], [first; 4]].concat());
        assert_eq!(all[(1 << 31) - 8..][..16], [[0; 4], [second; 4], [second; 4], [0; 4]].concat());
        assert_eq!(all[..8], [0; 8]);
        team.close()
    });
    job.unwrap();
}
