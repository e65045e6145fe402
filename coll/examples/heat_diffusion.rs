//! Spreads heat over a plate whose edges are joined, with each rank holding a band of its columns.
//! Rank 0 then checks the result against a run on one rank.
//!
//! ```sh
//! cargo build --release --example heat_diffusion
//! coll run -n 4 target/release/examples/heat_diffusion
//! ```

use std::ops::Range;

use coll::{Layout, Result, Team};

const ROWS: usize = 96;
const COLUMNS: usize = 128;
const STEPS: usize = 200;
const DIFFUSIVITY: f64 = 0.2;

fn band(rank: usize, ranks: usize) -> Range<usize> {
    COLUMNS * rank / ranks..COLUMNS * (rank + 1) / ranks
}

/// A hot disc, off the centre.
fn initial_heat(row: usize, column: usize) -> f64 {
    if (row as f64 - 30.0).hypot(column as f64 - 10.0) < 20.0 { 100.0 } else { 0.0 }
}

/// Gives rank 0 the whole plate, row by row. A team may have as many ranks as there are columns.
fn diffuse(team: &mut Team) -> Result<Vec<f64>> {
    let (rank, ranks) = (team.rank(), team.size());
    let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
    // Each row has one more cell at either end, a copy of the neighbour's: the halo.
    let (mine, width) = (band(rank, ranks), band(rank, ranks).len() + 2);
    let column = |nth| Layout::strided(nth, 1, width, ROWS);
    let (left_halo, left_edge) = (column(0)?, column(1)?);
    let (right_edge, right_halo) = (column(width - 2)?, column(width - 1)?);

    let mut heat = vec![0.0; ROWS * width];
    for (row, cells) in heat.chunks_mut(width).enumerate() {
        cells[1..]
            .iter_mut()
            .zip(mine.clone())
            .for_each(|(cell, at)| *cell = initial_heat(row, at));
    }
    let mut next = heat.clone();
    for _ in 0..STEPS {
        team.send_receive_pieces(&mut heat, &right_edge, right, &left_halo, left, 0)?;
        team.send_receive_pieces(&mut heat, &left_edge, left, &right_halo, right, 1)?;
        for row in 0..ROWS {
            let [above, here, below] = [ROWS - 1, 0, 1].map(|down| (row + down) % ROWS * width);
            for x in 1..width - 1 {
                let around =
                    heat[above + x] + heat[below + x] + heat[here + x - 1] + heat[here + x + 1];
                next[here + x] = heat[here + x] + DIFFUSIVITY * (around - 4.0 * heat[here + x]);
            }
        }
        std::mem::swap(&mut heat, &mut next);
    }

    let inside = Layout::strided(1, mine.len(), width, ROWS)?;
    let sending = team.start(coll::Operation::send_pieces(heat, &inside, 0, 2))?;
    let mut plate = vec![0.0; ROWS * COLUMNS];
    for from in (0..ranks).filter(|_| rank == 0) {
        let place = band(from, ranks);
        let place = Layout::strided(place.start, place.len(), COLUMNS, ROWS)?;
        team.receive_pieces(&mut plate, &place, from, 2)?;
    }
    sending.wait()?;
    Ok(plate)
}

fn run(mut team: Team) -> Result<()> {
    assert!(team.size() <= COLUMNS, "the plate has only {COLUMNS} columns to share");
    let plate = diffuse(&mut team)?;
    if team.rank() == 0 {
        assert!(plate == diffuse(&mut team.subteam(&[0])?)?, "one rank gets another result");
        let hottest = plate.iter().copied().fold(0.0, f64::max);
        println!(
            "the hottest cell is at {hottest:.3}, and all {} agree with one rank",
            plate.len()
        );
    }
    team.close()
}

fn main() -> Result<()> {
    run(coll::init()?)
}

#[test]
fn several_ranks_get_the_very_bits_that_one_does() {
    for ranks in [2, 5] {
        coll::threads(ranks, run).unwrap();
    }
}

#[test]
fn heat_crosses_the_joined_edges_and_none_is_lost() {
    let plate = &coll::threads(3, |mut team| diffuse(&mut team)).unwrap()[0];
    let before: f64 = (0..ROWS * COLUMNS).map(|at| initial_heat(at / COLUMNS, at % COLUMNS)).sum();
    assert!((plate.iter().sum::<f64>() - before).abs() < 1e-6);
    assert!(plate[31 * COLUMNS - 1] > 10.0);
}
