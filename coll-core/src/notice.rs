//! What engines tell each other outside their links, where no credit can hold it up.

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, pod_read_unaligned};

use crate::consensus::Message;
use crate::error::Blame;
use crate::fingerprint::Fingerprint;
use crate::id::{Rank, Seq, TeamId};
use crate::lineage::Lineage;
use crate::{Error, ErrorKind};

/// The most bytes of a cause's words that travel, since the control plane drops a long notice.
const LONGEST_CAUSE: usize = 32 << 10;

/// "This rank is making this call."
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed(2))]
pub(crate) struct Claim {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) seq: Seq,
    pub(crate) rank: Rank,
}

/// How many messages a rank has sent to another, and had from it. Both wrap. They match no
/// message: they only tell a stalled peer's question that nothing is still under way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tally {
    pub(crate) sent: u32,
    pub(crate) received: u32,
}

impl Tally {
    #[must_use]
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            sent: self.sent.wrapping_add(other.sent),
            received: self.received.wrapping_add(other.received),
        }
    }
}

/// What a rank waits for from another, and how far their traffic has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    /// It is for a message that only a call can send, not for an answer or for credits.
    pub(crate) is_for_message: bool,
    /// Of the team's collectives, or of its channel.
    pub(crate) in_team: Tally,
    /// Of all teams, for a rank that has forgotten this one.
    pub(crate) on_link: Tally,
}

impl Wait {
    /// Whether it is in vain, given the tallies of the asker and of a rank that will send no more.
    pub(crate) fn is_vain(&self, asker: Tally, last: Tally) -> bool {
        // Credits are not counted, but one who has sent more since it asked has had them.
        asker.received.wrapping_sub(last.sent) as i32 >= 0
            && (self.is_for_message || last.received.wrapping_sub(asker.sent) as i32 <= 0)
    }
}

/// Whether a rank has made a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attendance {
    Present,
    Absent,
    /// That call, or one before it, waits for its trigger.
    Armed,
}

/// What a blocked rank needs of another.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Need {
    Call(Seq),
    /// These two are on their channel, whose traffic has come so far.
    Send(Tally),
    Receive(Tally),
}

/// What a notice says of its team.
#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// The sender has waited long, and asks if the receiver is in the same call.
    Waiting(Claim, Option<Wait>),
    /// The sender has waited long on its channel, and asks if that is in vain.
    Expecting(Wait),
    /// The same, for a wait that is to fail alone if so.
    Listening(Wait),
    /// The answer, if it is: the sender has left the team, and all that it sent has been read.
    Left,
    /// A zero-copy send or a fetch between the two has failed, in this call or on their channel.
    /// The answer is always `Poison`.
    Lost(Option<Claim>),
    /// The sender asks whether the receiver has made this call.
    Roll(Claim),
    /// The answer, with the claim that was asked about.
    Attendance(Claim, Attendance),
    /// The sender knows of a gone member that needed the receiver to begin this call, and asks
    /// whether the receiver has made the team at all.
    Doubt(Claim),
    /// The answer, if it has not.
    Unmade(Claim),
    /// The sender is blocked, and so holds up that rank of the world, which looks for a deadlock.
    Probe(Rank, Need),
    /// The team has failed. Unless `told_all`, the receiver must tell the other members.
    Poison { cause: Error, told_all: bool },
    /// A team without the receiver has failed, which the sender may soon leave because of. With
    /// `None`, the sender has gone on after all.
    Failed(Option<Error>),
    /// The sender holds too many messages for teams that it has yet to make. Until further notice,
    /// the receiver is to ask for credits in each team that is new between them.
    Pause(bool),
    /// That request.
    AskCredits,
    /// Its answer, once the team has been made.
    GrantCredits,
    /// A part of `agree` or `shrink`.
    Agreement(Message),
}

/// A message for the control plane to carry from one engine to another.
#[derive(Clone, Debug)]
pub struct Notice {
    pub(crate) team: TeamId,
    /// Unless the sender has dropped the team, or has never made it.
    pub(crate) lineage: Option<Lineage>,
    pub(crate) content: Content,
}

/// How every notice begins on the wire. The ancestors follow, and then the words of a cause, or an
/// agreement's message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Start {
    /// Below 0x80, since the control plane has other uses for the rest.
    kind: u8,
    /// What an option or a flag of the content says.
    flags: [u8; 2],
    error_kind: u8,
    /// Whether a cause blames a rank, knows its place in the team, and says that it has departed.
    blames: [u8; 3],
    /// That rank in the team and in the world, and the one that the failures began with.
    blamed: [Rank; 3],
    team: TeamId,
    depth: u64,
    ancestors: u8,
    claim: Claim,
    tallies: [Tally; 2],
}

