//! Atomic operations and waits for a value. A window has a team of its own, so its errors need not
//! poison the team that made it.

use std::thread;

use coll::{Result, Team, Window};

use super::case::{Case, assert_same};

/// Runs `accesses` on a new window of `len` zeros, which some ranks may allocate themselves.
fn with_window(
    team: &mut Team,
    case: &mut Case,
    len: usize,
    accesses: impl FnOnce(&mut Window<u32>, &Case) -> Result<()>,
) {
    let mut own = vec![0; len];
    let window = match case.way(3) > case.me % 2 {
        true => team.window(len),
        // SAFETY: `own` is left alone until the window has gone.
        false => unsafe { team.window_raw(own.as_mut_ptr(), len) },
    };
    let Some(mut window) = case.survive(window) else { return };
    case.survive(accesses(&mut window, case));
    case.survive(window.free());
}

pub(super) fn atomics(team: &mut Team, case: &mut Case) -> Result<()> {
    const TICKETS: usize = 0;
    const SWAPPED: usize = 1;
    const CLAIMED: usize = 2;
    let rounds = 1 + case.way(20);
    with_window(team, case, 3, |window, case| {
        let ((left, right), total) = (case.neighbours(), (rounds * case.size) as u32);
        let tickets = (0..rounds).map(|_| window.fetch_add(1, case.root, TICKETS));
        let tickets = tickets.collect::<Result<Vec<u32>>>()?;
        assert!(tickets.is_sorted_by(|one, next| one < next) && tickets[rounds - 1] < total);

        let (mine, theirs) = (case.value(case.me, 1), case.value(left, 1));
        assert_eq!(window.swap(mine, right, SWAPPED)?, 0);
        assert_eq!(window.compare_swap(0, mine, right, CLAIMED)?, 0);
        assert_eq!(window.compare_swap(0, 1, right, CLAIMED)?, mine);
        assert_eq!(window.wait_value(SWAPPED, |word| word != 0)?, theirs);
        while window.test_value(CLAIMED, |word| word == theirs)?.is_none() {
            thread::yield_now();
        }
        if case.me == case.root {
            assert_eq!(window.wait_value(TICKETS, |count| count >= total)?, total);
        }
        Ok(())
    });
    Ok(())
}

/// Each rank puts data in the next one's part, and then raises a flag there.
pub(super) fn publish(team: &mut Team, case: &mut Case) -> Result<()> {
    let count = case.count;
    with_window(team, case, count + 1, |window, case| {
        let (left, right) = case.neighbours();
        let put = window.start(coll::Access::put(case.values(case.me, 0..count), right))?;
        window.flush_target(right)?;
        window.swap(1, right, count)?;
        let mut values = put.wait()?;
        window.wait_value(count, |flag| flag == 1)?;
        window.get(&mut values, case.me, 0)?;
        assert_same(&values, &case.values(left, 0..count));
        Ok(())
    });
    Ok(())
}
