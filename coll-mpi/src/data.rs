//! From a buffer, count and datatype to the plain bytes that the engine moves.

use std::ffi::c_int;

use coll::{Error, ErrorKind, Result};

use crate::host::abi::{self, Handle, STATUS_IGNORE};
use crate::host::{Host, check};
use crate::world::{Outcome, Unserved};

/// One block of a buffer, as the program describes it.
#[derive(Clone, Copy)]
pub(crate) struct Data {
    pub(crate) address: *mut u8,
    pub(crate) count: i64,
    pub(crate) datatype: Handle,
}

/// A block whose description is valid.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) data: Data,
    /// Its size when packed.
    pub(crate) bytes: usize,
    /// Whether it, and the blocks after it, lie in memory just as they would be packed.
    pub(crate) is_dense: bool,
    /// How far away the next block starts.
    stride: isize,
}

impl Block {
    /// The block `index` places further on.
    #[inline]
    pub(crate) fn nth(self, index: usize) -> Self {
        let address = self.data.address.wrapping_offset(self.stride.wrapping_mul(index as isize));
        Self { data: Data { address, ..self.data }, ..self }
    }
}

/// Whether `address` can be that of data with a basic type.
#[inline]
pub(crate) fn is_buffer(address: *mut u8) -> bool {
    !address.is_null() && address != abi::IN_PLACE
}

/// Reads and writes data of any datatype, with the host's help.
pub(crate) struct Packer {
    pub(crate) host: &'static Host,
    /// A communicator of this rank alone, which returns its errors.
    pub(crate) alone: Handle,
}

impl Packer {
    #[inline(always)]
    pub(crate) fn block(&self, data: Data) -> Outcome<Block> {
        let Some(size) = abi::basic_size(data.datatype) else { return self.derived_block(data) };
        match bytes_in(data.count, size)? {
            1.. if !is_buffer(data.address) => Err(Unserved::Invalid),
            bytes => Ok(Block { data, bytes, is_dense: true, stride: bytes as isize }),
        }
    }

    #[inline(never)]
    fn derived_block(&self, data: Data) -> Outcome<Block> {
        let (host, datatype) = (self.host, data.datatype);
        let (mut size, mut extent, mut first_byte) = (0, 0, 0);
        // SAFETY: the host checks the handle. The first call refuses a bad or uncommitted one
        // quietly, where the others would call the program's error handler.
        unsafe {
            if (host.pack_size)(0, datatype, self.alone, &mut 0) != abi::SUCCESS {
                return Err(Unserved::Invalid);
            }
            (host.type_size)(datatype, &mut size);
            (host.type_get_extent)(datatype, &mut 0, &mut extent);
            (host.type_get_true_extent)(datatype, &mut first_byte, &mut 0);
        }
        let bytes = bytes_in(data.count, size as usize)?;
        // Null is also `MPI_BOTTOM`, from which a datatype may count absolute addresses.
        let is_missing = data.address == abi::IN_PLACE || data.address.is_null() && first_byte == 0;
        if bytes > 0 && is_missing {
            return Err(Unserved::Invalid);
        }
        let is_dense = bytes == 0 || size == extent && self.repeats_a_basic_type(datatype);
        Ok(Block { data, bytes, is_dense, stride: extent.wrapping_mul(data.count) as isize })
    }

    /// A type without gaps may still list its bytes out of order, so its making must be followed.
    fn repeats_a_basic_type(&self, datatype: Handle) -> bool {
        if !matches!(self.combiner(datatype), Some(abi::COMBINER_DUP | abi::COMBINER_CONTIGUOUS)) {
            return abi::basic_size(datatype).is_some();
        }
        let mut inner = 0;
        // SAFETY: those two combiners have one type, and at most one integer. The type is ours to
        // free, unless it is predefined.
        unsafe {
            (self.host.type_get_contents)(datatype, 1, 1, 1, &mut 0, &mut 0, &mut inner);
            let answer = self.repeats_a_basic_type(inner);
            if self.combiner(inner) != Some(abi::COMBINER_NAMED) {
                (self.host.type_free)(&mut inner);
            }
            answer
        }
    }

