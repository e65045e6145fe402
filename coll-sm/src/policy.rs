//! How a rank writes its messages to one peer: into which slot, and with which stores.
//!
//! A way that is cheap for the writer may be dear for the reader, as streaming is. So now and then
//! a *trial* sends two messages in each way, as *probes*. The writer times its copy, the reader
//! times reading it and answers in the channel, and their sum is what the way costs.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use coll_core::memory::{Choice, Stores};

/// The candidates for a slot that another core has read last, and for one that this core has. The first
/// wins near ties, and on AMD's processors the string instruction does worse than its probes show.
const COLD: [Stores; 4] = [Stores::Cached, Stores::Strings, Stores::Prefetched, Stores::Streaming];
const WARM: [Stores; 3] = [Stores::Cached, Stores::Strings, Stores::Prefetched];
/// The ways are numbered: first the cold ones, then the warm ones, and last the kernel's copy.
const KERNEL: usize = COLD.len() + WARM.len();
const WAYS: usize = KERNEL + 1;
/// A trial goes through them twice and takes the better times, since its first probes find cold code.
const PROBES: usize = 2 * WAYS;

/// Latency decides for a short message and throughput for a long one, so each has its own policy.
/// This is where they part, and the most of a message that a probe times.
pub(crate) const LONG: usize = 16 << 10;
/// The messages between two trials: as a rule, and where the latest one asked for a change.
const PERIOD: u32 = 1500;
const SOON: u32 = 16;
/// The messages between two looks for the reader's answers.
const LOOK_AFTER: u32 = 4;
/// An answer from a reader that could not do what the probe asked.
pub(crate) const IMPOSSIBLE: u16 = u16::MAX;

/// The reader's times for one policy's probes, each 0 until it is known. They order nothing.
pub(crate) type Answers = [AtomicU16; PROBES];

/// A way to send that is being timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Probe(usize);

impl Probe {
    pub(crate) fn numbered(number: usize) -> Option<Self> {
        (number < PROBES).then_some(Self(number))
    }

    pub(crate) fn number(self) -> usize {
        self.0
    }

    pub(crate) fn is_warm(self) -> bool {
        (COLD.len()..KERNEL).contains(&(self.0 % WAYS))
    }

    /// The reader is to time the kernel's copy from the writer's process.
    pub(crate) fn is_kernel(self) -> bool {
        self.0 % WAYS == KERNEL
    }

    pub(crate) fn stores(self) -> Option<Stores> {
        COLD.iter().chain(&WARM).nth(self.0 % WAYS).copied()
    }
}

#[derive(Clone, Copy)]
enum State {
    /// For so many more messages.
    Resting(u32),
    Probing(Probe),
    /// For the reader's answers, which get a look after so many more messages.
    Waiting(u32),
}

/// For the short messages to one peer, or for the long ones.
pub(crate) struct Policy {
    state: State,
    /// The bytes that each of the trial's probes times.
    probed: usize,
    /// The writer's times for the probes that were sent.
    written: [Option<u32>; PROBES],
    cold: Choice,
    warm: Choice,
    /// Between handing back and not.
    slots: Choice,
    /// Between two copies and the kernel's one.
    copies: Choice,
    /// How many warm slots can be written in the time of a cold one.
    fan_out: u32,
    /// The latest trial is to be confirmed soon.
    hurries: bool,
}

impl Default for Policy {
    fn default() -> Self {
        let [cold, warm, slots, copies] = [Choice::default(); 4];
        let (state, written) = (State::Resting(SOON), [None; PROBES]);
        Self { state, probed: LONG, written, cold, warm, slots, copies, fan_out: 1, hurries: false }
    }
}

impl Policy {
    #[inline]
    pub(crate) fn hands_back(&self) -> bool {
        self.slots.current() == 0
    }

    /// Whether a long message that flows one way is left for its reader to copy through the kernel.
    #[inline]
    pub(crate) fn uses_kernel(&self) -> bool {
        self.copies.current() == 1 && !matches!(self.state, State::Probing(_))
    }

