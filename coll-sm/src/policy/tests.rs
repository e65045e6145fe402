//! The policy against made-up processors.

use Stores::*;

use super::*;

/// What the writer and the reader pay for a probe.
type Processor = fn(Probe) -> (u32, u16);

/// Sends so many messages, and gives the number that were probes.
fn send(policy: &mut Policy, messages: usize, processor: Processor) -> usize {
    let answers = Answers::default();
    let mut probes = 0;
    for _ in 0..messages {
        let Some((probe, _)) = policy.probe(LONG) else {
            policy.sent(&answers);
            continue;
        };
        let (written, read) = processor(probe);
        policy.probed(probe, Some(written), &answers);
        answers[probe.number()].store(read, Relaxed);
        probes += 1;
    }
    probes
}

fn settled_on(processor: Processor) -> Policy {
    let mut policy = Policy::default();
    send(&mut policy, 1000, processor);
    policy
}

/// Taking lines from another core is dear, and streaming moves that cost to the reader.
fn warm_slots_pay(probe: Probe) -> (u32, u16) {
    match (probe.is_warm(), probe.stores()) {
        (_, None) => (1000, 5000),
        (true, Some(Cached)) => (200, 500),
        (true, _) => (300, 500),
        (false, Some(Streaming)) => (400, 1500),
        (false, Some(Prefetched)) => (800, 500),
        (false, _) => (1000, 500),
    }
}

fn streaming_pays(probe: Probe) -> (u32, u16) {
    if probe.stores() == Some(Streaming) { (400, 600) } else { (1000, 2000) }
}

#[test]
fn stores_are_picked_by_what_both_ends_pay() {
    let policy = settled_on(warm_slots_pay);
    assert_eq!([policy.stores(false), policy.stores(true)], [Prefetched, Cached]);
    assert!(policy.hands_back() && !policy.uses_kernel());
}

#[test]
fn readers_get_a_slot_each_while_that_is_cheaper_than_one_cold_slot() {
    let policy = settled_on(warm_slots_pay);
    assert_eq!([4, 5].map(|readers| policy.copies_for_each(readers)), [true, false]);
}

#[test]
fn the_choice_follows_a_processor_that_changes() {
    let mut policy = settled_on(streaming_pays);
    assert!(!policy.hands_back() && policy.stores(false) == Streaming);
    send(&mut policy, 3000, warm_slots_pay);
    assert!(policy.hands_back() && policy.stores(false) == Prefetched);
}

#[test]
fn the_kernel_copies_only_if_it_can_and_beats_the_slower_end() {
    let cases: [(Processor, bool); 3] = [
        (|probe| (1000, if probe.is_kernel() { 700 } else { 500 }), true),
        (|probe| (1000, if probe.is_kernel() { 1200 } else { 500 }), false),
        (|probe| (90_000, if probe.is_kernel() { IMPOSSIBLE } else { 500 }), false),
    ];
    for (processor, uses_kernel) in cases {
        assert_eq!(settled_on(processor).uses_kernel(), uses_kernel);
    }
}

#[test]
fn few_messages_are_probes() {
    let probes = send(&mut settled_on(warm_slots_pay), 100_000, warm_slots_pay);
    assert!((800..1500).contains(&probes), "{probes}");
}

#[test]
fn a_reader_that_does_not_answer_gets_no_second_trial() {
    let mut policy = Policy::default();
    assert_eq!(send(&mut policy, 5000, |_| (100, 0)), PROBES);
    assert_eq!(policy.stores(false), COLD[0]);
}

impl Policy {
    /// As on a machine where the kernel's copy is the faster one.
    #[cfg(all(target_os = "linux", not(miri)))]
    pub(crate) fn of_a_fast_kernel() -> Self {
        settled_on(|probe| (1000, if probe.is_kernel() { 100 } else { 500 }))
    }
}
