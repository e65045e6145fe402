//! Solves Poisson's equation on a square grid by conjugate gradients, with the rows shared out
//! among the ranks.
//!
//! ```sh
//! cargo build --release --bins --examples
//! target/release/coll run -n 4 target/release/examples/conjugate_gradient
//! ```

use std::ops::Range;

use coll::{Max, Result, Sum, Team};

const SIDE: usize = 240;

/// One rank's rows of the grid.
struct Strip {
    rows: Range<usize>,
    /// Every rank's first and last row.
    edges: Vec<f64>,
}

impl Strip {
    fn new(team: &Team) -> Self {
        assert!(team.size() <= SIDE, "each rank needs a row, and there are {SIDE}");
        let boundary = |rank| SIDE * rank / team.size();
        let rows = boundary(team.rank())..boundary(team.rank() + 1);
        Self { rows, edges: vec![0.0; team.size() * 2 * SIDE] }
    }

    /// Applies the five-point Laplacian, with zeros all round the grid.
    fn apply(&mut self, team: &mut Team, x: &[f64]) -> Result<Vec<f64>> {
        let (rank, last) = (team.rank(), x.len() - SIDE);
        team.allgather_into(&[&x[..SIDE], &x[last..]].concat(), &mut self.edges)?;
        let edge = |nth: usize| self.edges.chunks(SIDE).nth(nth).unwrap_or(&[0.0; SIDE]);
        let padded = [edge((2 * rank).wrapping_sub(1)), x, edge(2 * rank + 2)].concat();
        let point = |i: usize| {
            let left = if i.is_multiple_of(SIDE) { 0.0 } else { x[i - 1] };
            let right = if (i + 1).is_multiple_of(SIDE) { 0.0 } else { x[i + 1] };
            4.0 * x[i] - left - right - padded[i] - padded[i + 2 * SIDE]
        };
        Ok((0..x.len()).map(point).collect())
    }
}

fn dot(team: &mut Team, a: &[f64], b: &[f64]) -> Result<f64> {
    let mut sum = [a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>()];
    team.allreduce(&mut sum, Sum)?;
    Ok(sum[0])
}

/// Recovers a known solution from its image. Returns the iterations taken and the largest error.
fn solve(team: &mut Team) -> Result<(usize, f64)> {
    let mut strip = Strip::new(team);
    let points = strip.rows.start * SIDE..strip.rows.end * SIDE;
    let truth: Vec<f64> = points.map(|i| (i as f64 * 0.37).sin()).collect();

    let mut x = vec![0.0; truth.len()];
    let mut residual = strip.apply(team, &truth)?;
    let mut direction = residual.clone();
    let mut norm = dot(team, &residual, &residual)?;
    let (goal, mut iterations) = (norm * 1e-24, 0);
    // All ranks get the same bits from a sum, so all leave the loop together.
    while norm > goal {
        let image = strip.apply(team, &direction)?;
        let step = norm / dot(team, &direction, &image)?;
        x.iter_mut().zip(&direction).for_each(|(x, d)| *x += step * d);
        residual.iter_mut().zip(&image).for_each(|(r, image)| *r -= step * image);
        let before = std::mem::replace(&mut norm, dot(team, &residual, &residual)?);
        direction.iter_mut().zip(&residual).for_each(|(d, r)| *d = r + norm / before * *d);
        iterations += 1;
    }
    let mut error = [x.iter().zip(&truth).map(|(x, truth)| (x - truth).abs()).fold(0.0, f64::max)];
    team.allreduce(&mut error, Max)?;
    Ok((iterations, error[0]))
}

fn main() -> Result<()> {
    let mut team = coll::init()?;
    let (iterations, error) = solve(&mut team)?;
    if team.rank() == 0 {
        let ranks = team.size();
        println!("{SIDE}² unknowns, {ranks} ranks: {iterations} iterations, error {error:.1e}");
    }
    team.close()
}

#[test]
fn it_finds_the_solution_alone_and_on_uneven_strips() {
    for ranks in [1, 7] {
        let results = coll::threads(ranks, |mut team| solve(&mut team)).unwrap();
        assert!(results.iter().all(|&result| result == results[0] && result.1 < 1e-7));
    }
}
