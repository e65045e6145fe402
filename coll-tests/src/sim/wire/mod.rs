//! A network that takes every liberty that the `Backend` trait allows, as a seed decides.

mod conditions;
mod memory;
mod port;
mod traffic;

use std::cell::RefCell;
use std::rc::Rc;

pub use conditions::Conditions;
pub use port::Port;
use traffic::Traffic;

use super::Network;

/// The simulator's own network.
pub struct Wire(Rc<RefCell<Traffic>>);

impl Network for Wire {
    type Backend = Port;
    type Settings = Conditions;

    fn connect(ranks: usize, conditions: &Conditions, seed: u64) -> (Self, Vec<Port>) {
        let traffic = Rc::new(RefCell::new(Traffic::new(ranks, *conditions, seed)));
        let ports = (0..ranks).map(|rank| Port::new(rank, Rc::clone(&traffic))).collect();
        (Self(traffic), ports)
    }

    fn step(&mut self) -> bool {
        self.0.borrow_mut().step()
    }

    fn activity(&self) -> u64 {
        self.0.borrow().activity
    }

    fn report_all(&mut self) {
        let traffic = &mut *self.0.borrow_mut();
        for end in &mut traffic.ends {
            traffic.moving.extend(end.withheld.drain(..));
        }
    }

    fn is_empty(&self) -> bool {
        let traffic = self.0.borrow();
        traffic.messages.is_empty() && traffic.slots.values().all(|&taken| taken == 0)
    }
}
