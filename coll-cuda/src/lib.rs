//! CUDA device memory for coll: telling it from the host's, copying it, and ordering a collective
//! on a stream.
//!
//! The driver is loaded at run time, behind the trait [`Driver`]. With the feature `model`, a strict
//! model implements that too. Nothing here launches a kernel.
//!
//! This crate is a part of `coll`. Only what that re-exports is stable.

pub mod abi;
mod copies;
mod driver;
mod gpu;
mod library;
mod memory;
#[cfg(feature = "model")]
pub mod model;
mod order;
mod pinned;
mod process;
mod sharing;
mod stage;
pub mod watch;

pub use driver::Driver;
pub use gpu::Gpu;
pub use memory::Memory;
pub use order::Gate;
pub use process::{Cuda, DeviceInfo, gpu_among};
pub use sharing::{Export, Import};
