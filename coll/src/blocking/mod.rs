//! The blocking collectives.

mod scalars;
mod uneven;
#[cfg(feature = "serde")]
mod values;
mod vectors;

use bytemuck::Pod;

use crate::reduction::Lent;
use crate::{Operation, Parts, Reduction, Result, Team};

/// # Blocking collectives
///
/// A method with one buffer works in place. Its twin that ends in `_into` reads `input` and writes
/// `output`. Ranks may mix the two forms in one collective.
///
/// ## Errors
///
/// A `root` outside the team, or buffers whose lengths don't fit, give
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument). Nothing is then sent or written, and
/// the team can still be used. The same goes for [`Limit`](crate::ErrorKind::Limit), which a call
/// that is left running gets if the rank can hold no more requests. A call that is refused takes no
/// place in the team's order.
///
/// Any other error poisons the team: ranks that made different calls, or one that has died, left
/// or aborted. The output may then hold anything, and every later call returns the same error.
impl Team {
    #[inline(always)]
    fn run<B>(&mut self, operation: Operation<B>) -> Result<()> {
        self.run_with(operation, [None; 2])
    }

    /// The parts are those of the input and of the output, which a blocking call only borrows.
    #[inline(always)]
    fn run_with<B>(&mut self, operation: Operation<B>, parts: [Option<&Parts>; 2]) -> Result<()> {
        let Operation { buffers: _buffers, shape, extras: _extras } = operation;
        let call = shape.call(parts, self.rank(), self.size())?;
        // SAFETY: the lengths fit the call, and its buffers and extras are kept until it is over.
        unsafe { self.run_on_host(&call) }
    }

    /// Returns once every rank has entered.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn barrier(&mut self) -> Result<()> {
        self.run(Operation::barrier())
    }

    /// On `root`, returns once every rank has entered. The others need not wait.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn fan_in(&mut self, root: usize) -> Result<()> {
        self.run(Operation::fan_in(root))
    }

    /// Returns once `root` has entered. The root need not wait.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn fan_out(&mut self, root: usize) -> Result<()> {
        self.run(Operation::fan_out(root))
    }

    /// Copies the `buffer` of `root` into every other rank's.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn bcast<T: Pod + Send + Sync>(&mut self, buffer: &mut [T], root: usize) -> Result<()> {
        self.run(Operation::bcast(buffer, root))
    }

    /// Combines all ranks' buffers, element by element, into that of `root`. The others' stay as
    /// they are.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn reduce<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        operator: impl Reduction<T>,
        root: usize,
    ) -> Result<()> {
        self.run(Operation::reduce(buffer, Lent::new(&operator), root))
    }

    /// Combines all ranks' inputs, element by element, into the `output` of `root`. The others'
    /// outputs are ignored, and may be empty.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn reduce_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
        operator: impl Reduction<T>,
        root: usize,
    ) -> Result<()> {
        self.run(Operation::reduce_into(input, output, Lent::new(&operator), root))
    }

    /// Combines all ranks' buffers, element by element. Every rank gets the same bits.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn allreduce<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run(Operation::allreduce(buffer, Lent::new(&operator)))
    }

    /// Combines all ranks' inputs, element by element, into every rank's `output`.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn allreduce_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run(Operation::allreduce_into(input, output, Lent::new(&operator)))
    }

    /// Rank `i` gets the combination of the buffers of ranks 0 to `i`, element by element.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn scan<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run(Operation::scan(buffer, Lent::new(&operator)))
    }

    /// Rank `i` gets the combination of the inputs of ranks 0 to `i`, element by element.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn scan_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run(Operation::scan_into(input, output, Lent::new(&operator)))
    }

    /// Each rank gets the combination of the buffers of the ranks before it. That of rank 0 stays
    /// as it is.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn exscan<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run(Operation::exscan(buffer, Lent::new(&operator)))
    }

    /// Each rank gets the combination of the inputs of the ranks before it. The `output` of rank 0
    /// stays as it is.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn exscan_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run(Operation::exscan_into(input, output, Lent::new(&operator)))
    }

    /// The `buffer` of `root` has a block for each rank, its own filled in, and gets all the
    /// others. Any other rank's `buffer` is its block, and stays as it is.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn gather<T: Pod + Send + Sync>(&mut self, buffer: &mut [T], root: usize) -> Result<()> {
        self.run(Operation::gather(buffer, root))
    }

    /// Fills the `output` of `root` with all ranks' inputs, in the order of the ranks. The others'
    /// outputs are ignored, and may be empty.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn gather_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
        root: usize,
    ) -> Result<()> {
        self.run(Operation::gather_into(input, output, root))
    }

    /// The `buffer` of `root` has a block for each rank, and stays as it is. Any other rank's
    /// `buffer` gets its block.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn scatter<T: Pod + Send + Sync>(&mut self, buffer: &mut [T], root: usize) -> Result<()> {
        self.run(Operation::scatter(buffer, root))
    }

    /// The `input` of `root` has a block for each rank, which that rank gets in `output`. The
    /// others' inputs are ignored, and may be empty.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn scatter_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
        root: usize,
    ) -> Result<()> {
        self.run(Operation::scatter_into(input, output, root))
    }

    /// `buffer` has a block for each rank. Each rank fills in its own, and gets all the others.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn allgather<T: Pod + Send + Sync>(&mut self, buffer: &mut [T]) -> Result<()> {
        self.run(Operation::allgather(buffer))
    }

    /// Fills `output` with all ranks' inputs, in the order of the ranks.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn allgather_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
    ) -> Result<()> {
        self.run(Operation::allgather_into(input, output))
    }

    /// `buffer` has a block for each rank. Block `j` of rank `i` becomes block `i` of rank `j`.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn alltoall<T: Pod + Send + Sync>(&mut self, buffer: &mut [T]) -> Result<()> {
        self.run(Operation::alltoall(buffer))
    }

    /// Both buffers have a block for each rank. Block `j` of rank `i`'s input becomes block `i` of
    /// rank `j`'s output.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn alltoall_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
    ) -> Result<()> {
        self.run(Operation::alltoall_into(input, output))
    }

    /// `buffer` has a block for each rank. Rank `i` gets the combination of all ranks' blocks `i`,
    /// in its own block `i`.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn reduce_scatter<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run(Operation::reduce_scatter(buffer, Lent::new(&operator)))
    }

    /// `input` has a block for each rank. Rank `i` gets the combination of all ranks' blocks `i`,
    /// in `output`.
    ///
    /// # Errors
    /// As for all [blocking collectives](#blocking-collectives).
    pub fn reduce_scatter_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run(Operation::reduce_scatter_into(input, output, Lent::new(&operator)))
    }
}
