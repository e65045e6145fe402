//! Get and put by messages: the origin's half.

use bytemuck::{Pod, Zeroable};

use super::letters::Kind;
use crate::backend::Backend;
use crate::engine::Engine;
use crate::pieces::{Checks, Scattered};
use crate::post::{Accessing, Leg, LegKey, Offer, PairKey, Purpose, Role, Then};
use crate::request::RequestKey;
use crate::team::TeamKey;
use crate::{Error, ErrorKind, Layout, Result};

/// A get or a put. Both layouts are [in bytes](Layout::in_bytes), and have equal totals.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    /// The rank that has exposed the memory, which may be this one.
    pub target: usize,
    /// The id that it gave to [`Engine::expose`].
    pub exposure: u64,
    /// The pieces of that memory.
    pub remote: &'a Layout,
    /// Where the offsets of `local` count from. A put only reads it.
    pub buffer: *mut u8,
    /// The pieces of this rank's buffer.
    pub local: &'a Layout,
}

/// What a put does to an aligned `u64` of the exposed memory, once all its bytes are in place. It
/// is atomic, with release ordering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PutSignal {
    /// Where the word is, in bytes.
    pub offset: usize,
    /// What it becomes, or grows by.
    pub value: u64,
    /// Whether `value` is added, wrapping, and not stored.
    pub adds: bool,
}

/// How the letter of a batch begins. Its layout follows, and then any bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Head {
    pub(super) order: u64,
    pub(super) offer: u64,
    pub(super) exposure: u64,
    /// That of the whole access, so that no batch is served if any lies outside.
    pub(super) extent: u64,
    /// 0 for none, 1 to store and 2 to add; then the offset and the value.
    pub(super) signal: [u64; 3],
    pub(super) layout_words: u64,
}

const HEAD_WORDS: usize = size_of::<Head>() / size_of::<u64>();

impl Accessing {
    pub(super) fn extent(&self) -> usize {
        let signal_end = |signal: PutSignal| signal.offset.saturating_add(size_of::<u64>());
        self.remote.extent().max(self.signal.map_or(0, signal_end))
    }
}

impl<B: Backend> Engine<B> {
    /// Starts copying from memory that a rank has exposed. Gives `None` if that is already
    /// complete, and otherwise its request. Accesses that are unfinished together have no order.
    ///
    /// An access that the target finds to be outside its memory writes nothing, and poisons the
    /// team with a [`Mismatch`](ErrorKind::Mismatch).
    ///
    /// # Errors
    /// A rank outside the team, totals that differ, or pieces that overlap where they are written;
    /// or what has poisoned the team.
    ///
    /// # Safety
    /// The local pieces must stay writable, and nothing else may touch them, until the get is
    /// complete or has failed, or the engine is dropped.
    pub unsafe fn get(&mut self, team: TeamKey, access: &Access) -> Result<Option<RequestKey>> {
        self.access(team, access, false, None)
    }

    /// Starts copying to memory that a rank has exposed, as [`get`](Self::get) does from it. A put
    /// is complete once its bytes, and then its signal, are in place at the target.
    ///
    /// # Errors
    /// As for `get`; or a signal whose offset is no multiple of 8.
    ///
    /// # Safety
    /// The local pieces must stay readable, and unwritten, until the put is complete or has failed,
    /// or the engine is dropped.
    pub unsafe fn put(
        &mut self,
        team: TeamKey,
        access: &Access,
        signal: Option<PutSignal>,
    ) -> Result<Option<RequestKey>> {
        self.access(team, access, true, signal)
    }

