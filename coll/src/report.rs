//! Warnings, and running code that must not unwind into the library.

/// Says what a user must hear: through `tracing`, or on standard error if nothing listens there.
pub(crate) fn warn(message: &str) {
    use std::io::Write;

    use tracing::subscriber::NoSubscriber;
    contain(|| {
        if tracing::dispatcher::get_default(|listener| listener.is::<NoSubscriber>()) {
            let _ = std::io::stderr().write_all(format!("coll: {message}\n").as_bytes());
        } else {
            tracing::warn!("{message}");
        }
    });
}

/// Runs a user's code where nothing may unwind, such as before a request owns its buffers.
pub(crate) fn contain(code: impl FnOnce()) {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    // Dropping a panic's payload is the user's code too.
    let dropped = catch_unwind(AssertUnwindSafe(|| drop(catch_unwind(AssertUnwindSafe(code)))));
    std::mem::forget(dropped);
}
