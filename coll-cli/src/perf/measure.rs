//! Takes the team through one case: timed calls, and the checks around them.

use coll::Team;
use coll::raw::{Call, Collective, Datatype};

use super::buffers::Buffers;
use super::case::{self, Case, Flow, Kind, ROOT};
use super::element::Element;
use super::ordering;
use super::timing::{self, Latency};
use crate::failure::{Failure, Result};

/// `number` tells this case's data from every other's.
pub(super) fn measure(team: &mut Team, case: &Case, number: u64) -> Result<Latency> {
    match case.kind {
        Kind::Data(flow) => {
            let measure = match case.datatype {
                Datatype::I8 => measure_data::<i8>,
                Datatype::I16 => measure_data::<i16>,
                Datatype::I32 => measure_data::<i32>,
                Datatype::I64 => measure_data::<i64>,
                Datatype::I128 => measure_data::<i128>,
                Datatype::U8 => measure_data::<u8>,
                Datatype::U16 => measure_data::<u16>,
                Datatype::U32 => measure_data::<u32>,
                Datatype::U64 => measure_data::<u64>,
                Datatype::U128 => measure_data::<u128>,
                Datatype::F32 => measure_data::<f32>,
                Datatype::F64 => measure_data::<f64>,
                other => return Err(case::unknown(other)),
            };
            measure(team, case, flow, number)
        }
        Kind::Ordering { waiters, awaited } => {
            let call = match case.collective {
                Collective::Barrier => Call::new(Collective::Barrier),
                rooted => Call::new(rooted).root(ROOT),
            };
            // SAFETY: the call has no buffers.
            let call = |team: &mut Team| unsafe { team.run_raw(&call) };
            let latency = timing::time(team, call)?;
            let checked = ordering::check(team, case, waiters, awaited, call)?;
            agree(team, checked)?;
            Ok(latency)
        }
    }
}

fn measure_data<T: Element>(
    team: &mut Team,
    case: &Case,
    flow: Flow,
    number: u64,
) -> Result<Latency> {
    let buffers = Buffers::<T>::new(case, flow, team.rank(), team.size());
    let mut buffers = agree(team, buffers)?;

    buffers.fill(2 * number);
    let latency = timing::time(team, buffers.call())?;
    agree(team, buffers.check())?;

    // The timed calls all had the same data, so one that returned an earlier one's would pass.
    buffers.fill(2 * number + 1);
    buffers.call()(team)?;
    agree(team, buffers.check())?;
    Ok(latency)
}

/// Makes every rank fail if any has, and leaves the message with the lowest of those alone.
pub(super) fn agree<T>(team: &mut Team, mine: Result<T>) -> Result<T> {
    let mut statuses = vec![0; team.size()];
    let status = mine.as_ref().map_or_else(|failure| failure.status, |_| 0);
    if let Err(error) = team.allgather_into(&[status], &mut statuses) {
        return mine.and(Err(error.into()));
    }
    match statuses.iter().position(|&status| status != 0) {
        Some(first) if first != team.rank() => Err(Failure::silent(statuses[first])),
        _ => mine,
    }
}
