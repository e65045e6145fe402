//! Waiting for the requests of a scope whose body has failed.

use coll_core::{Progress, RequestKey};

use super::Context;
use crate::Error;

/// For as long as it lives, the rank looks for a deadlock whenever its requests stand still.
pub(crate) struct FailedScope<'a>(&'a Context, &'a Error);

impl Context {
    pub(crate) fn fail_scope<'a>(&'a self, error: &'a Error) -> FailedScope<'a> {
        let mut guard = self.lock.acquire();
        if guard.failed_scopes.is_empty() {
            guard.engine.take_deadlock();
        }
        guard.failed_scopes.push(error.clone());
        FailedScope(self, error)
    }
}

impl FailedScope<'_> {
    /// Waits until a request has ended, or never can while this rank waits. Says whether it has.
    pub(crate) fn outwait(&self, request: RequestKey) -> bool {
        let mut has_ended = false;
        let _ = self.0.wait_until(None, |engine| {
            has_ended = engine.status(request) != Ok(Progress::Started);
            Ok(has_ended || engine.take_deadlock())
        });
        has_ended
    }
}

impl Drop for FailedScope<'_> {
    fn drop(&mut self) {
        let errors = &mut self.0.lock.acquire().failed_scopes;
        let place = errors.iter().position(|error| error == self.1);
        errors.remove(place.expect("it has put its error there"));
    }
}
