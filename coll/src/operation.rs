//! A collective with its buffers, described but not started, and the check of their lengths.

use std::{fmt, ptr};

use coll_core::{Call, Collective, Datatype};

use crate::buffer::Held;
use crate::{Buffer, BufferMut, Error, ErrorKind, Reduction, Result};

/// A collective that can be started without waiting for it. It holds its buffers, `B`, which its
/// [`Request`](crate::Request) gives back.
///
/// Each constructor describes what the [`Team`](crate::Team) method of the same name does.
///
/// ```
/// use coll::{Operation, Sum};
///
/// coll::threads(3, |mut team| {
///     let request = team.start(Operation::allreduce(vec![1.0; 1000], Sum))?;
///     // Other work goes here.
///     assert_eq!(request.wait()?, [3.0; 1000]);
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
#[must_use = "an operation does nothing until it is started"]
pub struct Operation<B> {
    pub(crate) buffers: Held<B>,
    pub(crate) shape: Shape,
}

// SAFETY: the pointers in the shape are into the buffers, and go where those go.
unsafe impl<B: Send> Send for Operation<B> {}

/// A call that lacks only its count, which depends on the team's size.
pub(crate) struct Shape {
    collective: Collective,
    call: Call,
    root: usize,
    datatype: Datatype,
    /// How many of `datatype` make one of the caller's elements.
    units: usize,
    /// The buffers' lengths, in the caller's elements. There is no input in place.
    input: Option<usize>,
    output: usize,
}

impl Shape {
    #[inline]
    fn new(collective: Collective, units: usize) -> Self {
        let call = Call::new(collective);
        Self { collective, call, root: 0, datatype: Datatype::U8, units, input: None, output: 0 }
    }

    /// The call that rank `rank` of `ranks` makes, if the buffers' lengths fit it.
    #[inline]
    pub(crate) fn call(&self, rank: usize, ranks: usize) -> Result<Call> {
        use Collective::{Allgather, Alltoall, Reduce, ReduceScatter};
        let (mut call, output) = (self.call, self.output);
        let is_each = |whole: usize, block: usize| block.checked_mul(ranks) == Some(whole);
        let (count, fits) = match (self.collective, self.input) {
            (Allgather | Alltoall | ReduceScatter, None) => {
                (output / ranks, output.is_multiple_of(ranks))
            }
            (_, None) => (output, true),
            (Allgather, Some(input)) => (input, is_each(output, input)),
            (Alltoall, Some(input)) => (input / ranks, input == output && input % ranks == 0),
            (ReduceScatter, Some(input)) => (output, is_each(input, output)),
            (Reduce, Some(input)) if rank != self.root => {
                call = call.output(ptr::null_mut());
                (input, true)
            }
            (_, Some(input)) => (input, input == output),
        };
        if !fits {
            return Err(self.misfit(ranks));
        }
        Ok(call.root(self.root).elements(count * self.units, self.datatype))
    }

    #[cold]
    fn misfit(&self, ranks: usize) -> Error {
        let output = self.output;
        let uneven = |name, len| {
            format!("`{name}` has {len} elements, which do not make {ranks} equal blocks")
        };
        let each = |whole, len, block, count: usize| {
            let needed = count as u128 * ranks as u128;
            format!(
                "`{whole}` has {len} elements, but needs {needed}: `{block}`'s {count} for each \
                 of {ranks} ranks"
            )
        };
        let why = match (self.collective, self.input) {
            (_, None) => uneven("buffer", output),
            (Collective::Allgather, Some(input)) => each("output", output, "input", input),
            (Collective::ReduceScatter, Some(input)) => each("input", input, "output", output),
            (_, Some(input)) if input == output => uneven("input", input),
            (_, Some(input)) => format!("`output` has {output} elements, but `input` has {input}"),
        };
        Error::new(ErrorKind::InvalidArgument, format!("{}: {why}", self.collective))
    }
}

impl<B> Operation<B> {
    #[inline]
    fn root(mut self, root: usize) -> Self {
        self.shape.root = root;
        self
    }

    #[inline]
    fn reducing<T, R: Reduction<T>>(mut self, _: R) -> Self {
        self.shape.call = self.shape.call.operator(R::OPERATOR);
        (self.shape.datatype, self.shape.units) = (R::DATATYPE, 1);
        self
    }
}

impl Operation<()> {
    #[inline]
    fn signal(collective: Collective) -> Self {
        Self { buffers: Held::new(()), shape: Shape::new(collective, 0) }
    }

