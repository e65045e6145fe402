//! What a job listens on, who else connects there, and how many descriptors it takes.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::BorrowedFd;
use std::{fs, iter};

use rustix::net::sockopt::socket_type;
use rustix::net::{SocketType, getpeername, getsockname};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;

/// The addresses of this process's IP sockets of one kind that have no peer.
pub(crate) fn listening(kind: SocketType) -> Vec<SocketAddr> {
    let names = fs::read_dir("/dev/fd").unwrap().map(|entry| entry.unwrap().file_name());
    let descriptors: Vec<i32> = names.map(|name| name.to_str().unwrap().parse().unwrap()).collect();
    let address = |fd| {
        // SAFETY: the descriptor is only asked about, and if it has been closed that fails.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        let is_alone = socket_type(fd) == Ok(kind) && getpeername(fd).is_err();
        // A stream that is being dialled, or was reset, has no peer either. macOS lacks the option.
        #[cfg(target_os = "linux")]
        let is_alone = is_alone
            && (kind != SocketType::STREAM
                || rustix::net::sockopt::socket_acceptconn(fd) == Ok(true));
        getsockname(fd).ok().filter(|_| is_alone)?.try_into().ok()
    };
    descriptors.into_iter().filter_map(address).collect()
}

fn limit_open_files(most: u64) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(most), ..getrlimit(Resource::Nofile) })
        .unwrap();
}

#[test]
fn a_job_on_one_host_listens_on_no_outside_address() {
    for setting in [TCP, ("COLL_BACKEND", "auto"), ("COLL_SPLIT_HOSTS", "0,1")] {
        job_with(&[setting], &[2], |mut team| {
            team.barrier().unwrap();
            let addresses = [SocketType::STREAM, SocketType::DGRAM].map(listening).concat();
            assert!(!addresses.is_empty());
            assert!(addresses.iter().all(|address| address.ip().is_loopback()), "{addresses:?}");
        });
        // A rank runs the test's first job, whatever its settings.
        if std::env::var_os("COLL_RANK").is_some() {
            return;
        }
    }
}

#[test]
fn strangers_are_dropped_while_the_job_connects_and_goes_on() {
    job(3, |mut team| {
        let [address] = listening(SocketType::STREAM)[..] else { panic!("not one listener") };
        let strangers = [&b""[..], b"GET / HTTP/1.0\r\n\r\n", &[0xff; 500]].map(|bytes| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(bytes).unwrap();
            stream
        });
        assert_sums(&mut team, 100_000);
        // Each is hung up on, or reset.
        strangers.into_iter().for_each(|mut stream| drop(stream.read_to_end(&mut Vec::new())));
        assert_sums(&mut team, 100_000);
        assert!(counter(&team, "connections") <= 2);
        team.close().unwrap();
    });
}

#[test]
fn a_job_of_128_ranks_fits_into_1024_open_files() {
    // The launcher is held to it as well, and the ranks inherit it.
    limit_open_files(1024);
    job(128, |mut team| {
        assert_sums(&mut team, 1000);
        assert!(counter(&team, "connections") <= 16);
        team.close().unwrap();
    });
}

#[test]
fn running_out_of_descriptors_is_an_error_that_names_the_limit() {
    job(2, |mut team| {
        if team.rank() == 0 {
            return assert_fails(team.fan_in(0), &["rank 1"]);
        }
        // So low that a spare control connection, by closing, makes no room.
        limit_open_files(5);
        let _hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
        assert_fails(team.fan_in(0), &["the limit of 5 open files", "ulimit -n"]);
    });
}
