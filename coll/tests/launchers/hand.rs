//! Ranks that are started with `COLL_RANK`, `COLL_SIZE` and `COLL_ROOT`.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::process::Child;
use std::{iter, thread};

use crate::ports::Port;
use crate::{CONTEXTS, assert_refused, assert_succeed, outcome, start, success, wrapped};

fn variables(port: u16, rank: usize, size: usize) -> String {
    format!("COLL_RANK={rank} COLL_SIZE={size} COLL_ROOT=127.0.0.1:{port}")
}

/// `more` may override the others.
fn rank(port: &Port, rank: usize, size: usize, more: &str) -> Child {
    start(&format!("{} {more}", variables(port.number, rank, size)))
}

#[test]
fn ranks_meet_in_any_order_and_again_for_each_context() {
    let port = Port::any();
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let mut ranks =
            order.map(|number| (number, rank(&port, number, 3, &format!("{CONTEXTS}=3"))));
        ranks.sort_by_key(|(number, _)| *number);
        assert_succeed(ranks.map(|(_, child)| child));
    }
}

#[test]
fn a_root_may_be_an_address_of_either_kind_or_localhost() {
    let port = Port::any();
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for host in ["127.0.0.1", "LocalHost"].into_iter().chain(has_ipv6.then_some("[::1]")) {
        let root = format!("COLL_ROOT={host}:{}", port.number);
        assert_succeed([0, 1].map(|number| rank(&port, number, 2, &root)));
    }
}

/// The resolver takes `127.1` for a name of 127.0.0.1, and 127.0.0.2 stands for an outside address.
#[test]
#[cfg(target_os = "linux")]
fn a_name_that_means_loopback_to_rank_0_is_reached_at_other_addresses() {
    let port = Port::any();
    let at = |number, host| rank(&port, number, 2, &format!("COLL_ROOT={host}:{}", port.number));
    assert_succeed([at(0, "127.1"), at(1, "127.0.0.2")]);

    // An address is taken at its word.
    let root = at(0, "127.0.0.1");
    drop(port.connect());
    assert!(TcpStream::connect(("127.0.0.2", port.number)).is_err());
    assert_succeed([root, at(1, "127.0.0.1")]);
}

#[test]
fn strangers_are_dropped_and_the_job_starts() {
    let (port, key) = (Port::any(), "COLL_JOB_KEY=sesame");
    let root = rank(&port, 0, 2, key);
    let mut greeting = [0; 8];
    port.connect().read_exact(&mut greeting).unwrap();
    let forged = [&greeting[..], &[0xff; 200]].concat();
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 8], &forged] {
        let mut stranger = port.connect();
        stranger.write_all(bytes).unwrap();
        // This ends only when rank 0 hangs up.
        let _ = stranger.read_to_end(&mut Vec::new());
    }
    for other in ["", "COLL_JOB_KEY=barley"] {
        assert_refused([rank(&port, 1, 2, other)], &["another COLL_JOB_KEY"]);
    }
    let mut silent: Vec<_> = (0..100).map(|_| port.connect()).collect();
    silent[0].write_all(&greeting).unwrap();
    assert_succeed([root, rank(&port, 1, 2, key)]);
}

/// Starts rank 1 behind a relay to the running rank 0, and returns the relay's two connections.
fn relayed(port: &Port, size: usize, more: &str) -> (Child, TcpStream, TcpStream) {
    drop(port.connect());
    let relay = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let rank = start(&format!("{} {more}", variables(relay.local_addr().unwrap().port(), 1, size)));
    (rank, relay.accept().unwrap().0, port.connect())
}

/// Passes on what has arrived, and returns it.
fn pass(mut from: &TcpStream, mut to: &TcpStream) -> Vec<u8> {
    let mut buffer = [0; 4096];
    let count = from.read(&mut buffer).unwrap_or(0);
    to.write_all(&buffer[..count]).unwrap();
    buffer[..count].to_vec()
}

#[test]
fn the_key_is_not_on_the_wire() {
    let (port, key) = (Port::any(), "COLL_JOB_KEY=open-sesame");
    let root = rank(&port, 0, 2, key);
    let (other, near, far) = relayed(&port, 2, key);
    let copy = |from, to: &TcpStream| {
        let parts = iter::repeat_with(|| pass(from, to)).take_while(|part| !part.is_empty());
        let seen: Vec<_> = parts.flatten().collect();
        let _ = to.shutdown(Shutdown::Write);
        seen
    };
    let seen = thread::scope(|scope| {
        let back = scope.spawn(|| copy(&far, &near));
        [copy(&near, &far), back.join().unwrap()].concat()
    });
    assert_succeed([root, other]);
    assert!(!String::from_utf8_lossy(&seen).contains("sesame"));
}