impl Start {
    /// Gives the words, which follow it.
    fn put_cause(&mut self, cause: &Error) -> Vec<u8> {
        self.error_kind = cause.kind() as u8;
        if let Some(Blame { rank, world, has_departed, first }) = cause.blame() {
            self.blames = [true, rank.is_some(), has_departed].map(u8::from);
            self.blamed = [rank.unwrap_or(world), world, first];
        }
        cause.to_string().into_bytes()
    }

    fn cause(self, words: &[u8]) -> Option<Error> {
        let ([blames, has_rank, has_departed], [rank, world, first]) =
            (self.blames.map(|flag| flag != 0), self.blamed);
        let blame =
            blames.then_some(Blame { rank: has_rank.then_some(rank), world, has_departed, first });
        let kind = ErrorKind::from_code(self.error_kind)?;
        Some(Error::blaming(blame, kind, String::from_utf8_lossy(words)))
    }
}

impl Notice {
    /// Whether it is sent again and again, so that losing one only costs time. An answer does
    /// not count, since it is sent once for each question.
    pub fn is_repeated(&self) -> bool {
        use Content::*;
        matches!(self.content, Waiting(..) | Expecting(_) | Listening(_) | Doubt(_) | Probe(..))
            || matches!(self.content, Agreement(Message { is_repeated: true, .. }))
    }

    /// Its form on the wire.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (mut start, mut words) = (Start { team: self.team, ..Start::zeroed() }, Vec::new());
        let (kind, claim, wait, flag) = match self.content {
            Content::Waiting(claim, wait) => (0, Some(claim), wait, wait.is_some()),
            Content::Expecting(wait) => (1, None, Some(wait), false),
            Content::Listening(wait) => (14, None, Some(wait), false),
            Content::Left => (15, None, None, false),
            Content::Lost(claim) => (2, claim, None, claim.is_some()),
            Content::Roll(claim) => (3, Some(claim), None, false),
            Content::Attendance(claim, attendance) => {
                start.flags[1] = (attendance == Attendance::Armed).into();
                (4, Some(claim), None, attendance == Attendance::Present)
            }
            Content::Doubt(claim) => (5, Some(claim), None, false),
            Content::Unmade(claim) => (6, Some(claim), None, false),
            Content::Poison { ref cause, told_all } => {
                words = start.put_cause(cause);
                (7, None, None, told_all)
            }
            Content::Pause(is_paused) => (8, None, None, is_paused),
            Content::AskCredits => (9, None, None, false),
            Content::GrantCredits => (10, None, None, false),
            Content::Probe(rank, need) => {
                let claim = Claim { rank, ..Claim::zeroed() };
                match need {
                    Need::Call(seq) => (12, Some(Claim { seq, ..claim }), None, false),
                    Need::Send(tally) | Need::Receive(tally) => {
                        start.tallies = [tally; 2];
                        (13, Some(claim), None, matches!(need, Need::Send(_)))
                    }
                }
            }
            Content::Failed(ref cause) => {
                words.extend(cause.iter().flat_map(|cause| start.put_cause(cause)));
                (11, None, None, cause.is_some())
            }
            Content::Agreement(ref message) => {
                words = message.to_bytes();
                (32, None, None, false)
            }
        };
        (start.kind, start.flags[0]) = (kind, flag.into());
        start.claim = claim.unwrap_or(Claim::zeroed());
        if let Some(Wait { is_for_message, in_team, on_link }) = wait {
            (start.flags[1], start.tallies) = (is_for_message.into(), [in_team, on_link]);
        }
        let (ancestors, depth) = self.lineage.as_ref().map_or((&[][..], 0), Lineage::parts);
        (start.ancestors, start.depth) = (ancestors.len() as u8, depth);
        let words = &words[..words.len().min(LONGEST_CAUSE)];
        [bytes_of(&start), cast_slice(ancestors), words].concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Anything else gives `None`.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (start, rest) = bytes.split_at_checked(size_of::<Start>())?;
        let start: Start = pod_read_unaligned(start);
        let Start { kind, flags, team, depth, ancestors, claim, tallies, .. } = start;
        let (ancestors, words) =
            rest.split_at_checked(usize::from(ancestors) * size_of::<TeamId>())?;
        let [flag, second] = flags.map(|flag| flag != 0);
        let wait = Wait { is_for_message: second, in_team: tallies[0], on_link: tallies[1] };
        let content = match kind {
            0 => Content::Waiting(claim, flag.then_some(wait)),
            1 => Content::Expecting(wait),
            14 => Content::Listening(wait),
            15 => Content::Left,
            2 => Content::Lost(flag.then_some(claim)),
            3 => Content::Roll(claim),
            4 if flag => Content::Attendance(claim, Attendance::Present),
            4 if second => Content::Attendance(claim, Attendance::Armed),
            4 => Content::Attendance(claim, Attendance::Absent),
            5 => Content::Doubt(claim),
            6 => Content::Unmade(claim),
            7 => Content::Poison { cause: start.cause(words)?, told_all: flag },
            8 => Content::Pause(flag),
            9 => Content::AskCredits,
            10 => Content::GrantCredits,
            11 => Content::Failed(if flag { Some(start.cause(words)?) } else { None }),
            12 => Content::Probe(claim.rank, Need::Call(claim.seq)),
            13 if flag => Content::Probe(claim.rank, Need::Send(tallies[0])),
            13 => Content::Probe(claim.rank, Need::Receive(tallies[0])),
            32 => Content::Agreement(Message::from_bytes(words)?),
            _ => return None,
        };
        let ancestors = ancestors.chunks(size_of::<TeamId>()).map(pod_read_unaligned);
        let lineage = Lineage::from_parts(ancestors.collect(), depth);
        Some(Self { team, lineage, content })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consensus::Body;

