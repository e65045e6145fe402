//! Learning of a request's end, and letting go of it.

use super::Engine;
use crate::backend::{Backend, Progress};
use crate::endpoint::Spin;
use crate::id::RequestKey;
use crate::{Result, Watcher};

impl<B: Backend> Engine<B> {
    /// To be called before a call that is left running. One that is waited for needs no check,
    /// since a thread has only one of those.
    ///
    /// # Errors
    /// If the limit is reached, or there is no memory for more requests.
    #[inline]
    pub fn reserve_request(&mut self) -> Result<()> {
        self.limits
            .reserve_request(&mut self.worker.requests.all, (&self.worker.me, &self.worker.roster))
    }

    /// Ends a call into the engine that has made a request, which it keeps only if that is still
    /// unfinished once the caller has spun.
    #[inline(never)]
    pub(super) fn see_off(
        &mut self,
        request: RequestKey,
        spin: Option<&mut Spin>,
    ) -> Result<Option<RequestKey>> {
        self.settle_for(request, spin);
        match self.status(request) {
            Ok(Progress::Started) => {
                self.worker.endpoints.counters.requests += 1;
                Ok(Some(request))
            }
            ended => {
                self.release(request);
                ended.map(|_| None)
            }
        }
    }

    /// Only a short request is worth a caller's spinning on its link.
    #[inline]
    fn settle_for(&mut self, request: RequestKey, spin: Option<&mut Spin>) {
        if let Some(spin) = spin.filter(|_| self.worker.requests[request].fragments == 1) {
            self.drive(request, spin);
        }
        self.flush();
    }

    /// Lets a caller that begins to wait for a request go on as a blocking call would. The engine
    /// polls for as long as `spin` says so.
    pub fn attend(&mut self, request: RequestKey, mut spin: impl FnMut() -> bool) {
        self.settle_for(request, Some(&mut Spin::new(&mut spin, 0)));
    }

    /// Advances every request, and says how far this one has come.
    ///
    /// # Errors
    /// What poisoned its team before it was complete. The engine has then let go of its buffers.
    #[inline]
    pub fn test(&mut self, key: RequestKey) -> Result<Progress> {
        let request = &self.worker.requests[key];
        if !request.is_user_complete() {
            // Its own trigger need not wait for its turn.
            if self.pipelines.is_holding_back(&self.worker) {
                let team = request.team;
                self.pipelines.pump(&mut self.worker, team);
            }
            self.turn(Some(key));
        }
        self.status(key)
    }

    /// Says how far a request has come, without advancing anything.
    ///
    /// # Errors
    /// As for [`test`](Self::test).
    #[inline]
    pub fn status(&self, request: RequestKey) -> Result<Progress> {
        self.worker.requests[request].status()
    }

    /// Drops the handle on a request. An unfinished one runs on, and is freed once the backend too
    /// has finished with it.
    #[inline]
    pub fn release(&mut self, request: RequestKey) {
        self.worker.requests[request].has_handle = false;
        self.worker.requests.reap(request);
    }

    /// Has [`take_ended`](Self::take_ended) give `watcher` back once the request has ended, even
    /// if it is released first. Returns the watcher that this replaces.
    pub fn watch(&mut self, request: RequestKey, watcher: Watcher) -> Option<Watcher> {
        self.worker.requests.watch(request, watcher)
    }

    /// Whether there are watchers to take.
    #[inline]
    pub fn has_ended(&self) -> bool {
        !self.worker.requests.ended.is_empty()
    }

    /// The watchers whose requests have ended, each with its outcome. The engine has finished with
    /// those requests' buffers.
    pub fn take_ended(&mut self) -> Vec<(Watcher, Result<()>)> {
        std::mem::take(&mut self.worker.requests.ended)
    }
}