#[test]
fn a_rank_that_arrives_and_dies_is_named() {
    let port = Port::any();
    let root = rank(&port, 0, 3, "");
    let (mut doomed, near, far) = relayed(&port, 3, "");
    // The greeting, the hello and the welcome.
    for (from, to) in [(&far, &near), (&near, &far), (&far, &near)] {
        assert!(!pass(from, to).is_empty());
    }
    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    far.shutdown(Shutdown::Write).unwrap();
    // Rank 0 hangs up once it has noticed.
    (&far).read_to_end(&mut Vec::new()).unwrap();
    assert_refused([root, rank(&port, 2, 3, "")], &["rank 1 left before all had arrived"]);
}

#[test]
fn ranks_that_do_not_arrive_are_named_when_the_first_rank_runs_out_of_time() {
    let port = Port::any();
    let root = rank(&port, 0, 5, "");
    drop(port.connect());
    let impatient = rank(&port, 2, 5, "COLL_START_TIMEOUT=300ms");
    assert_refused([root, impatient], &["ranks 1, 3-4 did not arrive within 300ms"]);
}

#[test]
fn a_missing_rank_0_is_named_with_its_address() {
    let port = Port::any();
    let words = ["rank 0", &format!("127.0.0.1:{}", port.number), "COLL_START_TIMEOUT", "refused"];
    assert_refused([rank(&port, 1, 2, "COLL_START_TIMEOUT=50ms")], &words);
}

#[test]
fn a_rank_number_that_is_used_twice_is_named_to_all() {
    for (numbers, twice) in [([0, 1, 1, 3], 1), ([0, 0, 1, 2], 0)] {
        let port = Port::any();
        let ranks = numbers.map(|number| rank(&port, number, 4, ""));
        assert_refused(ranks, &[&format!("rank {twice} is used twice")]);
    }
}

#[test]
fn sizes_and_settings_that_disagree_are_named_to_all() {
    let port = Port::any();
    let job = |odd| [rank(&port, 0, 3, ""), rank(&port, 1, 3, ""), rank(&port, 2, 3, odd)];
    assert_refused(job("COLL_SIZE=4"), &["rank 2 is in a job of 4, but rank 0 is in one of 3"]);
    assert_refused(job("COLL_PORTABLE=1"), &["rank 2 has COLL_PORTABLE=1, but rank 0 has"]);
}

#[test]
fn a_port_that_another_program_has_is_an_error_and_that_program_is_sent_nothing() {
    let other = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let root = start(&variables(other.local_addr().unwrap().port(), 0, 2));
    let mut visit = other.accept().unwrap().0;
    visit.write_all(b"220 a greeting of some other protocol\r\n").unwrap();
    assert_refused([root], &["cannot listen at 127.0.0.1:", "in use"]);
    assert_eq!(visit.read(&mut [0]).unwrap_or(0), 0);
}

#[test]
fn a_job_of_128_starts_within_1024_open_files_and_too_low_a_limit_is_named() {
    let port = Port::any();
    let limited = |limit, number| {
        let script = format!("ulimit -n {limit} && exec \"$@\"");
        let variables = variables(port.number, number, 128);
        wrapped(&variables, &["/bin/sh", "-c", &script, "sh"]).spawn().unwrap()
    };
    assert_refused([limited(128, 0)], &["the limit is 128", "ulimit -n"]);
    assert_succeed((0..128).map(|number| limited(1024, number)));
}

#[test]
fn variables_that_are_missing_or_wrong_are_named() {
    for (variables, words) in [
        ("COLL_RANK=0 COLL_SIZE=2", "set COLL_ROOT"),
        ("COLL_RANK=0 COLL_ROOT=localhost:1", "COLL_SIZE is not set"),
        ("COLL_SIZE=2 COLL_ROOT=localhost:1", "COLL_RANK is not set"),
        ("COLL_ROOT=localhost:1", "no rank or size"),
        ("COLL_RANK=2 COLL_SIZE=2", "COLL_RANK is \"2\", but must be a number from 0 to 1"),
        ("COLL_RANK=0 COLL_SIZE=2 COLL_ROOT=localhost", "a host and a port"),
    ] {
        assert_refused([start(variables)], &[words]);
    }
    assert_eq!(outcome(start("COLL_RANK=0 COLL_SIZE=1")), success(0, 1));
}
