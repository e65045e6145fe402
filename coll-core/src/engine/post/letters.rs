//! Writing letters, and reading them in the order in which they were written.

use std::ptr;

use bytemuck::Pod;

use super::lanes::Chore;
use crate::backend::Backend;
use crate::buffers::Buffer;
use crate::credit::charge;
use crate::engine::Engine;
use crate::fingerprint::Fingerprint;
use crate::flow::{Identity, Parcel};
use crate::post::{EAGER_BYTES, Errand, Pair, PairKey, Receipt, Role, SENDER, Then, Unmatched};
use crate::request::RequestKey;
use crate::team::{Rank, TeamKey};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A message, with its tag.
    Whole,
    /// A message's length and the number of its offer, with its tag.
    Announcement,
    /// The number of an offer whose receiver is ready.
    Go,
    /// A batch of a get.
    Get,
    /// A batch of a put, with the number of its offer.
    Put,
    /// A batch of a put, with its bytes.
    WholePut,
    /// The number of a put, of which a batch is in place.
    Written,
}

impl Kind {
    const ALL: [Self; 7] = {
        use Kind::*;
        [Whole, Announcement, Go, Get, Put, WholePut, Written]
    };
}

/// What is left to read of a letter.
pub(super) struct Reader {
    pub(super) data: *const u8,
    pub(super) len: usize,
}

impl Reader {
    pub(super) fn read<T: Pod>(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(size_of::<T>())?;
        // SAFETY: the letter has that many bytes more, which its writer has initialised.
        let value = unsafe { self.data.cast::<T>().read_unaligned() };
        self.data = self.data.wrapping_add(size_of::<T>());
        Some(value)
    }
}

impl<B: Backend> Engine<B> {
    /// The most bytes of the user's that a letter on this lane carries.
    #[inline]
    pub(super) fn eager_bytes(&self, lane: TeamKey) -> usize {
        self.teams[lane.0].tuning.fragment_bytes.min(EAGER_BYTES)
    }

    /// Starts sending a letter, whose payload must stay as it is until that has ended.
    #[inline]
    pub(super) fn mail(
        &mut self,
        lane: TeamKey,
        (kind, tag): (Kind, u32),
        payload: (*mut u8, usize),
    ) -> Result<Option<RequestKey>> {
        self.check_poison(lane)?;
        let job = self.lane_job(lane, Chore::Send, Fingerprint::letter(kind as u8, tag), payload);
        match self.teams[lane.0].is_idle() {
            true => self.run_eagerly(&job, || false),
            false => Ok(Some(self.enqueue(&job, None))),
        }
    }

    /// A buffer that starts with `words`, and has room for `more` bytes.
    pub(super) fn write_words(&mut self, words: &[u64], more: usize) -> Buffer {
        let mut buffer = self.links.buffers.take(size_of_val(words) + more);
        // SAFETY: the buffer has room, and is aligned.
        unsafe { ptr::copy(words.as_ptr(), buffer.as_mut_ptr().cast(), words.len()) };
        buffer
    }

    /// Sends a letter of the engine's own.
    pub(super) fn mail_words(&mut self, pair: PairKey, heading: (Kind, u32), words: &[u64]) {
        let buffer = self.write_words(words, 0);
        self.mail_buffer(pair, heading, (buffer, size_of_val(words)));
    }

    pub(super) fn mail_buffer(
        &mut self,
        pair: PairKey,
        heading: (Kind, u32),
        (mut buffer, len): (Buffer, usize),
    ) {
        let lane = self.lane(pair, Role::LettersOut);
        let started = self.mail(lane, heading, (buffer.as_mut_ptr(), len));
        let (buffer, charge) = (Some(buffer), charge(len));
        self.follow(started, Errand { pair, buffer, charge, then: Then::Nothing });
    }

