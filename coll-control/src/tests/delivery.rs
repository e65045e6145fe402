//! Notices and departures among the ranks of one job.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use super::*;
use crate::outbox::MOST_UNSENT;

#[test]
fn ranks_that_all_dial_at_once_hear_every_notice_in_order_and_then_the_goodbye() {
    for _ in 0..20 {
        let (ranks, _) = job::<4>();
        for number in 0..50 {
            for rank in &ranks {
                (0..4).for_each(|to| rank.send(to, &[number]));
            }
        }
        for rank in &ranks {
            let mut expected = [0; 4];
            while expected != [50; 4] {
                let event = rank.events.recv_timeout(LONG).unwrap();
                let Event::Notice { from, bytes } = event else { panic!("{event:?}") };
                assert_eq!(bytes, [expected[from]]);
                expected[from] += 1;
            }
        }
        ranks[0].control.close(true);
        ranks[1..].iter().for_each(|rank| rank.loses(0, Departure::Goodbye));
    }
}

#[test]
fn more_ranks_than_may_be_pending_can_dial_one_that_starts_late() {
    let ([late, others @ ..], addresses) = listeners::<81>();
    let others: Vec<_> =
        (1..).zip(others).map(|(rank, it)| Rank::start(it, rank, &addresses)).collect();
    others.iter().for_each(|rank| rank.send(0, b"here"));
    others[0].hears_nothing();
    let late = Rank::start(late, 0, &addresses);
    for _ in &others {
        assert!(matches!(late.events.recv_timeout(LONG), Ok(Event::Notice { .. })));
    }
}

#[test]
fn a_handler_can_answer_and_close() {
    let ([first, second], addresses) = listeners();
    let asker = Rank::start(first, 0, &addresses);
    let (give, take) = mpsc::channel::<Arc<Control>>();
    let handler = move |_, outbox: &Outbox| {
        outbox.send(0, b"answer".into());
        take.recv().unwrap().close(true);
    };
    let control =
        Arc::new(Control::start(second, 1, one_each(&addresses), SECRET, handler).unwrap());
    give.send(control.clone()).unwrap();
    asker.send(1, b"question");
    asker.hears(1, b"answer");
    asker.loses(1, Departure::Goodbye);
}

#[test]
fn notices_out_of_bounds_are_dropped_and_those_at_the_bounds_arrive() {
    let ([zero, one], _) = job();
    zero.send(2, b"no such rank");
    zero.send(1, &[1; MAX_NOTICE + 1]);
    zero.send(1, &[2; MAX_NOTICE]);
    zero.send(1, b"");
    one.hears(0, &[2; MAX_NOTICE]);
    one.hears(0, b"");
}

#[test]
fn closing_without_a_goodbye_is_a_death_that_is_reported_once() {
    let ([zero, one], _) = job();
    one.send(0, b"last words");
    one.control.close_within(LONG, false);
    one.control.close(true);
    zero.hears(1, b"last words");
    zero.loses(1, Departure::Died);
    zero.send(1, b"too late");
    zero.control.outbox().flush(Duration::MAX);
    zero.hears_nothing();
}

#[test]
fn a_rank_that_does_not_listen_is_unreachable() {
    let (zero, address, puppet) = rank_and_puppet();
    // An accepted connection keeps the port from being given to anybody else.
    let _client = Wire::connect(puppet.local_addr().unwrap());
    let _server = Wire::accept(&puppet);
    drop(puppet);
    zero.send(1, b"anyone?");
    zero.loses(1, Departure::Unreachable);

    let mut late = Wire::connect(address);
    let hello = Wire::ME.hello(&late.read(), (0, Purpose::Notices), [1; 16]);
    late.write(bytes_of(&hello));
    assert_eq!(late.read::<Proof>(), crate::handshake::REFUSAL);
}

#[test]
fn a_failed_dial_does_not_overtake_notices_on_an_accepted_connection() {
    let (zero, address, puppet) = rank_and_puppet();
    zero.send(1, b"first");
    let mut dialled = Wire::accept(&puppet);
    let mut accepted = Wire::connect(address).introduce();
    dialled.write(b"garbage");
    dialled.expect_hang_up();
    assert_eq!(accepted.receive(), b"first");
    accepted.send(b"still here");
    accepted.write(&frame::GOODBYE);
    zero.hears(1, b"still here");
    zero.loses(1, Departure::Goodbye);
}

