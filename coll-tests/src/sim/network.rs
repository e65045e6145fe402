//! What the simulator needs of a network, so that its tests run on any model of one.

use std::fmt::Debug;

use coll_core::Backend;

/// All that lies between the engines of a [`Sim`](super::Sim). Given the same seed and the same
/// calls, it must do the same.
pub trait Network {
    /// One rank's end. Dropping it is that rank's death.
    type Backend: Backend;
    /// How the network behaves.
    type Settings: Clone + Debug;

    /// The network, and each rank's end of it.
    fn connect(ranks: usize, settings: &Self::Settings, seed: u64) -> (Self, Vec<Self::Backend>)
    where
        Self: Sized;

    /// Moves one thing that is under way. Says whether there was any.
    fn step(&mut self) -> bool;

    /// A number that grows whenever something moves, or is put off though it could have moved.
    fn activity(&self) -> u64;

    /// Sends the reports that a backend is allowed to put off for ever.
    fn report_all(&mut self);

    /// Whether every message has been released, and every slot is free.
    fn is_empty(&self) -> bool;
}
