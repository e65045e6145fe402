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
    let _ = coll_control::catch_panic(code);
}
