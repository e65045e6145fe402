//! Plans, fragments, credits and the executor of the coll collective engine.

mod error;

pub use error::{Error, ErrorKind, Result};
