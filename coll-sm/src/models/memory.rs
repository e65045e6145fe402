//! A ring's memory as loom sees it, and two ends that send numbered records through it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicU32, AtomicU64};

use crate::ring::{Reader, Words, Writer};

#[derive(Default)]
struct Line {
    /// A flag in a record's first line, and payload in its others.
    first_word: AtomicU32,
    rest: UnsafeCell<u32>,
}

pub(super) struct Memory {
    lines: Vec<Line>,
    returned: AtomicU64,
}

impl Words for Memory {
    fn load_flag(&self, line: usize, order: Ordering) -> u32 {
        self.lines[line].first_word.load(order)
    }

    fn store_flag(&self, line: usize, value: u32, order: Ordering) {
        self.lines[line].first_word.store(value, order);
    }

    fn load_returned(&self, order: Ordering) -> u64 {
        self.returned.load(order)
    }

    fn store_returned(&self, value: u64, order: Ordering) {
        self.returned.store(value, order);
    }
}

/// The two ends of a ring of `capacity` lines, which is to carry records of these lengths.
/// Where a line starts with payload, that is `decoy`.
pub(super) fn ends(capacity: usize, lengths: &[usize], decoy: u32) -> (Sender, Receiver) {
    let lines = (0..capacity + capacity / 4).map(|_| Line::default()).collect();
    let memory = Arc::new(Memory { lines, returned: AtomicU64::new(0) });
    let records: VecDeque<_> = (1..).zip(lengths.iter().copied()).collect();
    let (writer, reader) = (Writer::new(capacity), Reader::new(capacity));
    let sender = Sender { memory: memory.clone(), writer, unsent: records.clone(), decoy };
    (sender, Receiver { memory, reader, unread: records, decoy })
}

pub(super) struct Sender {
    memory: Arc<Memory>,
    writer: Writer,
    unsent: VecDeque<(u32, usize)>,
    decoy: u32,
}

impl Sender {
    /// Sends the next record, if there is one and it has room.
    pub(super) fn send(&mut self) -> bool {
        let Some(&(number, lines)) = self.unsent.front() else { return false };
        let simple = self.writer.reserve_one().filter(|_| lines == 1);
        let Some(first) = simple.or_else(|| self.writer.reserve(&*self.memory, lines)) else {
            return false;
        };
        for (nth, line) in self.memory.lines[first..first + lines].iter().enumerate() {
            // SAFETY: loom fails the test if this races.
            line.rest.with_mut(|rest| unsafe { *rest = number });
            if nth > 0 {
                line.first_word.store(self.decoy, Relaxed);
            }
        }
        match simple {
            Some(_) => self.writer.hand_over(&*self.memory, first, 1, number),
            None => self.writer.publish(&*self.memory, lines, number),
        }
        self.unsent.pop_front();
        true
    }
}

pub(super) struct Receiver {
    memory: Arc<Memory>,
    reader: Reader,
    unread: VecDeque<(u32, usize)>,
    decoy: u32,
}

impl Receiver {
    /// Checks and passes the next record, if one has come. Says whether credits went back.
    pub(super) fn receive(&mut self) -> Option<bool> {
        let (first, value) = self.reader.peek(&*self.memory)?;
        let (number, lines) = self.unread.pop_front().expect("a record that was never sent");
        assert_eq!(value, number, "the flag");
        for (nth, line) in self.memory.lines[first..first + lines].iter().enumerate() {
            // SAFETY: loom fails the test if this races.
            assert_eq!(line.rest.with(|rest| unsafe { *rest }), number, "the payload");
            assert!(nth == 0 || line.first_word.load(Relaxed) == self.decoy);
        }
        Some(self.reader.advance(&*self.memory, lines))
    }

    /// Takes turns with the sender until every record has crossed, and no other follows.
    pub(super) fn finish(mut self, mut sender: Sender) {
        while !self.unread.is_empty() {
            sender.send();
            assert!(self.receive().is_some(), "the ring is stuck");
        }
        assert!(self.receive().is_none());
    }
}