#[test]
fn the_end_of_one_connection_does_not_overtake_notices_on_the_other() {
    let (zero, address, puppet) = rank_and_puppet();
    zero.send(1, b"first");
    let dialled = Wire::accept(&puppet).welcome();
    let mut accepted = Wire::connect(address).introduce();
    drop(dialled);
    zero.hears_nothing();
    accepted.send(b"late");
    accepted.write(&frame::GOODBYE);
    zero.hears(1, b"late");
    zero.loses(1, Departure::Goodbye);
}

#[test]
fn a_reset_does_not_destroy_the_notices_and_the_goodbye_of_a_rank_that_has_closed() {
    let (zero, address, _puppet) = rank_and_puppet();
    let mut wire = Wire::connect(address).introduce();
    zero.send(1, b"last words");
    zero.control.close(true);
    wire.send(b"provokes a reset");
    assert_eq!(wire.receive(), b"last words");
    assert_eq!(wire.read::<[u8; 4]>(), frame::GOODBYE);
}

#[test]
fn closing_under_a_stream_of_notices_delivers_a_backlog() {
    let ([first, second], addresses) = listeners();
    let leaver = Rank::start(first, 0, &addresses);
    let (sender, events) = mpsc::channel();
    let handler = move |event, outbox: &Outbox| {
        outbox.send(0, vec![0; 1000]);
        let _ = sender.send(event);
    };
    let control = Control::start(second, 1, one_each(&addresses), SECRET, handler).unwrap();
    let stayer = Rank { control, events };
    (0..32).for_each(|number| leaver.send(1, &[number; MAX_NOTICE]));
    leaver.control.outbox().flush(LONG);
    leaver.control.close_within(LONG, true);
    (0..32).for_each(|number| stayer.hears(0, &[number; MAX_NOTICE]));
    stayer.loses(0, Departure::Goodbye);
}

#[test]
fn repeated_notices_are_dropped_only_once_many_bytes_wait_for_their_rank() {
    let ([first, second], addresses) = listeners();
    let zero = Rank::start(first, 0, &addresses);
    let outbox = zero.control.outbox();
    let (repeated, long) = (|number| (1, vec![number], true), vec![9; MOST_UNSENT]);
    outbox.send_all([repeated(0)]);
    outbox.send_all([(1, long.clone(), true), repeated(1)]);
    outbox.send_all([repeated(2), (1, vec![3], false), repeated(4)]);
    let one = Rank::start(second, 1, &addresses);
    outbox.flush(LONG);
    outbox.send_all([repeated(5)]);
    [&[0][..], &long, &[1], &[3], &[5]].into_iter().for_each(|notice| one.hears(0, notice));
}

#[test]
fn repeated_notices_are_dropped_for_a_rank_that_a_flush_has_given_up_on_until_it_answers() {
    let ([first, second], addresses) = listeners();
    let zero = Rank::start(first, 0, &addresses);
    let outbox = zero.control.outbox();
    zero.send(1, &[0]);
    outbox.flush(Duration::ZERO);
    outbox.send_all([(1, vec![1], true)]);
    let one = Rank::start(second, 1, &addresses);
    one.hears(0, &[0]);
    outbox.send_all([(1, vec![2], true)]);
    one.hears(0, &[2]);
}

#[test]
fn flushing_and_closing_give_up_on_a_rank_that_does_not_answer() {
    let (zero, _, _puppet) = rank_and_puppet();
    zero.send(1, b"anyone?");
    let start = Instant::now();
    zero.control.outbox().flush(A_WHILE);
    assert!(start.elapsed() >= A_WHILE);
    thread::scope(|scope| {
        scope.spawn(|| zero.control.close(true));
        zero.control.close(true);
    });
    assert!(start.elapsed() < LONG);
    zero.hears_nothing();
}

#[test]
fn an_idle_close_does_not_wait_for_the_peer() {
    let close = |_| {
        let (zero, address, _puppet) = rank_and_puppet();
        let _silent = Wire::connect(address).introduce();
        let start = Instant::now();
        zero.control.close(true);
        start.elapsed()
    };
    assert!((0..10).map(close).min().unwrap() < crate::CLOSE_LIMIT / 2);
}

#[test]
fn a_handler_that_panics_is_told_so_and_its_last_notice_goes_out() {
    let ([first, second], addresses) = listeners();
    let handler = |event, outbox: &Outbox| match event {
        Event::Failed { why } => outbox.send(1, why.into()),
        _ => panic!("boom"),
    };
    let _failing = Control::start(first, 0, one_each(&addresses), SECRET, handler).unwrap();
    let other = Rank::start(second, 1, &addresses);
    other.send(0, b"anything");
    other.hears(0, b"panicked: boom");
    other.loses(0, Departure::Died);
}
