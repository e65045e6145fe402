//! One rank's end of the wire.

use std::cell::RefCell;
use std::rc::Rc;

use coll_core::backend::{
    Event, Header, Incoming, Outgoing, Place, Posted, Route, Tag, Ticket, Work,
};
use coll_core::{Backend, Link, Progress};

use super::Conditions;
use super::memory::Borrowed;
use super::traffic::{Message, Move, POISON, Ready, Traffic, What};

/// The backend of one rank on a [`Wire`](super::Wire).
pub struct Port {
    rank: usize,
    traffic: Rc<RefCell<Traffic>>,
    /// The payload that a repeat stands for.
    latest: Vec<u8>,
    in_flight: usize,
}

impl Port {
    pub(super) fn new(rank: usize, traffic: Rc<RefCell<Traffic>>) -> Self {
        Self { rank, traffic, latest: Vec::new(), in_flight: 0 }
    }
}

impl Traffic {
    fn refuses(&mut self) -> bool {
        self.activity += 1;
        self.chance(self.conditions.refused)
    }

    fn stage(&mut self, from: usize, to: usize, what: What) {
        self.ends[from].staged.push(Move { from, to, what });
    }

    /// Reports the link's earlier sends, as a task with the last credit must and any other may.
    fn catch_up(&mut self, rank: usize, peer: usize, ticket: Ticket) -> bool {
        let reports = ticket.last || !self.chance(self.conditions.withheld);
        if reports {
            let end = &mut self.ends[rank];
            end.staged.extend(end.withheld.extract_if(.., |report| report.from == peer));
        }
        reports
    }
}

// SAFETY: an arrival's bytes are a message's own, which stay in place until it is released. The
// engine's memory is reached only through a `Borrowed`, which goes when its task ends.
unsafe impl Backend for Port {
    fn queue_depth(&self) -> u32 {
        self.traffic.borrow().conditions.queue_depth
    }

    unsafe fn post(&mut self, message: &Outgoing) -> Posted {
        let &Outgoing { link, header, data, len, repeat, ticket, .. } = message;
        let (traffic, from, to) = (&mut *self.traffic.borrow_mut(), self.rank, link.index());
        let conditions = traffic.conditions;
        if traffic.slots.get(&(from, to)) == Some(&conditions.slots) || traffic.refuses() {
            return Posted::Refused;
        }
        *traffic.slots.entry((from, to)).or_default() += 1;
        // SAFETY: the payload is readable now, and as a loan until the task ends. The simulator's
        // buffers are initialised.
        let payload = unsafe { Borrowed::new(ticket.map_or(Tag(0), |t| t.tag), data, len) };
        if !repeat {
            payload.read().clone_into(&mut self.latest);
        }
        let (token, bytes) = (traffic.activity, self.latest.clone());
        let mut message =
            Message { from, to, header, bytes, is_remote: false, loan: None, fetch: None };
        let mut posted = Posted::Complete;
        if let Some(ticket) = ticket {
            let reports = traffic.catch_up(from, to, ticket);
            if len > 0 && traffic.chance(conditions.lent) {
                (message.loan, message.is_remote) =
                    (Some(payload), traffic.chance(conditions.remote));
                posted = Posted::Lent;
            } else if traffic.chance(conditions.started) {
                let end = &mut traffic.ends[from];
                let queue = if reports { &mut end.staged } else { &mut end.withheld };
                queue.push(Move::report(from, to, ticket.tag, Work::Send, true));
                posted = Posted::Started;
            }
        }
        let is_pushed = posted == Posted::Lent && !message.is_remote;
        traffic.stage(from, to, if is_pushed { What::Push(token) } else { What::Deliver(token) });
        traffic.messages.insert(token, message);
        self.in_flight += usize::from(posted != Posted::Complete);
        posted
    }

    fn route(&self, link: Link) -> Route {
        Route { handle: link.index(), short_below: 100 }
    }

