//! Orders that stand still: asking whether the peer has left, and warning or giving up.

use std::time::Duration;

use crate::backend::{Backend, Link};
use crate::engine::Engine;
use crate::notice::{Content, Expectation, Tally};
use crate::post::{Leg, Order, Pair, PairKey, Purpose, Role, Unmatched};
use crate::request::{RequestKey, State};
use crate::stall::how_long;
use crate::team::{Team, TeamId, TeamKey};
use crate::{Error, ErrorKind};

impl<B: Backend> Engine<B> {
    fn lanes<const N: usize>(
        &self,
        pair: PairKey,
        roles: [Role; N],
    ) -> impl Iterator<Item = &Team> {
        let lanes = roles.into_iter().filter_map(move |role| self.post.pairs[pair.0].lane(role));
        lanes.map(|lane| &self.teams[lane.0])
    }

    pub(super) fn tally(&self, pair: PairKey) -> Tally {
        let lanes = self.lanes(pair, Role::OUTGOING).chain(self.lanes(pair, Role::INCOMING));
        lanes.flat_map(|lane| lane.flows.iter()).fold(Tally::default(), |sum, (_, flow)| Tally {
            sent: sum.sent.wrapping_add(flow.sent),
            received: sum.received.wrapping_add(flow.received),
        })
    }

    /// Asks each rank that something waits for whether it is still in the team.
    pub(in crate::engine) fn ask_silent_peers(&mut self) {
        let pairs = self.post.pairs.iter().map(|(key, _)| PairKey(key));
        let questions = pairs.filter_map(|pair| Some((pair, self.expectation(pair)?)));
        for (pair, expectation) in Vec::from_iter(questions) {
            self.ask_peer(pair, expectation);
        }
    }

    pub(in crate::engine) fn ask_peer(&mut self, pair: PairKey, expectation: Expectation) {
        let Pair { team, link, .. } = self.post.pairs[pair.0];
        self.tell(link, Content::Expecting(self.teams[team.0].ledger.id, expectation));
    }

    fn expectation(&self, key: PairKey) -> Option<Expectation> {
        let pair = &self.post.pairs[key.0];
        let is_blocked = |lane: &Team| {
            let state = lane.active.front().map(|tag| self.fragments[tag.0].fragment.state);
            matches!(state, Some(State::Awaiting(_) | State::WindowFull(_)))
        };
        let mut moving = self.lanes(key, [Role::LettersOut, Role::BulkOut, Role::BulkIn]);
        let waits = pair.waiting_leg().is_some() || moving.any(is_blocked);
        if !waits || pair.fetched.is_some() || self.is_self(key) {
            return None;
        }
        Some(match pair.receipts.iter().next() {
            Some(_) => Expectation::Message(self.tally(key)),
            None => Expectation::Answer(self.tally(key)),
        })
    }

    /// Tells a peer why it waits in vain, if it does: it has had all that this rank will ever send.
    pub(in crate::engine) fn answer_expectation(
        &mut self,
        link: Link,
        id: TeamId,
        expectation: Expectation,
    ) {
        let (ledger, has_left) = if let Some(key) = self.directory.find(id) {
            let team = &self.teams[key.0];
            let mut pairs = team.desk.iter().flat_map(|desk| desk.pairs());
            let pair = pairs.find(|pair| self.post.pairs[pair.0].link == link);
            // A dropped team that stays for its orders makes no new send.
            let has_left = team.is_dropped
                && matches!(expectation, Expectation::Message(_))
                && expectation.is_vain(pair.map(|pair| self.tally(pair)).unwrap_or_default())
                && pair.is_none_or(|pair| self.lanes(pair, [Role::LettersOut]).all(Team::is_idle));
            // Nor does it make a new receive, so what is announced to it in vain stays so.
            let refuses = team.is_dropped
                && matches!(expectation, Expectation::Answer(_))
                && pair.map(|pair| &self.post.pairs[pair.0]).is_some_and(|pair| {
                    let mut unmatched = pair.unmatched.iter();
                    pair.receipts.iter().next().is_none()
                        && unmatched.any(|(_, it)| matches!(it, Unmatched::Announced { .. }))
                });
            (Some(&team.ledger), has_left || refuses)
        } else if let Some(remains) = self.directory.dropped.get(&id) {
            let tally = remains.tallies.iter().find(|(to, _)| *to == link).map(|&(_, tally)| tally);
            (Some(&remains.ledger), expectation.is_vain(tally.unwrap_or_default()))
        } else {
            (None, self.is_leaving())
        };
        let me = ledger.map_or(format!("{} of the job", self.rank), |own| own.rank.to_string());
        let cause = match ledger.and_then(|ledger| ledger.poison.clone()) {
            Some(cause) => cause,
            None if has_left => {
                let why =
                    format!("a transfer in team {id} needs rank {me}, which has left the team");
                Error::blaming(ledger.map(|own| own.rank), ErrorKind::RankGone, why)
            }
            None if expectation == Expectation::Cause => {
                let why = format!("a transfer with rank {me} in team {id} has failed");
                Error::new(ErrorKind::Transport, why)
            }
            None => return,
        };
        self.tell(link, Content::Poison { team: id, cause, told_all: false });
    }

