//! The networks that come with coll, and the order in which they are tried.

use std::sync::Arc;

use super::tcp::Sockets;
use super::verbs::Rdma;
use super::{Provider, Reach};
use crate::Config;

/// A job uses the first that all its ranks can open.
pub(crate) fn candidates(config: &Config) -> (Vec<Arc<dyn Provider>>, Reach) {
    if let Some((provider, reach)) = &config.network {
        return (vec![provider.clone()], *reach);
    }
    let mut all: Vec<Arc<dyn Provider>> =
        vec![Arc::new(Rdma(config.values.verbs.clone())), Arc::new(Sockets)];
    let wanted = config.values.backend;
    all.retain(|provider| wanted == "auto" || wanted == provider.name());
    let is_forced = wanted != "auto" && !all.is_empty();
    (all, if is_forced { Reach::Everywhere } else { Reach::BetweenHosts })
}

/// One rank warns for the job. A cluster with no RDMA anywhere is no cause for that.
pub(crate) fn log_fall_back(rank: usize, to: &str, why: &str, is_usable_somewhere: bool) {
    let message = format!("falling back to {to} between hosts, since {why}");
    if rank == 0 && (is_usable_somewhere || !coll_verbs::devices_in_sysfs().is_empty()) {
        crate::warn(&message);
    } else {
        tracing::info!("{message}");
    }
}
