//! Windows and the library's buffers, on shared memory, TCP, and both.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::time::Duration;

use coll::{Access, Config, ErrorKind, Layout, Result, Team, Window};
use coll_tests::conformance::{
    Sizes, Watchdog, on_processes, pass_and_exit, run_on_library_buffers, run_window_checks, suite,
};

const SETTINGS: [&[(&str, &str)]; 5] = [
    &[],
    &[("COLL_PORTABLE", "1")],
    &[("COLL_BACKEND", "tcp")],
    &[("COLL_SPLIT_HOSTS", "0,0,1")],
    &[("COLL_SPLIT_HOSTS", "0,0,1"), ("COLL_SPIN", "0")],
];

fn job(ranks: usize, settings: &[(&str, &str)], rank_main: impl Fn(Team) -> Result<()> + Sync) {
    let (_watchdog, mut config) = (Watchdog::new(format!("{settings:?}")), Config::default());
    for (name, value) in settings {
        config.set(name, value).unwrap();
    }
    config.threads(ranks, rank_main).unwrap_or_else(|error| panic!("{settings:?}: {error}"));
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn windows_conform_on_threads() {
    for (settings, ranks) in SETTINGS.into_iter().flat_map(|it| [1, 2, 5].map(|n| (it, n))) {
        job(ranks, settings, |mut team| {
            run_window_checks(&mut team);
            team.close()
        });
    }
}

#[test]
fn windows_conform_on_processes() {
    for settings in SETTINGS {
        on_processes("windows::windows_conform_on_processes", settings, &[3], |config| {
            let mut team = config.init().unwrap();
            run_window_checks(&mut team);
            team.close().unwrap();
            pass_and_exit()
        });
    }
}

#[test]
fn a_get_of_a_million_pieces_completes_while_the_target_sleeps() {
    const PIECES: usize = 1_000_000;
    for settings in &SETTINGS[..3] {
        let awake = Barrier::new(2);
        job(2, settings, |mut team| {
            let mut window = team.window::<u32>(2 * PIECES * team.rank())?;
            window.closed(|mine| mine.iter_mut().zip(0..).for_each(|(it, at)| *it = at))?;
            if team.rank() == 0 {
                let odd = Layout::listed((0..PIECES).map(|nth| (2 * nth + 1, 1)))?;
                let got = window.start(Access::get(vec![0; PIECES], 1).remote(odd))?.wait()?;
                assert!(got.into_iter().eq((1..2 * PIECES as u32).step_by(2)));
            }
            awake.wait();
            window.free()
        });
    }
}

#[test]
fn a_dead_target_is_named_and_so_is_one_whose_signal_is_awaited() {
    const TEST: &str = "windows::a_dead_target_is_named_and_so_is_one_whose_signal_is_awaited";
    for settings in &SETTINGS[..3] {
        on_processes(TEST, settings, &[2], |config| {
            let (_watchdog, mut team) = (Watchdog::new(TEST), config.init().unwrap());
            let [mut go, mut read, mut awaited] = [(); 3].map(|()| team.window::<u8>(8).unwrap());
            if team.rank() == 0 {
                // The target may exit on the signal before it has acknowledged it.
                if let unacknowledged @ Err(_) = go.run(Access::put_signal(&[1_u8], 1)) {
                    assert_fails(unacknowledged, ErrorKind::RankGone, "needs rank 1,");
                }
                let failed =
                    std::iter::repeat_with(|| read.get(&mut [0], 1, 0)).find(Result::is_err);
                assert_fails(failed.unwrap(), ErrorKind::RankGone, "needs rank 1,");
                assert_fails(awaited.wait_signal(1), ErrorKind::RankGone, "needs rank 1,");
            } else {
                go.wait_signal(0).unwrap();
            }
            pass_and_exit()
        });
    }
}

#[test]
fn an_access_to_a_dropped_part_waits_to_hear_of_the_failure_behind_that() {
    type Attempt = fn(&mut Window<u32>) -> Result<()>;
    let accesses: [Attempt; 3] = [
        |window| window.get(&mut [0], 1, 0),
        |window| Ok(window.start(Access::put(vec![0], 1)).map(drop)?),
        |window| window.fetch_add(1, 1, 0).map(drop),
    ];
    job(3, &[], |mut team| {
        for access in accesses {
            // The wait is short, so on a busy machine the news may be too late for some attempts.
            let has_heard = (0..40).any(|_| {
                let mut window = Some(team.window(1).unwrap()).filter(|_| team.rank() != 1);
                team.barrier().unwrap();
                let mut blamed = None;
                if team.rank() == 0 {
                    blamed = access(window.as_mut().unwrap()).unwrap_err().rank();
                } else if team.rank() == 2 {
                    std::thread::sleep(Duration::from_millis(30));
                    let _ = catch_unwind(AssertUnwindSafe(|| {
                        let _aborted = window;
                        resume_unwind(Box::new(()))
                    }));
                }
                team.allreduce_scalar(u8::from(blamed == Some(2)), coll::Max).unwrap() == 1
            });
            assert!(has_heard);
        }
        Ok(())
    });
}

#[test]
fn a_dropped_part_can_be_neither_reached_nor_waited_for() {
    for settings in &SETTINGS[..3] {
        job(2, settings, |mut team| {
            let [mut read, mut awaited] = [team.window::<u8>(8)?, team.window(8)?];
            if team.rank() == 1 {
                drop((read, awaited));
                team.barrier()?;
            } else {
                team.barrier()?;
                assert_fails(read.get(&mut [0], 1, 0), ErrorKind::RankGone, "needs rank 1,");
                assert_fails(awaited.wait_signal(1), ErrorKind::RankGone, "needs rank 1,");
            }
            team.barrier()
        });
    }
}

#[test]
fn no_slice_is_lent_while_a_rank_only_fences_and_a_signal_can_time_out() {
    job(2, &[], |mut team| {
        let mut window = team.window::<u8>(8)?;
        let outcome = match team.rank() {
            0 => window.closed(|_| panic!("rank 1 has not closed it")),
            _ => window.fence(),
        };
        assert_fails(outcome, ErrorKind::Mismatch, "differs");
        assert!(window.put(&[1], 0, 0).is_err());
        let mut window = team.window::<u8>(0)?;
        // The timeout would also fail a rank that is still making the window.
        team.barrier()?;
        window.set_timeout(Some(Duration::from_millis(1)));
        assert_fails(window.wait_signal(1 - team.rank()), ErrorKind::TimedOut, "has had no signal");
        team.barrier()
    });
}

#[test]
fn the_librarys_buffers_conform() {
    for (settings, ranks) in [(SETTINGS[0], 2), (SETTINGS[0], 3), (SETTINGS[4], 3)] {
        job(ranks, settings, |mut team| {
            let scripts = suite(ranks, &Sizes::up_to(usize::MAX));
            scripts.iter().for_each(|script| run_on_library_buffers(script, &mut team));
            team.close()
        });
    }
}

/// A root that copied the message to its pool would be done with no call by the receiver.
#[cfg(target_os = "linux")]
#[test]
fn a_librarys_buffer_is_lent_and_a_cancelled_loan_is_never_taken_for_the_message() {
    let steps = Barrier::new(2);
    job(2, &[("COLL_PROGRESS_THREAD", "off")], |mut team| {
        let mut buffer = team.allocate::<u8>(128 << 10)?;
        if team.rank() == 0 {
            buffer.fill(1);
            let mut request = team.start(coll::Operation::bcast(buffer, 0))?;
            assert!(!request.test());
            steps.wait();
            team.abort("it has changed its mind");
            let mut buffer = request.wait().unwrap_err().buffers;
            buffer.fill(2);
            steps.wait();
        } else {
            steps.wait();
            let outcome = team.bcast(&mut buffer, 0);
            steps.wait();
            assert!(outcome.is_err() || buffer.iter().all(|&byte| byte == 1));
        }
        Ok(())
    });
}

/// A rank that copied its operand to the pool would be done with no call by the root.
#[cfg(target_os = "linux")]
#[test]
fn an_operand_in_a_librarys_buffer_is_lent_and_not_reduced_once_that_is_cancelled() {
    for is_cancelled in [false, true] {
        let steps = Barrier::new(2);
        job(2, &[("COLL_PROGRESS_THREAD", "off")], |mut team| {
            let mut buffer = team.allocate::<u8>(128 << 10)?;
            buffer.fill(1);
            if team.rank() == 0 {
                let mut request = team.start(coll::Operation::reduce(buffer, coll::Sum, 1))?;
                assert!(!request.test());
                if is_cancelled {
                    team.abort("it has changed its mind");
                    let mut buffer = request.wait().unwrap_err().buffers;
                    buffer.fill(5);
                    steps.wait();
                } else {
                    steps.wait();
                    request.wait()?;
                }
            } else {
                steps.wait();
                let outcome = team.reduce(&mut buffer, coll::Sum, 1);
                assert_eq!(outcome.is_err(), is_cancelled);
                assert!(is_cancelled || buffer.iter().all(|&byte| byte == 2));
            }
            steps.wait();
            Ok(())
        });
    }
}

#[test]
fn an_eager_message_from_a_librarys_buffer_waits_for_no_call_and_a_long_one_arrives() {
    let sent = Barrier::new(2);
    job(2, &[("COLL_PROGRESS_THREAD", "off")], |mut team| {
        let mut buffer = team.allocate::<u8>(1 << 20)?;
        if team.rank() == 0 {
            buffer.fill(7);
            team.send(&buffer[..24 << 10], 1, 0)?;
            sent.wait();
            team.send(&buffer, 1, 0)?;
        } else {
            sent.wait();
            team.receive(&mut buffer, 0, 0)?;
            team.receive(&mut buffer, 0, 0)?;
            assert!(buffer.iter().all(|&byte| byte == 7));
        }
        team.close()
    });
}

#[cfg(target_os = "linux")]
#[test]
fn past_the_limits_of_a_process_there_is_a_fallback_or_an_error_that_names_one() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    const TEST: &str =
        "windows::past_the_limits_of_a_process_there_is_a_fallback_or_an_error_that_names_one";
    // Otherwise each thread that allocates reserves 64 MiB, at a moment of its own.
    on_processes(TEST, &[("MALLOC_ARENA_MAX", "1")], &[2], |config| {
        let mut team = config.init().unwrap();
        let limit = |resource, bytes| {
            setrlimit(resource, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
        };
        if team.rank() == 1 {
            limit(Resource::Fsize, 1 << 30);
        }
        run_window_checks(&mut team);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let used = status.split("VmSize:").nth(1).unwrap().split_whitespace().next().unwrap();
        // With no room at all, a thread that is just starting or allocating would abort.
        limit(Resource::As, (used.parse::<u64>().unwrap() << 10) + (32 << 20));
        let outcome = team.allocate::<u8>(128 << 20);
        assert_fails(outcome.map(drop), ErrorKind::Limit, "ulimit -v");
        pass_and_exit()
    });
}

#[test]
fn a_wait_for_a_value_sleeps_until_a_late_put_and_fails_by_a_timeout_or_a_dropped_window() {
    for settings in &SETTINGS[..3] {
        job(2, settings, |mut team| {
            let [mut late, mut silent] = [team.window::<u64>(1)?, team.window(1)?];
            if team.rank() == 1 {
                std::thread::sleep(Duration::from_millis(150));
                late.put(&[5], 0, 0)?;
                drop(late);
                return team.barrier();
            }
            assert_eq!(late.wait_value(0, |word| word > 0)?, 5);
            assert_fails(
                late.wait_value(0, |word| word > 5),
                ErrorKind::RankGone,
                "may need rank 1",
            );
            assert_fails(
                late.test_value(0, |word| word > 5),
                ErrorKind::RankGone,
                "may need rank 1",
            );
            assert_eq!(late.test_value(0, |word| word == 5)?, Some(5));
            silent.set_timeout(Some(Duration::from_millis(50)));
            let outcome = silent.wait_value(0, |word| word > 0);
            assert_fails(outcome, ErrorKind::TimedOut, "no rank has written it");
            team.barrier()
        });
    }
}

#[test]
fn a_flush_of_one_target_waits_for_that_one_and_for_no_other() {
    let flushed = Barrier::new(2);
    job(3, &[("COLL_BACKEND", "tcp"), ("COLL_PROGRESS_THREAD", "0")], |mut team| {
        let mut window = team.window::<u8>(1)?;
        if team.rank() == 0 {
            window.wait_signal(2)?;
            let mut unserved = window.start(Access::get(vec![9], 2))?;
            let mut served = window.start(Access::get(vec![9], 1))?;
            window.flush_target(1)?;
            assert!(served.test() && !unserved.test());
            flushed.wait();
        } else if team.rank() == 2 {
            drop(window.start(Access::put_signal(vec![], 0))?);
            flushed.wait();
        }
        window.free()
    });
}
