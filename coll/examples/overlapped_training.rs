//! Trains a small neural network on several ranks. Each layer's gradient is averaged in the
//! background while back-propagation goes on with the layers before it.
//!
//! ```sh
//! cargo build --release --bin coll --example overlapped_training
//! target/release/coll run -n 2 target/release/examples/overlapped_training
//! ```

use coll::{Average, Operation, Result, Team};

const WIDTHS: [usize; 4] = [8, 48, 48, 1];
/// The samples of one step, over all ranks.
const BATCH: usize = 48;
const RATE: f64 = 0.1;

/// Spreads whole numbers over the range from −1 to 1.
fn noise(seed: usize) -> f64 {
    ((seed as f64 * 12.9898).sin() * 43_758.545).rem_euclid(1.0) * 2.0 - 1.0
}

/// An input, and the output that is to be learnt.
fn sample(index: usize) -> (Vec<f64>, f64) {
    let input: Vec<_> = (0..WIDTHS[0]).map(|nth| noise(index * WIDTHS[0] + nth)).collect();
    let wanted = (input[0] - input[1]).tanh() + 0.3 * input[2];
    (input, wanted)
}

/// The input of each layer, and last the network's output.
fn forward(layers: &[Vec<f64>], input: Vec<f64>) -> Vec<Vec<f64>> {
    let mut values = vec![input];
    for (depth, weights) in layers.iter().enumerate() {
        let input = &values[depth];
        let sum = |row: &[f64]| row.iter().zip(input).map(|(weight, x)| weight * x).sum::<f64>();
        let squash = if depth + 1 < layers.len() { f64::tanh } else { |sum| sum };
        values.push(weights.chunks(input.len()).map(sum).map(squash).collect());
    }
    values
}

/// Adds one sample's part to a layer's gradient, and returns the error of the layer before.
fn backward(weights: &[f64], input: &[f64], error: &[f64], gradient: &mut [f64]) -> Vec<f64> {
    let mut before = vec![0.0; input.len()];
    for (nth, (weight, gradient)) in weights.iter().zip(gradient).enumerate() {
        let (to, from) = (nth / input.len(), nth % input.len());
        *gradient += error[to] * input[from];
        before[from] += error[to] * weight * (1.0 - input[from].powi(2));
    }
    before
}

/// Returns each step's mean squared error.
fn train(mut team: Team, steps: usize) -> Result<Vec<f64>> {
    let layer = |pair: &[usize]| -> Vec<f64> {
        (0..pair[0] * pair[1]).map(|nth| noise(nth + pair[0]) / (pair[0] as f64).sqrt()).collect()
    };
    let mut layers: Vec<_> = WIDTHS.windows(2).map(layer).collect();
    // Each layer's averaging is planned once. The last layer's gradient is ready first.
    let plan = |weights: &Vec<f64>| team.persist(Operation::allreduce(weights.clone(), Average));
    let mut gradients = layers.iter().rev().map(plan).collect::<Result<Vec<_>, _>>()?;
    let (share, mut losses) = (BATCH.div_ceil(team.size()), Vec::new());
    for step in 0..steps {
        let first = (step * team.size() + team.rank()) * share;
        let (mut values, mut errors) = (Vec::new(), Vec::new());
        for (input, wanted) in (first..first + share).map(sample) {
            let pass = forward(&layers, input);
            errors.push(vec![pass[layers.len()][0] - wanted]);
            values.push(pass);
        }
        let mut loss = [errors.iter().map(|error| error[0].powi(2)).sum::<f64>() / share as f64];

        let mut averaging = Vec::new();
        for (depth, mut gradient) in (0..layers.len()).rev().zip(gradients.drain(..)) {
            gradient.buffer_mut().fill(0.0);
            for (pass, error) in values.iter().zip(&mut errors) {
                *error = backward(&layers[depth], &pass[depth], error, gradient.buffer_mut());
            }
            averaging.push(gradient.start(&mut team)?);
        }
        for (weights, request) in layers.iter_mut().rev().zip(averaging) {
            let gradient = request.wait()?;
            let pairs = weights.iter_mut().zip(gradient.buffer());
            pairs.for_each(|(weight, sum)| *weight -= RATE * *sum / share as f64);
            gradients.push(gradient);
        }
        team.allreduce(&mut loss, Average)?;
        losses.push(loss[0]);
    }
    Ok(losses)
}

fn main() -> Result<()> {
    let team = coll::init()?;
    let is_first = team.rank() == 0;
    for (step, loss) in train(team, 401)?.iter().enumerate().step_by(100).filter(|_| is_first) {
        println!("step {step:3}: mean squared error {loss:.4}");
    }
    Ok(())
}

#[test]
fn three_ranks_learn_what_one_does() {
    let [alone, shared] = [1, 3].map(|ranks| coll::threads(ranks, |team| train(team, 60)).unwrap());
    assert!(alone[0][59] < alone[0][0] / 5.0, "{:?}", alone[0]);
    for losses in shared {
        assert!(losses.iter().zip(&alone[0]).all(|(a, b)| (a - b).abs() < 1e-9));
    }
}
