//! The job as its programs see it: each team's list of calls, and how far each member has come.
//! It knows nothing of fragments, credits or messages.

use coll_core::ErrorKind;

use super::setup::{Setup, Stall};
use super::step::{Pick, Twist};
use crate::reference::Case;

/// A rank in one of its teams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Seat {
    pub(super) team: usize,
    pub(super) rank: usize,
}

/// A call that a rank makes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) seat: Seat,
    /// Its place in the team's order.
    pub(super) nth: usize,
    pub(super) case: Case,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Present,
    Stalled,
    Left,
    Dead,
}

struct Member {
    rank: usize,
    presence: Presence,
    entered: usize,
}

struct Script {
    members: Vec<Member>,
    cases: Vec<Case>,
    /// What has happened that lets its calls fail.
    causes: Vec<ErrorKind>,
}

pub(super) struct Model {
    scripts: Vec<Script>,
    /// Gives each collective data of its own.
    collectives: u64,
    /// Whether a rank may forget a team that it has left, and so why that has failed.
    forgets: bool,
}

impl Model {
    pub(super) fn new<S>(setup: &Setup<S>) -> Self {
        let script = |(team, ranks): (usize, &Vec<usize>)| {
            let member = |&rank: &usize| {
                let stalls = [Some(Stall::Absent { rank, team }), Some(Stall::Asleep { rank })];
                let presence = if stalls.contains(&setup.stall) {
                    Presence::Stalled
                } else {
                    Presence::Present
                };
                Member { rank, presence, entered: 0 }
            };
            Script { members: ranks.iter().map(member).collect(), cases: vec![], causes: vec![] }
        };
        let scripts = setup.teams.iter().enumerate().map(script).collect();
        Self { scripts, collectives: 0, forgets: setup.tuning.remembered_teams < setup.teams.len() }
    }

    /// The members that still make calls in a team.
    pub(super) fn seats(&self, team: usize) -> Vec<Seat> {
        let members = self.scripts[team].members.iter();
        let present = members.filter(|member| member.presence == Presence::Present);
        present.map(|member| Seat { team, rank: member.rank }).collect()
    }

    pub(super) fn pick(&self, pick: Pick) -> Option<Seat> {
        let seats = self.seats(pick.team % self.scripts.len());
        seats.get(pick.member % seats.len().max(1)).copied()
    }

    fn member(&mut self, seat: Seat) -> &mut Member {
        let mut members = self.scripts[seat.team].members.iter_mut();
        members.find(|member| member.rank == seat.rank).expect("a seat is a member's")
    }

    /// The member's next call, which is `novel` if no other member has made it yet.
    pub(super) fn enter(&mut self, seat: Seat, novel: Case) -> Option<Entry> {
        let (entered, is_open) = (self.member(seat).entered, !self.has_been_left(seat.team));
        let script = &mut self.scripts[seat.team];
        if entered == script.cases.len() && is_open {
            self.collectives += 1;
            script.cases.push(novel.root(novel.root % script.members.len()).seed(self.collectives));
        }
        self.catch_up(seat, entered + 1).pop()
    }

    /// The calls that a member has yet to make, of the team's first `calls`.
    pub(super) fn catch_up(&mut self, seat: Seat, calls: usize) -> Vec<Entry> {
        let entered = self.member(seat).entered;
        let cases = self.scripts[seat.team].cases.iter().enumerate().take(calls).skip(entered);
        let entries: Vec<_> = cases.map(|(nth, &case)| Entry { seat, nth, case }).collect();
        self.member(seat).entered += entries.len();
        entries
    }

    /// The member's next call, twisted if that makes it differ from another member's.
    pub(super) fn deviate(&mut self, seat: Seat, twist: Twist) -> Option<Entry> {
        let next = self.member(seat).entered + 1;
        let entry = self.catch_up(seat, next).pop()?;
        let script = &mut self.scripts[seat.team];
        let wrong = twist.apply(entry.case, script.members.len());
        script.causes.extend(wrong.map(|_| ErrorKind::Mismatch));
        Some(Entry { case: wrong.unwrap_or(entry.case), ..entry })
    }

    pub(super) fn leave(&mut self, seat: Seat) {
        self.member(seat).presence = Presence::Left;
    }

    pub(super) fn abort(&mut self, team: usize) {
        self.scripts[team].causes.push(ErrorKind::Aborted);
    }

    pub(super) fn kill(&mut self, rank: usize) {
        for script in &mut self.scripts {
            for member in script.members.iter_mut().filter(|member| member.rank == rank) {
                script.causes.push(ErrorKind::RankGone);
                if member.presence != Presence::Left {
                    member.presence = Presence::Dead;
                }
            }
        }
    }

    pub(super) fn has_been_left(&self, team: usize) -> bool {
        self.scripts[team].members.iter().any(|member| member.presence == Presence::Left)
    }

    pub(super) fn may_fail(&self, team: usize) -> bool {
        !self.scripts[team].causes.is_empty()
    }

    pub(super) fn explains(&self, team: usize, failure: ErrorKind) -> bool {
        let is_forgotten = self.forgets && self.may_fail(team) && self.has_been_left(team);
        self.scripts[team].causes.contains(&failure)
            || is_forgotten && failure == ErrorKind::RankGone
    }

    /// Whether a call needs nothing more from any program, so that it must succeed.
    pub(super) fn is_owed(&self, entry: &Entry) -> bool {
        let script = &self.scripts[entry.seat.team];
        script.causes.is_empty() && script.members.iter().all(|member| member.entered > entry.nth)
    }
}
