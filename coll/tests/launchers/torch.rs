//! Ranks that have torchrun's variables.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use crate::ports::Port;
use crate::{CONTEXTS, assert_refused, assert_succeed, start};

/// A listener in the place of torchrun's store, and the ports beside it that ranks will dial.
pub(crate) struct Store {
    listener: TcpListener,
    beside: Vec<Port>,
}

impl Store {
    pub(crate) fn new() -> Self {
        let attempt = |_| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let port = listener.local_addr().unwrap().port();
            let beside = (100..108).map(|distance| Port::reserve(port.checked_add(distance)?));
            Some(Self { beside: beside.collect::<Option<_>>()?, listener })
        };
        (0..1000).find_map(attempt).unwrap()
    }

    pub(crate) fn variables(&self, rank: usize, size: usize) -> String {
        let port = self.listener.local_addr().unwrap().port();
        format!("RANK={rank} WORLD_SIZE={size} MASTER_ADDR=127.0.0.1 MASTER_PORT={port}")
    }
}

#[test]
fn ranks_leave_the_store_alone_and_meet_again_after_restarts_that_hosts_count_differently() {
    let store = Store::new();
    for restarts in [[0, 0, 0], [1, 1, 0]] {
        assert_succeed([0, 1, 2].map(|rank| {
            let (variables, restarts) = (store.variables(rank, 3), restarts[rank]);
            start(&format!(
                "{variables} TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT={restarts} \
                 {CONTEXTS}=2"
            ))
        }));
    }
    store.listener.set_nonblocking(true).unwrap();
    assert_eq!(store.listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn jobs_whose_ports_overlap_do_not_mix() {
    let store = Store::new();
    let rank =
        |run, rank| start(&format!("{} TORCHELASTIC_RUN_ID={run}", store.variables(rank, 2)));
    let first = rank("a", 0);
    drop(store.beside[0].connect());
    assert_succeed([rank("b", 0), rank("b", 1)]);
    assert_succeed([first, rank("a", 1)]);
}

#[test]
fn a_job_on_one_host_stays_on_loopback_whatever_its_master_is_called() {
    let store = Store::new();
    let more = "LOCAL_WORLD_SIZE=2 MASTER_ADDR=127.0.0.3";
    let rank = |rank| start(&format!("{} {more}", store.variables(rank, 2)));
    let root = rank(0);
    drop(store.beside[0].connect());
    if cfg!(target_os = "linux") {
        assert!(TcpStream::connect(("127.0.0.3", store.beside[0].number)).is_err());
    }
    assert_succeed([root, rank(1)]);
}

#[test]
fn a_missing_address_or_port_is_named() {
    assert_refused([start("RANK=0 WORLD_SIZE=2")], &["MASTER_ADDR"]);
    assert_refused([start("RANK=0 WORLD_SIZE=2 MASTER_ADDR=::1")], &["MASTER_PORT is not set"]);
}
