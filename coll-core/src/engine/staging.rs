//! Jobs whose buffer lies in pieces. The executor sees each fragment as contiguous: in place if it
//! lies within one piece, and else packed in scratch memory.

use std::ops::Range;

use super::Engine;
use crate::backend::Backend;
use crate::memory::Stores;
use crate::pieces::{Checks, Scattered};
use crate::request::{Fragment, Job, RequestKey};
use crate::team::TeamKey;
use crate::{Call, Collective, Datatype, Layout, Result};

pub(crate) struct Staging {
    memory: Scattered,
    /// The part of it that the job moves.
    positions: Range<usize>,
    is_written: bool,
    /// The plan's own scratch memory comes first.
    scratch_from: usize,
}

/// Where a fragment's bytes are while it runs.
enum Stage {
    InPlace(*mut u8),
    Packed(*mut u8, Range<usize>),
}

impl Staging {
    fn stage(&self, job: &Job, fragment: &mut Fragment) -> Stage {
        let start = self.positions.start + job.prepared.cut.start(fragment.index);
        let positions = start..self.positions.end.min(start + job.prepared.cut.step());
        self.memory.in_one_piece(positions.clone()).map(Stage::InPlace).unwrap_or_else(|| {
            let scratch = fragment.scratch.as_mut().expect("a staged job asks for scratch");
            Stage::Packed(scratch.as_mut_ptr().wrapping_add(self.scratch_from), positions)
        })
    }

    /// The job as the executor is to see it for this fragment.
    #[inline(never)]
    pub(super) fn view(&self, job: &Job, fragment: &mut Fragment) -> Job {
        let (Stage::InPlace(bytes) | Stage::Packed(bytes, _)) = self.stage(job, fragment);
        Job { output: bytes.wrapping_sub(job.prepared.cut.start(fragment.index)), ..*job }
    }

    /// Before a fragment first runs.
    #[inline(never)]
    pub(super) fn pack(&self, job: &Job, fragment: &mut Fragment) {
        if let (false, Stage::Packed(bytes, positions)) =
            (self.is_written, self.stage(job, fragment))
        {
            // SAFETY: the submitter vouches for the pieces, and the scratch memory has room.
            unsafe { self.memory.pack(positions, bytes) };
        }
    }

    /// After a fragment has run to its end.
    #[inline(never)]
    pub(super) fn unpack(&self, job: &Job, fragment: &mut Fragment) {
        if let (true, Stage::Packed(bytes, positions)) =
            (self.is_written, self.stage(job, fragment))
        {
            // SAFETY: the submitter vouches for the pieces, and the plan has filled the scratch.
            unsafe { self.memory.unpack(positions, bytes) };
        }
    }
}

impl<B: Backend> Engine<B> {
    /// Starts a broadcast of the pieces of `buffer` that `layout`, in bytes, gives. It matches any
    /// broadcast of as many bytes, whatever layout that has.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit); or pieces that overlap away from the root.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit), with the pieces as the output.
    pub unsafe fn bcast_pieces(
        &mut self,
        team: TeamKey,
        buffer: *mut u8,
        layout: &Layout,
        root: usize,
    ) -> Result<Option<RequestKey>> {
        let is_written = self.teams[team.0].ledger.rank.index() != root;
        layout.check("the buffer's bytes", usize::MAX, is_written)?;
        let (memory, len) = (Scattered::new(buffer, layout), layout.total());
        let whole = memory.in_one_piece(0..len);
        let call = Call::new(Collective::Bcast).elements(len, Datatype::U8).root(root);
        // SAFETY: a broadcast has no parts.
        let job = unsafe { self.job(team, &call.output(whole.unwrap_or(buffer))) }?;
        if whole.is_some() {
            return self.start(&job, || false);
        }
        let request = self.enqueue_scattered(job, memory, 0..len, is_written);
        self.flush();
        Ok(Some(request))
    }

    /// Enqueues a job that works in place on one block: these positions of `memory`.
    pub(super) fn enqueue_scattered(
        &mut self,
        mut job: Job,
        memory: Scattered,
        positions: Range<usize>,
        is_written: bool,
    ) -> RequestKey {
        if let Some(output) = memory.in_one_piece(positions.clone()) {
            return self.enqueue(&Job { output, ..job }, None);
        }
        let scratch_from = job.prepared.scratch;
        job.prepared.scratch += job.prepared.cut.step().min(positions.len());
        job.prepared.stores = Stores::Cached;
        let request = self.insert(&job);
        let staging = Staging { memory, positions, is_written, scratch_from };
        self.requests[request.0].staging = Some(Box::new(staging));
        self.line_up(request);
        request
    }
}
