//! A collective with its buffers, described but not started.

mod shape;
mod uneven;

use std::fmt;
use std::sync::Arc;

use coll_core::{Call, Collective};

use crate::buffer::Held;
use crate::transfer::Transfer;
use crate::{Buffer, BufferMut, Error, ErrorKind, Parts, Reduction, Result};
pub(crate) use shape::Places;
use shape::Shape;

/// A collective or a message that can be started without waiting for it. It holds its buffers, `B`, which its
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
    pub(crate) extras: Extras,
}

// SAFETY: the pointers in the shape are into the buffers and the extras, and go where those go.
unsafe impl<B: Send> Send for Operation<B> {}

/// What a call points to beside its buffers. Most have nothing, and so stay small.
#[derive(Default)]
pub(crate) struct Extras(Option<Box<Boxed>>);

#[derive(Default)]
struct Boxed {
    /// An operator's closure, and a trigger's counter.
    shared: [Option<Arc<dyn Send + Sync>>; 2],
    /// Those of the input and of the output.
    parts: [Option<Parts>; 2],
    /// Takes the place of the shape. An error in its arguments is told when it is started.
    transfer: Option<Result<Transfer>>,
    may_be_on_device: bool,
}

impl Extras {
    fn boxed(&mut self) -> &mut Boxed {
        self.0.get_or_insert_default()
    }

    /// Lets go of all. If there is nothing, that takes no call.
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        if let Some(boxed) = self.0.take() {
            drop(boxed);
        }
    }

    pub(crate) fn keep_counter(&mut self, counter: Arc<dyn Send + Sync>) {
        self.boxed().shared[1] = Some(counter);
    }

    /// Those of buffers that are known to lie on the host, unless they `may_be_on_device`.
    #[inline(always)]
    fn new(may_be_on_device: bool) -> Self {
        Self(may_be_on_device.then(|| Box::new(Boxed { may_be_on_device, ..Boxed::default() })))
    }

    #[inline(always)]
    pub(crate) fn may_be_on_device(&self) -> bool {
        self.0.as_ref().is_some_and(|it| it.may_be_on_device)
    }

    #[inline(always)]
    pub(crate) fn transfer(&self) -> Option<&Result<Transfer>> {
        self.0.as_ref()?.transfer.as_ref()
    }

    /// The collective of this shape that rank `rank` of `ranks` makes.
    #[inline(always)]
    pub(crate) fn call(&self, shape: &Shape, rank: usize, ranks: usize) -> Result<Call> {
        if self.transfer().is_some() {
            let why = "a message, or a broadcast with a layout, cannot be persistent or armed";
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        }
        let parts = self.0.as_ref().map_or([None; 2], |it| it.parts.each_ref().map(Option::as_ref));
        shape.call(parts, rank, ranks)
    }
}

impl<B> Operation<B> {
    pub(crate) fn transfer(
        (buffers, may_be_on_device): (B, bool),
        describe: impl FnOnce(&mut B) -> Result<Transfer>,
    ) -> Self {
        let mut buffers = Held::new(buffers);
        let mut extras = Extras::new(may_be_on_device);
        extras.boxed().transfer = Some(describe(buffers.get()));
        Self { buffers, shape: Shape::new(Collective::Bcast, 0), extras }
    }

    #[inline]
    pub(crate) fn root(mut self, root: usize) -> Self {
        self.shape.root = root;
        self
    }

    #[inline]
    pub(crate) fn reducing<T>(mut self, operator: impl Reduction<T> + 'static) -> Self {
        let closure;
        (self.shape.reducer, closure) = operator.keep();
        if closure.is_some() {
            self.extras.boxed().shared[0] = closure;
        }
        self
    }
}

impl Operation<()> {
    /// No buffers and no call: a stand-in, beside a raw call.
    pub(crate) fn raw() -> Self {
        Self { extras: Extras::new(true), ..Self::barrier() }
    }