    /// It takes some of the messages that would be complete at once in any case.
    unsafe fn post_short(
        &mut self,
        route: usize,
        header: Header,
        data: *const u8,
        len: usize,
    ) -> bool {
        let Conditions { lent, started, .. } = self.traffic.borrow().conditions;
        let is_taken = [100 - lent, 100 - started, 70]
            .into_iter()
            .all(|percent| self.traffic.borrow_mut().chance(percent));
        // SAFETY: as the caller promises. Without a ticket, a message is complete or refused.
        is_taken
            && unsafe { self.post(&Outgoing::new(Link(route as u32), header, data, len, None)) }
                == Posted::Complete
    }

    unsafe fn fetch(&mut self, link: Link, token: u64, into: *mut u8, ticket: Ticket) -> Posted {
        let traffic = &mut *self.traffic.borrow_mut();
        if traffic.refuses() {
            return Posted::Refused;
        }
        traffic.catch_up(self.rank, link.index(), ticket);
        let mut message = traffic.messages.remove(&token).expect("the token is live");
        // SAFETY: `into` has room for the payload until the task ends, and is only written.
        let into = unsafe { Borrowed::new(ticket.tag, into, message.bytes.len()) };
        if !traffic.chance(traffic.conditions.started)
            && let Some(report) = message.read_loan()
        {
            into.write(&message.bytes);
            traffic.ends[self.rank].staged.push(report);
            return Posted::Complete;
        }
        into.write(&vec![POISON; message.bytes.len()]);
        message.fetch = Some(into);
        traffic.messages.insert(token, message);
        traffic.stage(self.rank, link.index(), What::Fetch(token));
        self.in_flight += 1;
        Posted::Started
    }

    fn release(&mut self, link: Link, token: u64) {
        let traffic = &mut *self.traffic.borrow_mut();
        let mut message = traffic.messages.remove(&token).expect("the token is live");
        if message.is_remote {
            traffic.ends[self.rank].staged.extend(message.end_loan(false));
        } else {
            traffic.stage(self.rank, link.index(), What::FreeSlot);
        }
        traffic.bury(message.bytes);
    }

    fn doorbell(&mut self) {
        let traffic = &mut *self.traffic.borrow_mut();
        traffic.moving.extend(traffic.ends[self.rank].staged.drain(..));
    }

    fn progress(&mut self) -> Progress {
        let traffic = &mut *self.traffic.borrow_mut();
        if let Some(token) = traffic.ends[self.rank].pushing.pop_front() {
            traffic.activity += 1;
            if let Some(message) = traffic.messages.get_mut(&token) {
                let delivery = Move { from: self.rank, to: message.to, what: What::Deliver(token) };
                traffic.moving.extend(message.read_loan().into_iter().chain([delivery]));
            }
        }
        if self.in_flight == 0 { Progress::Complete } else { Progress::Started }
    }

    fn poll(&mut self) -> Option<Event> {
        let traffic = &mut *self.traffic.borrow_mut();
        let ready = traffic.ends[self.rank].ready.pop_front()?;
        traffic.activity += 1;
        let token = match ready {
            Ready::Message(token) => token,
            Ready::Event(event) => {
                self.in_flight -= usize::from(matches!(event, Event::Finished { .. }));
                return Some(event);
            }
        };
        let is_held = traffic.chance(traffic.conditions.held);
        let Message { from, to, header, ref bytes, is_remote, .. } = traffic.messages[&token];
        let place = if is_remote {
            // The engine cannot copy out what it does not have, so this must take up no slot.
            traffic.moving.push_back(Move { from: to, to: from, what: What::FreeSlot });
            Place::Remote
        } else if is_held {
            Place::Held(bytes.as_ptr())
        } else {
            Place::Passing(bytes.as_ptr())
        };
        let link = Link(from as u32);
        Some(Event::Arrived(Incoming { link, header, len: bytes.len(), place, token }))
    }

    fn cancel(&mut self, tag: Tag) {
        self.traffic.borrow_mut().cancel(self.rank, |_, other| other == tag);
    }

    fn close(&mut self, link: Link) {
        self.traffic.borrow_mut().close(self.rank, link.index());
    }
}
