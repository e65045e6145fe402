//! The ways to make a call, and how much of the caller's time each takes.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use clap::ValueEnum;
use coll::raw::Call;
use coll::{Persistent, Team};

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
    /// Prepare once, then start and wait each time
    Persistent,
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
    /// Its request holds it during a run, and a failure drops it.
    Persistent(Option<Persistent<()>>),
    Sleeping(Duration),
}

impl Caller {
    /// For overlap it makes blocking calls, until it is told to [`overlap`](Self::overlap).
    ///
    /// # Safety
    /// It must be run only on `team`, and whenever it is, `call` must be fit for [`Team::run_raw`].
    pub(super) unsafe fn new(team: &mut Team, call: Call, mode: Mode) -> coll::Result<Self> {
        let way = match mode {
            Mode::Blocking | Mode::Overlap => Way::Blocking,
            Mode::Nonblocking => Way::Nonblocking,
            // SAFETY: as the caller promises.
            Mode::Persistent => Way::Persistent(Some(unsafe { team.persist_raw(&call) }?)),
        };
        Ok(Self { call, way })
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
                Way::Persistent(persistent) => {
                    let idle = persistent.take().expect("no run follows one that failed");
                    *persistent = Some(idle.start(team)?.wait()?);
                }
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
