//! What becomes of a message's slot, memory and credits between its arrival and its use.

use bytemuck::Zeroable;

use super::*;
use crate::backend::{Event, Outgoing, Posted, Progress, Tag, Ticket};

const LINK: Link = Link(3);
const TOKEN: u64 = 77;

/// A backend that is never asked to move anything. It records the slots that are given back.
#[derive(Default)]
pub(crate) struct Released(Vec<(Link, u64)>);

// SAFETY: it reports nothing, and touches no memory.
unsafe impl Backend for Released {
    fn release(&mut self, link: Link, token: u64) {
        self.0.push((link, token));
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

fn header(seq: u32, fragment: u32, step: u16) -> Header {
    Header { seq: bytemuck::cast(seq), fragment, step, ..Header::zeroed() }
}

fn parcel(header: Header, len: usize, place: Place) -> Parcel {
    Parcel::new(&Incoming { link: LINK, header, len, place, token: TOKEN })
}

fn flow_with(lens: &[usize]) -> Flow {
    let mut flow = Flow::default();
    lens.iter().for_each(|&len| flow.accept(parcel(Header::zeroed(), len, Place::Remote)));
    flow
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
        let parcel = parcel(Header::zeroed(), 4, place);
        let found = (parcel.data(), parcel.is_passing(), parcel.needs_sender());
        assert_eq!(found, (reach, is_passing, needs_sender), "{place:?}");
    }
}

#[test]
fn a_stashed_payload_outlives_its_slot_which_is_released_once() {
    for place in [Place::Passing, Place::Held] {
        let (mut backend, mut buffers) = (Released::default(), Buffers::default());
        let mut slot = *b"payload";
        let mut parcel = parcel(Header::zeroed(), slot.len(), place(slot.as_ptr()));
        assert!(parcel.stash(LINK, &mut backend, &mut buffers));
        assert_eq!(backend.0, [(LINK, TOKEN)]);
        slot.fill(0);

        assert!(!parcel.is_passing() && !parcel.stash(LINK, &mut backend, &mut buffers));
        // SAFETY: the parcel holds the seven bytes that it has stashed.
        assert_eq!(unsafe { &*parcel.data().unwrap().cast::<[u8; 7]>() }, b"payload");
        parcel.discard(LINK, &mut backend, &mut buffers);
        assert_eq!(backend.0, [(LINK, TOKEN)]);
    }
}

#[test]
fn stashing_an_empty_message_frees_its_slot_and_takes_no_memory() {
    let mut backend = Released::default();
    let mut parcel = parcel(Header::zeroed(), 0, Place::Passing(ptr::dangling()));
    assert!(parcel.stash(LINK, &mut backend, &mut Buffers::default()));
    assert_eq!(backend.0, [(LINK, TOKEN)]);
    assert!(matches!(parcel.body, Body::Empty));
    assert!(parcel.data().is_ok_and(|data| !data.is_null()), "even an empty copy needs an address");
}

#[test]
fn a_payload_that_is_not_here_cannot_be_stashed_and_is_released_when_discarded() {
    for place in [Place::Remote, Place::Coming] {
        let (mut backend, mut buffers) = (Released::default(), Buffers::default());
        let mut parcel = parcel(Header::zeroed(), 100, place);
        assert!(!parcel.stash(LINK, &mut backend, &mut buffers));
        assert_eq!((parcel.data(), backend.0.len()), (Err(TOKEN), 0));
        parcel.discard(LINK, &mut backend, &mut buffers);
        assert_eq!(backend.0, [(LINK, TOKEN)]);
    }
}

#[test]
fn a_message_is_found_by_its_call_fragment_and_step_wherever_it_waits() {
    let mut flow = Flow::default();
    let headers = [header(2, 1, 1), header(1, 2, 1), header(1, 1, 2), header(1, 1, 1)];
    for (len, header) in headers.into_iter().enumerate() {
        flow.accept(parcel(header, len, Place::Remote));
    }
    for (wanted, place) in [(1, 1), (3, 2), (0, 0), (2, 0)] {
        let identity = Identity::of(&headers[wanted]);
        assert_eq!(flow.position(identity), Some(place));
        assert_eq!(flow.consume(place).len, wanted);
        assert_eq!(flow.position(identity), None);
    }
}

#[test]
fn credits_are_owed_when_a_message_is_consumed_and_not_when_it_arrives() {
    let mut flow = flow_with(&[10, 20]);
    assert_eq!(flow.debt.owed, 0);
    flow.consume(1);
    assert_eq!(flow.debt.owed, charge(20));
    flow.pass(300);
    assert_eq!((flow.debt.owed, flow.inbox.len()), (charge(20) + charge(300), 1));
}

#[test]
fn a_kept_letter_holds_its_credits_until_it_is_released() {
    let mut flow = flow_with(&[10, 20]);
    assert_eq!([flow.keep(0).len, flow.keep(0).len], [10, 20]);
    assert_eq!((flow.debt.kept, flow.debt.owed), (charge(10) + charge(20), 0));
    flow.debt.release(20);
    assert_eq!((flow.debt.kept, flow.debt.owed), (charge(10), charge(20)));
}

#[test]
fn every_arrival_is_counted_and_the_count_wraps() {
    let mut flow = Flow { received: u32::MAX, ..Flow::default() };
    flow.accept(parcel(Header::zeroed(), 0, Place::Remote));
    assert_eq!(flow.received, 0);
    flow.received = u32::MAX;
    flow.pass(0);
    assert_eq!(flow.received, 0);
}

#[test]
fn a_debt_joins_the_list_once_and_only_when_it_is_due() {
    let mut flow = Flow::default();
    let joins = [0; 4].map(|_| {
        flow.pass(1000);
        flow.becomes_due(4000)
    });
    assert_eq!(joins, [false, true, false, false]);
    flow.is_listed = false;
    assert!(flow.becomes_due(4000), "it left the list unpaid");
}
