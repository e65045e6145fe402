//! The ways to make a call, and how much of the caller's time each takes.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use clap::ValueEnum;
use coll::Team;
use coll::raw::Call;

/// In an overlapped call, the caller sleeps for this many times as long as the call takes alone,
/// and a little more, in which a progress thread can wake.
const SLEEP_FACTOR: u32 = 3;
const SLEEP_MARGIN: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Mode {
    /// One call, which returns with the result
    Blocking,
    /// Start, then wait
    #[value(alias = "non-blocking")]
    Nonblocking,
    /// Start, sleep, then wait: the share of a collective's time left free while the caller sleeps
    Overlap,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no mode is hidden").get_name())
    }
}

/// Makes one call again and again.
pub(super) struct Caller {
    call: Call,
    way: Way,
}

enum Way {
    Blocking,
    Nonblocking,
    Sleeping(Duration),
}

impl Caller {
    /// For overlap it makes blocking calls, until it is told to [`overlap`](Self::overlap).
    ///
    /// # Safety
    /// Whenever it is run, `call` must be fit for [`Team::run_raw`] on the team that is given.
    pub(super) unsafe fn new(call: Call, mode: Mode) -> Self {
        let way = match mode {
            Mode::Blocking | Mode::Overlap => Way::Blocking,
            Mode::Nonblocking => Way::Nonblocking,
        };
        Self { call, way }
    }

    /// From now on, sleeps between start and wait for long enough that a call which takes `alone`
    /// can finish.
    pub(super) fn overlap(&mut self, alone: Duration) {
        self.way = Way::Sleeping(SLEEP_FACTOR * alone + SLEEP_MARGIN);
    }

    /// Runs the call to its end, and returns the time that was spent in the library.
    #[inline]
    pub(super) fn run(&mut self, team: &mut Team) -> coll::Result<Duration> {
        let mut before_sleep = Duration::ZERO;
        let mut stopwatch = Instant::now();
        // SAFETY: whoever made this vouched for the call, and each way waits for its end.
        unsafe {
            match &mut self.way {
                Way::Blocking => team.run_raw(&self.call)?,
                Way::Nonblocking => team.start_raw(&self.call)?.wait()?,
                Way::Sleeping(time) => {
                    let request = team.start_raw(&self.call)?;
                    before_sleep = stopwatch.elapsed();
                    thread::sleep(*time);
                    stopwatch = Instant::now();
                    request.wait()?;
                }
            }
        }
        Ok(stopwatch.elapsed() + before_sleep)
    }
}
