//! The model's wire: what becomes of a posted request.

use std::ptr::{self, with_exposed_provenance_mut};
use std::slice;

use rand::Rng;

use super::state::{Posted, State};
use crate::device::{Access, Alarm, Completion, Keyed, Operation, Request};
use crate::errors::FLUSHED;

const REMOTE_ACCESS: u32 = 10;
const RETRIES_EXCEEDED: u32 = 12;
const EVENT_ACCESS: u32 = 3;

pub(super) fn is_read(posted: &Posted) -> bool {
    matches!(posted.request.operation, Operation::Read { .. })
}

impl State {
    pub(super) fn step(&mut self) -> bool {
        if self.busy.is_empty() {
            return false;
        }
        self.activity += 1;
        let number = self.busy[self.rng.random_range(0..self.busy.len())];
        let nth = self.pick(number);
        match self.execute(number, nth) {
            Ok(()) => self.report(number),
            Err(status) => self.fail(number, Some((nth, status))),
        }
        true
    }

    /// Nothing passes a write. Anything passes a read, unless it is fenced.
    fn pick(&mut self, number: u32) -> usize {
        let mut able = Vec::new();
        let sends = self.pairs[&number].sends.iter().enumerate();
        for (nth, posted) in sends.filter(|(_, posted)| !posted.is_done) {
            if posted.request.operation == (Operation::Read { fenced: true }) && !able.is_empty() {
                break;
            }
            able.push(nth);
            if !is_read(posted) {
                break;
            }
        }
        able[self.rng.random_range(0..able.len())]
    }

    /// Panics unless the request's own key covers its memory.
    pub(super) fn check_local(&self, host: usize, request: &Request) {
        if request.len > 0 && !request.inline {
            let access = self.access(host, request.local, request.len);
            let access = access.expect("a request's memory is not covered by its local key");
            let is_read = matches!(request.operation, Operation::Read { .. });
            assert!(!is_read || access != Access::RemoteRead, "a read lacks local write access");
        }
    }

    fn execute(&mut self, number: u32, nth: usize) -> Result<(), u32> {
        let pair = &self.pairs[&number];
        let (host, theirs) = (pair.host, pair.path.expect("it was checked when posted").number);
        let Posted { request, left, .. } = pair.sends[nth];
        self.check_local(host, &request);
        let len = request.len as usize;
        if left == len {
            let host = &mut self.hosts[host];
            host.executed += 1;
            if let Some((_, status)) = host.settings.failure.take_if(|due| host.executed > due.0) {
                return Err(status);
            }
        }
        let peer = self.pairs.get(&theirs).filter(|peer| !peer.has_failed);
        let peer = peer.ok_or(RETRIES_EXCEEDED)?;
        let back = peer.path.expect("a request went to a queue pair that is not ready to receive");
        assert_eq!(back.number, number, "the queue pairs are not connected to each other");
        let remote = Keyed { key: !request.remote.key, ..request.remote };
        let is_allowed = matches!(
            (request.operation, self.access(peer.host, remote, request.len)),
            (Operation::Write(_), Some(Access::RemoteWrite))
                | (_, Some(Access::RemoteReadWrite))
                | (Operation::Read { .. }, Some(Access::RemoteRead | Access::RemoteReadLocalWrite))
        );
        if !is_allowed {
            let alarm = Alarm { code: EVENT_ACCESS, queue_pair: Some(theirs) };
            self.hosts[peer.host].alarms.push_back(alarm);
            self.fail(theirs, None);
            return Err(REMOTE_ACCESS);
        }
        let from = if left == len && self.rng.random() { len / 2 } else { 0 };
        let posted = &mut self.pair(number).sends[nth];
        let [local, remote] = [request.local, request.remote]
            .map(|at| with_exposed_provenance_mut::<u8>(at.address as usize));
        (posted.left, posted.is_done) = (from, from == 0);
        let Operation::Write(immediate) = request.operation else {
            // SAFETY: live regions cover both sides, and allow this.
            unsafe { ptr::copy(remote.add(from), local.add(from), left - from) };
            return Ok(());
        };
        // SAFETY: a live region covers the target, and allows this.
        unsafe { ptr::copy(posted.bytes[from..].as_ptr(), remote.add(from), left - from) };
        if let (Some(immediate), 0) = (immediate, from) {
            let id = self.pair(theirs).receives.pop_front();
            let id = id.expect("a write with an immediate found no receive");
            self.complete(theirs, Completion { id, status: 0, immediate, len: request.len }, 0);
        }
        Ok(())
    }

    /// Requests complete in the order that they were posted.
    fn report(&mut self, number: u32) {
        while self.pair(number).sends.front().is_some_and(|posted| posted.is_done) {
            let pair = self.pair(number);
            let Some(Posted { request, bytes, .. }) = pair.sends.pop_front() else { break };
            if !request.inline && !bytes.is_empty() {
                let start = with_exposed_provenance_mut::<u8>(request.local.address as usize);
                // SAFETY: the poster keeps the memory until the request has completed.
                let now = unsafe { slice::from_raw_parts(start, bytes.len()) };
                assert!(now == bytes, "a write's memory was changed before it had completed");
            }
            pair.silent += 1;
            if request.signalled {
                let frees = std::mem::take(&mut pair.silent);
                self.complete(number, undefined(request.id, 0), frees);
            }
        }
        if self.pair(number).sends.is_empty() {
            self.busy.retain(|&busy| busy != number);
        }
    }

    /// Flushes a queue pair, receives first, so that the real status is not the first to be seen.
    pub(super) fn fail(&mut self, number: u32, culprit: Option<(usize, u32)>) {
        self.busy.retain(|&busy| busy != number);
        let pair = self.pair(number);
        pair.has_failed = true;
        let (receives, sends) =
            (std::mem::take(&mut pair.receives), std::mem::take(&mut pair.sends));
        receives.into_iter().for_each(|id| self.complete(number, undefined(id, FLUSHED), 0));
        for (nth, posted) in sends.into_iter().enumerate() {
            let status = culprit.filter(|culprit| culprit.0 == nth).map_or(FLUSHED, |it| it.1);
            self.complete(number, undefined(posted.request.id, status), 1);
        }
    }
}

/// A completion in which all else is rubbish.
fn undefined(id: u64, status: u32) -> Completion {
    Completion { id, status, immediate: 0xDEAD_BEEF, len: u32::MAX }
}
