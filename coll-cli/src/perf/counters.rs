//! `--counters`: what a call costs the network, in counts.

use coll::Team;

/// What one call adds to each counter, on the rank where that is most. The calls are made apart
/// from the timed ones, which have barriers between them.
pub(super) fn count(
    team: &mut Team,
    mut call: impl FnMut(&mut Team) -> coll::Result<()>,
    calls: usize,
) -> coll::Result<Vec<(&'static str, f64)>> {
    let before = team.network_counters();
    (0..calls).try_for_each(|_| call(team))?;
    let after = team.network_counters();
    let mut grown: Vec<_> =
        before.iter().zip(&after).map(|(before, after)| after.1.saturating_sub(before.1)).collect();
    team.allreduce(&mut grown, coll::Max)?;
    let each = |grown: u64| (grown as f64 / calls as f64 * 1e3).round() / 1e3;
    Ok(after.iter().zip(grown).map(|(&(name, _), grown)| (name, each(grown))).collect())
}
