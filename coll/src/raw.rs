//! Collectives on raw pointers, with the element type and operator chosen at run time, as a
//! runtime that embeds coll has them.
//!
//! ```
//! use coll::raw::{Call, Collective, Datatype, Operator};
//!
//! let mut team = coll::init()?;
//! let mut values = [1.5_f64, 2.5];
//! let call = Call::new(Collective::Allreduce)
//!     .elements(values.len(), Datatype::F64)
//!     .operator(Operator::Max)
//!     .output(values.as_mut_ptr().cast());
//! // SAFETY: `values` is as long as the call says, and nothing else uses it meanwhile.
//! unsafe { team.run_raw(&call)? };
//! # Ok::<(), coll::Error>(())
//! ```

pub use coll_core::{Call, Collective, Combine, Datatype, Operator, UserOperator};

use crate::buffer::Held;
use crate::operation::Extras;
use crate::{Algorithm, Request, Result, Team};

/// # Raw collectives
impl Team {
    /// Runs a call to its end.
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives).
    ///
    /// # Safety
    /// The buffers must be as long as [`Call`] says. They may have any alignment, and need not be
    /// initialised. During the call nothing else may touch the output or write the input. They
    /// must not overlap, unless the input is the output, or is this rank's block of a gather's or
    /// an allgather's output. The call's parts, and its operator's state, must stay valid too.
    #[inline]
    pub unsafe fn run_raw(&mut self, call: &Call) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.context.run(self.key, call) }
    }

    /// Starts a call.
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives).
    ///
    /// # Safety
    /// As for [`run_raw`](Self::run_raw), until the request has ended. Dropping it does not end
    /// it: it runs on, at the latest until a later barrier on this team has returned.
    pub unsafe fn start_raw(&mut self, call: &Call) -> Result<Request<()>> {
        // SAFETY: as the caller promises.
        let ticket = unsafe { self.submit(call) }?;
        Ok(Request::new(ticket, Held::new(()), Extras::default()))
    }

    /// The algorithm that a call would run by. Its buffers, parts and root don't count, and
    /// nothing is sent.
    ///
    /// # Errors
    /// If its type and operator don't go together, or it is too large.
    pub fn algorithm(&self, call: &Call) -> Result<Algorithm> {
        self.context.with_engine(|engine| engine.algorithm(self.key, call))
    }
}