    fn notice(content: Content) -> Notice {
        Notice { team: TeamId(9), lineage: Some(Lineage::world().child(TeamId(9))), content }
    }

    #[test]
    fn a_question_that_each_review_asks_may_be_lost_and_its_answer_may_not() {
        let is_repeated = |content| notice(content).is_repeated();
        assert!(is_repeated(Content::Doubt(Claim::zeroed())));
        assert!(!is_repeated(Content::Unmade(Claim::zeroed())));
    }

    #[test]
    fn every_notice_is_read_as_it_was_written_and_not_if_it_is_cut_short() {
        let claim = Claim { fingerprint: Fingerprint::close(!0), seq: Seq(7), rank: Rank::new(3) };
        let [in_team, on_link] = [1, 3].map(|sent| Tally { sent, received: sent + 1 });
        let wait = Wait { is_for_message: true, in_team, on_link };
        let cause = |blame| Error::blaming(blame, ErrorKind::Aborted, "given up");
        let poison = |blame, told_all| Content::Poison { cause: cause(blame), told_all };
        let blame = |rank| {
            Some(Blame {
                rank,
                world: Rank::new(5),
                first: Rank::new(6),
                has_departed: rank.is_some(),
            })
        };
        for content in [
            Content::Waiting(claim, Some(wait)),
            Content::Waiting(claim, None),
            Content::Expecting(Wait { is_for_message: false, ..wait }),
            Content::Listening(wait),
            Content::Left,
            Content::Lost(Some(claim)),
            Content::Lost(None),
            Content::Roll(claim),
            Content::Attendance(claim, Attendance::Present),
            Content::Attendance(claim, Attendance::Armed),
            Content::Attendance(claim, Attendance::Absent),
            Content::Doubt(claim),
            Content::Unmade(claim),
            poison(blame(Some(claim.rank)), false),
            Content::Failed(Some(cause(blame(None)))),
            Content::Failed(None),
            Content::Probe(claim.rank, Need::Call(Seq(7))),
            Content::Probe(claim.rank, Need::Send(in_team)),
            Content::Probe(claim.rank, Need::Receive(on_link)),
            poison(None, true),
            Content::Pause(true),
            Content::AskCredits,
            Content::GrantCredits,
            Content::Agreement(Message { nth: 2, is_repeated: true, body: Body::Query }),
        ] {
            let (written, bytes) = (notice(content.clone()), notice(content).to_bytes());
            let read = Notice::from_bytes(&bytes).unwrap();
            assert_eq!(format!("{read:?}"), format!("{written:?}"));
            assert_eq!(read.to_bytes(), bytes);
            assert!(Notice::from_bytes(&bytes[..size_of::<Start>() + 1]).is_none());
        }
    }
}
