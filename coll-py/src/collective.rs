//! From the arguments of a collective to a call whose buffers are known to be long enough.

use std::str::FromStr;

use coll::Parts;
use coll::cuda::Stream;
use coll::raw::{Call, Collective, Datatype, Operator};
use pyo3::prelude::*;

use crate::error::{exception, invalid};
use crate::pending::Held;
use crate::region::Region;

type Object<'py> = Option<Bound<'py, PyAny>>;
type Counts = Option<Vec<usize>>;

/// A collective as Python gives it. Without an input it works in place.
pub(crate) type Arguments<'a, 'py> = (
    &'a str,
    Object<'py>,                        // The input.
    Object<'py>,                        // The output.
    usize,                              // The root.
    Option<(&'a str, Option<&'a str>)>, // The operator, and the type unless it is the buffers' own.
    Option<(Counts, Counts)>, // If blocks are uneven, the elements in each, for both buffers.
);

/// Parsing allows for case and spaces, which takes too long for every call.
fn named<T>(typed: &str, all: &[T], name: impl Fn(T) -> &'static str) -> PyResult<T>
where
    T: Copy + FromStr<Err = coll::Error>,
{
    let exact = all.iter().copied().find(|&it| name(it) == typed);
    exact.map_or_else(|| typed.parse().map_err(exception), Ok)
}

/// How many blocks a buffer has on this rank.
#[derive(Clone, Copy, PartialEq)]
enum Blocks {
    Unused,
    One,
    ForEachRank,
}

/// Those of the input, and those of the output.
fn blocks(collective: Collective, is_root: bool, has_input: bool) -> [Blocks; 2] {
    use Blocks::*;
    use Collective::*;
    let at_root = |blocks| if is_root { blocks } else { Unused };
    match collective {
        Bcast => [Unused, One],
        Reduce | Allreduce | Scan | Exscan if !has_input => [Unused, One],
        Reduce => [One, at_root(One)],
        Allreduce | Scan | Exscan => [One, One],
        Gather | Gatherv => [One, at_root(ForEachRank)],
        Scatter | Scatterv => [at_root(ForEachRank), One],
        Allgather | Allgatherv => [One, ForEachRank],
        Alltoall | Alltoallv => [ForEachRank, ForEachRank],
        ReduceScatter | ReduceScatterv => [ForEachRank, One],
        _ => [Unused, Unused],
    }
}

/// What the check of either buffer needs.
struct Shape {
    collective: Collective,
    ranks: usize,
    /// The bytes in an element of a reduction. Any other collective counts bytes.
    element: Option<usize>,
    /// The elements in a block, once a buffer has told.
    count: Option<usize>,
}

impl Shape {
    #[cold]
    fn refuse(&self, why: std::fmt::Arguments<'_>) -> PyErr {
        invalid(format!("{}: {why}", self.collective))
    }

    /// Checks a buffer's length, and gives its parts if its blocks may be uneven.
    fn fit(
        &mut self,
        name: &str,
        region: &Region,
        blocks: Blocks,
        counts: Counts,
    ) -> PyResult<Option<Parts>> {
        let (bytes, ranks) = (region.bytes, self.ranks);
        let (unit, item) = self.element.map_or((1, region.item_size()), |size| (size, size));
        if bytes % item != 0 {
            return Err(self.refuse(format_args!(
                "{name} has {bytes} bytes, which is no whole number of elements of {item}"
            )));
        }
        let (items, has_parts) = (bytes / item, blocks == Blocks::ForEachRank);
        if let Some(mut counts) = counts.filter(|_| has_parts && self.collective.is_uneven()) {
            let total: u128 = counts.iter().map(|&count| count as u128).sum();
            if counts.len() != ranks || total != items as u128 {
                return Err(self.refuse(format_args!(
                    "{name} has {items} elements for {ranks} ranks, but its {} counts add up to {total}",
                    counts.len()
                )));
            }
            counts.iter_mut().for_each(|count| *count *= item / unit);
            return Parts::packed(&counts).map(Some).map_err(exception);
        }
        let blocks = if has_parts { ranks } else { 1 };
        if items % blocks != 0 {
            return Err(self.refuse(format_args!(
                "{name} has {items} elements, which do not divide among {ranks} ranks"
            )));
        }
        let count = bytes / unit / blocks;
        if has_parts && self.collective.is_uneven() {
            return Parts::packed(&vec![count; ranks]).map(Some).map_err(exception);
        }
        match *self.count.get_or_insert(count) {
            expected if expected == count => Ok(None),
            expected => Err(self.refuse(format_args!(
                "{name} has {bytes} bytes, but the input calls for {}",
                expected * unit * blocks
            ))),
        }
    }
}

/// The call of rank `rank` of `ranks`, and all that it points to.
pub(crate) fn check(
    py: Python<'_>,
    (arguments, stream): (Arguments<'_, '_>, Option<Stream>),
    rank: usize,
    ranks: usize,
) -> PyResult<(Call, Held)> {
    let (name, input, output, root, reduction, counts) = arguments;
    let collective = named(name, Collective::ALL, Collective::name)?;
    let mut shape = Shape { collective, ranks, element: None, count: None };
    let blocks = blocks(collective, rank == root, input.is_some());
    let needed = |object: Object<'_>, name, blocks, hold: fn(&Bound<'_, PyAny>) -> _| match object {
        _ if blocks == Blocks::Unused => Ok(None),
        None => Err(shape.refuse(format_args!("rank {rank} must give {name}"))),
        Some(object) => PyResult::map(hold(&object), Some),
    };
    let mut input: Option<Region> = needed(input, "an input", blocks[0], Region::readable)?;
    let output = needed(output, "an output", blocks[1], Region::writable)?;
    for region in input.iter().chain(&output) {
        region.settle(py, stream)?;
    }

    let mut datatype = Datatype::U8;
    let mut call = Call::new(collective).root(root);
    if collective.reduces() {
        let (operator, given) = reduction.unwrap_or(("sum", None));
        let operator = named(operator, Operator::ALL, Operator::name)?;
        let given = given.map(|name| named(name, Datatype::ALL, Datatype::name));
        datatype = given.unwrap_or_else(|| common_type(&shape, [&input, &output]))?;
        shape.element = Some(operator.element_size(datatype));
        call = call.operator(operator);
    }

    let (input_counts, output_counts) = counts.unwrap_or_default();
    let mut parts = [None, None];
    if let Some(region) = &input {
        parts[0] = shape.fit("the input", region, blocks[0], input_counts)?;
    }
    if let Some(region) = &output {
        parts[1] = shape.fit("the output", region, blocks[1], output_counts)?;
        call = call.output(region.start);
    }
    if let (Some(read), Some(written)) = (&input, &output)
        && read.overlaps(written)
        && !may_share(collective, rank, read, written)
    {
        if stream.is_some() {
            return Err(
                shape.refuse(format_args!("on a stream, the input must not overlap the output"))
            );
        }
        input = Some(read.copied()?);
    }
    call = input.iter().fold(call, |call, region| call.input(region.start));
    call = parts[0].iter().fold(call, Call::input_parts);
    call = parts[1].iter().fold(call, Call::output_parts);
    let call = call.elements(shape.count.unwrap_or(0), datatype);
    Ok((call, Held { _regions: [input, output], _parts: parts }))
}

fn common_type(shape: &Shape, regions: [&Option<Region>; 2]) -> PyResult<Datatype> {
    let mut types = regions.into_iter().flatten().map(Region::datatype);
    let first = types.next().unwrap_or(Ok(Datatype::U8))?;
    match types.next().transpose()? {
        Some(second) if second != first => {
            Err(shape.refuse(format_args!("the input holds {first}, but the output {second}")))
        }
        _ => Ok(first),
    }
}

/// Whether the engine allows these two to overlap as they do.
fn may_share(collective: Collective, rank: usize, input: &Region, output: &Region) -> bool {
    use Collective::*;
    match collective {
        Reduce | Allreduce | Scan | Exscan | Alltoall => input.start == output.start,
        Gather | Allgather => input.start == output.start.wrapping_add(rank * input.bytes),
        _ => false,
    }
}
