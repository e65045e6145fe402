//! Ranks under a mock of PMI-1, which has the habits that Hydra and Slurm were seen to have.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::{Barrier, Mutex};
use std::thread;

use crate::ports::Port;
use crate::{CONTEXTS, assert_refused, assert_succeed, command, start};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Hydra,
    /// Leaves out `rc`, and orders fields its own way.
    Intel,
    /// Advertises values of 1,024 bytes, and loses those of more than 900.
    Slurm,
    /// Takes only values that are so short that an entry needs many.
    Narrow,
    /// Cuts every value short without a word.
    Lossy,
    /// Never ends a barrier, as when a rank does not come.
    Stalled,
}

struct Mock {
    dialect: Dialect,
    store: Mutex<HashMap<String, String>>,
    barrier: Barrier,
}

impl Mock {
    /// Returns whether the rank finalised.
    fn serve(&self, socket: &UnixStream) -> bool {
        let (mut unseen, mut writer) = (Vec::new(), socket);
        let most = if self.dialect == Dialect::Narrow { 16 } else { 1024 };
        for line in BufReader::new(socket).lines().map_while(Result::ok) {
            // So a space cuts a value short.
            let fields: HashMap<_, _> = line.split(' ').filter_map(|w| w.split_once('=')).collect();
            assert_eq!(*fields.get("kvsname").unwrap_or(&"store"), "store");
            let (name, rest) = match fields["cmd"] {
                "init" => ("response_to_init", "pmi_version=1 pmi_subversion=1".into()),
                "get_maxes" => ("maxes", format!("keylen_max=64 vallen_max={most}")),
                "get_my_kvsname" => ("my_kvsname", "kvsname=store".into()),
                "put" => {
                    let mut value = fields["value"].to_owned();
                    value.truncate(if self.dialect == Dialect::Lossy { 6 } else { most - 1 });
                    if self.dialect != Dialect::Slurm || value.len() <= 900 {
                        unseen.push((fields["key"].to_owned(), value));
                    }
                    ("put_result", "msg=success".into())
                }
                "barrier_in" if self.dialect == Dialect::Stalled => continue,
                "barrier_in" => {
                    for (key, value) in unseen.drain(..) {
                        assert_eq!(self.store.lock().unwrap().insert(key, value), None);
                    }
                    self.barrier.wait();
                    ("barrier_out", String::new())
                }
                "get" => match self.store.lock().unwrap().get(fields["key"]) {
                    Some(value) => ("get_result", format!("value={value}")),
                    None => ("get_result", "rc=-1 msg=not_found value=unknown".into()),
                },
                "finalize" => return writer.write_all(b"cmd=finalize_ack\n").is_ok(),
                other => panic!("a rank sent {other}"),
            };
            let reply = match self.dialect {
                Dialect::Intel => format!("{rest} cmd={name}\n"),
                _ => format!("cmd={name} {rest} rc=0 \n"),
            };
            writer.write_all(reply.as_bytes()).unwrap();
        }
        false
    }
}

/// Starts `rank(variables)` for each rank, has `check` wait for them, and returns which finalised.
pub(crate) fn launch(
    dialect: Dialect,
    size: usize,
    rank: impl Fn(usize, &str) -> Command,
    check: impl FnOnce(Vec<Child>),
) -> Vec<bool> {
    let mock = &Mock { dialect, store: Mutex::default(), barrier: Barrier::new(size) };
    thread::scope(|scope| {
        let start = |number| {
            let (ours, theirs) = UnixStream::pair().unwrap();
            // Standard input is the one descriptor that safe code can pass on.
            let mut command = rank(number, &format!("PMI_FD=0 PMI_RANK={number} PMI_SIZE={size}"));
            let child = command.stdin(OwnedFd::from(theirs)).spawn().unwrap();
            (child, scope.spawn(move || mock.serve(&ours)))
        };
        let (ranks, servers): (Vec<_>, Vec<_>) = (0..size).map(start).unzip();
        check(ranks);
        servers.into_iter().map(|server| server.join().unwrap()).collect()
    })
}

fn with(more: &str) -> impl Fn(usize, &str) -> Command {
    move |_, variables| command(&format!("{variables} {more}"))
}

#[test]
fn ranks_join_twice_in_every_dialect_and_finalise_as_they_exit() {
    for dialect in [Dialect::Hydra, Dialect::Intel, Dialect::Slurm, Dialect::Narrow] {
        assert_eq!(launch(dialect, 3, with(&format!("{CONTEXTS}=2")), assert_succeed), [true; 3]);
    }
}

#[test]
fn a_value_that_the_launcher_cut_short_is_an_error() {
    let check = |ranks| assert_refused(ranks, &["rank 0's entry damaged or cut short"]);
    launch(Dialect::Lossy, 2, with(""), check);
}

#[test]
fn a_rank_that_runs_out_of_time_does_not_finalise_so_the_launcher_ends_the_job() {
    let check = |ranks| assert_refused(ranks, &["some of the 2 ranks did not arrive within 50ms"]);
    assert_eq!(launch(Dialect::Stalled, 2, with("COLL_START_TIMEOUT=50ms"), check), [false; 2]);
}

#[test]
fn ranks_with_different_keys_are_named_and_the_keys_are_not() {
    for odd in ["COLL_JOB_KEY=barley", "COLL_JOB_KEY="] {
        let rank = |number, variables: &str| {
            let key = if number == 1 { odd } else { "COLL_JOB_KEY=sesame" };
            command(&format!("{variables} {key}"))
        };
        let words = ["rank 0", "rank 1", "do not have the same COLL_JOB_KEY [rank ", "] (Startup)"];
        launch(Dialect::Hydra, 2, rank, |ranks| assert_refused(ranks, &words));
    }
}

#[test]
fn a_root_takes_the_place_of_the_launchers_own_channel() {
    let port = Port::any();
    let root = format!("COLL_ROOT=127.0.0.1:{}", port.number);
    launch(Dialect::Stalled, 2, with(&root), assert_succeed);
}

#[test]
fn a_launcher_that_hangs_up_or_babbles_is_an_error() {
    for (reply, words) in [
        (&b""[..], "has gone"),
        (b"cmd=response_to_init rc=-1\n", "sent \"cmd=response_to_init rc=-1\""),
        (&[b'x'; 5000], "sent a line of more than"),
    ] {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let variables = "PMI_FD=0 PMI_RANK=0 PMI_SIZE=2";
        let rank = command(variables).stdin(OwnedFd::from(theirs)).spawn().unwrap();
        BufReader::new(&ours).read_line(&mut String::new()).unwrap();
        (&ours).write_all(reply).unwrap();
        drop(ours);
        assert_refused([rank], &[words]);
    }
}

#[test]
fn a_descriptor_that_is_not_the_launchers_is_left_alone() {
    for descriptor in [1, 99] {
        let rank = start(&format!("PMI_FD={descriptor} PMI_RANK=0 PMI_SIZE=2"));
        assert_refused([rank], &["not the launcher's socket", "closes descriptors"]);
    }
}
