//! The blocking collectives whose blocks each have a count and an offset of their own.

use bytemuck::Pod;
use coll_core::Collective::{Allgatherv, Alltoallv, Gatherv, ReduceScatterv, Scatterv};

use crate::reduction::Lent;
use crate::{Operation, Parts, Reduction, Result, Team};

/// # Uneven collectives
///
/// The two ends of each block must agree on its count, but its offset is each rank's own affair.
/// Elements outside all parts are not touched. In a rooted collective only the root's parts count,
/// and the others may give [`Parts::default`].
///
/// ```
/// coll::threads(3, |mut team| {
///     let mine = vec![team.rank(); team.rank()];
///     let mut all = [9; 4];
///     team.allgatherv_into(&mine, &mut all, &coll::Parts::new(&[0, 1, 2], &[0, 3, 0])?)?;
///     assert_eq!(all, [2, 2, 9, 1]);
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// ## Errors
///
/// As for the [other collectives](#blocking-collectives). Parts that run past their buffer, or
/// overlap in one that is written, are an invalid argument, and the error names the entry.
impl Team {
    /// As [`gather`](Self::gather), with the blocks of the root's `buffer` where `parts` says.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn gatherv<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        self.run_with(Operation::in_place(Gatherv, buffer).root(root), [None, Some(parts)])
    }

    /// As [`gather_into`](Self::gather_into), with the blocks of the root's `output` where
    /// `output_parts` says.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn gatherv_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
        output_parts: &Parts,
        root: usize,
    ) -> Result<()> {
        self.run_with(
            Operation::apart(Gatherv, input, output).root(root),
            [None, Some(output_parts)],
        )
    }

    /// As [`scatter`](Self::scatter), with the blocks of the root's `buffer` where `parts` says.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn scatterv<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        parts: &Parts,
        root: usize,
    ) -> Result<()> {
        self.run_with(Operation::in_place(Scatterv, buffer).root(root), [Some(parts), None])
    }

    /// As [`scatter_into`](Self::scatter_into), with the blocks of the root's `input` where
    /// `input_parts` says.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn scatterv_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        input_parts: &Parts,
        output: &mut [T],
        root: usize,
    ) -> Result<()> {
        self.run_with(
            Operation::apart(Scatterv, input, output).root(root),
            [Some(input_parts), None],
        )
    }

    /// As [`allgather`](Self::allgather), with the blocks where `parts` says.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn allgatherv<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        parts: &Parts,
    ) -> Result<()> {
        self.run_with(Operation::in_place(Allgatherv, buffer), [None, Some(parts)])
    }

    /// As [`allgather_into`](Self::allgather_into), with the blocks of `output` where
    /// `output_parts` says.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn allgatherv_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        output: &mut [T],
        output_parts: &Parts,
    ) -> Result<()> {
        self.run_with(Operation::apart(Allgatherv, input, output), [None, Some(output_parts)])
    }

    /// Swaps this rank's block `j` with rank `j`'s block for this rank, which must be as long.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn alltoallv<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        parts: &Parts,
    ) -> Result<()> {
        self.run_with(Operation::in_place(Alltoallv, buffer), [None, Some(parts)])
    }

    /// As [`alltoall_into`](Self::alltoall_into), with the blocks of each buffer where its parts
    /// say.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn alltoallv_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        input_parts: &Parts,
        output: &mut [T],
        output_parts: &Parts,
    ) -> Result<()> {
        self.run_with(
            Operation::apart(Alltoallv, input, output),
            [Some(input_parts), Some(output_parts)],
        )
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), with the blocks where `parts` says.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn reduce_scatterv<T: Pod + Send + Sync>(
        &mut self,
        buffer: &mut [T],
        parts: &Parts,
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run_with(
            Operation::in_place(ReduceScatterv, buffer).reducing(Lent::new(&operator)),
            [Some(parts), None],
        )
    }

    /// As [`reduce_scatter_into`](Self::reduce_scatter_into), with the blocks of `input` where
    /// `input_parts` says.
    ///
    /// # Errors
    /// As for all [uneven collectives](#uneven-collectives).
    pub fn reduce_scatterv_into<T: Pod + Send + Sync>(
        &mut self,
        input: &[T],
        input_parts: &Parts,
        output: &mut [T],
        operator: impl Reduction<T>,
    ) -> Result<()> {
        self.run_with(
            Operation::apart(ReduceScatterv, input, output).reducing(Lent::new(&operator)),
            [Some(input_parts), None],
        )
    }
}
