//! What engines tell each other outside their links, where no credit can hold it up.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use crate::fingerprint::Fingerprint;
use crate::ledger::Seq;
use crate::team::{Rank, TeamId};
use crate::{Error, ErrorKind};

/// "In this team, this rank is making this call."
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed(2))]
pub(crate) struct Claim {
    pub(crate) team: TeamId,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) seq: Seq,
    pub(crate) rank: Rank,
}

/// How many messages a rank has sent and had on its lanes with another. Both wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tally {
    pub(crate) sent: u32,
    pub(crate) received: u32,
}

/// What a rank waits for on its lanes with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expectation {
    /// What only a send can start.
    Message(Tally),
    /// The next step of a transfer, or window credits.
    Answer(Tally),
    /// Why a loan or a fetch has failed. The answer is always `Poison`.
    Cause,
}

impl Expectation {
    /// Whether it is in vain, if the other rank has this tally and will send no more.
    pub(crate) fn is_vain(self, last: Tally) -> bool {
        match self {
            Self::Message(asker) => asker.received == last.sent,
            // Credits are not counted, but one who has sent more since it asked has had them.
            Self::Answer(asker) => {
                asker.received == last.sent && last.received.wrapping_sub(asker.sent) as i32 <= 0
            }
            Self::Cause => true,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// The sender has waited long for the receiver, and asks if they are in the same call. If it
    /// waits for a message, it says how many it has had from the receiver in that team.
    Waiting(Claim, Option<u32>),
    /// A loan or a fetch between the two has failed. The answer is always `Poison`.
    Lost(Claim),
    /// The sender asks whether the receiver has made this call.
    Roll(Claim),
    /// The answer, with the claim that was asked about.
    Attendance(Claim, bool),
    /// The sender knows of a gone member that needed the receiver to begin this call, and asks
    /// whether the receiver has made the team at all.
    Doubt(Claim),
    /// The answer, if it has not.
    Unmade(Claim),
    /// The sender waits on its lanes in this team, and asks if that is in vain.
    Expecting(TeamId, Expectation),
    /// The team has failed. Unless `told_all`, the receiver must tell the other members.
    Poison { team: TeamId, cause: Error, told_all: bool },
}

/// A message for the control plane to carry from one engine to another.
#[derive(Clone, Debug)]
pub struct Notice(pub(crate) Content);

const WAITING: u8 = 0;
const POISON: u8 = 1;
const LOST: u8 = 2;
const ROLL: u8 = 3;
const ATTENDANCE: u8 = 4;
const EXPECTING: u8 = 5;
const DOUBT: u8 = 6;
const UNMADE: u8 = 7;
/// In place of the rank that an error blames.
const NOBODY: u32 = u32::MAX;

impl Notice {
    /// Whether it is sent again and again, so that losing one does no harm. An answer does not
    /// count: answers go out one by one, so the same first one could shut out the rest each time.
    pub fn is_repeated(&self) -> bool {
        match self.0 {
            Content::Waiting(..) | Content::Doubt(_) => true,
            Content::Expecting(_, expectation) => expectation != Expectation::Cause,
            _ => false,
        }
    }

    /// Its form on the wire.
    pub fn to_bytes(&self) -> Vec<u8> {
        match &self.0 {
            Content::Waiting(claim, received) => {
                [&[WAITING], bytes_of(claim), bytemuck::cast_slice(received.as_slice())].concat()
            }
            Content::Lost(claim) => [&[LOST], bytes_of(claim)].concat(),
            Content::Roll(claim) => [&[ROLL], bytes_of(claim)].concat(),
            Content::Doubt(claim) => [&[DOUBT], bytes_of(claim)].concat(),
            Content::Unmade(claim) => [&[UNMADE], bytes_of(claim)].concat(),
            Content::Attendance(claim, has_arrived) => {
                [&[ATTENDANCE, (*has_arrived).into()], bytes_of(claim)].concat()
            }
            Content::Expecting(team, expectation) => {
                let (what, tally) = match *expectation {
                    Expectation::Message(tally) => (0, tally),
                    Expectation::Answer(tally) => (1, tally),
                    Expectation::Cause => (2, Tally::default()),
                };
                [&[EXPECTING, what], bytes_of(team), bytes_of(&tally)].concat()
            }
            Content::Poison { team, cause, told_all } => {
                let start = [POISON, cause.kind() as u8, (*told_all).into()];
                let rank = cause.rank().map_or(NOBODY, |rank| rank as u32).to_le_bytes();
                [&start, bytes_of(team), &rank, cause.to_string().as_bytes()].concat()
            }
        }
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Anything else gives `None`.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [WAITING, rest @ ..] => {
                let (claim, received) = rest.split_at_checked(size_of::<Claim>())?;
                let received = match received {
                    [] => None,
                    bytes => Some(bytemuck::try_pod_read_unaligned(bytes).ok()?),
                };
                Some(Content::Waiting(pod_read_unaligned(claim), received))
            }
            [LOST, claim @ ..] => bytemuck::try_pod_read_unaligned(claim).ok().map(Content::Lost),
            [ROLL, claim @ ..] => bytemuck::try_pod_read_unaligned(claim).ok().map(Content::Roll),
            [DOUBT, claim @ ..] => bytemuck::try_pod_read_unaligned(claim).ok().map(Content::Doubt),
            [UNMADE, claim @ ..] => {
                bytemuck::try_pod_read_unaligned(claim).ok().map(Content::Unmade)
            }
            [ATTENDANCE, has_arrived, claim @ ..] => {
                let claim = bytemuck::try_pod_read_unaligned(claim).ok()?;
                Some(Content::Attendance(claim, *has_arrived != 0))
            }
            [EXPECTING, what, rest @ ..] => {
                let (team, tally) = rest.split_at_checked(size_of::<TeamId>())?;
                let tally = bytemuck::try_pod_read_unaligned(tally).ok()?;
                let all =
                    [Expectation::Message(tally), Expectation::Answer(tally), Expectation::Cause];
                let expectation = *all.get(usize::from(*what))?;
                Some(Content::Expecting(pod_read_unaligned(team), expectation))
            }
            [POISON, kind, told_all, rest @ ..] => {
                let (team, message) = rest.split_at_checked(size_of::<TeamId>())?;
                let (rank, message) = message.split_first_chunk()?;
                let rank = u16::try_from(u32::from_le_bytes(*rank)).ok();
                let (rank, kind) =
                    (rank.map(|it| Rank::new(it.into())), ErrorKind::from_code(*kind)?);
                let cause = Error::blaming(rank, kind, String::from_utf8_lossy(message));
                Some(Content::Poison {
                    team: pod_read_unaligned(team),
                    cause,
                    told_all: *told_all != 0,
                })
            }
            _ => None,
        }
        .map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_that_each_review_asks_may_be_lost_and_its_answer_may_not() {
        let is_repeated = |content| Notice(content).is_repeated();
        assert!(is_repeated(Content::Doubt(Claim::zeroed())));
        assert!(!is_repeated(Content::Unmade(Claim::zeroed())));
    }
}
