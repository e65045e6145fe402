//! The failure detector: all ranks learn of each departure, without connecting all to all.
//!
//! Each rank keeps a connection to the next one that is alive, so somebody sees each departure. It
//! then spreads as a rumour: whoever hears one first tells the ranks 1, 2, 4, … places on. A rumour
//! condemns nobody. It only makes its hearer dial the rank, and so ask that rank's kernel.
//!
//! A rank that leaves because of a failure first tells those that it is connected to. Any other
//! would take it for the cause, so it holds that departure back until the news has had time to come.

use std::mem;
use std::time::{Duration, Instant};

use super::{Chore, Service};
use crate::handshake::Purpose;
use crate::{Departure, Event};

/// How long a rank keeps what it has seen to itself. At a job's end, it has gone too by then.
const SPREAD_DELAY: Duration = Duration::from_millis(250);
/// How long the host of a rank that is said to be gone has to answer a dial.
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a rank needs a connection to have said why it leaves, and how long the news of a failure
/// takes to come from the rank that has found it.
const NEWS_DELAY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct FailureDetector {
    is_on: bool,
    /// The rank that is watched.
    next: Option<usize>,
    /// Departures that were seen here, and have yet to be spread.
    seen: Vec<usize>,
    /// All that has been spread.
    rumours: Vec<usize>,
    /// Departures that the handler has yet to hear of, and when it is to.
    held: Vec<(Instant, Event)>,
}

impl Service {
    pub(super) fn start_detector(&mut self) {
        self.detector.is_on = true;
        self.watch_next();
    }

    pub(super) fn note_contact(&mut self, rank: usize) {
        if self.detector.is_on && !mem::replace(&mut self.peers[rank].is_met, true) {
            (self.handler)(Event::Met { rank }, &self.outbox);
        }
    }

    pub(super) fn report_departure(&mut self, rank: usize, gone: Event) {
        // A rumour has been held back already.
        let is_held = self.detector.is_on && !self.peers[rank].is_rumoured;
        let delay = if is_held { NEWS_DELAY } else { Duration::ZERO };
        let due = self.peers[rank].opened_at.unwrap_or_else(Instant::now) + delay;
        self.detector.held.push((due, gone));
        self.report_due_departures();
    }

    pub(super) fn report_due_departures(&mut self) {
        let now = Instant::now();
        for (_, gone) in self.detector.held.extract_if(.., |(due, _)| *due <= now) {
            (self.handler)(gone, &self.outbox);
        }
        if let Some(next) = self.detector.held.iter().map(|&(due, _)| due).min() {
            self.schedule(Chore::Report, next);
        }
    }

    pub(super) fn note_departure(&mut self, rank: usize, how: Departure) {
        if !self.detector.is_on {
            return;
        }
        self.detector.seen.push(rank);
        if how == Departure::Silent && !self.peers[rank].is_rumoured {
            // One by one, each of a host's ranks would take a whole timeout to find.
            let ips = |rank: usize| self.peers[rank].addresses.iter().map(|address| address.ip());
            let same_host = (0..self.peers.len()).filter(|&other| ips(other).eq(ips(rank)));
            self.detector.seen.extend(same_host);
        }
        self.schedule(Chore::Spread, Instant::now() + SPREAD_DELAY);
        // A rank that was never reached is no news, and may be the first of many.
        if how == Departure::Unreachable {
            self.watch_next();
        }
    }

    pub(super) fn spread_what_was_seen(&mut self) {
        self.watch_next();
        mem::take(&mut self.detector.seen).into_iter().for_each(|rank| self.spread(rank));
    }

    /// Looks into a rumour and passes it on, unless that was done before.
    pub(super) fn spread(&mut self, rank: usize) {
        let (me, size) = (self.me.rank, self.peers.len());
        let is_news = rank < size && rank != me && !self.peers[rank].is_rumoured;
        if !is_news || self.outbox.closing().is_some() {
            return;
        }
        self.peers[rank].is_rumoured = true;
        self.detector.rumours.push(rank);
        self.dial(rank, Purpose::Notices);
        for token in self.peers[rank].connections.clone() {
            self.schedule(Chore::Check(token), Instant::now() + PROBE_TIMEOUT);
        }
        let distances = (0..usize::BITS).map(|bit| 1 << bit).take_while(|&it| it < size);
        let hearers = distances.map(|distance| (me + distance) % size).chain(self.detector.next);
        for hearer in hearers.filter(|&hearer| hearer != rank) {
            self.tell(hearer, &[rank]);
        }
    }

    /// How long a host has to answer a dial for this rank.
    pub(super) fn dial_timeout(&self, rank: usize) -> Duration {
        let peer = &self.peers[rank];
        if peer.is_rumoured && peer.carrier.is_none() {
            PROBE_TIMEOUT
        } else {
            self.listener.timeout
        }
    }

    fn watch_next(&mut self) {
        let (me, size) = (self.me.rank, self.peers.len());
        let from = self.detector.next.unwrap_or(me + 1);
        let ahead = (from..from + size).map(|rank| rank % size).take_while(|&rank| rank != me);
        let next = { ahead }.find(|&rank| self.peers[rank].departure.is_none());
        if let Some(next) = next
            && self.detector.next.replace(next) != Some(next)
        {
            self.due.insert(Chore::Dial(next, Purpose::Notices));
            // All others who would have told it may be gone.
            self.tell(next, &self.detector.rumours.clone());
        }
    }

    fn tell(&mut self, hearer: usize, rumours: &[usize]) {
        if !rumours.is_empty() && self.peers[hearer].departure.is_none() {
            self.note_contact(hearer);
            self.outbox.send_rumours(hearer, rumours);
        }
    }
}
