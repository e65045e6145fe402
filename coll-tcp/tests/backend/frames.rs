//! The frame parser, on seeded streams.

use coll_core::backend::Header;
use rand::rngs::SmallRng;
use rand::{Rng, RngCore, SeedableRng};

use crate::stream::check;

/// Frames with lengths on both sides of each size at which the reader changes its ways.
fn frames(random: &mut SmallRng) -> Vec<u8> {
    let mut stream = Vec::new();
    for _ in 0..random.random_range(0..12) {
        let near = [0, 200, 16 << 10, 40_000][random.random_range(0..4)];
        let len = usize::saturating_sub(near + random.random_range(0..80), 40);
        stream.extend((len as u32).to_le_bytes());
        let start = stream.len();
        stream.resize(start + size_of::<Header>() + len, 0);
        random.fill_bytes(&mut stream[start..]);
    }
    stream
}

fn on_seeds(change: impl Fn(&mut Vec<u8>, &mut SmallRng)) {
    for seed in 0..400 {
        println!("seed {seed}");
        let mut random = SmallRng::seed_from_u64(seed);
        let mut stream = frames(&mut random);
        change(&mut stream, &mut random);
        check(&stream, || random.random());
    }
}

#[test]
fn frames_come_out_whole_however_the_stream_is_cut_and_whenever_they_are_fetched() {
    on_seeds(|_, _| {});
}

#[test]
fn a_stream_that_ends_anywhere_gives_its_whole_frames_and_no_other() {
    on_seeds(|stream, random| stream.truncate(random.random_range(0..=stream.len())));
}

#[test]
fn garbage_and_huge_lengths_end_the_link_after_the_frames_before_them() {
    on_seeds(|stream, random| {
        let at = random.random_range(0..=stream.len());
        stream.splice(at..at, random.random::<[u8; 7]>());
        stream.extend([0xff; 64]);
    });
}
