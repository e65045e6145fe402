//! Allocations that touch, and a context that a kernel's fault has ruined.

use coll_core::device::{Device, Piece};
use coll_core::{Call, Collective, ErrorKind, Progress, TeamKey, Tuning};
use coll_cuda::model::Clock;
use coll_cuda::{Driver, Gate, abi};
use coll_tests::sim::{Conditions, Sim};

use crate::card::Card;
use crate::pattern;

const CLOCK: Clock = Clock { overhead: 1, kibibyte: 1 };

#[test]
fn pieces_of_allocations_that_touch_are_copied_but_none_past_the_last() {
    const PART: usize = 64 << 10;
    let (card, sent) = (Card::new(CLOCK), pattern(0, 4 * PART));
    let start = card.upload(&sent);
    let parts = [0, 1, 2, 3].map(|nth| start.wrapping_add(nth * PART));
    parts[1..].iter().for_each(|&part| card.model.split(part));
    let mut received = vec![0; 4 * PART];
    let into = received.as_mut_ptr();
    let piece = |at, len| Piece { from: start.wrapping_add(at), into: into.wrapping_add(at), len };
    // A layout has merged the last two pieces already.
    let pieces = [piece(0, PART), piece(PART, PART), piece(2 * PART, 2 * PART)];
    // SAFETY: the model checks its own end, and the other has room.
    let copy = |pieces: &[Piece]| unsafe { card.gpu.copy(&mut pieces.iter().copied()) };
    copy(&pieces).unwrap();
    card.free(parts[3]);
    let refused = copy(&[piece(2 * PART, PART + 1)]).unwrap_err();
    assert_eq!(refused.to_string(), "cuMemcpyAsync failed with CUDA_ERROR_INVALID_VALUE");
    assert!(received == sent);
}

#[test]
fn a_kernel_that_faults_before_a_collective_fails_that_on_every_rank() {
    let (card, mut sim) =
        (Card::new(CLOCK), Sim::new(2, Tuning::default(), Conditions::STARVED, 0));
    let (barrier, mut stream, mut word) = (Call::new(Collective::Barrier), 0, std::ptr::null_mut());
    // SAFETY: the places are writable, the stream lives for good, and a barrier has no buffers.
    let requests = unsafe {
        assert_eq!(card.model.cuStreamCreate(&mut stream, abi::STREAM_NON_BLOCKING), 0);
        assert_eq!(card.model.cuMemHostAlloc(&mut word, 8, 0), 0);
        word.cast::<u64>().write(0);
        // This stands for a kernel that is still running.
        let and = abi::STREAM_WAIT_VALUE_AND;
        assert_eq!(card.model.cuStreamWaitValue64_v2(stream, abi::unified(word), 1, and), 0);
        let gate = Gate::new(card.gpu, stream).unwrap();
        let plain = sim.engine(0).submit(TeamKey::WORLD, &barrier, || false).unwrap().unwrap();
        let gated = sim.engine(1).submit_triggered(TeamKey::WORLD, &barrier, gate.trigger());
        gate.enqueue().unwrap();
        [plain, gated.unwrap()]
    };
    let mut outcomes = || {
        sim.settle();
        [0, 1].map(|rank| sim.engine(rank).status(requests[rank]))
    };
    assert_eq!(outcomes(), [Ok(Progress::Started), Ok(Progress::Started)]);
    card.model.lose(card.gpu.context());
    for error in outcomes().map(Result::unwrap_err) {
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Aborted, Some(1)));
        let why = "earlier work on the device of rank 1 has failed: \
                   cuStreamQuery failed with CUDA_ERROR_ILLEGAL_ADDRESS";
        assert!(error.to_string().contains(why), "{error}");
    }
}
