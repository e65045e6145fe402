//! Waiting for several requests at once.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};

use crate::{Failure, Request, Result};

/// Waits until one of the requests has ended, and gives its place. [`Request::wait`] then returns
/// at once for that one. They may be of different teams and contexts. With none, this gives `None`.
///
/// ```
/// use coll::{Operation, Sum};
///
/// coll::threads(2, |mut team| {
///     let start = |len| team.start(Operation::allreduce(vec![1; len], Sum));
///     let mut requests = [10, 100_000].map(start).into_iter().collect::<Result<Vec<_>, _>>()?;
///     while let Some(ended) = coll::wait_any(&mut requests) {
///         assert_eq!(requests.swap_remove(ended).wait()?[0], 2);
///     }
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
pub fn wait_any<B>(requests: &mut [Request<B>]) -> Option<usize> {
    if let Some(ended) = requests.iter().position(|request| request.place().is_none()) {
        return Some(ended);
    }
    if !share_a_context(requests) {
        return Some(park_until(|waker| requests.iter_mut().position(|r| r.test_or_wake(waker))));
    }
    let keys: Vec<_> = requests.iter().filter_map(Request::place).map(|(_, key)| key).collect();
    let (context, _) = requests.first()?.place()?;
    context.wait_any(&keys, None).map(|(ended, _)| ended)
}

/// Waits until all the requests have ended, even if some fail, and gives what [`Request::wait`]
/// gives for each, in their order. They may be of different teams and contexts.
pub fn wait_all<B>(requests: impl IntoIterator<Item = Request<B>>) -> Vec<Result<B, Failure<B>>> {
    let mut requests: Vec<_> = requests.into_iter().collect();
    // A wait advances only its own context, and the others may have no progress thread.
    if !share_a_context(&requests) {
        let mut pending: Vec<_> = requests.iter_mut().collect();
        park_until(|waker| {
            pending.retain_mut(|request| !request.test_or_wake(waker));
            pending.is_empty().then_some(())
        });
    }
    requests.into_iter().map(Request::wait).collect()
}

fn share_a_context<B>(requests: &[Request<B>]) -> bool {
    let mut contexts = requests.iter().filter_map(Request::place).map(|(context, _)| context);
    contexts.next().is_none_or(|first| contexts.all(|other| Arc::ptr_eq(first, other)))
}

fn park_until<T>(mut poll: impl FnMut(&Waker) -> Option<T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    loop {
        if let Some(outcome) = poll(&waker) {
            return outcome;
        }
        // A context without a progress thread has woken it already, and its peers may need the core.
        thread::yield_now();
        thread::park();
    }
}
