//! A bad argument is an error that names it. It writes nothing, and takes no place in the order.

use coll_core::{Call, Collective, Datatype, ErrorKind, Parts, TeamKey, Tuning};
use coll_tests::sim::{Conditions, Sim, Team};

use crate::floats;

/// One of three ranks makes the call that `spoil` makes of a good one. The team then goes on.
fn refusal(collective: Collective, spoil: impl Fn(Call) -> Call) -> String {
    let mut sim = Sim::new(3, Tuning::default(), Conditions::CALM, 0);
    let (input, mut output) = ([1u8; 12], [2u8; 12]);
    let parts = Parts::packed(&[1; 3]).unwrap();
    let call = Call::new(collective).elements(1, Datatype::F32);
    let call = call.input_parts(&parts).output_parts(&parts);
    let call = spoil(call.input(input.as_ptr()).output(output.as_mut_ptr()));
    // SAFETY: a call that is refused touches no buffer, and the test ends if it is not refused.
    let refused =
        sim.with_engine(0, |engine| unsafe { engine.submit(TeamKey::WORLD, &call, || false) });
    let error = refused.expect_err("the call is refused");
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert_eq!(sim.engine(0).backend().calls(), 0, "nothing was sent");
    sim.run(Team::WORLD, floats(collective, 1));
    (0..3).for_each(|rank| _ = sim.submit_close(rank, Team::WORLD));
    sim.finish();
    assert_eq!((input, output), ([1; 12], [2; 12]));
    error.to_string()
}

#[test]
fn a_root_outside_the_team_is_refused() {
    for &collective in Collective::ALL.iter().filter(|collective| collective.is_rooted()) {
        for root in [3, 1 << 32, usize::MAX] {
            let expected =
                format!("{collective}: `root` is {root}, but the team's ranks are 0 to 2");
            assert_eq!(refusal(collective, |call| call.root(root)), expected);
        }
    }
}

#[test]
fn a_count_too_large_for_memory_is_refused() {
    for &collective in Collective::ALL.iter().filter(|collective| collective.moves_data()) {
        for count in [1 << 46, 1 << 62, usize::MAX] {
            let error = refusal(collective, |call| call.elements(count, Datatype::F32));
            assert!(
                error.starts_with(&format!("{collective}: `count` is {count} × f32")),
                "{error}"
            );
        }
    }
}

#[test]
fn a_missing_output_is_refused() {
    // Rank 0 gets nothing from an exscan.
    let needs_one =
        |collective: &&Collective| collective.moves_data() && **collective != Collective::Exscan;
    for &collective in Collective::ALL.iter().filter(needs_one) {
        let error = refusal(collective, |call| call.output(std::ptr::null_mut()));
        assert_eq!(error, format!("{collective}: `output` is null"));
    }
}

#[test]
fn a_bad_list_of_members_is_refused_and_makes_no_team() {
    let mut sim = Sim::new(3, Tuning::default(), Conditions::CALM, 0);
    for (ranks, expected) in [
        (&[0, 3][..], "`ranks` has 3, but the team's ranks are 0 to 2"),
        (&[0, 1, 1], "`ranks` has 1 twice"),
        (&[1, 2], "`ranks` lacks the calling rank, 0"),
        (&[], "`ranks` lacks the calling rank, 0"),
    ] {
        let error = sim.engine(0).make_team(TeamKey::WORLD, ranks).unwrap_err();
        assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::InvalidArgument, expected));
    }
    assert_eq!(sim.census(0).teams, 1);
    let team = sim.define_team(Team::WORLD, &[1, 2]);
    sim.run(team, floats(Collective::Allreduce, 5));
    sim.finish();
}
