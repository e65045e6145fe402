//! The arithmetic of a ring. Writer and reader each run it, and so agree on where a record lies.

/// A ring's unit, and what one slot credit stands for, along with one posted receive.
pub(crate) const CELL: usize = 1 << 10;
/// So that all of a ring's credits fit in an immediate.
pub(crate) const MOST_CELLS: u32 = 4096;

/// Records are whole cells, never wrap, and leave in the order that they came.
pub(crate) struct Ring {
    cells: u32,
    head: u32,
    used: u32,
}

/// A record's room.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spot {
    pub(crate) offset: usize,
    /// Its cells, and those that it skipped at the ring's end.
    pub(crate) cost: u32,
}

impl Ring {
    pub(crate) fn new(cells: u32) -> Self {
        Self { cells, head: 0, used: 0 }
    }

    /// The longest record. It costs at most half the ring, so a writer that is stuck has more than
    /// [`half`](Self::half) coming back.
    pub(crate) fn longest(&self) -> usize {
        (self.cells / 4).max(1) as usize * CELL
    }

    /// The length of the chunks of a long message: half a ring makes a chain of eight.
    pub(crate) fn chunk(&self) -> usize {
        (self.cells / 16).max(1) as usize * CELL
    }

    pub(crate) fn half(&self) -> u32 {
        self.cells.div_ceil(2)
    }

    pub(crate) fn is_half_free(&self) -> bool {
        self.used <= self.cells / 2
    }

    /// Where the next record would go, if there is room.
    pub(crate) fn find(&self, len: usize) -> Option<Spot> {
        let (cells, to_end) = (len.div_ceil(CELL) as u32, self.cells - self.head);
        let (first, cost) = if cells > to_end { (0, to_end + cells) } else { (self.head, cells) };
        (self.used + cost <= self.cells).then_some(Spot { offset: first as usize * CELL, cost })
    }

    pub(crate) fn take(&mut self, spot: Spot) {
        self.head = (self.head + spot.cost) % self.cells;
        self.used += spot.cost;
    }

    /// Says whether as many were in use.
    pub(crate) fn give_back(&mut self, cells: u32) -> bool {
        self.used.checked_sub(cells).map(|used| self.used = used).is_some()
    }
}
