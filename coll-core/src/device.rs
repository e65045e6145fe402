//! Memory that the CPU cannot touch, such as a GPU's, and what copies it for the engine.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;

use crate::Result;

/// Bytes to be copied. Either end may be a device's memory or the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Where they are.
    pub from: *const u8,
    /// Where they go.
    pub into: *mut u8,
    /// How many they are.
    pub len: usize,
}

/// Which way a stage's copies go. The two ways do not wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the caller's buffers into the stage.
    Load,
    /// From the stage into the caller's buffers.
    Store,
}

/// Copies a device's memory. It is called on any thread that drives an engine.
pub trait Device: Debug + RefUnwindSafe + Sync {
    /// A stage of `bytes`, or `None` if the memory for stages is in use. A stage that `is_needed`
    /// must be given all the same, since nothing else may free any.
    ///
    /// # Errors
    /// If the device or the allocator fails.
    fn stage(&'static self, bytes: usize, is_needed: bool) -> Result<Option<Box<dyn Stage>>>;

    /// Copies pieces, and waits for that.
    ///
    /// # Errors
    /// If the device fails. It has then finished with the pieces.
    ///
    /// # Safety
    /// Each piece must be readable at one end, and writable at the other.
    unsafe fn copy(&self, pieces: &mut dyn Iterator<Item = Piece>) -> Result<()>;

    /// Asks whether it still works, and waits for nothing.
    ///
    /// # Errors
    /// If some earlier work has failed, so that it will run no more.
    fn check(&self) -> Result<()>;
}

/// Host memory that stands in for one fragment's blocks, or for one chunk of a message. Dropping it
/// waits for its copies.
pub trait Stage: Send {
    /// Its first byte, which is aligned for any element.
    fn start(&mut self) -> *mut u8;

    /// Starts copying pieces. Its earlier copies must be done.
    ///
    /// # Errors
    /// If the device fails.
    ///
    /// # Safety
    /// Each piece must be readable at one end and writable at the other, until the copies are done
    /// or the stage has been dropped.
    unsafe fn copy(
        &mut self,
        direction: Direction,
        pieces: &mut dyn Iterator<Item = Piece>,
    ) -> Result<()>;

    /// Whether its copies are done.
    ///
    /// # Errors
    /// If they have failed.
    fn is_done(&mut self) -> Result<bool>;
}
