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
                    let (slot, units) = (pool.take(team, len), len.div_ceil(UNIT));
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
    assert_eq!(std::iter::from_fn(|| pool.take(team(0), 1)).count(), UNITS * 7 / 8);
    assert_eq!(std::iter::from_fn(|| pool.take(team(1), 1)).count(), UNITS / 8);
}
