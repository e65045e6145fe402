//! The settings of the simulated wire.

use proptest::prelude::*;
use proptest::sample::select;

/// How a [`Wire`](super::Wire) treats its messages. Chances are in percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conditions {
    /// Each link's queue credits.
    pub queue_depth: u32,
    /// How many messages fit between one rank and another.
    pub slots: u32,
    /// Whether things under way overtake each other.
    pub reorders: bool,
    /// The chance that a task is refused though there is room.
    pub refused: u32,
    /// The chance that a payload is lent and not copied.
    pub lent: u32,
    /// The chance that a lent payload stays with its sender until it is fetched.
    pub remote: u32,
    /// The chance that a copied send or a fetch is `Started` and not `Complete`.
    pub started: u32,
    /// The chance that a started send is reported only after a later task on its link.
    pub withheld: u32,
    /// The chance that a payload arrives `Held` and not `Passing`.
    pub held: u32,
}

impl Conditions {
    /// In order and roomy, with every send complete at once, much like shared memory.
    pub const CALM: Self = Self {
        queue_depth: 64,
        slots: 64,
        reorders: false,
        refused: 0,
        lent: 0,
        remote: 0,
        started: 0,
        withheld: 0,
        held: 50,
    };

    /// Every option of the trait, in any order.
    pub const ROUGH: Self = Self {
        queue_depth: 3,
        slots: 4,
        reorders: true,
        refused: 10,
        lent: 30,
        remote: 60,
        started: 60,
        withheld: 60,
        held: 50,
    };

    /// The same with one queue credit and one slot.
    pub const STARVED: Self = Self { queue_depth: 1, slots: 1, ..Self::ROUGH };

    /// Every payload is lent, and fetched late.
    pub const ZERO_COPY: Self = Self { lent: 100, remote: 100, started: 100, ..Self::ROUGH };

    /// All of the above.
    pub const ALL: [Self; 4] = [Self::CALM, Self::ROUGH, Self::STARVED, Self::ZERO_COPY];
}

impl Arbitrary for Conditions {
    type Parameters = ();
    type Strategy = BoxedStrategy<Self>;

    fn arbitrary_with((): ()) -> Self::Strategy {
        let (room, chance) = (|| select(&[64, 4, 2, 1, 1]), || select(&[0, 30, 70, 100]));
        let chances = (select(&[0, 0, 20]), chance(), chance(), chance(), chance(), chance());
        let mixed = (room(), room(), any::<bool>(), chances).prop_map(
            |(queue_depth, slots, reorders, (refused, lent, remote, started, withheld, held))| {
                Self {
                    queue_depth,
                    slots,
                    reorders,
                    refused,
                    lent,
                    remote,
                    started,
                    withheld,
                    held,
                }
            },
        );
        prop_oneof![1 => select(&Self::ALL), 3 => mixed].boxed()
    }
}
