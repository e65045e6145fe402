//! Sweeps every collective from 1 byte to 64 MiB on two ranks, at powers of two and at odd sizes
//! between them, and prints the steepest rise, the deepest fall, and the most that buffers from the
//! library or unaligned ones lose. Each figure is a median of ratios within a round.
//!
//! ```sh
//! cargo bench -p coll-bench --bench cliffs [-- COLLECTIVE...]
//! ```

mod common;

use std::time::Instant;

use coll::raw::{Call, Collective, Datatype, Operator};
use coll::{Max, Parts, Result, Team};

const LARGEST: usize = 64 << 20;
const ROUNDS: usize = 5;

/// The times of one round, for each size, on ordinary buffers, unaligned ones and the library's.
type Round = Vec<[f64; 3]>;

/// 1, 2, 3, 4, 7, 8, 13, 16, ...: from 2 on, each is about twice the one before the last.
fn sizes() -> Vec<usize> {
    let powers = (1..=LARGEST.ilog2()).map(|power| 1 << power);
    [1].into_iter()
        .chain(powers.flat_map(|size| [size, (size + size / 2) | 1]))
        .filter(|&size| size <= LARGEST)
        .collect()
}

/// The median nanoseconds of a call on the slower rank.
fn time(
    team: &mut Team,
    collective: Collective,
    bytes: usize,
    [input, output]: [&mut [u8]; 2],
) -> Result<f64> {
    let parts = Parts::packed(&[bytes; 2])?;
    let mut times = Vec::new();
    for round in 0..((8 << 20) / bytes).clamp(3, 161) {
        let is_root = collective == Collective::Bcast && team.rank() == 0;
        let fresh = if is_root { &mut *output } else { &mut *input };
        fresh[..2 * bytes].fill(round as u8);
        let call = Call::new(collective).elements(bytes, Datatype::U8).operator(Operator::Sum);
        let call = call.input_parts(&parts).output_parts(&parts).output(output.as_mut_ptr());
        let call = if collective == Collective::Bcast { call } else { call.input(input.as_ptr()) };
        team.barrier()?;
        let began = Instant::now();
        // SAFETY: both buffers hold two blocks, and only the call uses them.
        unsafe { team.run_raw(&call) }?;
        times.push(began.elapsed().as_nanos() as f64);
    }
    team.allreduce(&mut times, Max)?;
    Ok(common::median(times))
}

/// The largest of the ratios that `of` gives for each size but the first `skipped`, and its size.
fn worst(rounds: &[Round], skipped: usize, of: impl Fn(&Round, usize) -> f64) -> String {
    let ratio = |nth| common::median(rounds.iter().map(|round| of(round, nth)));
    let ratios =
        sizes().into_iter().enumerate().skip(skipped).map(|(nth, size)| (ratio(nth), size));
    let (ratio, size) = ratios.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are sizes");
    format!("{ratio:7.2} at {size:<9}")
}

fn sweep(team: &mut Team) -> Result<()> {
    let named = std::env::args().skip(1).filter(|word| !word.starts_with('-'));
    let named = named.map(|name| name.parse()).collect::<Result<Vec<Collective>>>()?;
    let room = 2 * LARGEST + 3;
    let (mut input, mut output) = (vec![1; room], vec![1; room]);
    let (mut lent, mut borrowing) = (team.allocate(room)?, team.allocate(room)?);
    if team.rank() == 0 {
        println!("{:18}{:20}{:20}{:20}library", "", "twice the size", "fall", "unaligned");
    }
    let is_wanted = |it: &&Collective| it.moves_data() && (named.is_empty() || named.contains(it));
    for &collective in Collective::ALL.iter().filter(is_wanted) {
        let mut rounds = vec![Round::new(); ROUNDS];
        for (round, bytes) in
            (0..ROUNDS).flat_map(|round| sizes().into_iter().map(move |it| (round, it)))
        {
            rounds[round].push([
                time(team, collective, bytes, [&mut input, &mut output])?,
                time(team, collective, bytes, [&mut input[1..], &mut output[3..]])?,
                time(team, collective, bytes, [&mut lent, &mut borrowing])?,
            ]);
        }
        if team.rank() == 0 {
            let rise = worst(&rounds, 3, |round, nth| round[nth][0] / round[nth - 2][0]);
            let fall = worst(&rounds, 1, |round, nth| round[nth - 1][0] / round[nth][0]);
            let [unaligned, library] =
                [1, 2].map(|kind| worst(&rounds, 0, |round, nth| round[nth][kind] / round[nth][0]));
            println!("{:15}{rise}{fall}{unaligned}{library}", collective.name());
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    common::on_two_cores(sweep)
}
