//! Sending, cancelling, sleeping and leaving.

use coll_core::Progress;

use super::*;

#[test]
fn a_link_asks_once_for_its_connection_and_accepts_nothing_without_it() {
    let mut tcp = Tcp::new(2).unwrap();
    assert_eq!([post(&mut tcp, ONE, b"a", 0), post(&mut tcp, ONE, b"b", 1)], [Posted::Refused; 2]);
    assert_eq!(tcp.take_dials(), [ONE]);
    tcp.connected(ONE, Err("192.0.2.1:7: timed out".into()));
    let Event::Closed(ONE, Some(cause)) = next(&mut tcp) else { panic!() };
    assert_eq!(cause.to_string(), "cannot connect to 192.0.2.1:7: timed out");
}

/// Elsewhere a packet on loopback may be smaller than the message, and arrives in its own time.
#[cfg(target_os = "linux")]
#[test]
fn a_short_message_costs_one_write_and_one_read() {
    let (mut hub, [mut one]) = star();
    let lengths = [0, 8, 2000, 3000, 16 << 10];
    for payload in lengths.map(pattern) {
        assert_eq!(post(&mut hub, ONE, &payload, 0), Posted::Complete);
        assert_eq!(receive(&mut one, || {}), payload);
    }
    let (out, into) = (hub.traffic(ONE), one.traffic(HUB));
    let bytes = lengths.iter().map(|len| (4 + size_of::<Header>() + len) as u64).sum();
    assert_eq!((out.writes, out.messages_sent, out.bytes_sent), (5, 5, bytes));
    assert_eq!((into.reads, into.messages_received, into.bytes_received), (5, 5, bytes));
}

#[test]
fn a_long_payload_that_is_expected_is_not_copied_and_is_lent_until_the_kernel_has_it() {
    let ((mut hub, [mut one]), payload, mut ended) = (star(), pattern(HUGE), None);
    assert_eq!(post(&mut hub, ONE, &payload, 7), Posted::Lent);
    assert_eq!(hub.progress(), Progress::Started);
    assert!(receive(&mut one, || ended = ended.or(hub.poll().map(ending))) == payload);
    assert_eq!((ended, hub.progress()), (Some((7, Work::Loan, true)), Progress::Complete));
    assert_eq!(one.counters().bytes_spilled, 0);
}

#[test]
fn a_long_payload_that_nobody_wants_yet_holds_up_no_other_and_outlives_its_sender() {
    let ((mut hub, [mut one]), payload) = (star(), pattern(HUGE));
    post(&mut hub, ONE, &payload, 0);
    post(&mut hub, ONE, b"next", 1);
    let unwanted = arrival(next(&mut one));
    assert_eq!(receive(&mut one, || while hub.poll().is_some() {}), b"next");
    drop(hub);
    one.close(HUB);
    assert!(matches!(next(&mut one), Event::Closed(HUB, None)));
    assert!(take(&mut one, unwanted, || {}) == payload);
}

#[test]
fn cancelling_copies_out_a_half_sent_frame_and_drops_those_behind_it() {
    let ((mut hub, [mut one]), mut payload) = (star(), pattern(HUGE));
    post(&mut hub, ONE, &payload, 1);
    post(&mut hub, ONE, b"cancelled", 1);
    post(&mut hub, ONE, b"another team's", 2);
    hub.cancel(Tag(1));
    payload.fill(0);
    assert_eq!([(); 2].map(|()| ending(next(&mut hub))), [(1, Work::Loan, false); 2]);
    let mut drive = || while hub.poll().is_some() {};
    assert!(receive(&mut one, &mut drive) == pattern(HUGE));
    assert_eq!(receive(&mut one, &mut drive), b"another team's");
}

#[test]
fn a_peer_that_goes_ends_the_zero_copy_sends_and_the_link_waits_for_the_engines_word() {
    let ((mut hub, [mut one]), payload) = (star(), pattern(HUGE));
    post(&mut hub, ONE, &payload, 3);
    post(&mut one, HUB, b"last words", 0);
    assert_eq!(receive(&mut hub, || {}), b"last words");
    drop(one);
    assert_eq!(ending(next(&mut hub)), (3, Work::Loan, false));
    assert_eq!(post(&mut hub, ONE, b"too late", 4), Posted::Refused);
    hub.close(ONE);
    assert!(matches!(next(&mut hub), Event::Closed(ONE, None)));
    assert!(hub.poll().is_none() && hub.progress() == Progress::Complete);
}

#[test]
fn a_link_ends_even_if_only_the_stream_or_only_the_engine_says_so() {
    let (mut hub, [gone, _silent, _, _]) = star();
    drop(gone);
    hub.close(Link(2));
    let mut ends = [(); 4].map(|()| match next(&mut hub) {
        Event::Closed(link, cause) => (link.0, cause.map(|cause| cause.to_string())),
        event => panic!("{event:?}"),
    });
    ends.sort();
    assert_eq!(ends[..2], [(1, Some("its TCP connection has ended".into())), (2, None)]);
}