    #[inline]
    fn signal(collective: Collective) -> Self {
        Self { buffers: Held::new(()), shape: Shape::new(collective, 0), extras: Extras::default() }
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
    pub(crate) fn in_place(collective: Collective, buffer: B) -> Self {
        let mut buffers = Held::new(buffer);
        let mut shape = Shape::new(collective, size_of::<B::Element>());
        shape.set_output(buffers.get().elements());
        Self { buffers, shape, extras: Extras::new(B::MAY_BE_ON_DEVICE) }
    }

    /// See [`Team::bcast`](crate::Team::bcast).
    #[inline]
    pub fn bcast(buffer: B, root: usize) -> Self {
        Self::in_place(Collective::Bcast, buffer).root(root)
    }

    /// See [`Team::reduce`](crate::Team::reduce).
    #[inline]
    pub fn reduce(buffer: B, operator: impl Reduction<B::Element> + 'static, root: usize) -> Self {
        Self::in_place(Collective::Reduce, buffer).reducing(operator).root(root)
    }

    /// See [`Team::allreduce`](crate::Team::allreduce).
    #[inline]
    pub fn allreduce(buffer: B, operator: impl Reduction<B::Element> + 'static) -> Self {
        Self::in_place(Collective::Allreduce, buffer).reducing(operator)
    }

    /// See [`Team::scan`](crate::Team::scan).
    #[inline]
    pub fn scan(buffer: B, operator: impl Reduction<B::Element> + 'static) -> Self {
        Self::in_place(Collective::Scan, buffer).reducing(operator)
    }

    /// See [`Team::exscan`](crate::Team::exscan).
    #[inline]
    pub fn exscan(buffer: B, operator: impl Reduction<B::Element> + 'static) -> Self {
        Self::in_place(Collective::Exscan, buffer).reducing(operator)
    }

    /// See [`Team::gather`](crate::Team::gather).
    #[inline]
    pub fn gather(buffer: B, root: usize) -> Self {
        Self::in_place(Collective::Gather, buffer).root(root)
    }

    /// See [`Team::scatter`](crate::Team::scatter).
    #[inline]
    pub fn scatter(buffer: B, root: usize) -> Self {
        Self::in_place(Collective::Scatter, buffer).root(root)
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
    pub fn reduce_scatter(buffer: B, operator: impl Reduction<B::Element> + 'static) -> Self {
        Self::in_place(Collective::ReduceScatter, buffer).reducing(operator)
    }
}

impl<I: Buffer, O: BufferMut<Element = I::Element>> Operation<(I, O)> {
    #[inline]
    pub(crate) fn apart(collective: Collective, input: I, output: O) -> Self {
        let mut buffers = Held::new((input, output));
        let mut shape = Shape::new(collective, size_of::<I::Element>());
        let (input, output) = buffers.get();
        shape.set_input(input.elements());
        shape.set_output(output.elements());
        Self { buffers, shape, extras: Extras::new(I::MAY_BE_ON_DEVICE || O::MAY_BE_ON_DEVICE) }
    }

    /// See [`Team::reduce_into`](crate::Team::reduce_into).
    #[inline]
    pub fn reduce_into(
        input: I,
        output: O,
        operator: impl Reduction<I::Element> + 'static,
        root: usize,
    ) -> Self {
        Self::apart(Collective::Reduce, input, output).reducing(operator).root(root)
    }

    /// See [`Team::allreduce_into`](crate::Team::allreduce_into).
    #[inline]
    pub fn allreduce_into(
        input: I,
        output: O,
        operator: impl Reduction<I::Element> + 'static,
    ) -> Self {
        Self::apart(Collective::Allreduce, input, output).reducing(operator)
    }

    /// See [`Team::scan_into`](crate::Team::scan_into).
    #[inline]
    pub fn scan_into(input: I, output: O, operator: impl Reduction<I::Element> + 'static) -> Self {
        Self::apart(Collective::Scan, input, output).reducing(operator)
    }

    /// See [`Team::exscan_into`](crate::Team::exscan_into).
    #[inline]
    pub fn exscan_into(
        input: I,
        output: O,
        operator: impl Reduction<I::Element> + 'static,
    ) -> Self {
        Self::apart(Collective::Exscan, input, output).reducing(operator)
    }

    /// See [`Team::gather_into`](crate::Team::gather_into).
    #[inline]
    pub fn gather_into(input: I, output: O, root: usize) -> Self {
        Self::apart(Collective::Gather, input, output).root(root)
    }

    /// See [`Team::scatter_into`](crate::Team::scatter_into).
    #[inline]
    pub fn scatter_into(input: I, output: O, root: usize) -> Self {
        Self::apart(Collective::Scatter, input, output).root(root)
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
    pub fn reduce_scatter_into(
        input: I,
        output: O,
        operator: impl Reduction<I::Element> + 'static,
    ) -> Self {
        Self::apart(Collective::ReduceScatter, input, output).reducing(operator)
    }
}

impl<B> fmt::Debug for Operation<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.extras.transfer() {
            Some(_) => f.write_str("Operation(Transfer)"),
            None => f.debug_tuple("Operation").field(&self.shape.collective).finish(),
        }
    }
}
