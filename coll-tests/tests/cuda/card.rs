//! A model that one test has to itself, for engines that the simulator drives.

use std::iter;

use coll_core::device::{Device, Piece};
use coll_cuda::abi::{pointer, unified};
use coll_cuda::model::{Clock, Model};
use coll_cuda::{Cuda, Driver, Gpu};

#[derive(Clone, Copy)]
pub(crate) struct Card {
    pub(crate) model: &'static Model,
    pub(crate) gpu: &'static Gpu,
}

impl Card {
    /// Its first device's context is current on this thread from now on.
    pub(crate) fn new(clock: Clock) -> Self {
        let model = Model::new(Some(clock));
        let gpu = Cuda::new(model).primary(0).unwrap();
        // SAFETY: the driver gave the context out.
        assert_eq!(unsafe { model.cuCtxPushCurrent_v2(gpu.context()) }, 0);
        Self { model, gpu }
    }

    /// New device memory that holds `contents`.
    pub(crate) fn upload(self, contents: &[u8]) -> *mut u8 {
        let (mut address, from, len) = (0, contents.as_ptr(), contents.len());
        // SAFETY: the place is writable, and both ends of the copy have room.
        unsafe {
            assert_eq!(self.model.cuMemAlloc_v2(&mut address, len), 0);
            self.gpu.copy(&mut iter::once(Piece { from, into: pointer(address), len })).unwrap();
        }
        pointer(address)
    }

    /// Reads such memory, without waiting for the engine's copies.
    pub(crate) fn download(self, from: *const u8, contents: &mut [u8]) {
        let piece = Piece { from, into: contents.as_mut_ptr(), len: contents.len() };
        // SAFETY: the model checks its own end, and the other is a slice.
        unsafe { self.gpu.copy(&mut iter::once(piece)) }.unwrap();
    }

    /// The model panics if a copy of the memory is under way.
    pub(crate) fn free(self, memory: *const u8) {
        // SAFETY: the model checks the address, and faults on any later use.
        assert_eq!(unsafe { self.model.cuMemFree_v2(unified(memory)) }, 0);
    }
}
