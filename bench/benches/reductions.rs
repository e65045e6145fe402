//! Times a reduce for every built-in pair of type and operator, in GB/s. One thread plays both ranks
//! and all stays in its caches, so a loop that is not vectorised stands out.
//!
//! ```sh
//! cargo bench -p coll-bench --bench reductions
//! ```

mod common;

use std::time::Instant;

use coll::Result;
use coll::raw::{Call, Collective, Datatype, Operator};

const BYTES: usize = 16 << 10;

fn main() -> Result<()> {
    let [mut root, mut other] = common::both_ranks()?;
    // Floats of any width that are made of these bytes are neither tiny nor huge.
    let input = Vec::from_iter((0..BYTES).map(|at| 0x3C + (at * at / 7 % 4) as u8));
    let mut output = vec![0_u8; BYTES];
    let names = Datatype::ALL.iter().map(|it| format!("{:>5}", it.name().replace("complex-", "c")));
    println!("{:13}{}", "", names.collect::<String>());
    for &operator in Operator::ALL {
        print!("{:13}", operator.name());
        for &datatype in Datatype::ALL {
            if !operator.accepts(datatype) {
                print!("{:5}", "");
                continue;
            }
            let call = Call::new(Collective::Reduce)
                .elements(BYTES / operator.element_size(datatype), datatype)
                .operator(operator)
                .input(input.as_ptr());
            let mut times = Vec::new();
            for _ in 0..200 {
                // SAFETY: the buffers are as long as the call says, and only it uses them.
                unsafe {
                    other.run_raw(&call)?;
                    let began = Instant::now();
                    root.run_raw(&call.output(output.as_mut_ptr()))?;
                    times.push(began.elapsed().as_nanos() as f64);
                }
            }
            print!("{:5.0}", BYTES as f64 / common::median(times));
        }
        println!();
    }
    Ok(())
}
