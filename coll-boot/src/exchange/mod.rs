//! What the ranks tell each other in the rounds of start-up, and what all conclude from it.
//!
//! 1. Each gives its [`RankInfo`]. All check that they agree, and derive the same [`Plan`].
//! 2. Each opens what the plan asks for, and gives its [`Offer`].
//! 3. If any has failed, each gives a [`Complaint`], so that all return the same error.

mod caches;
mod cores;
mod offer;
mod plan;
mod quotas;
mod rank_info;

pub use offer::{MAX_ADDRESS, Offer};
pub use plan::Plan;
pub use rank_info::{Complaint, RankInfo};
