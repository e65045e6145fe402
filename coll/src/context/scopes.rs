//! Waiting for the requests of a scope whose body has failed.

use coll_core::{Progress, RequestKey};

use super::Context;
use crate::Error;

/// For as long as it lives, warnings of stalls quote the error.
struct Quoted<'a>(&'a Context, &'a Error);

impl Context {
    /// Waits until a request has ended, or never can while this rank waits. Says whether it has.
    pub(crate) fn outwait(&self, request: RequestKey, error: &Error) -> bool {
        let mut guard = self.lock.acquire();
        guard.engine.block_on(request, true);
        guard.failed_scopes.push(error.clone());
        drop(guard);
        let (_quoted, mut has_ended) = (Quoted(self, error), false);
        let _ = self.wait_until(None, |engine| {
            has_ended = engine.status(request) != Ok(Progress::Started);
            Ok(has_ended || engine.take_deadlock())
        });
        has_ended
    }
}

impl Drop for Quoted<'_> {
    fn drop(&mut self) {
        let errors = &mut self.0.lock.acquire().failed_scopes;
        let place = errors.iter().position(|error| error == self.1);
        errors.remove(place.expect("it has put its error there"));
    }
}
