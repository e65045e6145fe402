//! The networks that come with coll, and the order in which they are tried.

use std::sync::Arc;

use coll_boot::exchange::{Offer, Plan, RankInfo};

use crate::Config;
use crate::network::tcp::Sockets;
use crate::network::verbs::Rdma;
use crate::network::{Provider, Reach};

/// A job uses the first that all its ranks can open.
fn candidates(config: &Config) -> (Vec<Arc<dyn Provider>>, Reach) {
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

pub(super) fn plan(config: &Config, infos: &[RankInfo]) -> Plan {
    let (providers, reach) = candidates(config);
    let names = providers.iter().map(|provider| provider.name()).collect();
    Plan::new(&config.values.boot, infos, names, reach == Reach::Everywhere)
}

/// The network that the plan has come to, if the job needs one.
pub(super) fn chosen(config: &Config, plan: &Plan) -> Option<(Arc<dyn Provider>, Reach)> {
    let (name, (providers, reach)) = (plan.network()?, candidates(config));
    Some((providers.into_iter().find(|provider| provider.name() == name)?, reach))
}

/// One rank warns for the job. A cluster with no RDMA anywhere is no cause for that.
pub(super) fn log_fall_back(rank: usize, offers: &[Offer<'_>], message: &str) {
    let is_usable_somewhere = offers.iter().any(|offer| offer.network.is_ok());
    if rank == 0 && (is_usable_somewhere || !coll_verbs::devices_in_sysfs().is_empty()) {
        crate::report::warn(message);
    } else {
        tracing::info!("{message}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Result;
    use crate::network::{Network, Profile, Site};

    #[test]
    fn ranks_whose_networks_have_different_profiles_disagree() {
        struct Late(u32);
        impl Provider for Late {
            fn name(&self) -> &'static str {
                "late"
            }

            fn profile(&self) -> Profile {
                let mut profile = Profile::default();
                profile.latency_ns = self.0;
                profile
            }

            fn open(&self, _: &Site) -> Result<Box<dyn Network>> {
                unreachable!("no job starts")
            }
        }
        for (latency, agree) in [(7, true), (8, false)] {
            let configs = [7, latency]
                .map(|it| Config::default().set_network(Late(it), Reach::Everywhere).clone());
            let key = &configs[0].values.boot.job_key;
            let infos = [0, 1]
                .map(|rank| RankInfo::new(key, &configs[rank].shared_settings(), rank).unwrap());
            assert_eq!(RankInfo::agree(&infos, key, 0), Ok(agree));
        }
    }
}
