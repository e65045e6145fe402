//! Finding a rank among several addresses, and the one connection for data.

use super::*;
use crate::handshake::{BUSY, Hello};
use crate::{DataStream, Interfaces};

impl Rank {
    #[track_caller]
    fn data_stream(&self) -> (usize, Wire) {
        let event = self.events.recv_timeout(LONG).unwrap();
        let Event::Data { rank, stream: Ok(DataStream(stream)) } = event else {
            panic!("{event:?}")
        };
        stream.set_nonblocking(false).unwrap();
        (rank, Wire::new(stream))
    }
}

#[test]
fn of_many_addresses_the_one_that_proves_the_rank_is_kept() {
    let ([first, second, third, foreign], [a, b, c, d]) = listeners();
    let [silent, talker] = [(); 2].map(|()| TcpListener::bind((a.ip(), 0)).unwrap());
    let traps = [silent.local_addr().unwrap(), a, c, d, d, talker.local_addr().unwrap()];
    let mut all = one_each(&[a, b, c]);
    all[1] = traps.into_iter().chain([b]).collect();
    let [zero, one, two] = [(first, 0), (second, 1), (third, 2)]
        .map(|(listener, rank)| Rank::among(listener, rank, all.clone(), SECRET));
    let foreign = Rank::among(foreign, 1, all, [8; 32]);
    zero.send(1, b"found you");
    Wire::accept(&talker).write(b"SSH-2.0\r\n");
    one.hears(0, b"found you");
    Wire::accept(&silent).expect_hang_up();

    zero.control.outbox().connect(1);
    assert_eq!((zero.data_stream().0, one.data_stream().0), (1, 0));
    silent.set_nonblocking(true).unwrap();
    assert!(silent.accept().is_err(), "the search was repeated");
    [two, foreign].iter().for_each(Rank::hears_nothing);
}

#[test]
fn ranks_that_all_ask_for_data_at_once_get_one_connection_for_each_pair() {
    for _ in 0..20 {
        let (ranks, _) = job::<3>();
        for (me, rank) in ranks.iter().enumerate() {
            (0..3).filter(|&to| to != me).for_each(|to| rank.control.outbox().connect(to));
        }
        let mut wires = Vec::new();
        for (me, rank) in ranks.iter().enumerate() {
            for _ in 0..2 {
                let (peer, mut wire) = rank.data_stream();
                wire.write(&[me as u8, peer as u8]);
                wires.push((wire, [peer as u8, me as u8]));
            }
        }
        wires.iter_mut().for_each(|(wire, expected)| assert_eq!(wire.read::<[u8; 2]>(), *expected));
    }
}

#[test]
fn the_lower_ranks_dial_for_data_wins_and_bytes_behind_the_welcome_are_kept() {
    let (zero, address, puppet) = rank_and_puppet();
    let _notices = Wire::connect(address).introduce();
    zero.control.outbox().connect(1);
    let (mut theirs, greeting) = (Wire::accept(&puppet), Greeting::new([2; 16]));
    theirs.write(bytes_of(&greeting));
    let (_, purpose, proof) = Wire::ME.welcome(&greeting, &theirs.read::<Hello>()).unwrap();
    assert_eq!(purpose, Purpose::Data);

    let mut ours = Wire::connect(address);
    let hello = Wire::ME.hello(&ours.read(), (0, Purpose::Data), [1; 16]);
    ours.write(bytes_of(&hello));
    assert_eq!(ours.read::<Proof>(), BUSY);

    theirs.write(&[&proof[..], b"data"].concat());
    assert_eq!(&zero.data_stream().1.read::<[u8; 4]>(), b"data");
}

#[test]
fn a_rank_that_cannot_be_dialled_for_data_is_reported_with_the_reason() {
    let (zero, address, puppet) = rank_and_puppet();
    let _notices = Wire::connect(address).introduce();
    zero.control.outbox().connect(1);
    Wire::accept(&puppet).write(b"garbage");
    let why = format!("{}: not this version of coll", puppet.local_addr().unwrap());
    assert_eq!(zero.events.recv_timeout(LONG), Ok(Event::Data { rank: 1, stream: Err(why) }));
}

#[test]
fn a_rank_listens_only_on_the_interfaces_that_are_asked_for() {
    let listener = Listener::bind_outside(&"127.0.0.1".parse::<Interfaces>().unwrap(), LONG);
    let offered: Vec<_> = listener.unwrap().addresses().iter().map(|it| it.ip()).collect();
    assert_eq!(offered, [std::net::Ipv4Addr::LOCALHOST]);
}
