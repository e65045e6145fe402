//! What collectives put on the network, and how long they take, with several ranks on each host.

use coll_core::Collective::{Allgather, Allreduce, Barrier, Bcast, FanIn, FanOut, Reduce};
use coll_core::{Algorithm, Call, Datatype, Engine, TeamKey, Tuning};
use coll_tests::sim::{Tap, Timed};

use crate::{KIB, MIB, dealt, in_blocks, inside, network};

fn job(hosts: &[u32]) -> Timed {
    Timed::placed(hosts, inside(), network())
}

#[test]
fn a_large_sum_on_two_hosts_leaves_each_once() {
    let reproducible = Tuning { reproducible: true, ..inside() };
    for (hosts, inside) in [(dealt(&[4, 4]), inside()), (in_blocks(&[4, 4]), reproducible)] {
        let trace = Timed::placed(&hosts, inside, network()).run(Allreduce, 16 * MIB, 0);
        println!("allreduce of 16 MiB on {hosts:?}: {:?} bytes leave", trace.left);
        assert!(trace.left.iter().all(|&bytes| bytes * 10 <= 16 * MIB * 11));
        assert!(trace.longest <= inside.fragment_bytes);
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
    for collective in [Barrier, FanIn, FanOut, Bcast, Reduce, Allreduce, Allgather] {
        let (all, few) = (crowd.run(collective, 8, 0), leaders.run(collective, 8, 0));
        assert!(all.crossings <= few.crossings, "{collective}: {all:?} against {few:?}");
    }
}

#[test]
fn a_large_bcast_takes_little_longer_than_its_slowest_stage() {
    for sizes in [&[4, 4][..], &[4; 4], &[2, 5, 1, 3, 2, 1]] {
        let time = |hosts: &[u32], root| job(hosts).run(Bcast, 4 * MIB, root).nanoseconds as f64;
        let within = time(&vec![0; *sizes.iter().max().unwrap()], 0);
        let across = time(&in_blocks(&vec![1; sizes.len()]), 0);
        let whole = time(&dealt(sizes), 1);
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
    job.engines[0].place(&[0, 1], network());
}

#[test]
fn explore() {
    use coll_core::{Collective, Forced};
    for (name, hosts) in [
        ("sm2", vec![0; 2]),
        ("sm8", vec![0; 8]),
        ("sm64", vec![0; 64]),
        ("net6", in_blocks(&[1; 6])),
        ("net96", in_blocks(&[1; 96])),
        ("net128", in_blocks(&[1; 128])),
        ("2x4", in_blocks(&[4; 2])),
        ("6x8", in_blocks(&[8; 6])),
    ] {
        let mut job = job(&hosts);
        for &c in Collective::ALL {
            let mut line = format!("{name} {c}:");
            let mut last = None;
            for p in 3..27 {
                let a = job.engines[0]
                    .algorithm(TeamKey::WORLD, &Call::new(c).elements(1 << p >> 2, Datatype::U32))
                    .unwrap();
                if last.replace(a) != Some(a) {
                    line += &format!(" {}:{a}", 1 << p);
                }
            }
            println!("{line}");
        }
    }
    for hosts in [
        in_blocks(&[1; 6]),
        in_blocks(&[1; 16]),
        in_blocks(&[4; 2]),
        in_blocks(&[4; 6]),
        in_blocks(&[16, 16, 1]),
    ] {
        for c in [Bcast, Reduce, Allreduce, Allgather] {
            for bytes in [8, 4 * KIB, 64 * KIB, MIB] {
                let bytes = if c == Allgather { (bytes / 16).max(8) } else { bytes };
                let t = job(&hosts).run(c, bytes, 0);
                let mut line = format!(
                    "{}r {}h {c} {bytes}: {} ({})",
                    hosts.len(),
                    hosts.last().unwrap() + 1,
                    t.nanoseconds,
                    t.longest
                );
                for &a in Algorithm::ALL.iter().filter(|a| a.serves(c)) {
                    let forced = Forced::default().everywhere(a);
                    line += &format!(
                        " {a}={}",
                        Timed::placed(&hosts, Tuning { forced, ..inside() }, network())
                            .run(c, bytes, 0)
                            .nanoseconds
                    );
                }
                println!("{line}");
            }
        }
    }
}
