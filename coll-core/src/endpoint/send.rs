//! Sending a message under credits, and returning credits.

use bytemuck::Zeroable;

use super::{Blocked, Endpoints};
use crate::backend::{Backend, Header, Outgoing, Posted, Tag};
use crate::fingerprint::Fingerprint;
use crate::header::{Envelope, Label};
use crate::id::{EndpointKey, Rank, Seq};

/// Who posts a task.
#[derive(Clone, Copy)]
pub(crate) struct Sender {
    pub(crate) tag: Tag,
    /// Its place among the endpoint's senders, by age.
    pub(crate) ordinal: u64,
    /// It has had its turn in the pending queue, so it need not line up behind others.
    pub(crate) has_queued: bool,
}

impl<B: Backend> Endpoints<B> {
    /// Takes receive credits, queue credit and slot together, or none of them. The answer is never
    /// `Refused`.
    ///
    /// # Safety
    /// As for [`Backend::post`].
    #[inline(always)]
    pub(crate) unsafe fn send(
        &mut self,
        key: EndpointKey,
        sender: &Sender,
        envelope: Envelope,
        (data, len): (*const u8, usize),
        repeat: bool,
    ) -> Result<Posted, Blocked> {
        let endpoint = &mut self.all[key.0 as usize];
        let (link, depth) = (endpoint.link, self.links.depth);
        let state = self.links.state(link);
        if state.is_obstructed() || !endpoint.has_credit(sender.ordinal) {
            if state.gone().is_some() {
                return Err(Blocked::Gone);
            } else if !endpoint.has_credit(sender.ordinal) {
                return Err(Blocked::NoCredit);
            } else if !state.has_turn(sender.has_queued, depth) {
                return Err(Blocked::Parked);
            }
        }
        let header = Header { envelope, credit: endpoint.debt.payment() };
        let ticket = Some(state.ticket(sender.tag, depth));
        // SAFETY: as the caller promises.
        let posted =
            unsafe { self.backend.post(&Outgoing { link, header, data, len, repeat, ticket }) };
        match posted {
            Posted::Refused => return Err(Blocked::Parked),
            Posted::Started => self.links.take_credit(link),
            Posted::Complete | Posted::Lent => {}
        }
        endpoint.credits.take(sender.ordinal, len);
        endpoint.debt.paid(header.credit);
        endpoint.tally.sent = endpoint.tally.sent.wrapping_add(1);
        self.counters.bytes_sent += len as u64;
        Ok(posted)
    }

    /// Returns the credits that are due in messages of their own, which take no credit of any kind.
    #[inline(always)]
    pub(crate) fn pay_debts(&mut self) {
        if !self.due.is_empty() {
            self.pay_listed_debts();
        }
    }

    #[inline(never)]
    fn pay_listed_debts(&mut self) {
        self.due.retain(|key| {
            let endpoint = &mut self.all[key.0 as usize];
            let is_open = self.links.state(endpoint.link).gone().is_none();
            if is_open && endpoint.debt.is_due(endpoint.returned_by) {
                let envelope = Envelope::new(endpoint.name, Fingerprint::zeroed(), Seq::zeroed())
                    .labelled(Label::new(Rank::zeroed(), Envelope::CREDIT));
                let header = Header { envelope, credit: endpoint.debt.payment() };
                let message = Outgoing::new(endpoint.link, header, std::ptr::dangling(), 0, None);
                // SAFETY: there is no payload.
                if unsafe { self.backend.post(&message) } == Posted::Refused {
                    return true;
                }
                endpoint.debt.paid(header.credit);
                self.counters.credit_messages += 1;
            }
            endpoint.is_listed = false;
            false
        });
    }
}