    /// How a datatype was made, unless it was with large counts.
    fn combiner(&self, datatype: Handle) -> Option<c_int> {
        let (mut combiner, mut large_counts) = (0, 0);
        // SAFETY: the datatype is valid.
        unsafe {
            match self.host.type_get_envelope_c {
                Some(get) => {
                    get(datatype, &mut 0, &mut 0, &mut large_counts, &mut 0, &mut combiner)
                }
                None => {
                    (self.host.type_get_envelope)(datatype, &mut 0, &mut 0, &mut 0, &mut combiner)
                }
            };
        }
        (large_counts == 0).then_some(combiner)
    }

    /// Packs `blocks` blocks, from `first` on.
    ///
    /// # Safety
    /// They must be readable.
    pub(crate) unsafe fn pack(&self, first: Block, blocks: usize) -> Result<Staging> {
        let mut staging = Staging::new(first.bytes, blocks)?;
        // SAFETY: as the caller promises, and the staging has room.
        (0..blocks).try_for_each(|i| unsafe { self.copy(first.nth(i).data, staging.block(i)) })?;
        Ok(staging)
    }

    /// # Safety
    /// The staging must be filled, and as many blocks from `first` on must be writable.
    pub(crate) unsafe fn unpack(&self, mut staging: Staging, first: Block) -> Result<()> {
        // SAFETY: as the caller promises.
        (0..staging.blocks)
            .try_for_each(|i| unsafe { self.copy(staging.block(i), first.nth(i).data) })
    }

    /// A message to oneself converts between any datatypes, and unlike `MPI_Pack` takes
    /// `MPI_BOTTOM` under every host.
    unsafe fn copy(&self, from: Data, to: Data) -> Result<()> {
        macro_rules! send_with {
            ($function:expr, $sent:expr, $room:expr) => {
                // SAFETY: the callers of `pack` and `unpack` vouch for both buffers.
                unsafe {
                    let (input, output) = (from.address, to.address);
                    let (this, that, comm) = (from.datatype, to.datatype, self.alone);
                    $function(
                        input,
                        $sent,
                        this,
                        0,
                        0,
                        output,
                        $room,
                        that,
                        0,
                        0,
                        comm,
                        STATUS_IGNORE,
                    )
                }
            };
        }
        let code = match (from.count.try_into(), to.count.try_into(), self.host.sendrecv_c) {
            (Ok(sent), Ok(room), _) => send_with!(self.host.sendrecv, sent, room),
            (_, _, Some(sendrecv_c)) => send_with!(sendrecv_c, from.count, to.count),
            _ => {
                let why = "cannot pack a block of 2 GiB or more: the host is older than MPI 4";
                return Err(Error::new(ErrorKind::InvalidArgument, why));
            }
        };
        check("MPI_Sendrecv", code)
    }
}

#[inline]
fn bytes_in(count: i64, size: usize) -> Outcome<usize> {
    usize::try_from(count).ok().and_then(|count| count.checked_mul(size)).ok_or(Unserved::Invalid)
}

/// Room for packed blocks.
pub(crate) struct Staging {
    /// Only its capacity is used.
    memory: Vec<u8>,
    bytes: usize,
    blocks: usize,
}

impl Staging {
    pub(crate) fn new(bytes: usize, blocks: usize) -> Result<Self> {
        let mut memory = Vec::new();
        memory.try_reserve_exact(bytes.saturating_mul(blocks)).map_err(|_| {
            let why = format!("no memory to pack {blocks} × {bytes} bytes of a derived datatype");
            Error::new(ErrorKind::Aborted, why)
        })?;
        Ok(Self { memory, bytes, blocks })
    }

    pub(crate) fn address(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr()
    }

    fn block(&mut self, index: usize) -> Data {
        let address = self.address().wrapping_add(index * self.bytes);
        Data { address, count: self.bytes as i64, datatype: abi::PACKED }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_memory_for_packing_is_an_error() {
        let error = Staging::new(usize::MAX / 2, 4).err().unwrap();
        assert!(error.to_string().starts_with("no memory to pack 4 × "), "{error}");
    }
}
