//! Runs one rank's part of a script through the public API, on whatever backend the team has.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::thread;

use coll::{Request, Result, Team};

use super::{Script, Step};
use crate::reference::{Buffers, Case};

/// Buffers in flight. They are leaked if the script fails, since the call may still be running.
type Lent = ManuallyDrop<Buffers>;

/// Runs this rank's part of `script`. All ranks of `world` must do the same.
///
/// # Panics
/// On a wrong result or an error.
pub fn run_on_team(script: &Script, world: &mut Team) {
    run_with(script, world, |case, team| case.buffers(team.rank(), team.size()));
}

/// As [`run_on_team`], with buffers from [`Team::allocate`].
///
/// # Panics
/// On a wrong result or an error.
pub fn run_on_library_buffers(script: &Script, world: &mut Team) {
    run_with(script, world, |case, team| case.buffers(team.rank(), team.size()).allocated_by(team));
}

/// As [`run_on_team`], with most buffers in the device memory of [`cuda::driver`](crate::cuda::driver).
///
/// # Panics
/// On a wrong result or an error.
pub fn run_on_device_buffers(script: &Script, world: &mut Team) {
    run_with(script, world, |case, team| case.buffers(team.rank(), team.size()).on_device());
}

type Source = fn(Case, &Team) -> Buffers;

fn run_with(script: &Script, world: &mut Team, source: Source) {
    assert_eq!(world.size(), script.ranks(), "the script is for a job of another size");
    let outcome = if script.is_reproducible {
        let mut twin = world.duplicate().unwrap();
        twin.set_reproducible(true);
        run(script, &mut twin, source).and_then(|()| Ok(twin.close()?))
    } else {
        run(script, world, source)
    };
    if let Err(fault) = outcome {
        panic!("script {:?}, rank {} of {}: {fault}", script.name, world.rank(), world.size());
    }
}

fn run(
    script: &Script,
    world: &mut Team,
    source: Source,
) -> Result<(), Box<dyn std::error::Error>> {
    // Only shared memory promises the canonical order in every team.
    let (rank, regroups) = (world.rank(), world.backend() != "sm" && !script.is_reproducible);
    let make = |members: &Vec<_>| members.contains(&rank).then(|| world.subteam(members));
    let made: Result<Vec<_>> = script.teams[1..].iter().map(make).map(Option::transpose).collect();
    let mut made = made?;
    let mut teams = vec![Some(world)];
    teams.extend(made.iter_mut().map(Option::as_mut));

    let (mut kept, mut abandoned) = (VecDeque::new(), Vec::new());
    for &step in &script.programs[rank] {
        let (request, buffers) = match step {
            Step::Run(team, case) => {
                let team = own(&mut teams, team);
                let mut buffers = source(case.exact(regroups), team);
                // SAFETY: the buffers fit the call, and nothing else has them.
                unsafe { team.run_raw(&buffers.call()) }?;
                buffers.fetch();
                buffers.check()?;
                buffers.scribble();
                continue;
            }
            Step::Start(team, case) => {
                kept.push_back(start(own(&mut teams, team), case.exact(regroups), source)?);
                continue;
            }
            Step::Abandon(team, case) => {
                abandoned.push(start(own(&mut teams, team), case.exact(regroups), source)?.1);
                continue;
            }
            Step::WaitOldest => kept.pop_front(),
            Step::WaitNewest => kept.pop_back(),
            Step::PollOldest => kept.pop_front().map(|(mut request, buffers)| {
                while !request.test() {
                    thread::yield_now();
                }
                (request, buffers)
            }),
        }
        .expect("a script waits only for what it has started");
        request.wait()?;
        check(buffers)?;
    }
    assert!(kept.is_empty(), "a script waits for every handle that it keeps");
    // A call without a handle has ended once a later barrier has.
    teams.into_iter().flatten().try_for_each(Team::barrier)?;
    abandoned.into_iter().try_for_each(check)?;
    Ok(made.into_iter().flatten().try_for_each(Team::close)?)
}

fn own<'a>(teams: &'a mut [Option<&mut Team>], team: usize) -> &'a mut Team {
    teams[team].as_mut().expect("a rank calls only on its own teams")
}

fn start(team: &mut Team, case: Case, source: Source) -> Result<(Request<()>, Lent)> {
    let mut buffers = ManuallyDrop::new(source(case, team));
    // SAFETY: the buffers fit the call, and are neither touched nor freed until it has ended.
    let request = unsafe { team.start_raw(&buffers.call()) };
    Ok((request?, buffers))
}

/// For a call that has ended. The scribbling spoils a peer's result if it still reads them.
fn check(buffers: Lent) -> Result<(), String> {
    let mut buffers = ManuallyDrop::into_inner(buffers);
    buffers.fetch();
    buffers.check().map(|()| buffers.scribble())
}