#[test]
fn a_write_that_fails_on_a_healthy_connection_ends_the_link_at_both_ends_whichever_polls() {
    let check = |order: [usize; 2]| {
        let (hub, [one, _a, _b, _c]) = star();
        let mut ends = [(hub, "Bad address"), (one, "has ended")];
        assert!(ends[0].0.poll().is_none());
        let (header, data, len) = (Header::zeroed(), std::ptr::dangling(), 4096);
        let message = Outgoing::new(ONE, header, data, len, None);
        // SAFETY: a payload this long goes straight to the kernel, which refuses its address.
        assert_eq!(unsafe { ends[0].0.post(&message) }, Posted::Refused);
        for nth in order {
            let (tcp, words) = &mut ends[nth];
            let Event::Closed(_, Some(cause)) = next(tcp) else { panic!() };
            assert!(cause.to_string().contains(*words), "{cause}");
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check([0, 1]));
        check([1, 0]);
    });
}

#[test]
fn after_draining_nothing_is_lost_though_the_peer_never_polled_and_provokes_a_reset() {
    let ((mut hub, [mut one]), payload) = (star(), pattern(60_000));
    let mut count = 0;
    while post(&mut hub, ONE, &payload, 0) == Posted::Complete {
        count += 1;
    }
    hub.cancel(Tag(0));
    post(&mut one, HUB, b"never read", 0);
    let start = Instant::now();
    assert_eq!(hub.drain(), Progress::Started);
    while hub.drain() == Progress::Started {
        assert!(start.elapsed() < LONG);
        hub.take_letters().iter().for_each(|(_, message)| one.hear(HUB, message));
        one.take_letters().iter().for_each(|(_, message)| hub.hear(ONE, message));
    }
    drop(hub);
    (0..count).for_each(|_| assert!(receive(&mut one, || {}) == payload));
}

#[test]
#[cfg(target_os = "linux")]
fn draining_loses_nothing_where_the_kernel_does_not_tell_what_it_holds() {
    sandbox::hide_backlogs();
    after_draining_nothing_is_lost_though_the_peer_never_polled_and_provokes_a_reset();
}

#[test]
#[cfg(target_os = "linux")]
fn without_the_kernels_count_draining_ends_with_the_peers_word_or_its_end_of_file() {
    sandbox::hide_backlogs();
    let (mut hub, [mut one]) = star();
    assert_eq!(hub.drain(), Progress::Complete);
    post(&mut hub, ONE, b"last", 0);
    post(&mut one, HUB, b"last", 0);
    assert_eq!([hub.drain(), one.drain()], [Progress::Started; 2]);
    // Both are leaving, and the hub never gets an answer.
    let start = Instant::now();
    while one.drain() == Progress::Started {
        assert!(start.elapsed() < LONG);
        one.take_letters().iter().for_each(|(_, message)| hub.hear(ONE, message));
        let answers = hub.take_letters().into_iter().filter(|(_, message)| message.len() > 1);
        answers.for_each(|(_, message)| one.hear(HUB, &message));
    }
    assert_eq!((receive(&mut hub, || {}), hub.drain()), (b"last".into(), Progress::Started));
    drop(one);
    while hub.drain() == Progress::Started {
        assert!(start.elapsed() < LONG);
        hub.poll();
    }
}

#[test]
fn the_descriptor_is_readable_just_when_there_is_work_among_few_links_or_many() {
    fn check<const N: usize>() {
        let (mut hub, mut others) = star::<N>();
        // Enough for a few connections to leave the poll set in between.
        for burst in [1, 200, 1] {
            for other in &mut others {
                hub.watch().arm();
                assert!(hub.poll().is_none() && !is_readable(&hub, Duration::ZERO));
                for _ in 0..burst {
                    post(other, HUB, b"wake up", 0);
                }
                assert!(is_readable(&hub, LONG));
                (0..burst).for_each(|_| assert_eq!(receive(&mut hub, || {}), b"wake up"));
            }
        }
    }
    check::<1>();
    check::<8>();
}

#[test]
fn a_link_that_never_runs_dry_keeps_no_other_waiting() {
    let (mut hub, [mut busy, mut quiet, _a, _b, _c]) = star();
    for _ in 0..1000 {
        post(&mut busy, HUB, b"", 0);
    }
    assert_eq!(arrival(next(&mut hub)).link, ONE);
    post(&mut quiet, HUB, b"", 0);
    while quiet.drain() == Progress::Started {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!((0..100).any(|_| arrival(next(&mut hub)).link == Link(2)));
}