    /// Whether so many readers should each get a slot that can change hands, and not share one.
    /// In a trial they do, since nothing else would show what that costs.
    #[inline]
    pub(crate) fn copies_for_each(&self, readers: u16) -> bool {
        matches!(self.state, State::Probing(_))
            || (self.hands_back() && u32::from(readers) <= self.fan_out)
    }

    #[inline]
    pub(crate) fn stores(&self, is_warm: bool) -> Stores {
        if is_warm { WARM[self.warm.current()] } else { COLD[self.cold.current()] }
    }

    /// The probe that a message of `len` bytes is to be, if any, with the bytes to time. Either
    /// [`sent`](Self::sent) or [`probed`](Self::probed) follows, unless the message is refused.
    #[inline]
    pub(crate) fn probe(&mut self, len: usize) -> Option<(Probe, usize)> {
        let State::Probing(probe) = self.state else { return None };
        self.probed = self.probed.min(len);
        Some((probe, self.probed))
    }

    /// After a probe has been written at this pace, or without one, has been left out.
    #[cold]
    pub(crate) fn probed(&mut self, probe: Probe, pace: Option<u32>, answers: &Answers) {
        answers[probe.0].store(0, Relaxed);
        self.written[probe.0] = pace;
        self.state = Probe::numbered(probe.0 + 1).map_or(State::Waiting(1), State::Probing);
    }

    /// After any other message.
    #[inline]
    pub(crate) fn sent(&mut self, answers: &Answers) {
        match &mut self.state {
            State::Resting(0) => (self.state, self.probed) = (State::Probing(Probe(0)), LONG),
            State::Waiting(0) => self.judge(answers),
            State::Resting(left) | State::Waiting(left) => *left -= 1,
            State::Probing(_) => {}
        }
    }

    #[cold]
    fn judge(&mut self, answers: &Answers) {
        let read = answers.each_ref().map(|answer| answer.load(Relaxed));
        if self.written.iter().zip(read).any(|(written, read)| written.is_some() && read == 0) {
            self.state = State::Waiting(LOOK_AFTER);
            return;
        }
        let least = |way: usize, time: &dyn Fn(usize, u32) -> u32| {
            [way, WAYS + way]
                .into_iter()
                .filter_map(|nth| Some(time(nth, self.written[nth]?)))
                .min()
        };
        let writes: [_; WAYS] = std::array::from_fn(|way| least(way, &|_, written| written));
        let reads: [_; WAYS] = std::array::from_fn(|way| least(way, &|nth, _| read[nth].into()));
        let costs: [_; WAYS] = std::array::from_fn(|way| Some(writes[way]? + reads[way]?));
        // Cold slots serve data that flow one way, where the slower end sets the pace.
        let paces: [_; COLD.len()] =
            std::array::from_fn(|way| Some(costs[way]? + writes[way].max(reads[way])?));
        self.cold.judge(&paces);
        self.warm.judge(&costs[COLD.len()..KERNEL]);
        let (cold, warm) = (self.cold.current(), COLD.len() + self.warm.current());
        self.slots.judge(&[costs[warm], costs[cold]]);
        // Where data flow one way, the two ends copy at the same time.
        let kernel =
            reads[KERNEL].map(|read| if read < IMPOSSIBLE.into() { read } else { u32::MAX });
        self.copies.judge(&[writes[cold].max(reads[cold]), kernel]);
        self.fan_out = writes[cold].zip(writes[warm]).map_or(1, |(cold, warm)| cold / warm);
        let choices = [self.cold, self.warm, self.slots, self.copies];
        // Noise alone can keep close rivals unsettled, so only a great gain is worth hurrying twice.
        let least =
            costs[..KERNEL].iter().flatten().min().map_or(0, |least| least.saturating_mul(5) / 4);
        let in_use = costs[warm].filter(|_| self.hands_back()).or(costs[cold]);
        self.hurries =
            !choices.iter().all(|it| it.is_settled()) && (!self.hurries || in_use > Some(least));
        self.state = State::Resting(if self.hurries { SOON } else { PERIOD });
    }
}

#[cfg(test)]
mod tests;
