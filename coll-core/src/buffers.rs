//! The engine's own memory, for scratch space and stashed messages. It is recycled, so that the
//! steady state allocates nothing.

use std::mem::MaybeUninit;

/// Free buffers past this many bytes go back to the allocator.
const KEPT_BYTES: usize = 4 << 20;

#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "only its size matters")] MaybeUninit<[u8; 64]>);

/// Uninitialised bytes, aligned to a cache line, which stay in place when the buffer is moved.
pub(crate) struct Buffer(Vec<Line>);

impl Buffer {
    pub(crate) fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr().cast()
    }

    pub(crate) fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<Line>()
    }
}

/// Free buffers, by the logarithm of their size in lines.
#[derive(Default)]
pub(crate) struct Buffers {
    free: Vec<Vec<Buffer>>,
    kept: usize,
}

impl Buffers {
    pub(crate) fn take(&mut self, bytes: usize) -> Buffer {
        let lines = bytes.div_ceil(size_of::<Line>()).next_power_of_two();
        match self.free.get_mut(lines.ilog2() as usize).and_then(Vec::pop) {
            Some(buffer) => {
                self.kept -= buffer.bytes();
                buffer
            }
            None => Buffer(Vec::with_capacity(lines)),
        }
    }

    pub(crate) fn put(&mut self, buffer: Buffer) {
        let class = buffer.0.capacity().ilog2() as usize;
        // The size that is in use now displaces those that earlier calls used.
        while self.kept + buffer.bytes() > KEPT_BYTES {
            let mut others = self.free.iter_mut().enumerate().filter(|(other, _)| *other != class);
            let Some(old) = others.find_map(|(_, free)| free.pop()) else { return };
            self.kept -= old.bytes();
        }
        if self.free.len() <= class {
            self.free.resize_with(class + 1, Vec::new);
        }
        self.kept += buffer.bytes();
        self.free[class].push(buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_recycled_though_another_has_filled_the_store() {
        let mut buffers = Buffers::default();
        let old: Vec<_> = (0..KEPT_BYTES / 4096 + 1).map(|_| buffers.take(4096)).collect();
        old.into_iter().for_each(|buffer| buffers.put(buffer));
        assert_eq!(buffers.kept, KEPT_BYTES);
        let new = buffers.take(1 << 16);
        buffers.put(new);
        assert_eq!(buffers.kept, KEPT_BYTES);
        let _recycled = buffers.take(1 << 16);
        assert_eq!(buffers.kept, KEPT_BYTES - (1 << 16));
    }
}
