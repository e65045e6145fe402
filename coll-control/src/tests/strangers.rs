//! Connections to and from those who are not what they should be.

use super::*;
use crate::handshake::{Hello, PROTOCOL};
use crate::pending::CAPACITY;

#[test]
fn garbage_other_versions_and_silence_are_dropped_while_the_job_goes_on() {
    let ([zero, one], addresses) = job();
    let forged = [&PROTOCOL[..], &[0xff; 1000]].concat();
    let strangers = [&b"GET /\r\n"[..], b"collctl\x01", &forged, &PROTOCOL, b""].map(|bytes| {
        let mut wire = Wire::connect(addresses[0]);
        wire.write(bytes);
        wire
    });
    one.send(0, b"during");
    zero.hears(1, b"during");
    strangers.into_iter().for_each(Wire::expect_hang_up);
    one.send(0, b"after");
    zero.hears(1, b"after");
}

#[test]
fn silent_strangers_are_held_to_the_limit_and_do_not_keep_a_rank_out() {
    let ([zero, one], addresses) = job();
    let mut strangers: Vec<_> = (0..CAPACITY + 10).map(|_| Wire::connect(addresses[0])).collect();
    strangers[CAPACITY].read::<Greeting>();
    // The first had to leave before that one could be greeted.
    strangers[0].0.set_read_timeout(Some(A_WHILE)).unwrap();
    strangers.remove(0).expect_hang_up();
    one.send(0, b"through");
    zero.hears(1, b"through");
}

#[test]
fn a_rank_of_another_job_is_unreachable_and_hears_nothing() {
    let ([first, second], addresses) = listeners();
    let ours = Rank::start(first, 0, &addresses);
    let theirs = Rank::with_secret(second, 1, &addresses, [8; 32]);
    ours.send(1, b"private");
    ours.loses(1, Departure::Unreachable);
    theirs.hears_nothing();
}

#[test]
fn the_wrong_rank_at_an_address_is_not_taken_for_the_right_one() {
    let ([first, second], [a, b]) = listeners();
    let (zero, one) = (Rank::start(first, 0, &[a, b, b]), Rank::start(second, 1, &[a, b, b]));
    zero.send(2, b"for two");
    zero.loses(2, Departure::Unreachable);
    one.hears_nothing();
}

#[test]
fn a_rank_outside_the_job_is_refused() {
    let ([first, second], [a, b]) = listeners();
    let (zero, outsider) = (Rank::start(first, 0, &[a]), Rank::start(second, 1, &[a, b]));
    outsider.send(0, b"let me in");
    outsider.loses(0, Departure::Unreachable);
    zero.hears_nothing();
}

#[test]
#[cfg(not(target_vendor = "apple"))]
fn a_listener_that_hangs_up_without_a_word_is_unreachable() {
    let (zero, _, puppet) = rank_and_puppet();
    zero.send(1, b"anyone?");
    drop(Wire::accept(&puppet));
    zero.loses(1, Departure::Unreachable);
}

#[test]
fn a_huge_length_ends_the_connection() {
    let (zero, address, _puppet) = rank_and_puppet();
    let mut wire = Wire::connect(address).introduce();
    wire.write(&(MAX_NOTICE as u32 + 1).to_le_bytes());
    zero.loses(1, Departure::Died);
    wire.expect_hang_up();
}

#[test]
fn a_rank_that_is_turned_away_for_being_slow_dials_again_and_loses_nothing() {
    let (zero, _, puppet) = rank_and_puppet();
    zero.send(1, b"kept");
    for _ in 0..2 {
        let mut impatient = Wire::accept(&puppet);
        impatient.write(bytes_of(&Greeting::new([2; 16])));
        impatient.read::<Hello>();
    }
    assert_eq!(Wire::accept(&puppet).welcome().receive(), b"kept");
    zero.loses(1, Departure::Died);
}

#[test]
fn the_parsers_take_any_bytes() {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    // Mostly zeros, so that many lengths are short.
    let byte = prop_oneof![12 => Just(0), 2 => 0..9_u8, 1 => 0xfe..=0xff_u8, 1 => any::<u8>()];
    let check = |input: Vec<u8>| {
        properties::check(&input);
        Ok(())
    };
    TestRunner::deterministic().run(&vec(byte, 0..300), check).unwrap();
}
