//! The ranks of the jobs that `hosts.sh` starts on its test hosts. They fail anywhere else.

use std::env;
use std::time::Instant;

use rustix::net::SocketType;

use super::sockets::listening;
use super::*;

const LARGE: usize = 16 << 20;

/// Joins the job, and checks that ranks are grouped as the script has placed them.
fn on_hosts(rank_main: impl FnOnce(Team)) {
    let placement = env::var("TEST_PLACEMENT").expect("hosts.sh runs this test");
    job_with(&[], &[], |mut team| {
        let hosts: Vec<_> = placement.split(' ').collect();
        let neighbours = hosts.iter().filter(|&&host| host == hosts[team.rank()]).count();
        assert_eq!((team.backend(), team.split_by_host().unwrap().size()), ("tcp", neighbours));
        rank_main(team);
    });
}

fn pull_the_cable() {
    let cut = Command::new("ip").args(["link", "set", "test-eth", "down"]).status();
    assert!(cut.unwrap().success());
}

/// What the ranks of this rank's host add to a counter during `call`, together.
fn host_total(team: &mut Team, name: &str, call: impl FnOnce(&mut Team)) -> f64 {
    let before = counter(team, name);
    team.barrier().unwrap();
    call(team);
    team.barrier().unwrap();
    let mut total = [counter(team, name) - before];
    team.split_by_host().unwrap().allreduce(&mut total, Sum).unwrap();
    // Nobody starts the next call before all have read their counters.
    team.barrier().unwrap();
    println!("{name}: {} for the host of rank {}", total[0], team.rank());
    total[0] as f64 / LARGE as f64
}

#[test]
#[ignore = "needs test hosts"]
fn pass_the_suite() {
    on_hosts(|mut team| {
        conform(&mut team, &Sizes::up_to(usize::MAX));
        team.close().unwrap();
    });
}

#[test]
#[ignore = "needs test hosts"]
fn listen_only_where_asked() {
    on_hosts(|mut team| {
        assert_sums(&mut team, 1 << 20);
        let mut outside = listening(SocketType::STREAM);
        outside.retain(|address| !address.ip().is_loopback());
        assert!(outside.len() == 1 && outside[0].to_string().starts_with("[fd77:"), "{outside:?}");
        team.close().unwrap();
    });
}

#[test]
#[ignore = "needs test hosts"]
fn a_sum_leaves_each_of_two_hosts_once() {
    on_hosts(|mut team| {
        let sent = host_total(&mut team, "bytes_sent", |team| assert_sums(team, LARGE / 4));
        assert!((1.0..=1.1).contains(&sent), "{sent} times the vector");
        team.close().unwrap();
    });
}

#[test]
#[ignore = "needs test hosts"]
fn a_bcast_enters_each_host_once() {
    on_hosts(|mut team| {
        for root in [0, team.size() - 1] {
            let mut has_root = [u8::from(team.rank() == root)];
            team.split_by_host().unwrap().allreduce(&mut has_root, Sum).unwrap();
            let mut values = vec![team.rank() as u8; LARGE];
            let bcast = |team: &mut Team| team.bcast(&mut values, root).unwrap();
            let received = host_total(&mut team, "bytes_received", bcast);
            assert!(values.iter().all(|&value| value == root as u8));
            let expected = f64::from(1 - has_root[0]);
            assert!((expected..expected + 0.01).contains(&received), "{received} times the vector");
        }
        team.close().unwrap();
    });
}

#[test]
#[ignore = "needs test hosts"]
fn a_link_that_is_not_yet_shown_as_running_is_offered() {
    on_hosts(|mut team| {
        let offered = listening(SocketType::STREAM);
        assert!(offered.iter().any(|it| it.to_string().starts_with("10.77.0.")), "{offered:?}");
        assert_sums(&mut team, 1 << 20);
        team.close().unwrap();
    });
}

/// The script sets a timeout of 3 s.
#[test]
#[ignore = "needs test hosts"]
fn a_stopped_rank_with_a_closed_window_outlasts_the_timeout() {
    on_hosts(|mut team| {
        team.barrier().unwrap();
        if team.rank() == 1 {
            stop_for(10);
        }
        let mut values = vec![team.rank() as u8 + 1; 4 * LARGE];
        team.bcast(&mut values, 0).unwrap();
        assert!(values.iter().all(|&value| value == 1));
        team.close().unwrap();
    });
}

/// Rank 1 pulls its test host's cable, with bytes under way in both directions.
#[test]
#[ignore = "needs test hosts"]
fn a_silent_host_is_noticed() {
    on_hosts(|mut team| {
        assert_sums(&mut team, 1000);
        if team.rank() == 1 {
            pull_the_cable();
        }
        let (start, other) = (Instant::now(), format!("needs rank {},", 1 - team.rank()));
        let outcome = team.allreduce(&mut vec![0_u8; LARGE], Sum);
        println!("after {:?}: {outcome:?}", start.elapsed());
        assert_fails(outcome, &[&other]);
        assert!(start.elapsed().as_secs() < 25, "the setting has had no effect");
    });
}

/// Ranks 1 to 3 are on the test host whose cable is pulled, while no rank is in a call.
#[test]
#[ignore = "needs test hosts"]
fn both_sides_of_a_partition_learn_of_it_and_go_on() {
    on_hosts(|mut team| {
        team.barrier().unwrap();
        team.fan_in(1).unwrap();
        if team.rank() == 1 {
            pull_the_cable();
        }
        let (start, is_cut_off) = (Instant::now(), |rank| (1..=3).contains(&rank));
        let (near, far): (Vec<_>, Vec<_>) =
            (0..team.size()).partition(|&rank| is_cut_off(rank) == is_cut_off(team.rank()));
        while team.gone_ranks() != far {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        println!("after {:?}: ranks {far:?} are gone", start.elapsed());
        assert!(far.contains(&team.barrier().unwrap_err().rank().unwrap()));
        let mut side = team.subteam(&near).unwrap();
        assert_sums(&mut side, 1 << 20);
        side.close().unwrap();
    });
}

/// Each rank offers only an address at which packets vanish.
#[test]
#[ignore = "needs test hosts"]
fn ranks_behind_a_black_hole_fail_with_the_address() {
    on_hosts(|mut team| assert_fails(team.barrier(), &["out of reach", "10.99.0.", "timed out"]));
}
