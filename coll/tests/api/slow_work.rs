//! Failures while a rank is in its operator, or in a long copy.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use coll::ErrorKind::Aborted;
use coll::{Access, Config, Layout};

use crate::{assert_fails, job, watched};

fn await_until(is_so: impl Fn() -> bool) {
    while !is_so() {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_rank_that_is_stuck_in_its_operator_still_helps_to_spread_a_departure() {
    let (is_stuck, is_known) = (AtomicBool::new(false), AtomicBool::new(false));
    job(4, |mut world| {
        let stick = coll::commutative(|one: u8, other| {
            is_stuck.store(true, SeqCst);
            await_until(|| is_known.load(SeqCst));
            one | other
        });
        // Rank 1 is the only one that watches rank 2.
        thread::sleep(Duration::from_millis(300));
        match world.rank() {
            0 | 1 => world.subteam(&[1, 0])?.reduce(&mut [1], stick, 0)?,
            2 => await_until(|| is_stuck.load(SeqCst)),
            _ => {
                await_until(|| world.gone_ranks().contains(&2));
                is_known.store(true, SeqCst);
            }
        }
        await_until(|| world.rank() == 2 || is_known.load(SeqCst));
        Ok(())
    });
}

#[test]
fn an_abort_ends_a_reduction_long_before_its_slow_operator_would() {
    const COUNT: usize = 4 << 20;
    for (backend, is_rooted) in [("sm", true), ("sm", false), ("tcp", true), ("tcp", false)] {
        let (mut config, done) = (Config::default(), AtomicUsize::new(0));
        config.set("COLL_BACKEND", backend).unwrap();
        let slow = coll::commutative(|one: u64, other| {
            if done.fetch_add(1, SeqCst).is_multiple_of(1024) {
                thread::sleep(Duration::from_millis(2));
            }
            one | other
        });
        let rank_main = |mut team: coll::Team| {
            let (mut values, handle) = (vec![0; COUNT], team.abort_handle());
            thread::scope(|threads| {
                threads.spawn(|| {
                    await_until(|| done.load(SeqCst) > 0);
                    handle.abort("enough");
                });
                let outcome = match is_rooted {
                    true => team.reduce(&mut values, slow, 0),
                    false => team.allreduce(&mut values, slow),
                };
                assert_fails(outcome.and_then(|()| team.barrier()), Aborted, &["enough"]);
                Ok(())
            })
        };
        watched(|| config.threads(2, rank_main)).unwrap();
        let done = done.into_inner();
        assert!(done < COUNT / 4, "{backend}, {is_rooted}: it went on for {done} elements");
    }
}

#[test]
fn a_copy_of_many_steps_puts_and_gets_every_piece() {
    job(2, |mut team| {
        let (count, other) = (700_001, 1 - team.rank());
        let values = Vec::from_iter(0..3 * count as u32);
        let mut window = team.window::<u32>(5 * count)?;
        let pieces = || Layout::strided(1, 3, 5, count);
        window.run(Access::put_signal(&values[..], other).remote(pieces()?))?;
        window.wait_signal(other)?;
        let own = Access::get(vec![0; values.len()], team.rank()).remote(pieces()?);
        assert!(window.start(own)?.wait()? == values);
        window.free()
    });
}
