//! Queues that are not as asked for, and ranks that stop making calls.

use coll_core::Collective::{Alltoall, Bcast};
use coll_core::Progress::{Complete, Started};
use coll_verbs::Options;
use coll_verbs::model::Host;

use crate::job::{Job, bcast, bytes};

#[test]
fn a_send_queue_shorter_than_was_asked_for_is_not_overrun() {
    let mut job = Job::new(2, |rank| Host { sends: 3, ..Host::roce(rank) });
    (0..100).for_each(|_| job.run(bytes(Bcast, 8)));
    job.run(bytes(Alltoall, 2 << 20));
}

#[test]
fn a_refused_inline_size_is_lowered() {
    for (inline, inlined) in [(0, 0), (70, 1), (130, 2)] {
        let mut job = Job::new(2, |rank| Host { inline, ..Host::roce(rank) });
        job.run(bytes(Bcast, 8));
        job.run(bytes(Bcast, 80));
        assert_eq!(job.fabric.inlined_and_cut().0, inlined);
    }
}

#[test]
fn a_chain_goes_on_from_where_it_was_cut() {
    let host = |rank| Host { partial_posts: 0.6, refusals: 1.0, ..Host::roce(rank) };
    let mut job = Job::new(2, host);
    job.run(bytes(Bcast, 1 << 20));
    assert!(job.fabric.inlined_and_cut().1 > 5);
}

#[test]
fn a_transfer_is_split_at_the_ports_limit_within_the_bound_on_reads() {
    let mut job = Job::new(2, |rank| {
        let mut host = Host::roce(rank);
        if rank == 0 {
            (host.port().max_message, host.description.limits.reads) = (4096, 2);
        }
        host
    });
    job.run(bytes(Bcast, 64 << 10));
    let reader = job.counters(1);
    assert_eq!((reader.work_requests, reader.bytes_copied), (16 + 1, 0));
}

#[test]
fn more_completion_queues_are_made_when_one_cannot_hold_every_flush() {
    let mut job = Job::new(6, |rank| {
        let mut host = Host::roce(rank);
        host.description.limits.completions = 1000;
        host
    });
    job.run(bytes(Alltoall, 100));
    assert_eq!(job.fabric.live(0).completion_queues, 3);
}

#[test]
fn a_send_reaches_a_peer_that_has_made_no_call_and_needs_no_more_of_its_sender() {
    let (mut job, mut sent, mut received) = (Job::new(2, Host::roce), [7; 100], [0; 100]);
    let root = job.submit(0, &bcast(&mut sent));
    assert_eq!(job.status(&root), Ok(Started), "the link is not open yet");
    job.settle(&[0]);
    assert_eq!(job.status(&root), Ok(Complete));
    let other = job.submit(1, &bcast(&mut received));
    job.settle(&[1]);
    assert_eq!((job.status(&other), received), (Ok(Complete), [7; 100]));
}

#[test]
fn a_rank_that_stops_the_moment_its_call_is_complete_strands_nobody() {
    for seed in 0..48 {
        let options =
            Options { queue_depth: 1 + seed as u32 % 3, ring_bytes: 4096, ..Options::default() };
        let host = |rank| Host { refusals: 0.3, ..Host::roce(rank) };
        let mut job = Job::with(3, host, &options, seed);
        job.run(bytes(Alltoall, 1));
        let case =
            bytes([Bcast, Alltoall][seed as usize % 2], [10, 9000, 300_000][seed as usize / 16]);
        let mut buffers = [0, 1, 2].map(|rank| case.buffers(rank, 3));
        let calls = [0, 1, 2].map(|rank| job.submit(rank, &buffers[rank].call()));
        for _ in 0..20_000 {
            job.fabric.step();
            for (rank, call) in calls.iter().enumerate() {
                if job.status(call) == Ok(Started) {
                    job.engines[rank].progress();
                }
            }
        }
        assert!(calls.iter().all(|call| job.status(call) == Ok(Complete)), "seed {seed}");
        buffers.iter().for_each(|buffers| buffers.check().unwrap());
    }
}

#[test]
fn what_was_posted_arrives_though_its_sender_is_dropped_at_once() {
    let (mut job, mut sent, mut received) = (Job::connected(0), [7; 5000], [0; 5000]);
    let root = job.submit(1, &bcast(&mut sent).root(1));
    assert_eq!(job.status(&root), Ok(Complete));
    job.engines.pop();
    let other = job.submit(0, &bcast(&mut received).root(1));
    job.settle(&[0]);
    assert_eq!((job.status(&other), received), (Ok(Complete), [7; 5000]));
}
