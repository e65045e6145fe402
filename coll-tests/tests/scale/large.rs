//! Teams with one rank on each of very many hosts.

use coll_core::Collective::{Allreduce, Barrier, Bcast};
use coll_core::Tuning;
use coll_tests::sim::{Timed, rdma_tuning};

use crate::MIB;

#[test]
fn a_small_allreduce_on_thousands_of_ranks_takes_log_n_plus_two_latencies() {
    let latency = Timed::spread(2, rdma_tuning()).run(Bcast, 8, 0).nanoseconds as f64;
    for ranks in [3000, 4095, 4096] {
        let mut job = Timed::spread(ranks, rdma_tuning());
        for collective in [Allreduce, Barrier, Bcast] {
            let latencies = job.run(collective, 8, ranks / 3).nanoseconds as f64 / latency;
            println!("{collective} of 8 bytes on {ranks} ranks: {latencies:.2} latencies");
            assert!(latencies <= (ranks as f64).log2() + 2.0);
        }
        let peers = job.engines.iter().map(|engine| engine.inspect().credits.len()).max();
        println!("the most peers of a rank: {peers:?}");
        // Two for each level in the barrier and in the allreduce, and one in the bcast.
        assert!(peers <= Some(5 * 12));
    }
}

#[test]
fn a_large_allreduce_sends_little_more_than_it_must() {
    for (ranks, reproducible) in [(96, false), (96, true), (128, false)] {
        let (mut job, bytes) =
            (Timed::spread(ranks, Tuning { reproducible, ..rdma_tuning() }), 4 * MIB);
        let most = job.run(Allreduce, bytes, 0).sent.into_iter().max().unwrap();
        let ratio = most as f64 / (2 * (ranks - 1) * bytes / ranks) as f64;
        println!("4 MiB on {ranks} ranks, reproducible {reproducible}: {ratio:.3} × 2(n−1)/n");
        assert!(ratio <= 1.1);
    }
}
