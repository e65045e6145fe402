//! The verbs backend, on the strict model of a device.

mod addresses;
mod api;
mod failures;
mod fall_back;
mod figures;
mod job;
mod memory;
mod plugged;
mod queues;
mod results;
mod strictness;

use plugged::config;
