//! The verbs backend, on the strict model of a device.

mod addresses;
mod failures;
mod figures;
mod job;
mod memory;
mod queues;
mod results;
mod strictness;
