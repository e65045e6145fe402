//! The kernel's copy, which no measurement may pick on the machine that runs the tests.

use coll_core::{Call, Collective, Datatype, Engine, Progress, TeamKey, VectorLevel};

use crate::policy::Policy;
use crate::{Caches, Flavour, Geometry, Host, Segment, SharedMemory};

fn engines() -> [Engine<SharedMemory>; 2] {
    let geometry = Geometry::new(2);
    let host = Host::new(geometry, Flavour::Native).unwrap();
    let address = host.address();
    let (first, _acceptor) = host.serve().unwrap();
    let second = Segment::attach(&address, geometry, Flavour::Native).unwrap();
    [(0, first), (1, second)].map(|(rank, segment)| {
        // SAFETY: each rank of this new segment is used once.
        let mut backend = unsafe { SharedMemory::new(segment, rank) }.unwrap();
        backend.peers[0].policies[1] = Policy::of_a_fast_kernel();
        let tuning = geometry.tuning(Caches::COMMON, false);
        Engine::new(backend, rank, 2, tuning, VectorLevel::best())
    })
}

/// Broadcasts and checks so many words. Says whether the root lent any to the kernel.
fn bcast(ranks: &mut [Engine<SharedMemory>; 2], words: u32) -> bool {
    let mut buffers = [Vec::from_iter(0..words), vec![0; words as usize]];
    let call = Call::new(Collective::Bcast).elements(words as usize, Datatype::U32);
    let mut start = |rank: usize| {
        let call = call.output(buffers[rank].as_mut_ptr().cast());
        // SAFETY: the buffer has the call's length, and is untouched until the call has ended.
        let request = unsafe { ranks[rank].submit(TeamKey::WORLD, &call, || false) }.unwrap();
        (request, ranks[rank].backend().outflows > 0)
    };
    let [(sending, is_lent), (receiving, _)] = [start(0), start(1)];
    let mut has_ended = || {
        ranks.iter_mut().for_each(|rank| _ = rank.progress());
        let mut requests = ranks.iter_mut().zip([sending, receiving]);
        requests
            .all(|(rank, it)| it.is_none_or(|it| rank.status(it).unwrap() == Progress::Complete))
    };
    assert!((0..1_000_000).any(|_| has_ended()));
    assert!(buffers[1].iter().copied().eq(0..words));
    is_lent
}

#[test]
fn the_kernel_copies_long_calls_wherever_the_system_allows_that() {
    let mut ranks = engines();
    let (word, mut copy) = (7_u8, 0);
    let identity = &ranks[0].backend().sleeper.segment.bell(0).identity;
    // SAFETY: there is room for the byte.
    let is_allowed =
        unsafe { identity.read((&raw const word).expose_provenance() as u64, &raw mut copy, 1) };
    assert!(!bcast(&mut ranks, 100_000));
    assert!(bcast(&mut ranks, 1_000_003));
    assert_eq!(bcast(&mut ranks, 1_000_003), is_allowed);
}

#[test]
fn what_the_kernel_read_from_another_process_is_sent_again_and_it_is_not_asked_twice() {
    let mut ranks = engines();
    **ranks[0].backend().zero_copy.proof.as_mut().unwrap() ^= 1;
    assert!(bcast(&mut ranks, 1_000_003));
    assert!(ranks[0].backend().zero_copy.is_kernel_refused);
    assert!(!bcast(&mut ranks, 1_000_003));
}