    fn access(
        &mut self,
        team: TeamKey,
        &Access { target, exposure, remote, buffer, local }: &Access,
        is_put: bool,
        signal: Option<PutSignal>,
    ) -> Result<Option<RequestKey>> {
        let (len, theirs) = (local.total(), remote.total());
        let invalid = |why| Err(Error::new(ErrorKind::InvalidArgument, why));
        if len != theirs {
            return invalid(format!("the local layout has {len} bytes, but the remote {theirs}"));
        }
        if let Some(offset) = signal.map(|signal| signal.offset).filter(|at| at % 8 != 0) {
            return invalid(format!("the signal is at byte {offset}, which is no multiple of 8"));
        }
        local.check("the local buffer's bytes", usize::MAX, !is_put)?;
        remote.check("the window's bytes", usize::MAX, is_put)?;
        let pair = self.checked_pair(team, "`target`", target)?;
        let (remote, local) = (remote.clone(), Scattered::new(buffer, local));
        let access =
            Accessing { is_put, exposure, remote, local, signal, next: Some(0), outstanding: 0 };
        if len == 0 && signal.is_none() {
            return Ok(None);
        } else if self.is_self(pair) {
            return self.serve_self(pair, &access).map(|()| None);
        }
        let purpose = if is_put { Purpose::Put { len } } else { Purpose::Get { len } };
        let order = self.open_leg(None, Leg { pair, purpose, is_moving: true }).order;
        self.post.pairs[pair.0].accesses.insert(order, access);
        self.post.pairs[pair.0].backlog.push_back(order);
        self.issue(pair);
        self.conclude(team, Some(order))
    }

    /// Issues batches, oldest access first, up to the limit.
    pub(super) fn issue(&mut self, key: PairKey) {
        let lane = self.lane(key, Role::LettersOut);
        // Half of a letter for the pieces, and half for a put's bytes.
        let half = self.eager_bytes(lane) / 2;
        while let pair = &mut self.post.pairs[key.0]
            && pair.outstanding < self.tuning.depth
            && let Some(&order) = pair.backlog.front()
        {
            let access = pair.accesses.get_mut(&order).expect("the backlog is unfinished");
            let start = access.next.expect("the backlog has batches");
            let mut words = vec![0; HEAD_WORDS];
            let end =
                access.remote.describe(start, (half / size_of::<[u64; 2]>()).max(1), &mut words);
            let is_last = end == access.remote.total();
            let signal = access.signal.filter(|_| is_last);
            if signal.is_some() && access.outstanding > 0 {
                break;
            }
            access.next = (!is_last).then_some(end);
            access.outstanding += 1;
            pair.outstanding += 1;
            if is_last {
                pair.backlog.pop_front();
            }
            let mut head = Head {
                order: order.0 as u64,
                offer: 0,
                exposure: access.exposure,
                extent: access.extent() as u64,
                signal: signal.map_or([0; 3], |signal| {
                    [1 + u64::from(signal.adds), signal.offset as u64, signal.value]
                }),
                layout_words: (words.len() - HEAD_WORDS) as u64,
            };
            let (memory, positions) = (access.local.clone(), start..end);
            let (kind, carried) = if !access.is_put {
                self.transfer((key, Role::BulkIn), memory.clone(), positions, Then::Batch(order));
                (Kind::Get, 0)
            } else if positions.len() > half {
                let (memory, leg) = (memory.clone(), LegKey::first(order));
                head.offer = self.offer(key, Offer { memory, positions, leg, is_message: false });
                (Kind::Put, 0)
            } else {
                (Kind::WholePut, positions.len())
            };
            words[..HEAD_WORDS].copy_from_slice(bytemuck::cast_slice(&[head]));
            let (mut buffer, written) = (self.write_words(&words, carried), size_of_val(&*words));
            // SAFETY: the origin vouches for the pieces, and the buffer has room after the words.
            unsafe { memory.pack(start..start + carried, buffer.as_mut_ptr().add(written)) };
            self.mail_buffer(key, (kind, 0), (buffer, written + carried));
        }
    }

    pub(super) fn end_batch(&mut self, key: PairKey, order: RequestKey) {
        let pair = &mut self.post.pairs[key.0];
        let access = pair.accesses.get_mut(&order).expect("an access outlives its batches");
        access.outstanding -= 1;
        pair.outstanding -= 1;
        if access.outstanding == 0 && access.next.is_none() {
            pair.accesses.remove(&order);
            self.end_leg(LegKey::first(order));
        }
        self.issue(key);
    }
}
