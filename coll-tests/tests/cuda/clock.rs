//! How well copies and messages overlap, on the clocks of the model and of the simulator.

use bytemuck::{cast_slice, cast_slice_mut};
use coll_core::{Call, Checks, Collective, Datatype, Layout, Message, TeamKey, Tuning, addresses};
use coll_cuda::model::Clock;
use coll_tests::sim::{Timed, rdma_tuning};

use crate::MIB;
use crate::card::Card;

/// A rank's own card, with device memory that holds `contents`.
fn card_with(clock: Clock, contents: &[u32]) -> (Card, *mut u8) {
    let card = Card::new(clock);
    (card, card.upload(cast_slice(contents)))
}

fn take_contents((card, memory): (Card, *mut u8), contents: &mut [u32]) {
    card.download(memory, cast_slice_mut(contents));
    card.free(memory);
}

const BYTES: usize = 64 * MIB;

/// The time of an allreduce on device memory, over that of its slowest stage alone.
fn allreduce_slowdown(job: &dyn Fn() -> Timed, clock: Clock) -> f64 {
    let messages = job().run(Collective::Allreduce, BYTES, 0).nanoseconds;
    let copy = clock.overhead + BYTES as u64 / 1024 * clock.kibibyte;
    let (mut job, mut values) = (job(), Vec::from_iter(0..BYTES as u32 / 4));
    let cards = Vec::from_iter(job.engines.iter().map(|_| card_with(clock, &values)));
    let call = Call::new(Collective::Allreduce).elements(BYTES / 4, Datatype::U32);
    let requests =
        Vec::from_iter(job.engines.iter_mut().zip(&cards).map(|(engine, &(card, memory))| {
            let call = (&call.output(memory), [None, None]);
            // SAFETY: the buffer fits the call, and is left alone until that has ended.
            unsafe { engine.launch_staged(TeamKey::WORLD, call, card.gpu, None) }.unwrap()
        }));
    let staged = job.poll(&requests, 1000, |rank, now| cards[rank].0.model.set_time(now));
    for card in cards {
        let counters = card.0.model.counters();
        assert!(counters.pinned <= 16 * MIB, "{counters:?}");
        // Only the first filling has used pageable memory, and each byte has gone each way once.
        assert_eq!((counters.pageable, counters.copied), (BYTES, 3 * BYTES));
        take_contents(card, &mut values);
        assert!(values.iter().zip(0..).all(|(&sum, nth)| sum == nth * requests.len() as u32));
    }
    println!("messages {messages} ns, one copy {copy} ns, all together {staged} ns");
    staged as f64 / messages.max(copy) as f64
}

/// The time of a message from rank 0 to rank 1, whose buffers lie on these cards if there are any.
fn time_message(mut job: Timed, buffers: [*mut u8; 2], cards: &[Card]) -> u64 {
    let requests = [0, 1].map(|rank| {
        let device = cards.get(rank).map(|card| card.gpu as _);
        let layout = &Layout::contiguous(0..BYTES).in_bytes(1).unwrap().on(device);
        let message = Message { peer: 1 - rank, tag: 0, buffer: buffers[rank], layout };
        // SAFETY: the buffer fits the message, and is left alone until that has ended.
        let started = unsafe {
            match rank {
                0 => job.engines[0].send(TeamKey::WORLD, &message),
                _ => job.engines[1].receive(TeamKey::WORLD, &message, None, || false),
            }
        };
        started.unwrap().unwrap()
    });
    let set_time = |rank: usize, now| _ = cards.get(rank).inspect(|it| it.model.set_time(now));
    job.poll(&requests, 1000, set_time)
}

/// The same ratio for a message between two devices.
fn message_slowdown(job: &dyn Fn() -> Timed, clock: Clock) -> f64 {
    let (mut sent, mut received) = (Vec::from_iter(0..BYTES as u32 / 4), vec![0_u32; BYTES / 4]);
    let [from, into] = [&sent, &received].map(|contents| card_with(clock, contents));
    let on_host = [&mut sent, &mut received].map(|it| it.as_mut_ptr().cast());
    let messages = time_message(job(), on_host, &[]);
    let copy = clock.overhead + BYTES as u64 / 1024 * clock.kibibyte;
    let waits = from.0.model.counters().waits;
    let staged = time_message(job(), [from.1, into.1], &[from.0, into.0]);
    for counters in [from, into].map(|(card, _)| card.model.counters()) {
        assert!(counters.pinned <= 16 * MIB, "{counters:?}");
        // Only the first filling has used pageable memory, or been waited for.
        assert_eq!((counters.pageable, counters.waits, counters.copied), (BYTES, waits, 2 * BYTES));
    }
    from.0.free(from.1);
    received.fill(0);
    take_contents(into, &mut received);
    assert!(received == sent);
    println!("on the host {messages} ns, one copy {copy} ns, between devices {staged} ns");
    staged as f64 / messages.max(copy) as f64
}

fn assert_overlap(slowdown: fn(&dyn Fn() -> Timed, Clock) -> f64) {
    // About 24 GB/s each way, as PCIe 4 gives, and about 12 GB/s, which is as slow as the network.
    let [quick, slow] = [42, 85].map(|kibibyte| Clock { overhead: 2000, kibibyte });
    let together = &|| Timed::placed(&[0, 0], Tuning::default(), rdma_tuning());
    let apart = &|| Timed::spread(2, rdma_tuning());
    for ratio in [slowdown(together, quick), slowdown(apart, quick), slowdown(apart, slow)] {
        assert!((1.0..=1.25).contains(&ratio), "{ratio}");
    }
}

#[test]
fn a_64_mib_allreduce_takes_little_longer_than_its_slowest_stage() {
    assert_overlap(allreduce_slowdown);
}

#[test]
fn a_64_mib_message_takes_little_longer_than_its_slowest_stage() {
    assert_overlap(message_slowdown);
}

#[test]
fn a_column_takes_a_few_copies_for_each_fragment_and_moves_only_its_own_bytes() {
    let (clock, rows) = (Clock { overhead: 0, kibibyte: 1 }, 100_000);
    let mut job = Timed::spread(2, rdma_tuning());
    let cards = [1, 0].map(|value| card_with(clock, &vec![value; 4 * rows]));
    let column = Layout::strided(4, 4, 16, rows).unwrap();
    let call = Call::new(Collective::Bcast).elements(rows, Datatype::U32);
    let requests =
        Vec::from_iter(job.engines.iter_mut().zip(&cards).map(|(engine, &(card, memory))| {
            let packers = [None, Some(addresses::pieces(memory, &column))];
            // SAFETY: the pieces fit the call, and are left alone until that has ended.
            unsafe { engine.launch_staged(TeamKey::WORLD, (&call, packers), card.gpu, None) }
                .unwrap()
        }));
    job.poll(&requests, 1000, |rank, now| cards[rank].0.model.set_time(now));
    let ([_, card], mut matrix) = (cards, vec![0; 4 * rows]);
    let (counters, fragments) = (card.0.model.counters(), job.engines[1].counters().fragments);
    assert_eq!((counters.copies as u64, counters.copied), (1 + fragments, 20 * rows));
    take_contents(card, &mut matrix);
    assert!(matrix.chunks(4).all(|row| row == [0, 1, 0, 0]));
}
