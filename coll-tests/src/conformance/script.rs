//! What each rank of a job does, as plain data.

use crate::reference::Case;

/// One thing that a rank does. A team is an index into [`Script::teams`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Makes a blocking call on a team.
    Run(usize, Case),
    /// Starts a call on a team, and keeps the handle.
    Start(usize, Case),
    /// Starts a call on a team, and drops the handle. The result is still checked.
    Abandon(usize, Case),
    /// Waits for the oldest handle that is kept.
    WaitOldest,
    /// Waits for the newest.
    WaitNewest,
    /// Tests the oldest until it has ended.
    PollOldest,
}

/// A program for each rank of a job. It leaves no handle unwaited.
#[derive(Clone, Debug)]
pub struct Script {
    /// What it covers.
    pub name: &'static str,
    /// Each team's members, as ranks of the job. The first is the job's own team.
    pub teams: Vec<Vec<usize>>,
    /// Each rank's steps.
    pub programs: Vec<Vec<Step>>,
    /// Its teams are reproducible, so every backend must give the canonical bits.
    pub is_reproducible: bool,
    cases: u64,
}

impl Script {
    /// The team of all ranks.
    pub const WORLD: usize = 0;

    /// A script in which `ranks` ranks do nothing.
    pub fn new(name: &'static str, ranks: usize) -> Self {
        let (teams, programs) = (vec![(0..ranks).collect()], vec![Vec::new(); ranks]);
        Self { name, teams, programs, is_reproducible: false, cases: 0 }
    }

    /// How many ranks the job has.
    pub fn ranks(&self) -> usize {
        self.programs.len()
    }

    /// Adds a team.
    pub fn team(&mut self, members: impl IntoIterator<Item = usize>) -> usize {
        self.teams.push(members.into_iter().collect());
        self.teams.len() - 1
    }

    /// Gives `case` data that no earlier case had.
    pub fn fresh(&mut self, case: Case) -> Case {
        self.cases += 1;
        case.seed(self.cases)
    }

    /// Has every member of `team` make a blocking call, on fresh data.
    pub fn run(&mut self, team: usize, case: Case) {
        let case = self.fresh(case);
        self.each(team, |_| [Step::Run(team, case)]);
    }

    /// Adds the steps of each member of `team`, given its rank in the job.
    pub fn each<S: IntoIterator<Item = Step>>(
        &mut self,
        team: usize,
        mut steps: impl FnMut(usize) -> S,
    ) {
        for &rank in &self.teams[team] {
            self.programs[rank].extend(steps(rank));
        }
    }
}
