//! What many teams cost. Each rank is a process, so that all it holds can be counted.

use std::fs;

use coll::{Operation, Result, Sum, Team};
use coll_tests::conformance::{Watchdog, on_processes};

use crate::heap::live_bytes;

fn job(test: &str, ranks: usize, rank_main: fn(&mut Team) -> Result<()>) {
    job_of_test(&format!("teams::{test}"), ranks, rank_main);
}

/// `test` is the full name of the test that calls this.
pub(crate) fn job_of_test(test: &str, ranks: usize, rank_main: fn(&mut Team) -> Result<()>) {
    on_processes(test, &[("COLL_SPIN", "0")], &[ranks], |config| {
        let _watchdog = Watchdog::new(test);
        let mut team = config.init().unwrap();
        rank_main(&mut team).and_then(|()| team.close()).unwrap();
    });
}

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// A rank that waits for long opens a control socket to the peer that it waits for, and accepts one.
fn assert_no_descriptor_for_a_team(before: usize, ranks: usize) {
    assert!(descriptors() <= before + 2 * (ranks - 1), "from {before} to {}", descriptors());
}

fn peak_resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// Makes 100 teams in every way, uses each, and closes or drops it.
fn make_and_drop_a_hundred(world: &mut Team) -> Result<()> {
    let (rank, mut requests) = (world.rank(), Vec::new());
    for nth in 0..100 {
        let mut team = match nth % 20 {
            0 => world.split(rank as u64 / 2, -nth)?,
            1..5 => world.split_by_host().unwrap(),
            5..10 => world.subteam(&[2, 0, 1])?,
            10..15 => world.duplicate().unwrap().duplicate().unwrap(),
            _ => world.duplicate().unwrap(),
        };
        requests
            .push((team.start(Operation::allreduce(vec![nth], Sum))?, nth * team.size() as i64));
        if nth % 33 == 0 {
            team.close()?;
        }
    }
    for (request, sum) in requests {
        assert_eq!(request.wait()?, [sum]);
    }
    world.barrier()
}

#[test]
fn ten_thousand_teams_made_and_dropped_leak_nothing() {
    job("ten_thousand_teams_made_and_dropped_leak_nothing", 3, |world| {
        // These fill the free lists, and the record of the latest teams that have gone.
        (0..20).try_for_each(|_| make_and_drop_a_hundred(world))?;
        let (before, open, mut grown) = (live_bytes(), descriptors(), Vec::with_capacity(10));
        for _ in 0..10 {
            let before = live_bytes();
            (0..10).try_for_each(|_| make_and_drop_a_hundred(world))?;
            grown.push(live_bytes() - before);
        }
        // A free list grows when a rank gets further ahead than ever. A leak grows all the time.
        println!("each 1,000 teams added {grown:?} bytes");
        assert!(grown.iter().filter(|&&bytes| bytes < 500).count() >= 3, "{grown:?}");
        assert!(live_bytes() - before < 256 << 10, "{grown:?}");
        assert_no_descriptor_for_a_team(open, 3);
        Ok(())
    });
}

#[test]
fn a_team_remembers_each_list_of_members_in_a_few_bytes_until_it_is_dropped() {
    job("a_team_remembers_each_list_of_members_in_a_few_bytes_until_it_is_dropped", 7, |world| {
        const LISTS: isize = 5040;
        let order = |nth: isize| {
            let (mut ranks, mut digits) = (Vec::new(), nth as usize);
            for rank in 0..7 {
                ranks.insert(digits % (rank + 1), rank);
                digits /= rank + 1;
            }
            ranks
        };
        // The table of the latest teams that have gone takes this long to reach its full size.
        (0..30_000).for_each(|_| drop(world.duplicate().unwrap()));
        let (before, mut parent) = (live_bytes(), world.duplicate().unwrap());
        (0..LISTS).try_for_each(|nth| parent.subteam(&order(nth)).map(drop))?;
        let kept = live_bytes() - before;
        drop(parent);
        assert!(kept < 40 * LISTS, "{kept}");
        assert!(live_bytes() - before < 4 * LISTS, "{} of {kept}", live_bytes() - before);
        Ok(())
    });
}

#[test]
fn a_thousand_busy_teams_fit_in_64_mebibytes_and_need_no_descriptors() {
    job("a_thousand_busy_teams_fit_in_64_mebibytes_and_need_no_descriptors", 4, |world| {
        let open = descriptors();
        let mut teams: Vec<_> = (0..1000).map(|_| world.duplicate().unwrap()).collect();
        // Rank 0 comes last, so no other's call can end, and it holds all their messages.
        let is_late = world.rank() == 0;
        if is_late {
            world.barrier()?;
        }
        let start =
            |(nth, team): (_, &mut Team)| team.start(Operation::allreduce(vec![nth; 8], Sum));
        let mut requests =
            teams.iter_mut().enumerate().map(start).collect::<Result<Vec<_>, _>>()?;
        if !is_late {
            assert!(!requests.iter_mut().any(|request| request.test()));
            world.barrier()?;
        }
        for (nth, request) in requests.into_iter().enumerate().rev() {
            assert_eq!(request.wait()?, [4 * nth; 8]);
        }
        let (heap, resident) = (live_bytes(), peak_resident_bytes());
        let report =
            format!("1,000 teams: {heap} bytes of heap, and at most {resident} resident\n");
        eprint!("{report}");
        assert!(heap <= 64 << 20 && resident <= 64 << 20, "{report}");
        assert_no_descriptor_for_a_team(open, 4);
        Ok(())
    });
}