    /// Fails a team that is being dropped, if it waits for a send or a receive of its own.
    pub(in crate::engine) fn fail_if_awaiting_self(&mut self, key: TeamKey) {
        let team = &self.teams[key.0];
        let waits =
            |pair: PairKey| self.is_self(pair) && self.post.pairs[pair.0].waiting_leg().is_some();
        if team.desk.iter().flat_map(|desk| desk.pairs()).any(waits) {
            let (me, id) = (team.ledger.rank, team.ledger.id);
            let why = format!("rank {me} has left team {id} with an unmatched transfer to itself");
            self.fail(key, Error::blaming(Some(me), ErrorKind::RankGone, why));
            self.flush();
        }
    }

    /// Says that a request's deadline has passed, if it is an order.
    pub(in crate::engine) fn expire_order(&mut self, request: RequestKey) -> Option<()> {
        let order = self.post.orders.get_mut(&request)?;
        order.is_overdue = true;
        let team = order.team;
        self.desk(team).is_overdue = true;
        Some(())
    }

    /// Fails the teams whose orders are past their limits. Returns at most one warning for each team.
    pub(in crate::engine) fn review_orders(
        &mut self,
        now: Duration,
        warn_after: Option<Duration>,
    ) -> Vec<String> {
        let mut keys = Vec::from_iter(self.post.orders.keys().copied());
        keys.sort_unstable_by_key(|key| key.0);
        let desks = self.teams.iter_mut().filter_map(|(_, team)| team.desk.as_mut());
        desks.for_each(|desk| desk.is_overdue = false);
        let mut warnings: Vec<(TeamKey, String)> = Vec::new();
        for key in keys {
            let Some(mark) = self.post.orders.get(&key).map(|order| self.mark(order)) else {
                continue;
            };
            let order = self.post.orders.get_mut(&key).expect("it was just found");
            let (_, since) = order.stall.filter(|stall| stall.0 == mark).unwrap_or((mark, now));
            order.stall = Some((mark, since));
            let (team, waited) = (order.team, now.saturating_sub(since));
            let limit = order.is_overdue.then_some(Duration::ZERO);
            if let Some(limit) = limit.or(self.teams[team.0].vigil.timeout).filter(|&t| waited >= t)
            {
                let message = self.describe_stall(key, &how_long(limit, true));
                self.fail(team, Error::new(ErrorKind::TimedOut, message));
            } else if let Some(after) = warn_after.filter(|&after| waited >= after)
                && !std::mem::replace(&mut order.has_warned, true)
                && warnings.iter().all(|(warned, _)| *warned != team)
            {
                warnings.push((team, self.describe_stall(key, &how_long(after, false))));
            }
        }
        warnings.into_iter().map(|(_, warning)| warning).collect()
    }

    /// A number that changes for as long as an order gets on.
    fn mark(&self, order: &Order) -> u64 {
        let roles = [Role::LettersOut, Role::BulkOut, Role::BulkIn];
        let moving = order.legs.iter().flatten().filter(|leg| leg.is_moving);
        let mark = |leg: &Leg| {
            let by_device = match leg.purpose {
                Purpose::Get { .. } | Purpose::Put { .. } => {
                    self.links.backend.access_progress(self.post.pairs[leg.pair.0].link)
                }
                _ => 0,
            };
            by_device + self.lanes(leg.pair, roles).map(|lane| lane.ordinal).sum::<u64>()
        };
        moving.map(mark).sum()
    }

    fn describe_stall(&self, order: RequestKey, how: &str) -> String {
        let order = &self.post.orders[&order];
        let ledger = &self.teams[order.team.0].ledger;
        let describe = |leg: &Leg| {
            let what = leg.purpose.describe(self.post.pairs[leg.pair.0].peer, ledger.id);
            format!("{what} {how} on rank {}: {}", ledger.rank, self.explain(leg))
        };
        Vec::from_iter(order.legs.iter().flatten().map(describe)).join("; and ")
    }

    fn explain(&self, leg: &Leg) -> String {
        let Pair { peer, unmatched, .. } = &self.post.pairs[leg.pair.0];
        let announced = unmatched.iter().find_map(|(tag, message)| match message {
            Unmatched::Announced { len, .. } => Some((tag, len)),
            Unmatched::Whole(_) => None,
        });
        match (leg.purpose, announced, unmatched.iter().next()) {
            (Purpose::Withdrawal, ..) => "a rank that accesses it makes no progress".into(),
            _ if leg.is_moving => format!("rank {peer} makes no progress"),
            (Purpose::Send { .. }, Some((tag, len)), _) if !self.is_self(leg.pair) => format!(
                "rank {peer} has no receive for it, and itself waits to send {len} bytes with tag \
                 {tag} the other way; two such blocking sends are a deadlock, so use send_receive, \
                 or start the receive first"
            ),
            (Purpose::Send { .. }, ..) => format!("rank {peer} has no receive for it"),
            (.., Some((tag, _))) => format!("rank {peer} has not sent it, but one with tag {tag}"),
            _ => format!("rank {peer} has not sent it"),
        }
    }
}