    /// Reads the letters whose turn it is, if `key` is a lane that brings any. A receive on the
    /// stack may be `wanted`, and is taken if its message is among them.
    #[inline]
    pub(in crate::engine) fn read_letters(&mut self, key: TeamKey, wanted: &mut Option<&Receipt>) {
        let lane = self.teams[key.0].lane.filter(|lane| lane.role == Role::LettersIn);
        let Some(pair) = lane.map(|lane| lane.pair) else { return };
        while let lane = &mut self.teams[key.0]
            && lane.is_idle()
        {
            let fetched = &mut self.post.pairs[pair.0].fetched;
            let seq = fetched.unwrap_or(lane.ledger.next_seq());
            let flow = lane.flows.entry(SENDER);
            let Some(position) = flow.position(Identity { seq, fragment: 0, step: 0 }) else {
                return;
            };
            let Parcel { fingerprint, len, .. } = flow.inbox[position];
            let Ok(data) = flow.inbox[position].data() else {
                *fetched = Some(seq);
                self.fetch_letter(pair, key, fingerprint, len);
                continue;
            };
            let parcel = flow.keep(position);
            if fetched.take().is_none() {
                lane.ledger.record(fingerprint);
            }
            match fingerprint.heading() {
                (kind, tag) if kind == Kind::Whole as usize => {
                    self.match_message(pair, tag, Unmatched::Whole(parcel), wanted);
                }
                (kind, tag) => {
                    if self.open_letter(pair, (kind, tag), Reader { data, len }).is_none() {
                        self.refuse_letter(pair);
                    }
                    self.finish_letter(pair, parcel);
                }
            }
        }
    }

    #[inline(never)]
    fn fetch_letter(&mut self, pair: PairKey, lane: TeamKey, fingerprint: Fingerprint, len: usize) {
        let job = self.lane_job(lane, Chore::Fetch, fingerprint, (ptr::null_mut(), len));
        let started = Ok(Some(self.enqueue(&job, None)));
        self.follow(started, Errand { pair, buffer: None, charge: 0, then: Then::Read });
    }

    /// Gives `None` if the letter makes no sense.
    #[inline(never)]
    fn open_letter(
        &mut self,
        pair: PairKey,
        (kind, tag): (usize, u32),
        mut letter: Reader,
    ) -> Option<()> {
        match *Kind::ALL.get(kind)? {
            Kind::Whole => None,
            Kind::Announcement => {
                let [len, offer] = letter.read::<[u64; 2]>()?;
                let message = Unmatched::Announced { len: len.try_into().ok()?, offer };
                self.match_message(pair, tag, message, &mut None);
                Some(())
            }
            Kind::Go => self.go(pair, letter.read()?),
            Kind::Written => {
                let put = RequestKey(letter.read::<u64>()?.try_into().ok()?);
                let access = self.post.pairs[pair.0].accesses.get(&put)?;
                (access.is_put && access.outstanding > 0).then(|| self.end_batch(pair, put))
            }
            kind @ (Kind::Get | Kind::Put | Kind::WholePut) => self.serve(pair, kind, letter),
        }
    }

    #[cold]
    fn refuse_letter(&mut self, pair: PairKey) {
        let Pair { team, peer, .. } = self.post.pairs[pair.0];
        let id = self.teams[team.0].ledger.id;
        let why = format!("rank {peer} sent a message that makes no sense in team {id}");
        self.fail(team, Error::new(ErrorKind::Transport, why));
    }

    /// Frees a letter, and makes its window credits owed.
    #[inline]
    pub(super) fn finish_letter(&mut self, pair: PairKey, parcel: Parcel) {
        let (pair, len) = (&mut self.post.pairs[pair.0], parcel.len);
        parcel.discard(pair.link, &mut self.links.backend, &mut self.links.buffers);
        let Some(key) = pair.lane(Role::LettersIn) else {
            pair.queued -= charge(len);
            return;
        };
        let lane = &mut self.teams[key.0];
        let flow = lane.flows.entry(SENDER);
        flow.debt.release(len);
        if flow.becomes_due(lane.window) {
            self.links.due.push((key, Rank::new(SENDER)));
        }
    }
}
