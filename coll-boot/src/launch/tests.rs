use std::io::{Read, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::process::{Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::io::FdFlags;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use socket2::Socket;

use super::absence::{Deadline, Warning};
use super::connection::Connection;
use super::inherited::adopt;
use super::server::{self, Link};
use super::{Channel, Job, Membership, Place, wire};
use crate::Settings;

fn patient() -> Deadline {
    Deadline::after(Duration::from_secs(600))
}

fn connect(socket: Socket, rank: usize, size: usize) -> Connection {
    Connection::new(socket, Place { rank, size }, "the launcher")
}

/// Serves one rank for each of `processes`, and returns the ranks' ends.
fn serve<const N: usize>(processes: [Option<Pid>; N]) -> ([Socket; N], JoinHandle<()>) {
    let mut links = Vec::new();
    let sockets = processes.map(|process| {
        let (ours, theirs) = wire::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        links.push(Some(Link::new(ours, process)));
        theirs
    });
    (sockets, thread::spawn(|| server::serve(links, None)))
}

fn refusal(socket: Socket, size: usize) -> String {
    connect(socket, 0, size).allgather(b"mine", patient(), None).unwrap_err().to_string()
}

#[test]
fn rounds_carry_entries_from_empty_to_the_limit() {
    let (sockets, server) = serve([None; 3]);
    let entry = |rank: usize, round: usize| {
        vec![(rank * 3 + round) as u8; [0, 5, wire::MAX_FRAME][(rank + round) % 3]]
    };
    thread::scope(|scope| {
        for (rank, socket) in sockets.into_iter().enumerate() {
            scope.spawn(move || {
                let mut connection = connect(socket, rank, 3);
                assert!(
                    connection.allgather(&vec![0; wire::MAX_FRAME + 1], patient(), None).is_err()
                );
                for round in 0..3 {
                    let all = connection.allgather(&entry(rank, round), patient(), None).unwrap();
                    assert!(all == [0, 1, 2].map(|rank| entry(rank, round)));
                }
            });
        }
    });
    server.join().unwrap();
}

#[test]
fn a_rank_that_leaves_is_named_while_another_is_still_on_its_way() {
    let ([waiting, _slow, leaving], _) = serve([None; 3]);
    drop(leaving);
    assert!(refusal(waiting, 3).contains("rank 2 exited"));
}

#[test]
fn a_rank_that_exits_is_named_though_its_socket_stays_open() {
    let mut child = Command::new("true").spawn().unwrap();
    let ([waiting, _kept_open], _) = serve([None, Some(Pid::from_child(&child))]);
    assert!(refusal(waiting, 2).contains("rank 1 exited"));
    assert!(child.wait().unwrap().success());
}

/// Linux gives the report that macOS volunteers, when it is asked for it.
#[test]
fn a_stopped_rank_is_not_taken_for_one_that_has_exited() {
    let mut child = Command::new("sleep").arg("600").spawn().unwrap();
    let pid = Pid::from_child(&child);
    kill_process(pid, Signal::STOP).unwrap();
    let report = waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(report.unwrap().unwrap().stopped() && !server::is_exit(report));
}

#[test]
fn a_rank_that_sends_an_absurd_length_is_named() {
    let ([waiting, mut babbling], _) = serve([None; 2]);
    babbling.write_all(b"text").unwrap();
    assert!(refusal(waiting, 2).contains("rank 1 sent the launcher a message of"));
}

#[test]
fn ranks_that_are_too_late_are_named_also_to_themselves() {
    let ([waiting, late, _later], _) = serve([None; 3]);
    let error =
        connect(waiting, 0, 3).allgather(b"", Deadline::after(Duration::from_millis(1)), None);
    for error in [error.unwrap_err().to_string(), refusal(late, 3)] {
        assert!(error.contains("ranks 1-2 did not arrive within 1ms"), "{error}");
    }
}

#[test]
fn a_launcher_that_is_not_extended_gets_a_request_that_it_can_read() {
    let (socket, mut launcher) = wire::pair().unwrap();
    launcher.shutdown(std::net::Shutdown::Write).unwrap();
    let warning = Warning { due: patient(), say: |_| () };
    connect(socket, 0, 2).allgather(b"mine", patient(), Some(warning)).unwrap_err();
    let mut request = Vec::new();
    launcher.read_to_end(&mut request).unwrap();
    assert_eq!((&request[..8], request.len()), (&b"\x04\0\0\0mine"[..], 16));
}

#[test]
fn a_launcher_that_has_gone_is_an_error() {
    let (socket, _) = wire::pair().unwrap();
    assert!(refusal(socket, 2).contains("the launcher has gone"));
}

#[test]
fn only_the_launchers_own_socket_is_adopted() {
    let (socket, other) = wire::pair().unwrap();
    let inode = rustix::fs::fstat(&socket).unwrap().st_ino;
    for descriptor in [other.as_raw_fd(), -1, 1 << 30] {
        let error = adopt(&format!("{descriptor}:{inode}")).unwrap_err();
        assert!(error.to_string().contains("is not the launcher's socket"), "{error}");
    }
    assert!(adopt("nonsense").is_err());

    rustix::io::fcntl_setfd(&socket, FdFlags::empty()).unwrap();
    let adopted = adopt(&format!("{}:{inode}", socket.into_raw_fd())).unwrap();
    assert_eq!(rustix::io::fcntl_getfd(adopted).unwrap(), FdFlags::CLOEXEC);
}

#[test]
fn a_job_refuses_ranks_that_it_does_not_have_or_has_started() {
    assert!(Job::new(0).is_err() && Job::new(usize::MAX).is_err());
    let mut job = Job::new(1).unwrap();
    assert!(job.spawn(1, &mut Command::new("true")).is_err());
    job.spawn(0, &mut Command::new("true")).unwrap().wait().unwrap();
    assert!(job.spawn(0, &mut Command::new("true")).is_err());
}

/// Runs itself again as each rank.
#[test]
fn spawned_processes_can_join_more_than_once() {
    const NAME: &str = "launch::tests::spawned_processes_can_join_more_than_once";
    const JOINED: i32 = 42;
    if Membership::from_env(&Settings::default(), None, |_| ()).unwrap().is_some() {
        for _ in 0..2 {
            let mut member =
                Membership::from_env(&Settings::default(), None, |_| ()).unwrap().unwrap();
            let mine = [member.place().rank as u8, member.place().size as u8];
            assert_eq!(member.allgather(&mine).unwrap(), [[0, 3], [1, 3], [2, 3]]);
        }
        std::process::exit(JOINED);
    }

    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", NAME]).stdout(Stdio::null());
    let mut job = Job::new(3).unwrap();
    let children = [0, 1, 2].map(|rank| job.spawn(rank, &mut command).unwrap());
    job.serve();
    for mut child in children {
        assert_eq!(child.wait().unwrap().code(), Some(JOINED));
    }
}
