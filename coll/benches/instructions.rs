//! Makes 8-byte allreduces whose data have already arrived, for `.ci/instructions` to count the
//! instructions of. One thread plays both ranks, so no count depends on timing.

use coll::{Config, JoinStep, Operation, Result, Sum, Team};

const CALLS: u64 = 10_000;

/// What callgrind counts in.
#[inline(never)]
#[unsafe(no_mangle)]
fn counted_allreduce(team: &mut Team, input: &[u64; 1], output: &mut [u64; 1]) -> Result<()> {
    team.allreduce_into(input, output, Sum)
}

fn main() -> Result<()> {
    let mut config = Config::default();
    config.set("COLL_PROGRESS_THREAD", "0")?;
    let mut steps = [config.start_join(0, 2)?, config.start_join(1, 2)?];
    let [mut counted, mut other] = loop {
        steps = match steps {
            [JoinStep::Joined(first), JoinStep::Joined(second)] => break [first, second],
            [JoinStep::Allgather(first), JoinStep::Allgather(second)] => {
                let all = [first.bytes(), second.bytes()].concat();
                [first.resume(&all)?, second.resume(&all)?]
            }
            _ => unreachable!("all ranks need equally many allgathers"),
        };
    };
    for call in 0..CALLS {
        let (request, mut sum) = (other.start(Operation::allreduce(vec![call], Sum))?, [0]);
        counted_allreduce(&mut counted, &[1], &mut sum)?;
        assert_eq!((sum[0], request.wait()?[0]), (call + 1, call + 1));
    }
    println!("{CALLS}");
    Ok(())
}
