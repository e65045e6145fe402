//! Operations whose blocks each have a count and an offset of their own.

use coll_core::Collective;

use super::Operation;
use crate::{Buffer, BufferMut, Parts, Reduction};

impl<B> Operation<B> {
    fn dealing(mut self, parts: &Parts) -> Self {
        self.extras.boxed().parts[0] = Some(parts.clone());
        self
    }

    fn collecting(mut self, parts: &Parts) -> Self {
        self.extras.boxed().parts[1] = Some(parts.clone());
        self
    }
}

impl<B: BufferMut> Operation<B> {
    /// See [`Team::gatherv`](crate::Team::gatherv).
    pub fn gatherv(buffer: B, parts: &Parts, root: usize) -> Self {
        Self::in_place(Collective::Gatherv, buffer).collecting(parts).root(root)
    }

    /// See [`Team::scatterv`](crate::Team::scatterv).
    pub fn scatterv(buffer: B, parts: &Parts, root: usize) -> Self {
        Self::in_place(Collective::Scatterv, buffer).dealing(parts).root(root)
    }

    /// See [`Team::allgatherv`](crate::Team::allgatherv).
    pub fn allgatherv(buffer: B, parts: &Parts) -> Self {
        Self::in_place(Collective::Allgatherv, buffer).collecting(parts)
    }

    /// See [`Team::alltoallv`](crate::Team::alltoallv).
    pub fn alltoallv(buffer: B, parts: &Parts) -> Self {
        Self::in_place(Collective::Alltoallv, buffer).collecting(parts)
    }

    /// See [`Team::reduce_scatterv`](crate::Team::reduce_scatterv).
    pub fn reduce_scatterv(
        buffer: B,
        parts: &Parts,
        operator: impl Reduction<B::Element> + 'static,
    ) -> Self {
        Self::in_place(Collective::ReduceScatterv, buffer).dealing(parts).reducing(operator)
    }
}

impl<I: Buffer, O: BufferMut<Element = I::Element>> Operation<(I, O)> {
    /// See [`Team::gatherv_into`](crate::Team::gatherv_into).
    pub fn gatherv_into(input: I, output: O, output_parts: &Parts, root: usize) -> Self {
        Self::apart(Collective::Gatherv, input, output).collecting(output_parts).root(root)
    }

    /// See [`Team::scatterv_into`](crate::Team::scatterv_into).
    pub fn scatterv_into(input: I, input_parts: &Parts, output: O, root: usize) -> Self {
        Self::apart(Collective::Scatterv, input, output).dealing(input_parts).root(root)
    }

    /// See [`Team::allgatherv_into`](crate::Team::allgatherv_into).
    pub fn allgatherv_into(input: I, output: O, output_parts: &Parts) -> Self {
        Self::apart(Collective::Allgatherv, input, output).collecting(output_parts)
    }

    /// See [`Team::alltoallv_into`](crate::Team::alltoallv_into).
    pub fn alltoallv_into(input: I, input_parts: &Parts, output: O, output_parts: &Parts) -> Self {
        Self::apart(Collective::Alltoallv, input, output)
            .dealing(input_parts)
            .collecting(output_parts)
    }

    /// See [`Team::reduce_scatterv_into`](crate::Team::reduce_scatterv_into).
    pub fn reduce_scatterv_into(
        input: I,
        input_parts: &Parts,
        output: O,
        operator: impl Reduction<I::Element> + 'static,
    ) -> Self {
        Self::apart(Collective::ReduceScatterv, input, output)
            .dealing(input_parts)
            .reducing(operator)
    }
}
