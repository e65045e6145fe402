//! The one error type of the engine, its backends and the public API.

use std::fmt;
use std::sync::Arc;

use crate::id::Rank;

/// The result of anything that can fail in coll.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense. Nothing was sent or written, and the team can still be used.
    InvalidArgument,
    /// A `COLL_*` setting has a value that cannot be used.
    InvalidSetting,
    /// The ranks could not find each other, or could not set up their links.
    Startup,
    /// Two ranks made different calls.
    Mismatch,
    /// A rank that the call needs has died or left.
    RankGone,
    /// A rank gave the team up, or panicked.
    Aborted,
    /// A link failed, or a peer sent something that breaks the protocol.
    Transport,
    /// A call stood still for longer than its team allows, or missed its deadline.
    TimedOut,
    /// A stated limit was reached, or the system has run out of something.
    Limit,
}

impl ErrorKind {
    const ALL: [Self; 9] = [
        Self::InvalidArgument,
        Self::InvalidSetting,
        Self::Startup,
        Self::Mismatch,
        Self::RankGone,
        Self::Aborted,
        Self::Transport,
        Self::TimedOut,
        Self::Limit,
    ];

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&kind| kind as u8 == code)
    }
}

/// An error that says who, what, and where it can, what to do. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<(ErrorKind, String, Option<Rank>)>);

impl Error {
    /// Makes an error, as a backend or a bootstrap function needs to.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::blaming(None, kind, message)
    }

    #[cold]
    pub(crate) fn blaming(rank: Option<Rank>, kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new((kind, message.into(), rank)))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The rank that has gone, is out of reach or has aborted, by its place in the failed team.
    /// Other errors blame no one rank.
    pub fn rank(&self) -> Option<usize> {
        self.0.2.map(Rank::index)
    }
}

pub(crate) fn invalid(why: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, why)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

/// Readable, because this is what `fn main() -> coll::Result<()>` prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind())
    }
}

impl std::error::Error for Error {}
