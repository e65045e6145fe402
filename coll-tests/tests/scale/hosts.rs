//! What collectives put on the network, and how long they take, with several ranks on each host.

use coll_core::Collective::{Allgather, Allreduce, Barrier, Bcast, FanIn, FanOut, Reduce};
use coll_core::{Algorithm, Call, Datatype, Engine, TeamKey, Tuning};
use coll_tests::sim::{Tap, Timed, rdma_tuning};

use crate::{KIB, MIB, dealt, in_blocks, inside};

fn job(hosts: &[u32]) -> Timed {
    Timed::placed(hosts, inside(), rdma_tuning())
}

#[test]
fn a_large_sum_on_two_hosts_leaves_each_once() {
    let reproducible = Tuning { reproducible: true, ..inside() };
    for (hosts, inside) in [(dealt(&[4, 4]), inside()), (in_blocks(&[4, 4]), reproducible)] {
        let trace = Timed::placed(&hosts, inside, rdma_tuning()).run(Allreduce, 16 * MIB, 0);
        println!("allreduce of 16 MiB on {hosts:?}: {:?} bytes leave", trace.left);
        assert!(trace.left.iter().all(|&bytes| bytes * 10 <= 16 * MIB * 11));
        let uncopied = coll_verbs::Options::default().rendezvous_bytes;
        assert!((uncopied..=inside.most_fragment_bytes).contains(&trace.longest));
    }
}

#[test]
fn a_bcast_and_each_block_of_an_allgather_enter_each_host_once() {
    for sizes in [&[4, 4][..], &[3, 1, 5], &[2; 7]] {
        for hosts in [in_blocks(sizes), dealt(sizes)] {
            let (mut job, root) = (job(&hosts), hosts.len() - 2);
            for bytes in [8, 12 * KIB, 300 * KIB] {
                let once = |host| if host == hosts[root] { 0 } else { bytes };
                let once: Vec<_> = (0..sizes.len() as u32).map(once).collect();
                assert_eq!(job.run(Bcast, bytes, root).entered, once, "{hosts:?}");
            }
            for bytes in [8, 40 * KIB] {
                let foreign: Vec<_> = sizes.iter().map(|own| (hosts.len() - own) * bytes).collect();
                assert_eq!(job.run(Allgather, bytes, 0).entered, foreign, "{hosts:?}");
            }
        }
    }
}

#[test]
fn a_small_call_crosses_the_network_no_more_often_than_with_one_rank_on_each_host() {
    let (mut crowd, mut leaders) = (job(&dealt(&[8, 3, 8, 5, 8])), job(&[0, 1, 2, 3, 4]));
    for collective in [Barrier, FanIn, FanOut, Bcast, Reduce, Allreduce] {
        let (all, few) = (crowd.run(collective, 8, 0), leaders.run(collective, 8, 0));
        assert!(all.crossings <= few.crossings, "{collective}: {all:?} against {few:?}");
    }
}

#[test]
fn a_large_bcast_takes_little_longer_than_its_slowest_stage() {
    for sizes in [&[4, 4][..], &[4; 4], &[2, 4, 1, 3, 2, 1]] {
        let time = |hosts: &[u32], inside, between| {
            Timed::placed(hosts, inside, between).run(Bcast, 4 * MIB, 1).nanoseconds as f64
        };
        // Each stage alone is at its best: never out of window, and in the fragments that suit it.
        let roomy = Tuning { window_bytes: 8 * MIB, ..inside() };
        let within = time(&vec![0; *sizes.iter().max().unwrap()], roomy, rdma_tuning());
        let across = [32 * KIB, 128 * KIB, 512 * KIB].map(|fragment_bytes| {
            time(
                &in_blocks(&vec![1; sizes.len()]),
                inside(),
                Tuning { fragment_bytes, ..rdma_tuning() },
            )
        });
        let across = across.into_iter().fold(f64::MAX, f64::min);
        let whole = time(&dealt(sizes), inside(), rdma_tuning());
        let ratio = whole / within.max(across);
        println!("bcast of 4 MiB on {sizes:?}: {whole} ns, {ratio:.2} × max({within}, {across})");
        assert!(ratio <= 1.2);
    }
}

#[test]
fn a_team_takes_the_tuning_of_its_own_links() {
    let hosts = [7, 7, 7, 7, 2, 2, 5, 9];
    let mut job = job(&hosts);
    let engine = &mut job.engines[0];
    let bcast = |engine: &mut Engine<Tap>, team| {
        engine.algorithm(team, &Call::new(Bcast).elements(64 * MIB, Datatype::U8)).unwrap()
    };
    assert!(engine.hosts(TeamKey::WORLD).eq(hosts));
    let together = engine.make_team(TeamKey::WORLD, &[3, 2, 1, 0]).unwrap();
    assert_eq!(bcast(engine, together), Algorithm::Flat);
    let apart = engine.make_team(TeamKey::WORLD, &[6, 0, 4, 7]).unwrap();
    assert!(engine.hosts(apart).eq([5, 7, 2, 9]));
    assert_eq!(bcast(engine, apart), Algorithm::Chain);
}

#[test]
#[should_panic = "placed before anything else"]
fn ranks_cannot_be_placed_once_they_have_made_a_call() {
    let mut job = Timed::spread(2, inside());
    job.run(FanOut, 0, 0);
    job.engines[0].place(&[0, 1], rdma_tuning());
}
