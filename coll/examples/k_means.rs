//! Clusters points by k-means, with ranks as threads of one process and no launcher.
//!
//! ```sh
//! cargo run --release --example k_means
//! ```

use coll::{Operation, Result, Sum, Team};

const POINTS: usize = 300_000;
const TRUE_CENTRES: [Point; 3] = [[0.0, 0.0], [5.0, 1.0], [2.0, 6.0]];

type Point = [f64; 2];

/// A point in the square of side 2 around one of the true centres.
fn point(index: usize) -> Point {
    let [x, y] = TRUE_CENTRES[index % TRUE_CENTRES.len()];
    let scatter = |irrational: f64| (index as f64 * irrational).fract() * 2.0 - 1.0;
    [x + scatter(0.754_877_666_2), y + scatter(0.569_840_290_9)]
}

fn distance(a: &Point, b: &Point) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}

fn cluster(mut team: Team) -> Result<Vec<Point>> {
    let share = |rank| POINTS * rank / team.size();
    let points: Vec<Point> = (share(team.rank())..share(team.rank() + 1)).map(point).collect();
    let mut centres = points[..TRUE_CENTRES.len()].to_vec();
    team.bcast(&mut centres, 0)?;
    loop {
        let (mut sums, mut counts) = (vec![0.0; centres.len() * 2], vec![0_u64; centres.len()]);
        for point in &points {
            let away = |&nth: &usize| distance(&centres[nth], point);
            let nearest = (0..centres.len()).min_by(|a, b| away(a).total_cmp(&away(b))).unwrap();
            sums[2 * nearest] += point[0];
            sums[2 * nearest + 1] += point[1];
            counts[nearest] += 1;
        }
        let sums = team.start(Operation::allreduce(sums, Sum))?;
        let counts = team.start(Operation::allreduce(counts, Sum))?;
        let (sums, counts) = (sums.wait()?, counts.wait()?);
        let mean = |(sum, n): (&[f64], u64)| [sum[0] / n as f64, sum[1] / n as f64];
        let moved: Vec<Point> = sums.chunks(2).zip(counts).map(mean).collect();
        if moved == centres {
            return Ok(centres);
        }
        centres = moved;
    }
}

fn main() -> Result<()> {
    for [x, y] in &coll::threads(4, cluster)?[0] {
        println!("a centre at ({x:.3}, {y:.3})");
    }
    Ok(())
}

#[test]
fn every_rank_finds_the_true_centres() {
    for centres in coll::threads(3, cluster).unwrap() {
        assert!(centres.iter().zip(&TRUE_CENTRES).all(|(a, b)| distance(a, b) < 0.01));
    }
}
