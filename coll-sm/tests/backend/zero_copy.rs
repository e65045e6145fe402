//! Payloads in the arena, which the receiver copies from the sender's own block.

use coll_core::backend::{Event, Outgoing, Place, Posted, Tag, Ticket, Work};
use coll_core::{Backend, Link, Progress};
use coll_sm::{Block, Flavour, SharedMemory};

use crate::backends;
use crate::links::LARGE;

const TICKET: Ticket = Ticket::new(Tag(5), false);

fn pair() -> (SharedMemory, SharedMemory, Block) {
    let [mut sender, receiver] = backends(2, 2, Flavour::Native).try_into().ok().unwrap();
    let block = sender.arena().unwrap().allocate(2 * LARGE).unwrap().unwrap();
    (sender, receiver, block)
}

fn fill(block: &Block, byte: u8) {
    // SAFETY: that is the block's second half, and there is one thread.
    unsafe { block.start().add(LARGE).write_bytes(byte, LARGE) };
}

fn post(sender: &mut SharedMemory, block: &Block) -> Posted {
    let (header, data) = (bytemuck::Zeroable::zeroed(), block.start().wrapping_add(LARGE));
    let ticket = Some(TICKET);
    // SAFETY: each test keeps its block to the end.
    unsafe { sender.post(&Outgoing::new(Link(1), header, data, LARGE, ticket)) }
}

fn descriptor(receiver: &mut SharedMemory) -> u64 {
    match receiver.poll() {
        Some(Event::Arrived(message)) if matches!(message.place, Place::Remote) => message.token,
        other => panic!("{other:?}"),
    }
}

fn fetch(receiver: &mut SharedMemory, token: u64) -> (Posted, Vec<u8>) {
    let mut bytes = vec![0; LARGE];
    // SAFETY: there is room, and this backend has finished with it when it returns.
    (unsafe { receiver.fetch(Link(0), token, bytes.as_mut_ptr(), TICKET) }, bytes)
}

fn report(at: &mut SharedMemory) -> Option<(Work, bool)> {
    at.progress();
    let Event::Finished { work, delivered, .. } = at.poll()? else { panic!("it is no report") };
    Some((work, delivered))
}

#[test]
fn a_zero_copy_send_is_read_where_it_lies_and_ends_when_it_is_fetched_or_released() {
    let (mut sender, mut receiver, block) = pair();
    for round in 0..200 {
        assert_eq!(post(&mut sender, &block), Posted::Lent);
        fill(&block, round);
        let (token, is_fetched) = (descriptor(&mut receiver), round % 3 > 0);
        assert_eq!(report(&mut sender), None);
        match is_fetched {
            true => assert!(fetch(&mut receiver, token) == (Posted::Complete, vec![round; LARGE])),
            false => receiver.release(Link(0), token),
        }
        assert_eq!(report(&mut sender), Some((Work::Loan, is_fetched)));
    }
    assert_eq!(sender.progress(), Progress::Complete);
}

#[test]
fn a_cancelled_zero_copy_send_is_not_delivered_even_if_the_block_is_sent_again() {
    let (mut sender, mut receiver, block) = pair();
    assert_eq!(post(&mut sender, &block), Posted::Lent);
    sender.cancel(TICKET.tag);
    assert_eq!(report(&mut sender), Some((Work::Loan, false)));
    fill(&block, 2);
    assert_eq!(post(&mut sender, &block), Posted::Lent);
    let [stale, fresh] = [(); 2].map(|()| descriptor(&mut receiver));
    assert_eq!(fetch(&mut receiver, stale).0, Posted::Started);
    assert_eq!(report(&mut receiver), Some((Work::Fetch, false)));
    assert_eq!(report(&mut sender), None);
    assert!(fetch(&mut receiver, fresh) == (Posted::Complete, vec![2; LARGE]));
    assert_eq!(report(&mut sender), Some((Work::Loan, true)));
}

#[test]
fn the_pool_serves_while_every_zero_copy_send_is_out_and_a_closed_link_ends_them_all() {
    let (mut sender, _receiver, block) = pair();
    assert!((0..64).all(|_| post(&mut sender, &block) == Posted::Lent));
    assert_eq!(post(&mut sender, &block), Posted::Complete);
    sender.close(Link(1));
    assert!((0..64).all(|_| report(&mut sender) == Some((Work::Loan, false))));
}
