//! The pool against a plain list of slots.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;

const PEERS: usize = 3;
const TEAMS: u64 = 3;

fn team(number: u64) -> TeamId {
    bytemuck::cast(number)
}

struct NaiveSlot {
    team: TeamId,
    units: std::ops::Range<usize>,
    /// The peers that have not given it back.
    reading: Vec<usize>,
    /// The peers that hold it, as far as the owner has seen.
    shared: Vec<usize>,
}

#[derive(Default)]
struct Naive(Vec<NaiveSlot>);

impl Naive {
    fn held_by(&self, team: TeamId) -> usize {
        self.0.iter().filter(|slot| slot.team == team).map(|slot| slot.units.len()).sum()
    }

    fn first_fit(&self, team: TeamId, units: usize) -> Option<usize> {
        let is_free = |&from: &usize| {
            self.0.iter().all(|slot| slot.units.end <= from || from + units <= slot.units.start)
        };
        (0..=UNITS - units).find(is_free).filter(|_| self.held_by(team) + units <= TEAM_UNITS)
    }

    fn reclaim(&mut self, peer: usize) {
        for slot in self.0.iter_mut().filter(|slot| !slot.reading.contains(&peer)) {
            slot.shared.retain(|&other| other != peer);
        }
        self.0.retain(|slot| !slot.shared.is_empty());
    }
}

#[test]
fn slots_are_taken_lent_and_reclaimed_as_in_a_naive_list() {
    let (mut taken, mut refused) = (0, 0);
    for seed in 0..40 {
        let mut random = SmallRng::seed_from_u64(seed);
        let (mut pool, mut naive) = (Pool::new(), Naive::default());
        let mut held: [HeldSlots; PEERS] = Default::default();
        let mut given_back = [Units::default(); PEERS];
        let longest = [3, 20, 70, 150][seed as usize % 4] * UNIT;
        for _ in 0..1500 {
            let peer = random.random_range(0..PEERS);
            match random.random_range(0..4) {
                0 => {
                    let team = team(random.random_range(0..TEAMS));
                    let len = random.random_range(1..=longest);
                    let (slot, units) = (pool.take(team, len, UNITS), len.div_ceil(UNIT));
                    assert_eq!(slot, naive.first_fit(team, units), "seed {seed}");
                    let Some(slot) = slot else {
                        refused += 1;
                        continue;
                    };
                    taken += 1;
                    let shared: Vec<_> =
                        (0..PEERS).filter(|&other| other == peer || random.random()).collect();
                    shared.iter().for_each(|&peer| pool.share(slot, &mut held[peer]));
                    let units = slot..slot + units;
                    naive.0.push(NaiveSlot { team, units, reading: shared.clone(), shared });
                }
                1 => {
                    pool.reclaim(&mut held[peer], given_back[peer]);
                    naive.reclaim(peer);
                }
                _ if naive.0.is_empty() => {}
                _ => {
                    let nth = random.random_range(0..naive.0.len());
                    if let Some(peer) = naive.0[nth].reading.pop() {
                        given_back[peer].flip(naive.0[nth].units.start);
                    }
                }
            }
            for team in (0..TEAMS).map(team) {
                assert_eq!(pool.held_by(team), naive.held_by(team), "seed {seed}");
            }
            for slot in &naive.0 {
                let has = held[peer].has(slot.units.start);
                assert_eq!(has, slot.shared.contains(&peer), "seed {seed}");
            }
        }
        for held in &mut held {
            pool.reclaim(held, held.settled());
            assert!(held.is_empty(), "seed {seed}");
        }
        assert!(pool.used == Units::default() && pool.by_team.is_empty(), "seed {seed}");
    }
    assert!(taken > 1000 && refused > 1000, "{taken} taken and {refused} refused");
}

#[test]
fn one_team_cannot_take_the_whole_pool() {
    let mut pool = Pool::new();
    assert_eq!(std::iter::from_fn(|| pool.take(team(0), 1, UNITS)).count(), UNITS * 7 / 8);
    assert_eq!(std::iter::from_fn(|| pool.take(team(1), 1, UNITS)).count(), UNITS / 8);
}

#[test]
fn a_slot_that_comes_home_counts_against_no_team_and_is_warm_once_it_is_free() {
    let (mut pool, mut held) = (Pool::new(), HeldSlots::default());
    let slot = pool.take_cold(team(0), 3 * UNIT, UNITS).unwrap();
    assert!(pool.lend(slot));
    pool.share(slot, &mut held);
    pool.come_home(&mut held, slot);
    assert_eq!((pool.held_by(team(0)), pool.take_warm(team(0), 1)), (0, None));
    pool.free(slot, true);
    assert_eq!(pool.take_warm(team(0), 4 * UNIT), None);
    assert_eq!(pool.take_cold(team(0), 1, UNITS), Some(slot + 3));
    assert_eq!(pool.take_warm(team(0), 3 * UNIT), Some(slot));
    assert_eq!(pool.lent, 0);
}

#[test]
fn a_peer_can_name_only_a_slot_that_it_was_lent_and_no_more_bytes_than_that_holds() {
    let (mut pool, mut held) = (Pool::new(), HeldSlots::default());
    let [lent, plain] = [(); 2].map(|()| pool.take(team(0), 2 * UNIT, UNITS).unwrap());
    assert!(pool.lend(lent));
    [lent, plain].into_iter().for_each(|slot| pool.share(slot, &mut held));
    assert!(pool.has_lent(&held, lent, 2 * UNIT));
    assert!(!pool.has_lent(&held, lent, 2 * UNIT + 1));
    assert!(!pool.has_lent(&HeldSlots::default(), lent, 1));
    for slot in [lent + 1, plain, UNITS, usize::MAX] {
        assert!(!pool.has_lent(&held, slot, 1), "slot {slot}");
    }
}

#[test]
fn what_is_not_lent_holds_the_longest_fragment() {
    let mut pool = Pool::new();
    let lend = || pool.take(team(0), 1, UNITS).filter(|&slot| pool.lend(slot));
    assert_eq!(std::iter::from_fn(lend).count(), LENT_UNITS);
    assert!(pool.take(team(1), crate::Geometry::MAX_FRAGMENT, UNITS).is_some());
}