    /// See [`Team::barrier`](crate::Team::barrier).
    #[inline]
    pub fn barrier() -> Self {
        Self::signal(Collective::Barrier)
    }

    /// See [`Team::fan_in`](crate::Team::fan_in).
    #[inline]
    pub fn fan_in(root: usize) -> Self {
        Self::signal(Collective::FanIn).root(root)
    }

    /// See [`Team::fan_out`](crate::Team::fan_out).
    #[inline]
    pub fn fan_out(root: usize) -> Self {
        Self::signal(Collective::FanOut).root(root)
    }
}

impl<B: BufferMut> Operation<B> {
    #[inline]
    fn in_place(collective: Collective, buffer: B) -> Self {
        let mut buffers = Held::new(buffer);
        let mut shape = Shape::new(collective, size_of::<B::Element>());
        let output = buffers.get().elements_mut();
        shape.output = output.len();
        shape.call = shape.call.output(output.as_mut_ptr().cast());
        Self { buffers, shape }
    }

    /// See [`Team::bcast`](crate::Team::bcast).
    #[inline]
    pub fn bcast(buffer: B, root: usize) -> Self {
        Self::in_place(Collective::Bcast, buffer).root(root)
    }

    /// See [`Team::reduce`](crate::Team::reduce).
    #[inline]
    pub fn reduce(buffer: B, operator: impl Reduction<B::Element>, root: usize) -> Self {
        Self::in_place(Collective::Reduce, buffer).reducing(operator).root(root)
    }

    /// See [`Team::allreduce`](crate::Team::allreduce).
    #[inline]
    pub fn allreduce(buffer: B, operator: impl Reduction<B::Element>) -> Self {
        Self::in_place(Collective::Allreduce, buffer).reducing(operator)
    }

    /// See [`Team::allgather`](crate::Team::allgather).
    #[inline]
    pub fn allgather(buffer: B) -> Self {
        Self::in_place(Collective::Allgather, buffer)
    }

    /// See [`Team::alltoall`](crate::Team::alltoall).
    #[inline]
    pub fn alltoall(buffer: B) -> Self {
        Self::in_place(Collective::Alltoall, buffer)
    }

    /// See [`Team::reduce_scatter`](crate::Team::reduce_scatter).
    #[inline]
    pub fn reduce_scatter(buffer: B, operator: impl Reduction<B::Element>) -> Self {
        Self::in_place(Collective::ReduceScatter, buffer).reducing(operator)
    }
}

impl<I: Buffer, O: BufferMut<Element = I::Element>> Operation<(I, O)> {
    #[inline]
    fn apart(collective: Collective, input: I, output: O) -> Self {
        let mut buffers = Held::new((input, output));
        let mut shape = Shape::new(collective, size_of::<I::Element>());
        let (input, output) = buffers.get();
        let (input, output) = (input.elements(), output.elements_mut());
        (shape.input, shape.output) = (Some(input.len()), output.len());
        shape.call = shape.call.input(input.as_ptr().cast()).output(output.as_mut_ptr().cast());
        Self { buffers, shape }
    }

    /// See [`Team::reduce_into`](crate::Team::reduce_into).
    #[inline]
    pub fn reduce_into(
        input: I,
        output: O,
        operator: impl Reduction<I::Element>,
        root: usize,
    ) -> Self {
        Self::apart(Collective::Reduce, input, output).reducing(operator).root(root)
    }

    /// See [`Team::allreduce_into`](crate::Team::allreduce_into).
    #[inline]
    pub fn allreduce_into(input: I, output: O, operator: impl Reduction<I::Element>) -> Self {
        Self::apart(Collective::Allreduce, input, output).reducing(operator)
    }

    /// See [`Team::allgather_into`](crate::Team::allgather_into).
    #[inline]
    pub fn allgather_into(input: I, output: O) -> Self {
        Self::apart(Collective::Allgather, input, output)
    }

    /// See [`Team::alltoall_into`](crate::Team::alltoall_into).
    #[inline]
    pub fn alltoall_into(input: I, output: O) -> Self {
        Self::apart(Collective::Alltoall, input, output)
    }

    /// See [`Team::reduce_scatter_into`](crate::Team::reduce_scatter_into).
    #[inline]
    pub fn reduce_scatter_into(input: I, output: O, operator: impl Reduction<I::Element>) -> Self {
        Self::apart(Collective::ReduceScatter, input, output).reducing(operator)
    }
}

impl<B> fmt::Debug for Operation<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operation").field(&self.shape.collective).finish()
    }
}
