//! Collectives on pointers, as a runtime makes them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::{cast_slice, cast_slice_mut};
use coll::raw::{Call, Collective, Datatype, Packer};
use coll::{Result, Team};

use super::case::{Case, assert_same};

/// A buffer that the library can reach only by copying. It is taken away once the call has
/// returned, so that any later copy panics.
struct Hidden(Mutex<Vec<u32>>);

impl Hidden {
    fn take(&self) -> Vec<u32> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Packer for Hidden {
    unsafe fn pack(&self, position: usize, into: *mut u8, len: usize) {
        let values = self.0.lock().unwrap();
        let bytes: &[u8] = &cast_slice(&values)[position..][..len];
        // SAFETY: the caller gives room for `len` bytes.
        unsafe { into.copy_from(bytes.as_ptr(), len) };
    }

    unsafe fn unpack(&self, position: usize, from: *const u8, len: usize) {
        let mut values = self.0.lock().unwrap();
        let bytes: &mut [u8] = &mut cast_slice_mut(&mut values)[position..][..len];
        // SAFETY: the caller gives `len` bytes.
        unsafe { from.copy_to(bytes.as_mut_ptr(), len) };
    }
}

/// An allgather or an alltoall without its buffers, this rank's input, and the expected output.
fn draw(case: &mut Case) -> (Call, Vec<u32>, Vec<u32>) {
    let Case { me, size, count, .. } = *case;
    let block = count.div_ceil(size);
    let (collective, blocks, first) = match case.way(2) {
        0 => (Collective::Allgather, 1, 0),
        _ => (Collective::Alltoall, size, me * block),
    };
    let expected = (0..size).flat_map(|rank| case.values(rank, first..first + block));
    let call = Call::new(collective).elements(block, Datatype::U32);
    (call, case.values(me, 0..blocks * block), expected.collect())
}

pub(super) fn packed(team: &mut Team, case: &mut Case) -> Result<()> {
    let (call, input, expected) = draw(case);
    let mut output = vec![0; expected.len()];
    let call = call.input(input.as_ptr().cast()).output(output.as_mut_ptr().cast());
    let [input, output] = [input, output].map(|values| Arc::new(Hidden(Mutex::new(values))));
    // SAFETY: the packers are as long as the call says, and keep their buffers until it has ended.
    let request =
        unsafe { team.start_packed_raw(&call, Some(input.clone()), Some(output.clone())) };
    let outcome = request?.wait();
    let (_, output) = (input.take(), output.take());
    outcome?;
    assert_same(&output, &expected);
    Ok(())
}

pub(super) fn with_a_limit(team: &mut Team, case: &mut Case) -> Result<()> {
    let (call, input, expected) = draw(case);
    let mut output = vec![0; expected.len()];
    let call = call.input(input.as_ptr().cast()).output(output.as_mut_ptr().cast());
    let limit = Duration::from_micros(case.way(2000) as u64);
    // SAFETY: the buffers are as long as the call says, and outlive the wait.
    if let Some(unfinished) = unsafe { team.run_raw_for(&call, limit) }? {
        unfinished.wait()?;
    }
    assert_same(&output, &expected);
    Ok(())
}
