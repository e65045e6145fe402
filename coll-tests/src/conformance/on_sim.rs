//! Runs a script on the simulator, over any model of a network.

use std::collections::VecDeque;
use std::slice;

use coll_core::TeamKey;

use super::{Script, Step};
use crate::sim::{CallId, Network, Outcome, Sim, Team};

struct Rank<'a> {
    steps: slice::Iter<'a, Step>,
    kept: VecDeque<CallId>,
    /// The call that it must see the end of before its next step.
    awaited: Option<CallId>,
}

/// Runs `script` on a new job of its size, and then checks that nothing is left in use.
///
/// # Panics
/// On a wrong result, an error, a hang, or a broken invariant.
pub fn run_on_sim<N: Network>(script: &Script, mut sim: Sim<N>) {
    assert_eq!(sim.ranks(), script.ranks(), "the script is for a job of another size");
    println!("script {:?} on {} ranks", script.name, script.ranks());
    if script.is_reproducible {
        (0..sim.ranks()).for_each(|rank| sim.engine(rank).set_reproducible(TeamKey::WORLD, true));
        sim.regroups = false;
    }
    let mut teams = vec![Team::WORLD];
    teams.extend(script.teams[1..].iter().map(|members| sim.define_team(Team::WORLD, members)));
    let programs = script.programs.iter();
    let mut ranks: Vec<_> = programs
        .map(|steps| Rank { steps: steps.iter(), kept: VecDeque::new(), awaited: None })
        .collect();
    let mut has_settled = false;
    while ranks.iter().any(|rank| rank.steps.len() > 0) {
        let mut has_moved = false;
        for (number, rank) in ranks.iter_mut().enumerate() {
            has_moved |= rank.step(number, &teams, &mut sim);
            sim.stir();
        }
        if !has_moved {
            assert!(!has_settled, "script {:?} hangs", script.name);
            sim.run_until_quiet();
        }
        has_settled = !has_moved;
    }
    sim.finish();
}

impl Rank<'_> {
    /// Takes the next step, and says so, unless it must wait or has none.
    fn step<N: Network>(&mut self, rank: usize, teams: &[Team], sim: &mut Sim<N>) -> bool {
        if let Some(call) = self.awaited {
            sim.test(call);
            match sim.outcome(call) {
                Outcome::Pending => return false,
                outcome => assert_eq!(*outcome, Outcome::Done, "on rank {rank}"),
            }
            sim.drop_handle(call);
            self.awaited = None;
        }
        let Some(&step) = self.steps.next() else { return false };
        match step {
            Step::Run(team, case) => {
                let mut spins = 0..16;
                self.awaited = Some(sim.submit_spinning(rank, teams[team], case, |sim| {
                    sim.stir();
                    spins.next().is_some()
                }));
            }
            Step::Start(team, case) => self.kept.push_back(sim.submit(rank, teams[team], case)),
            Step::Abandon(team, case) => {
                let call = sim.submit(rank, teams[team], case);
                sim.drop_handle(call);
            }
            Step::WaitOldest | Step::PollOldest => self.awaited = self.kept.pop_front(),
            Step::WaitNewest => self.awaited = self.kept.pop_back(),
        }
        true
    }
}
