//! What ranks tell each other first, and what they tell each other if the job cannot start.

use std::fs;

use bytemuck::{Pod, Zeroable};
use coll_sm::Caches;
use sha2::{Digest, Sha256};

use super::cores::Cores;
use super::setup::failed;
use crate::control::Secret;
use crate::{Config, Error, ErrorKind, Result};

/// Most of it is digests, since a launcher may carry every rank's card to every other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    version: u64,
    rank: u64,
    settings: u64,
    /// Ranks under one kernel share its cores.
    pub(super) machine: u64,
    /// Ranks that differ in this cannot share memory. The others have to try.
    pub(super) place: u64,
    pub(super) cores: Cores,
    pub(super) caches: Caches,
    /// Random. Rank 0's goes into the job's secret.
    salt: [u8; 32],
    /// Lets ranks compare their keys without showing them.
    key_check: u64,
}

impl Card {
    pub(super) fn new(config: &Config, rank: usize) -> Result<Self> {
        let mut salt = [0; 32];
        getrandom::fill(&mut salt).map_err(|cause| failed("make the job's secret", cause))?;
        let machine = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .unwrap_or_else(|_| rustix::system::uname().nodename().to_string_lossy().into());
        // Ranks of one host also wake and call each other over loopback.
        let namespace = fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
        let user = rustix::process::geteuid().as_raw();
        Ok(Self {
            version: digest(env!("CARGO_PKG_VERSION")),
            rank: rank as u64,
            settings: digest(&shared_settings(config)),
            machine: digest(&machine),
            place: digest(&format!("{machine} {} {user}", namespace.display())),
            cores: Cores::of_this_thread(),
            caches: super::caches::of_this_core(),
            salt,
            key_check: key_check(config, &salt),
        })
    }

    pub(super) fn blank() -> Self {
        Self::zeroed()
    }

    /// Whoever has read the card still needs `COLL_JOB_KEY` for this.
    pub(super) fn secret(&self, config: &Config) -> Secret {
        config.values.job_key.derive("job", &self.salt)
    }

    /// Whether the settings agree. If rank `me` finds a fault, so does every rank.
    pub(super) fn agree(cards: &[Self], config: &Config, me: usize) -> Result<bool> {
        for (rank, card) in cards.iter().enumerate() {
            if card.version != cards[0].version {
                return Err(other_version(rank, 0));
            }
            if card.rank != rank as u64 {
                let why = format!("the allgather put rank {} in rank {rank}'s place", card.rank);
                return Err(Error::new(ErrorKind::Startup, why));
            }
            if card.key_check != key_check(config, &card.salt) {
                let why = format!("rank {rank} and rank {me} do not have the same COLL_JOB_KEY");
                return Err(Error::new(ErrorKind::Startup, why));
            }
        }
        Ok(cards.iter().all(|card| card.settings == cards[0].settings))
    }
}

pub(super) fn other_version(rank: usize, other: usize) -> Error {
    let why = format!("rank {rank} and rank {other} were built with different versions of coll");
    Error::new(ErrorKind::Startup, why)
}

fn key_check(config: &Config, salt: &[u8]) -> u64 {
    bytemuck::pod_read_unaligned(&config.values.job_key.derive("key check", salt)[..8])
}

fn digest(text: &str) -> u64 {
    bytemuck::pod_read_unaligned(&Sha256::digest(text)[..8])
}

/// One to a line.
fn shared_settings(config: &Config) -> String {
    let network = config.network.as_ref().map_or_else(
        || "no network of its own".into(),
        |(it, reach)| format!("the network {} ({reach:?}, {:?})", it.name(), it.profile()),
    );
    [network].into_iter().chain(config.shared_settings()).collect::<Vec<_>>().join("\n")
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Complaint {
    /// Why the rank cannot go on. Empty if it can.
    failure: Text<512>,
    settings: Text<1536>,
}

impl Complaint {
    pub(super) fn new(config: &Config, failure: Option<&Error>) -> Self {
        let failure = Text::new(&failure.map(Error::to_string).unwrap_or_default());
        Self { failure, settings: Text::new(&shared_settings(config)) }
    }

    /// The first fault in all ranks' complaints.
    pub(super) fn first<'a>(all: impl Iterator<Item = &'a [u8]>) -> Error {
        let all: Vec<Self> = all.map(bytemuck::pod_read_unaligned).collect();
        let settings = all[0].settings.get();
        let fault = |(rank, complaint): (usize, &Self)| {
            let (theirs, failure) = (complaint.settings.get(), complaint.failure.get());
            match theirs.lines().zip(settings.lines()).find(|(theirs, first)| theirs != first) {
                Some((theirs, first)) => {
                    Some(format!("rank {rank} has {theirs}, but rank 0 has {first}"))
                }
                None if failure.is_empty() => None,
                None => Some(format!("rank {rank} cannot start: {failure}")),
            }
        };
        let why = all.iter().enumerate().find_map(fault);
        Error::new(ErrorKind::Startup, why.unwrap_or_else(|| "the ranks' settings differ".into()))
    }
}

/// Text, cut short or padded with zeros.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    fn new(text: &str) -> Self {
        let mut bytes = [0; N];
        let len = text.len().min(N);
        bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
        Self(bytes)
    }

    fn get(&self) -> String {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_jobs_secret_is_not_on_the_card_and_needs_the_key() {
        let mut keyed = Config::default();
        keyed.set("COLL_JOB_KEY", "sesame").unwrap();
        let card = Card::new(&keyed, 0).unwrap();
        let secret = card.secret(&keyed);
        assert!(!bytemuck::bytes_of(&card).windows(8).any(|part| part == &secret[..8]));
        assert_ne!(secret, card.secret(&Config::default()));
        assert_ne!(secret, Card::new(&keyed, 0).unwrap().secret(&keyed));
    }

    #[test]
    fn ranks_whose_networks_have_different_profiles_disagree() {
        use crate::network::{Network, Profile, Provider, Reach, Site};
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
            let cards = [0, 1].map(|rank| Card::new(&configs[rank], rank).unwrap());
            assert_eq!(Card::agree(&cards, &configs[0], 0), Ok(agree));
        }
    }

    #[test]
    fn a_rank_of_another_version_is_named() {
        let config = Config::default();
        let mut cards = [0, 1, 2].map(|rank| Card::new(&config, rank).unwrap());
        cards[2].version += 1;
        assert_eq!(Card::agree(&cards, &config, 1), Err(other_version(2, 0)));
    }
}
