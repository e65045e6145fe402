//! Allgather over hosts. Either way, a block enters each host once.

use super::{BETWEEN, BufferView, Builder, DOWN, Span, Staged};
use crate::Collective;
use crate::plan::bruck::{distances, slot};

impl Staged<'_> {
    /// For large blocks: each goes straight to one rank of every other host, which passes it on.
    /// A host's ranks take turns at that, by the sender's seat.
    pub(super) fn allgather_blocks(&self, plan: &mut Builder) {
        let (me, hosts) = (self.me, self.hosts);
        let relay = |host, seat: usize| {
            let seats = hosts.seats(host);
            hosts.rank_in(seats.start + seat % seats.len())
        };
        let others = (1..hosts.len()).map(|distance| (self.host + distance) % hosts.len());
        let relays = others.map(|host| relay(host, self.seat));
        plan.step().send(me.own(), relays.chain(self.neighbours())).copy(me.own(), me.home());
        let is_foreign = |seat: &usize| !self.here.contains(seat);
        let mine =
            (0..me.size).filter(is_foreign).filter(|&seat| relay(self.host, seat) == me.rank);
        for rank in self.neighbours().chain(mine.map(|seat| hosts.rank_in(seat))) {
            plan.receive(Span::output(rank), rank);
        }
        for turn in (0..me.size).step_by(self.here.len()) {
            plan.step();
            for seat in (turn..me.size).take(self.here.len()).filter(is_foreign) {
                let block = Span::output(hosts.rank_in(seat));
                match relay(self.host, seat) {
                    rank if rank == me.rank => plan.send(block, self.neighbours()),
                    rank => plan.receive(block, rank),
                };
            }
        }
    }

    /// For small blocks: the leaders run Bruck's algorithm on their hosts' bundles. The blocks lie
    /// in scratch memory by seat, starting with this host's.
    pub(super) fn allgather_bundles(&self, plan: &mut Builder) {
        let (me, hosts, count) = (self.me, self.hosts, self.hosts.len());
        let leader = |distance| self.leader((self.host + distance) % count, 0);
        // The first slot of the host that is so far ahead.
        let start = |distance| {
            let (laps, host) = ((self.host + distance) / count, (self.host + distance) % count);
            laps * me.size + hosts.seats(host).start - self.here.start
        };
        if me.rank == leader(0) {
            plan.step().copy(me.own(), slot(0));
            self.neighbours().zip(1..).for_each(|(rank, nth)| _ = plan.receive(slot(nth), rank));
            plan.skip_to(BETWEEN);
            for distance in distances(count) {
                let bundles = distance.min(count - distance);
                let theirs = start(distance)..start(distance + bundles);
                plan.step().send(slot(0).run(start(bundles)), [leader(count - distance)]);
                plan.receive(slot(theirs.start).run(theirs.len()), leader(distance));
            }
        } else {
            plan.step().send(me.own(), [leader(0)]);
        }
        self.inside(Collective::Bcast, BufferView::onto(slot(0).run(me.size)), plan.skip_to(DOWN));
        plan.step();
        for nth in 0..me.size {
            plan.copy(slot(nth), Span::output(hosts.rank_in((self.here.start + nth) % me.size)));
        }
    }
}
