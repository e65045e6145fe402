//! Large blocks for `MPI_Alloc_mem`. They are the library's buffers, so that the host's other ranks
//! can read them in place.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use coll::Registered;
use parking_lot::Mutex;

/// A smaller block gains too little. A larger one may be meant to stay mostly untouched, which
/// costs nothing from the host, while all pages of ours exist at once.
const SIZES: RangeInclusive<usize> = 64 << 10..=256 << 20;
/// What all blocks in use may come to, for the same reason.
const MOST_BYTES: usize = 1 << 30;
/// New pages are slow, so the latest freed blocks are kept for a program that allocates in a loop.
const SPARE_BLOCKS: usize = 8;
const SPARE_BYTES: usize = 64 << 20;

static BLOCKS: Mutex<Blocks> =
    Mutex::new(Blocks { in_use: BTreeMap::new(), bytes: 0, spare: VecDeque::new() });

struct Blocks {
    /// By address.
    in_use: BTreeMap<usize, Registered<u8>>,
    bytes: usize,
    /// Oldest first.
    spare: VecDeque<Registered<u8>>,
}

/// Gives `None` if the host is to serve the request. `make` allocates a block of so many bytes.
pub(crate) fn allocate(
    bytes: usize,
    make: impl FnOnce(usize) -> Option<Registered<u8>>,
) -> Option<*mut u8> {
    let mut blocks = SIZES.contains(&bytes).then(|| BLOCKS.lock())?;
    if blocks.bytes + bytes > MOST_BYTES {
        return None;
    }
    let spare = blocks.spare.iter().rposition(|block| (bytes..2 * bytes).contains(&block.len()));
    // Sizes are rounded up a little, so that a block can serve a later, slightly larger request.
    let rounded = bytes.next_multiple_of(bytes.next_power_of_two() / 16);
    let mut block = spare.and_then(|nth| blocks.spare.remove(nth)).or_else(|| make(rounded))?;
    let start = block.as_mut_ptr();
    blocks.bytes += block.len();
    blocks.in_use.insert(start.addr(), block);
    Some(start)
}

/// Frees a block, and says whether it was one of ours.
pub(crate) fn free(start: *mut u8) -> bool {
    let mut blocks = BLOCKS.lock();
    let Some(block) = blocks.in_use.remove(&start.addr()) else { return false };
    blocks.bytes -= block.len();
    if block.len() <= SPARE_BYTES {
        blocks.spare.push_back(block);
    }
    while blocks.spare.len() > SPARE_BLOCKS
        || blocks.spare.iter().map(|block| block.len()).sum::<usize>() > SPARE_BYTES
    {
        blocks.spare.pop_front();
    }
    true
}

/// Frees the blocks that were kept.
pub(crate) fn stop() {
    BLOCKS.lock().spare.clear();
}
