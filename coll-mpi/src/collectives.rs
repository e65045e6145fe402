//! Turns the arguments of each MPI collective into a call of the engine.
//!
//! Every function here is unsafe for one reason: the buffers must be as MPI demands for the call.

use coll::raw::{Call, Collective, Datatype};

use crate::data::{Block, Data, Staging, is_buffer};
use crate::host::abi::{self, Handle, IN_PLACE};
use crate::world::{Communicator, Outcome, Unserved};

impl Communicator {
    #[inline(always)]
    unsafe fn run(&mut self, call: Call) -> Outcome {
        // SAFETY: as the caller promises.
        Ok(unsafe { self.team.run_raw(&call) }?)
    }

    #[inline]
    fn root(&self, root: i32) -> Outcome<usize> {
        usize::try_from(root).ok().filter(|&root| root < self.team.size()).ok_or(Unserved::Invalid)
    }

    #[inline(always)]
    pub(crate) unsafe fn barrier(&mut self) -> Outcome {
        // SAFETY: there are no buffers.
        unsafe { self.run(Call::new(Collective::Barrier)) }
    }

    #[inline(always)]
    pub(crate) unsafe fn bcast(&mut self, data: Data, root: i32) -> Outcome {
        let (root, block) = (self.root(root)?, self.packer.block(data)?);
        let call = Call::new(Collective::Bcast).elements(block.bytes, Datatype::U8).root(root);
        // SAFETY: as the caller promises.
        unsafe {
            if block.is_dense {
                self.run(call.output(data.address))
            } else {
                self.bcast_packed(call, block, root)
            }
        }
    }

    #[inline(never)]
    unsafe fn bcast_packed(&mut self, call: Call, block: Block, root: usize) -> Outcome {
        // SAFETY: as the caller promises, and the staging holds the block.
        unsafe {
            if self.team.rank() == root {
                let mut staging = self.packer.pack(block, 1)?;
                return self.run(call.output(staging.address()));
            }
            let mut staging = Staging::new(block.bytes, 1)?;
            self.run(call.output(staging.address()))?;
            Ok(self.packer.unpack(staging, block)?)
        }
    }

    /// A reduce, allreduce or reduce-scatter. The last two ignore a `root` of 0.
    #[inline(always)]
    pub(crate) unsafe fn reduce(
        &mut self,
        collective: Collective,
        input: *mut u8,
        output: Data,
        op: Handle,
        root: i32,
    ) -> Outcome {
        let (Some(element), Some(operator)) = (abi::element(output.datatype), abi::operator(op))
        else {
            return Err(Unserved::Unsupported);
        };
        let count = usize::try_from(output.count).map_err(|_| Unserved::Invalid)?;
        let root = if collective.is_rooted() { self.root(root)? } else { 0 };
        let call = Call::new(collective).elements(count, element).operator(operator).root(root);
        let output = output.address;
        let (call, is_valid) = if collective.is_rooted() && root != self.team.rank() {
            (call.input(input), is_buffer(input))
        } else if input == IN_PLACE {
            (call.output(output), is_buffer(output))
        } else {
            let is_refused = input == output && self.refuses_aliases;
            (call.input(input).output(output), !input.is_null() && is_buffer(output) && !is_refused)
        };
        if !is_valid && count > 0 {
            return Err(Unserved::Invalid);
        }
        // SAFETY: as the caller promises.
        unsafe { self.run(call) }?;
        if collective == Collective::ReduceScatter && (input == IN_PLACE || input == output) {
            // The engine leaves the result in this rank's own block, and MPI wants it in the first.
            let bytes = count * element.size();
            // SAFETY: in place, the buffer has a block for each rank.
            unsafe { output.copy_from(output.add(self.team.rank() * bytes), bytes) };
        }
        Ok(())
    }

    /// An allgather or alltoall.
    #[inline(always)]
    pub(crate) unsafe fn exchange(
        &mut self,
        collective: Collective,
        input: Data,
        output: Data,
    ) -> Outcome {
        let to = self.packer.block(output)?;
        let call = Call::new(collective).elements(to.bytes, Datatype::U8);
        let (own, blocks) = match collective {
            Collective::Allgather => (to.nth(self.team.rank()), 1),
            _ => (to, self.team.size()),
        };
        // SAFETY: as the caller promises.
        unsafe {
            if input.address == IN_PLACE {
                if to.is_dense {
                    return self.run(call.output(output.address));
                }
                return self.exchange_packed(call, own, blocks, to);
            }
            let from = self.packer.block(input)?;
            if from.bytes != to.bytes {
                return Err(Unserved::Invalid);
            }
            let is_alias = input.address == own.data.address && input.datatype == output.datatype;
            if is_alias && self.refuses_aliases && to.is_dense && to.bytes > 0 {
                return Err(Unserved::Invalid);
            }
            let are_apart = input.address != output.address || to.bytes == 0;
            if from.is_dense && to.is_dense && are_apart {
                return self.run(call.input(input.address).output(output.address));
            }
            self.exchange_packed(call, from, blocks, to)
        }
    }

    /// The input has `blocks` blocks, from `from` on.
    #[inline(never)]
    unsafe fn exchange_packed(
        &mut self,
        call: Call,
        from: Block,
        blocks: usize,
        to: Block,
    ) -> Outcome {
        // SAFETY: as the caller promises, and each staging holds its blocks until the call ends.
        unsafe {
            // The engine would take an input at the output's address to mean "in place".
            let is_usable = from.is_dense && from.data.address != to.data.address;
            let mut packed = if is_usable { None } else { Some(self.packer.pack(from, blocks)?) };
            let input = packed.as_mut().map_or(from.data.address, Staging::address);
            let call = call.input(input);
            if to.is_dense {
                return self.run(call.output(to.data.address));
            }
            let mut staging = Staging::new(to.bytes, self.team.size())?;
            self.run(call.output(staging.address()))?;
            Ok(self.packer.unpack(staging, to)?)
        }
    }
}
