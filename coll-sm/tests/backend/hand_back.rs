//! Slots that change hands, seen by where in the segment a payload arrives.

use coll_core::backend::{Event, Incoming, Place, Posted};
use coll_core::{Backend, Link};
use coll_sm::{Flavour, Geometry, SharedMemory};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::backends;
use crate::links::{LARGE, arrival, fill, payload, post, receive};

/// Sends a payload and receives it. Gives its place in the receiver's mapping.
fn cross(ranks: &mut [SharedMemory], from: usize, to: usize, payload: &[u8]) -> *const u8 {
    assert_eq!(post(&mut ranks[from], to as u32, 0, payload), Posted::Complete);
    let (message, bytes) = arrival(&mut ranks[to]).unwrap();
    let Place::Held(place) = message.place else { panic!("{message:?}") };
    assert!(bytes == payload);
    ranks[to].release(message.link, message.token);
    place
}

/// How many large messages a new pool takes for one team.
fn room() -> usize {
    fill(&mut backends(2, 2, Flavour::Native)[0], 1, 0, LARGE)
}

#[test]
fn an_answer_returns_in_the_slot_that_brought_the_operand() {
    for len in [512, 4096, LARGE, 100_000] {
        let mut ranks = backends(2, 2, Flavour::Native);
        let there = cross(&mut ranks, 0, 1, &vec![1; len]);
        let back = cross(&mut ranks, 1, 0, &vec![2; len]);
        // SAFETY: the place lies in rank 1's mapping, and there is one thread.
        assert_eq!(unsafe { there.add(len - 1).read() }, 2);
        assert_eq!(cross(&mut ranks, 0, 1, &vec![3; len]), there);
        assert_eq!(cross(&mut ranks, 1, 0, &vec![4; len]), back);
    }
}

#[test]
fn an_answer_too_long_for_the_slot_leaves_it_alone() {
    let mut ranks = backends(2, 2, Flavour::Native);
    let there = cross(&mut ranks, 0, 1, &[1; LARGE]);
    cross(&mut ranks, 1, 0, &[2; LARGE + 1]);
    // SAFETY: the place lies in rank 1's mapping, and there is one thread.
    assert_eq!(unsafe { there.read() }, 1);
}

#[test]
fn an_idle_peer_holds_none_of_the_slots_that_it_has_kept() {
    let mut ranks = backends(3, 3, Flavour::Native);
    (0..8).for_each(|_| _ = cross(&mut ranks, 0, 1, &payload(LARGE)));
    assert_eq!(fill(&mut ranks[0], 2, 0, LARGE), room());
    // Its next message must not overwrite what now lies in them.
    cross(&mut ranks, 1, 0, &[9; LARGE]);
    assert!((0..room()).all(|_| receive(&mut ranks[2]).unwrap() == payload(LARGE)));
}

#[test]
fn a_dead_peers_last_answer_is_delivered_and_then_all_its_slots_are_free() {
    let mut ranks = backends(3, 3, Flavour::Native);
    (0..3).for_each(|_| _ = cross(&mut ranks, 0, 2, &payload(LARGE)));
    assert_eq!(post(&mut ranks[2], 0, 0, &[7; LARGE]), Posted::Complete);
    ranks.truncate(2);
    ranks[0].close(Link(2));
    let early = fill(&mut ranks[0], 1, 0, LARGE);
    assert!(receive(&mut ranks[0]).unwrap() == [7; LARGE]);
    assert!(matches!(ranks[0].poll(), Some(Event::Closed(Link(2), None))));
    assert_eq!(early + fill(&mut ranks[0], 1, 0, LARGE), room());
}

#[test]
fn a_peer_that_is_taken_for_gone_claims_no_more() {
    let mut ranks = backends(3, 3, Flavour::Native);
    cross(&mut ranks, 0, 1, &payload(LARGE));
    ranks[0].close(Link(1));
    assert_eq!(fill(&mut ranks[0], 2, 0, LARGE), room());
    post(&mut ranks[1], 0, 0, &[9; LARGE]);
    assert!((0..room()).all(|_| receive(&mut ranks[2]).unwrap() == payload(LARGE)));
}

#[test]
fn short_messages_that_nobody_reads_leave_room_for_the_longest_fragment() {
    let mut ranks = backends(3, 3, Flavour::Native);
    // This leaves much of rank 0's pool warm.
    (0..8).for_each(|_| _ = cross(&mut ranks, 0, 1, &[1; 48 << 10]));
    (0..8).for_each(|_| _ = cross(&mut ranks, 1, 0, &[2; 48 << 10]));
    assert!(fill(&mut ranks[0], 1, 0, 2048) > 80);
    assert_eq!(post(&mut ranks[0], 2, 0, &payload(Geometry::MAX_FRAGMENT)), Posted::Complete);
}

#[test]
fn random_traffic_arrives_whole_and_leaves_every_pool_empty() {
    const RANKS: usize = 4;
    for seed in 0..6 {
        let (mut random, mut sent) = (SmallRng::seed_from_u64(seed), 0);
        let mut ranks = backends(RANKS, RANKS, Flavour::Native);
        let mut unread = Vec::new();
        let longest = [3000, 20_000, 70_000][seed as usize % 3];
        let take = |ranks: &mut [SharedMemory], at: usize, unread: &mut Vec<_>| {
            let Some((message, bytes)) = arrival(&mut ranks[at]) else { return false };
            assert!(bytes == vec![bytes.len() as u8; bytes.len()], "seed {seed}");
            match message.place {
                Place::Held(_) => unread.push((at, message, bytes)),
                _ => ranks[at].release(message.link, message.token),
            }
            true
        };
        let finish = |ranks: &mut [SharedMemory], held: (usize, Incoming, Vec<u8>)| {
            let (at, message, bytes) = held;
            let Place::Held(place) = message.place else { unreachable!() };
            // SAFETY: the payload is readable until it is released.
            let now = unsafe { std::slice::from_raw_parts(place, message.len) };
            assert!(now == bytes, "seed {seed}");
            ranks[at].release(message.link, message.token);
        };
        for _ in 0..6000 {
            let at = random.random_range(0..RANKS);
            match random.random_range(0..3) {
                0 => {
                    let to = (at + random.random_range(1..RANKS)) % RANKS;
                    let len = random.random_range(400..longest);
                    let posted = post(&mut ranks[at], to as u32, 0, &vec![len as u8; len]);
                    sent += usize::from(posted != Posted::Refused);
                }
                1 => sent -= usize::from(take(&mut ranks, at, &mut unread)),
                _ if unread.is_empty() => {}
                _ => finish(&mut ranks, unread.swap_remove(random.random_range(0..unread.len()))),
            }
        }
        for at in 0..RANKS {
            while take(&mut ranks, at, &mut unread) {
                sent -= 1;
            }
        }
        unread.into_iter().for_each(|held| finish(&mut ranks, held));
        assert_eq!(sent, 0, "seed {seed}");
        // A message that takes all of a team's share fits only if the team holds nothing else.
        for at in 0..RANKS {
            let to = (at + 1) % RANKS;
            assert_eq!(
                post(&mut ranks[at], to as u32, 0, &payload(room() * LARGE)),
                Posted::Complete
            );
            assert!(receive(&mut ranks[to]).is_some());
        }
    }
}
