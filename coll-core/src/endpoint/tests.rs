//! What becomes of a message's slot, memory and credits between its arrival and its use.

use std::ptr;

use bytemuck::Zeroable;

use super::*;
use crate::backend::{
    Event, Header, Incoming, Outgoing, Peek, Peeked, Place, Posted, Progress, Ticket,
};
use crate::fingerprint::Fingerprint;
use crate::header::{Envelope, Label};
use crate::id::Seq;

const LINK: Link = Link(3);
const TOKEN: u64 = 77;

/// A backend that is never asked to move anything. It records the slots that are given back, and
/// may have a message on its link.
#[derive(Default)]
struct Released(Vec<(Link, u64)>, Option<Peeked>);

// SAFETY: it reports nothing, and touches no memory.
unsafe impl Backend for Released {
    fn release(&mut self, link: Link, token: u64) {
        self.0.push((link, token));
    }
    fn route(&self, _: Link) -> Route {
        Route { handle: 0, short_below: 999 }
    }
    unsafe fn peek(&mut self, _: usize) -> Peek {
        self.1.map_or(Peek::Unknown, Peek::Message)
    }
    fn queue_depth(&self) -> u32 {
        1
    }
    unsafe fn post(&mut self, _: &Outgoing) -> Posted {
        unreachable!()
    }
    unsafe fn fetch(&mut self, _: Link, _: u64, _: *mut u8, _: Ticket) -> Posted {
        unreachable!()
    }
    fn doorbell(&mut self) {
        unreachable!()
    }
    fn progress(&mut self) -> Progress {
        unreachable!()
    }
    fn poll(&mut self) -> Option<Event> {
        unreachable!()
    }
    fn cancel(&mut self, _: Tag) {
        unreachable!()
    }
    fn close(&mut self, _: Link) {
        unreachable!()
    }
}

fn envelope(seq: u32, fragment: usize, step: u16) -> Envelope {
    let call = Envelope::new(TeamId::WORLD, Fingerprint::zeroed(), Seq(seq));
    call.of_fragment(fragment).labelled(Label::new(Rank::new(3), step))
}

fn incoming(envelope: Envelope, len: usize, place: Place) -> Incoming {
    Incoming { link: LINK, header: Header { envelope, credit: 0 }, len, place, token: TOKEN }
}

fn message(len: usize, place: Place) -> Unexpected {
    Unexpected::new(&incoming(Envelope::zeroed(), len, place))
}

const KEY: EndpointKey = EndpointKey(0);

/// One endpoint, with unexpected messages of these lengths.
fn endpoint_with(lens: &[usize]) -> Endpoints<Released> {
    let (mut all, id) = (Endpoints::new(Released::default(), 4), TeamId::WORLD);
    all.insert(Endpoint::new(id, Class::Collective, id, LINK, Rank::new(3)));
    lens.iter().for_each(|&len| all.file(KEY, &incoming(Envelope::zeroed(), len, Place::Remote)));
    all
}

/// Consumes a message straight from its link.
fn pass(all: &mut Endpoints<Released>, len: usize, credit: u32) {
    let (header, data) = (Header { envelope: envelope(9, 0, 0), credit }, ptr::dangling());
    all.backend.1 = Some(Peeked { header, data, len });
    let found = all.find(KEY, &header.envelope, Some(&mut Spin::new(&mut || false, 0)));
    all.consume(KEY, found.unwrap().at, len);
}

#[test]
fn a_payloads_place_says_how_to_reach_it_and_what_it_holds_up() {
    let data = b"slot".as_ptr();
    for (place, reach, is_passing, needs_sender) in [
        (Place::Passing(data), Ok(data), true, false),
        (Place::Held(data), Ok(data), false, false),
        (Place::Remote, Err(TOKEN), false, true),
        (Place::Coming, Err(TOKEN), false, false),
    ] {
        let message = message(4, place);
        let found = (message.data(), message.is_passing(), message.needs_sender());
        assert_eq!(found, (reach, is_passing, needs_sender), "{place:?}");
    }
}

#[test]
fn a_stashed_payload_outlives_its_slot_which_is_released_once() {
    for place in [Place::Passing, Place::Held] {
        let (mut backend, mut buffers) = (Released::default(), Buffers::default());
        let mut slot = *b"payload";
        let mut message = message(slot.len(), place(slot.as_ptr()));
        assert!(message.stash(LINK, &mut backend, &mut buffers));
        assert_eq!(backend.0, [(LINK, TOKEN)]);
        slot.fill(0);

        assert!(!message.is_passing() && !message.stash(LINK, &mut backend, &mut buffers));
        // SAFETY: it holds the seven bytes that it has stashed.
        assert_eq!(unsafe { &*message.data().unwrap().cast::<[u8; 7]>() }, b"payload");
        message.discard(LINK, &mut backend, &mut buffers);
        assert_eq!(backend.0, [(LINK, TOKEN)]);
    }
}

#[test]
fn stashing_an_empty_message_frees_its_slot_and_takes_no_memory() {
    let mut backend = Released::default();
    let mut message = message(0, Place::Passing(ptr::dangling()));
    assert!(message.stash(LINK, &mut backend, &mut Buffers::default()));
    assert_eq!(backend.0, [(LINK, TOKEN)]);
    assert!(matches!(message.body, Body::Empty));
    assert!(
        message.data().is_ok_and(|data| !data.is_null()),
        "even an empty copy needs an address"
    );
}

