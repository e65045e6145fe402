//! Turning pieces into few calls of the driver: those that touch become one copy, and those that are
//! evenly spaced become the rows of one.

use std::iter;

use coll_core::Result;
use coll_core::device::Piece;

use crate::Driver;
use crate::abi::*;
use crate::driver::check;

/// What devices report as their `CU_DEVICE_ATTRIBUTE_MAX_PITCH`. One that refuses less is served too.
const MOST_PITCH: u64 = i32::MAX as u64;

/// Each pair is for the source and the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rows {
    starts: [DevicePtr; 2],
    pitches: [u64; 2],
    width: usize,
    height: usize,
}

impl Rows {
    fn row(&self, nth: usize) -> [DevicePtr; 2] {
        [0, 1].map(|end| self.starts[end] + nth as u64 * self.pitches[end])
    }

    /// Takes one more row in, if it is as wide as the others and keeps their spacing.
    fn extend(&mut self, next: &Self) -> bool {
        let last = self.row(self.height - 1);
        let pitches = [0, 1].map(|end| next.starts[end].wrapping_sub(last[end]));
        let fits = next.width == self.width
            && pitches.iter().all(|pitch| (self.width as u64..=MOST_PITCH).contains(pitch))
            && (self.height == 1 || pitches == self.pitches);
        if fits {
            (self.pitches, self.height) = (pitches, self.height + 1);
        }
        fits
    }

    /// Takes in a row that follows this only one directly, at both ends.
    fn widen(&mut self, next: &Self) -> bool {
        let touches = self.starts.map(|start| start + self.width as u64) == next.starts;
        self.width += if touches { next.width } else { 0 };
        touches
    }
}

fn joined(
    all: impl Iterator<Item = Rows>,
    join: fn(&mut Rows, &Rows) -> bool,
) -> impl Iterator<Item = Rows> {
    let mut all = all.peekable();
    iter::from_fn(move || {
        let mut rows = all.next()?;
        while all.next_if(|next| join(&mut rows, next)).is_some() {}
        Some(rows)
    })
}

fn rows_of(pieces: impl Iterator<Item = Piece>) -> impl Iterator<Item = Rows> {
    let single = pieces.filter(|piece| piece.len > 0).map(|Piece { from, into, len }| Rows {
        starts: [unified(from), unified(into)],
        pitches: [0; 2],
        width: len,
        height: 1,
    });
    joined(joined(single, Rows::widen), Rows::extend)
}

/// # Safety
/// The stream's context must be current, and the pieces valid until the stream has copied them.
pub(crate) unsafe fn enqueue(
    driver: &dyn Driver,
    stream: Stream,
    pieces: &mut dyn Iterator<Item = Piece>,
) -> Result<()> {
    for rows @ Rows { starts, pitches, width, height } in rows_of(pieces) {
        if height > 1 {
            let [from, into] = [0, 1].map(|end| End2D {
                memory_type: MEMORYTYPE_UNIFIED,
                device: starts[end],
                pitch: pitches[end] as usize,
                ..End2D::default()
            });
            let copy = Memcpy2D { from, into, width, height };
            // SAFETY: as the caller promises.
            match unsafe { driver.cuMemcpy2DAsync_v2(&copy, stream) } {
                // It may refuse rows within one device, or in several allocations.
                ERROR_INVALID_VALUE => {}
                status => {
                    check(driver, "cuMemcpy2DAsync", status)?;
                    continue;
                }
            }
        }
        for nth in 0..height {
            // SAFETY: as the caller promises.
            unsafe { enqueue_row(driver, stream, rows.row(nth), width) }?;
        }
    }
    Ok(())
}

/// Pieces of two allocations may touch, and so have become one row, here or in their layout. The
/// driver refuses that, and it is then cut where they meet.
///
/// # Safety
/// As for [`enqueue`].
unsafe fn enqueue_row(
    driver: &dyn Driver,
    stream: Stream,
    ends @ [from, into]: [DevicePtr; 2],
    len: usize,
) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        let status = driver.cuMemcpyAsync(into, from, len, stream);
        if status == ERROR_INVALID_VALUE
            && let Some(first) = ends.iter().filter_map(|&end| to_border(driver, end, len)).min()
        {
            enqueue_row(driver, stream, ends, first)?;
            return enqueue_row(driver, stream, ends.map(|end| end + first as u64), len - first);
        }
        check(driver, "cuMemcpyAsync", status)
    }
}

/// How many of the `len` bytes at `start` lie in their first allocation, if the next lies in another.
fn to_border(driver: &dyn Driver, start: DevicePtr, len: usize) -> Option<usize> {
    let end_of = |address| {
        let (mut base, mut bytes) = (0, 0);
        // SAFETY: the places are writable.
        let status = unsafe { driver.cuMemGetAddressRange_v2(&mut base, &mut bytes, address) };
        (status == SUCCESS).then(|| base + bytes as u64)
    };
    let border = end_of(start).filter(|&end| (start + 1..start + len as u64).contains(&end))?;
    end_of(border).map(|_| (border - start) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The width and the height of each copy, for pieces that are packed from these places.
    fn shapes(places: &[(u64, usize)]) -> Vec<(usize, usize)> {
        let pieces = places.iter().scan(1 << 40, |packed, &(at, len)| {
            *packed += len as u64;
            Some(Piece { from: pointer(at), into: pointer(*packed - len as u64), len })
        });
        rows_of(pieces).map(|rows| (rows.width, rows.height)).collect()
    }

    #[test]
    fn pieces_that_touch_or_are_evenly_spaced_are_one_copy() {
        assert_eq!(shapes(&[(0, 8), (8, 4), (50, 0), (12, 8)]), [(20, 1)]);
        assert_eq!(shapes(&[(4, 4), (16, 8), (32, 8), (48, 8), (64, 2)]), [(4, 1), (8, 3), (2, 1)]);
        assert_eq!(shapes(&[(0, 8), (16, 8), (40, 8), (64, 8)]), [(8, 2), (8, 2)]);
    }

    #[test]
    fn rows_never_overlap_go_backwards_or_lie_too_far_apart() {
        for second in [104, 100, 50, 100 + (1 << 31)] {
            assert_eq!(shapes(&[(100, 8), (second, 8)]), [(8, 1), (8, 1)], "{second}");
        }
    }
}
