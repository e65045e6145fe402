//! Calls that differ, and yet share a schedule.

use coll::{Parts, Result, Team};

use crate::teams::job_of_test;

/// Each rank has one element of `N` bytes for each rank.
fn uneven_calls<const N: usize>(team: &mut Team) -> Result<()>
where
    [u8; N]: coll::Pod,
{
    let (me, parts) = (team.rank() as u8, Parts::packed(&[1, 1])?);
    let (ranks, mut all) = ([[0; N], [1; N]], [[me; N]; 2]);
    team.allgatherv(&mut all, &parts)?;
    assert_eq!(all, ranks);
    all = [[9; N]; 2];
    team.allgatherv_into(&[[me; N]], &mut all, &parts)?;
    assert_eq!(all, ranks);
    all = [[me; N]; 2];
    team.alltoallv(&mut all, &parts)?;
    assert_eq!(all, ranks);
    all = [[9; N]; 2];
    team.gatherv_into(&[[me; N]], &mut all, &parts, 0)?;
    assert_eq!(all, if me == 0 { ranks } else { [[9; N]; 2] });
    let mut own = [[9; N]];
    team.scatterv_into(&ranks, &parts, &mut own, 0)?;
    assert_eq!(own, [[me; N]]);
    Ok(())
}

#[test]
fn uneven_calls_may_change_their_element_size() {
    job_of_test("schedules::uneven_calls_may_change_their_element_size", 2, |team| {
        for _ in 0..3 {
            uneven_calls::<8>(team)?;
            uneven_calls::<12>(team)?;
            uneven_calls::<4>(team)?;
            uneven_calls::<6>(team)?;
        }
        Ok(())
    });
}
