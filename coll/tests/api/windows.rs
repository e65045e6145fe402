//! Windows and the library's buffers, in sizes that suit valgrind, and their misuse.

use std::panic::{AssertUnwindSafe, catch_unwind};

use coll::{ErrorKind, Sum};

use crate::messages::on_each_backend;

#[test]
fn a_window_and_a_librarys_buffer_carry_their_elements() {
    on_each_backend(|mut team| {
        let (mut window, mut buffer) = (team.window::<u8>(4)?, team.allocate::<u8>(64 << 10)?);
        buffer.fill(team.rank() as u8 + 1);
        team.bcast(&mut buffer[..], 1)?;
        assert!(buffer.iter().all(|&byte| byte == 2));
        window.put(&buffer[..2], 1 - team.rank(), 1)?;
        window.closed(|mine| assert_eq!(mine, [0, 2, 2, 0]))?;
        window.free()
    });
}

#[test]
fn a_windows_team_is_never_a_duplicate_made_in_another_order() {
    on_each_backend(|mut team| {
        let early = (team.rank() == 0).then(|| team.duplicate()).transpose()?;
        let mut window = team.window::<u8>(1)?;
        let (mut twin, mut sum) = (early.map_or_else(|| team.duplicate(), Ok)?, [1_u32]);
        twin.allreduce(&mut sum, Sum)?;
        assert_eq!(sum, [2]);
        window.fence()?;
        window.free()
    });
}

#[test]
fn an_allgather_is_never_taken_for_a_ranks_part() {
    for len in [7, 48, 56, 64] {
        on_each_backend(|mut team| {
            if team.rank() == 0 {
                assert_eq!(team.window::<u8>(1).unwrap_err().kind(), ErrorKind::Mismatch);
            } else {
                let outcome = team.allgather_into(&vec![1_u8; len], &mut vec![0; 2 * len]);
                assert!(outcome.and_then(|()| team.barrier()).is_err());
            }
            Ok(())
        });
    }
}

#[test]
fn a_panic_in_a_closed_window_fails_the_other_rank() {
    on_each_backend(|mut team| {
        let (mut window, rank) = (team.window::<u8>(1)?, team.rank());
        let close = move || window.closed(|_| assert_eq!(rank, 1, "on purpose"));
        let outcome = catch_unwind(AssertUnwindSafe(close));
        assert_eq!(outcome.ok().map(|closed| closed.is_err()), (rank == 1).then_some(true));
        team.barrier()
    });
}

#[test]
fn a_forgotten_window_can_still_be_read() {
    on_each_backend(|mut team| {
        let (mut window, mut got) = (team.window::<u8>(1)?, [0]);
        window.closed(|mine| mine[0] = 7)?;
        if team.rank() == 0 {
            std::mem::forget(window);
            return team.barrier();
        }
        window.get(&mut got, 0, 0)?;
        assert_eq!(got, [7]);
        team.barrier()
    });
}
