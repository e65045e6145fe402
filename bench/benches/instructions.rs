//! Makes 8-byte allreduces whose data have already arrived, for `.ci/instructions` to count the
//! instructions of. One thread plays both ranks, so no count depends on timing.

mod common;

use coll::{Operation, Result, Sum, Team};

const CALLS: u64 = 10_000;

/// What callgrind counts in.
#[inline(never)]
#[unsafe(no_mangle)]
fn counted_allreduce(team: &mut Team, input: &[u64; 1], output: &mut [u64; 1]) -> Result<()> {
    team.allreduce_into(input, output, Sum)
}

fn main() -> Result<()> {
    let [mut counted, mut other] = common::both_ranks()?;
    for call in 0..CALLS {
        let (request, mut sum) = (other.start(Operation::allreduce(vec![call], Sum))?, [0]);
        counted_allreduce(&mut counted, &[1], &mut sum)?;
        assert_eq!((sum[0], request.wait()?[0]), (call + 1, call + 1));
    }
    println!("{CALLS}");
    Ok(())
}
