//! A buffer at a chosen offset from a cache line, between bytes that nothing may write.

use std::ops::DerefMut;

const GUARD: usize = 64;
const FILLING: u8 = 0xA5;

pub(super) struct Guarded {
    memory: Box<dyn DerefMut<Target = [u8]> + Send + Sync>,
    address: usize,
    start: usize,
    len: usize,
}

impl Guarded {
    pub(super) fn new(contents: &[u8], offset: usize) -> Self {
        let len = contents.len();
        let mut memory = vec![FILLING; len + 3 * GUARD];
        let start = GUARD + offset.wrapping_sub(memory.as_ptr().addr()) % GUARD;
        memory[start..][..len].copy_from_slice(contents);
        Self { address: memory.as_ptr().addr() + start, memory: Box::new(memory), start, len }
    }

    pub(super) fn move_to(&mut self, team: &coll::Team) {
        let mut memory = team.allocate(self.len + 3 * GUARD).expect("there is memory");
        let start = GUARD + self.address % GUARD;
        memory.fill(FILLING);
        memory[start..][..self.len].copy_from_slice(self.bytes());
        (self.address, self.start) = (memory.as_ptr().addr() + start, start);
        self.memory = Box::new(memory);
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.memory[self.start..][..self.len]
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.len]
    }

    /// Makes no reference to the bytes, so it may be called while a call has them.
    pub(super) fn addresses(&self) -> std::ops::Range<usize> {
        self.address..self.address + self.len
    }

    pub(super) fn guards_are_whole(&self) -> bool {
        let (before, after) = (&self.memory[..self.start], &self.memory[self.start + self.len..]);
        before.iter().chain(after).all(|&byte| byte == FILLING)
    }
}
