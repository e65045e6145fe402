//! Times a two-rank bcast from a buffer of the library, by turns with one `memcpy` of data that the
//! other core has just written.
//!
//! ```sh
//! cargo bench -p coll-bench --bench single_copy
//! ```

mod common;

use std::time::Instant;

use coll::{Result, Team};

const ROUNDS: u64 = 101;

fn compare(team: &mut Team, bytes: usize) -> Result<()> {
    let (mut buffer, is_root) = (team.allocate::<u64>(bytes / 8)?, team.rank() == 0);
    let mut source = [buffer.as_mut_ptr().expose_provenance()];
    team.bcast(&mut source, 0)?;
    let source = std::ptr::with_exposed_provenance::<u64>(source[0]);
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..2 * ROUNDS {
        if is_root {
            buffer.iter_mut().zip(round..).for_each(|(element, value)| *element = value);
        }
        team.barrier()?;
        let began = Instant::now();
        if round % 2 == 0 {
            team.bcast(&mut buffer, 0)?;
        } else if !is_root {
            // SAFETY: the ranks are threads, and the root leaves its buffer alone between barriers.
            unsafe { source.copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) };
        }
        times[round as usize % 2].push(began.elapsed().as_secs_f64() * 1e6);
        team.barrier()?;
        assert!(
            buffer
                .iter()
                .zip(round..)
                .fold(true, |all, (&element, value)| all & (element == value))
        );
    }
    if !is_root {
        let ratio =
            common::median(times[0].iter().zip(&times[1]).map(|(bcast, copy)| bcast / copy));
        let [bcast, copy] = times.map(common::median);
        println!(
            "{:2} MiB: bcast {bcast:.0} µs, memcpy {copy:.0} µs, ratio {ratio:.2}",
            bytes >> 20
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    common::on_two_cores(|team| {
        [1 << 20, 16 << 20].into_iter().try_for_each(|it| compare(team, it))
    })
}