#[test]
fn a_payload_that_is_not_here_cannot_be_stashed_and_is_released_when_discarded() {
    for place in [Place::Remote, Place::Coming] {
        let (mut backend, mut buffers) = (Released::default(), Buffers::default());
        let mut message = message(100, place);
        assert!(!message.stash(LINK, &mut backend, &mut buffers));
        assert_eq!((message.data(), backend.0.len()), (Err(TOKEN), 0));
        message.discard(LINK, &mut backend, &mut buffers);
        assert_eq!(backend.0, [(LINK, TOKEN)]);
    }
}

#[test]
fn a_message_is_found_by_its_call_fragment_and_step_wherever_it_waits() {
    let mut all = endpoint_with(&[]);
    let envelopes = [envelope(2, 1, 1), envelope(1, 2, 1), envelope(1, 1, 2), envelope(1, 1, 1)];
    for (len, envelope) in envelopes.into_iter().enumerate() {
        all.file(KEY, &incoming(envelope, len, Place::Remote));
    }
    for (wanted, place) in [(1, 1), (3, 2), (0, 0), (2, 0)] {
        assert_eq!(all[KEY].unexpected[place].envelope, envelopes[wanted]);
        let found = all.find(KEY, &envelopes[wanted], None).unwrap();
        all.consume(KEY, found.at, found.len);
        assert_eq!(found.len, wanted);
        assert_eq!(all.find(KEY, &envelopes[wanted], None).err(), Some(Blocked::Awaiting));
    }
}

#[test]
fn a_message_on_its_link_is_found_only_by_a_caller_that_is_present_and_wants_that_one() {
    let mut all = endpoint_with(&[10]);
    let (header, data) = (Header { envelope: envelope(1, 1, 1), credit: 0 }, ptr::dangling());
    all.backend.1 = Some(Peeked { header, data, len: 5 });
    let mut find = |wanted, is_present: bool| {
        let mut never = || false;
        let mut spin = Spin::new(&mut never, 0);
        all.find(KEY, &wanted, is_present.then_some(&mut spin)).ok().map(|found| found.len)
    };
    assert_eq!([true, false].map(|is_present| find(header.envelope, is_present)), [Some(5), None]);
    let others = [envelope(2, 1, 1), envelope(1, 2, 1), envelope(1, 1, 2)];
    assert_eq!(others.map(|other| find(other, true)), [None; 3]);
    assert!(all.backend.0.is_empty(), "finding changes nothing");
}

#[test]
fn credits_are_owed_when_a_message_is_consumed_and_not_when_it_arrives() {
    let mut all = endpoint_with(&[10, 20]);
    assert_eq!(all[KEY].debt.owed, 0);
    all.consume(KEY, all.unexpected(KEY, 1).at, 20);
    assert_eq!(all[KEY].debt.owed, charge(20));
    all[KEY].credits.take(0, 50);
    pass(&mut all, 300, 60);
    assert_eq!((all[KEY].debt.owed, all[KEY].unexpected.len()), (charge(20) + charge(300), 1));
    assert_eq!(all[KEY].credits.used, charge(50) - 60);
}

#[test]
fn a_kept_message_holds_its_credits_until_it_is_released() {
    let mut all = endpoint_with(&[10, 20]);
    let [first, second] = [(); 2].map(|()| all.keep(KEY, all.unexpected(KEY, 0).at));
    assert_eq!([first.len, second.len], [10, 20]);
    assert_eq!((all[KEY].debt.kept, all[KEY].debt.owed), (charge(10) + charge(20), 0));
    all.release(KEY, second);
    assert_eq!((all[KEY].debt.kept, all[KEY].debt.owed), (charge(10), charge(20)));
}

#[test]
fn every_arrival_is_counted_and_the_count_wraps() {
    let mut all = endpoint_with(&[]);
    all[KEY].tally.received = u32::MAX;
    all.file(KEY, &incoming(Envelope::zeroed(), 0, Place::Remote));
    assert_eq!(all[KEY].tally.received, 0);
    all[KEY].tally.received = u32::MAX;
    pass(&mut all, 0, 0);
    assert_eq!(all[KEY].tally.received, 0);
}

#[test]
fn a_link_counts_the_messages_of_endpoints_that_have_gone_and_those_that_it_refused() {
    let mut all = endpoint_with(&[1, 2]);
    all.refuse(&incoming(Envelope::zeroed(), 0, Place::Remote));
    all.refuse(&incoming(envelope(0, 0, Envelope::CREDIT), 0, Place::Remote));
    assert_eq!(all.tallies()[&LINK], Tally { sent: 0, received: 3 });
    all.remove(KEY);
    assert_eq!((all.tallies()[&LINK].received, all.backend.0.len()), (3, 4));
}

#[test]
fn a_debt_joins_the_list_once_and_only_when_it_is_due() {
    let mut all = endpoint_with(&[]);
    all[KEY].returned_by = 4000;
    let listed = [0; 4].map(|_| {
        pass(&mut all, 1000, 0);
        all.due.len()
    });
    assert_eq!(listed, [0, 1, 1, 1]);
    all[KEY].is_listed = false;
    assert!(all[KEY].becomes_due(), "it left the list unpaid");
}
