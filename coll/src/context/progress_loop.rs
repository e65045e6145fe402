//! The progress thread's loop. It advances the requests that no caller is attending to, and
//! serves the gets and puts that come as messages.
//!
//! While requests are being started it looks for them on a timer, so that starting one makes no
//! system call. It only ever tries the lock, and lets go as soon as a caller wants it.

use std::time::{Duration, Instant};

use super::lock::ContextLock;
use super::sync::{current, park, park_timeout};
use super::wait::WaitPolicy;

/// The time between two looks: this after it has been of use, and twice as long each time that it
/// has not, up to the second.
const TICKS: (Duration, Duration) = (Duration::from_micros(100), Duration::from_micros(400));

/// Works until it is stopped. After `linger` looks with no new request, it stops looking.
pub(super) fn run(lock: &ContextLock, wait_policy: &WaitPolicy, linger: u32) {
    let (me, mut tick, mut quiet) = (current(), TICKS.0, 0);
    loop {
        tick = (2 * tick).min(TICKS.1);
        if let Some(mut guard) = lock.try_acquire() {
            let Some(callers) = guard.begin_pass(&me) else { return };
            quiet = if callers.has_started { 0 } else { linger.min(quiet + 1) };
            let is_driven = guard.is_driven_by_calls();
            if guard.is_unattended() {
                // A window is work again after every call, and waking costs a system call.
                quiet = if guard.is_serving() { 0 } else { quiet };
                let before = guard.activity();
                if is_driven {
                    guard.progress();
                    guard.review(None, Instant::now());
                } else if !callers.has_tested {
                    wait_policy.wait(&mut guard, None, |guard| {
                        guard.progress();
                        guard.should_make_way().then_some(())
                    });
                    // Callers may keep each of its waits too short to be reviewed.
                    guard.review(None, Instant::now());
                }
                if guard.activity() != before && !is_driven {
                    tick = TICKS.0;
                }
            } else if quiet == linger {
                guard.mark_parked();
                park();
                continue;
            }
        }
        park_timeout(tick);
    }
}
