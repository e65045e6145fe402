//! Runs what users have asked to be done when a request ends.

use std::cell::RefCell;
use std::collections::VecDeque;

use coll_core::Watcher;

use crate::Result;

type Queue = VecDeque<(Watcher, Result<()>)>;

thread_local! {
    /// While this thread runs a callback, those that are to follow it. A callback that starts the
    /// next collective, which ends at once, would otherwise deepen the stack each time.
    static FOLLOWING: RefCell<Option<Queue>> = const { RefCell::new(None) };
}

/// Watchers, each with the outcome of its request.
pub(crate) struct Callbacks(Queue);

impl Callbacks {
    pub(crate) fn new(ended: Vec<(Watcher, Result<()>)>) -> Self {
        Self(ended.into())
    }

    /// No lock may be held. A panic ends only its own callback, since the thread that happens to
    /// run one has nothing to do with it.
    pub(crate) fn run(mut self) {
        let is_nested = FOLLOWING.try_with(|following| {
            let mut following = following.borrow_mut();
            let is_nested = following.as_mut().map(|queue| queue.append(&mut self.0)).is_some();
            following.get_or_insert_default();
            is_nested
        });
        if is_nested == Ok(true) {
            return;
        }
        while let Some((watcher, outcome)) = self.0.pop_front() {
            crate::report::contain(|| watcher(outcome));
            let _ = FOLLOWING.try_with(|following| {
                following.borrow_mut().iter_mut().for_each(|queue| self.0.append(queue));
            });
        }
        let _ = FOLLOWING.try_with(RefCell::take);
    }
}
