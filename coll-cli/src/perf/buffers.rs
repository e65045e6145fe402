//! One rank's data for a case: filling it, running the collective on it, and checking the result.

use bytemuck::{bytes_of, bytes_of_mut};
use coll::Team;
use coll::raw::{Call, Operator};

use super::case::{self, Case, Flow, ROOT};
use super::element::{Element, Pattern};
use super::sizes;
use crate::failure::{FAILED, Failure, Result};

pub(super) struct Buffers<T> {
    case: Case,
    flow: Flow,
    rank: usize,
    pattern: Pattern,
    combine: fn(T, T) -> T,
    input: Vec<T>,
    output: Vec<T>,
}

impl<T: Element> Buffers<T> {
    pub(super) fn new(case: &Case, flow: Flow, rank: usize, ranks: usize) -> Result<Self> {
        assert_eq!(size_of::<T>(), case.datatype.size());
        let operator = if case.reduces() { case.operator } else { Operator::Sum };
        Ok(Self {
            case: *case,
            flow,
            rank,
            pattern: Pattern { round: 0, ranks, operator },
            combine: T::reference(operator).ok_or_else(|| case::unknown(operator))?,
            input: allocate(case, flow.input_blocks(ranks), rank)?,
            output: allocate(case, flow.output_blocks(rank, ranks), rank)?,
        })
    }

    /// Writes the input of a new round, and makes every bit of the output wrong.
    pub(super) fn fill(&mut self, round: u64) {
        self.pattern.round = round;
        for (index, element) in self.input.iter_mut().enumerate() {
            *element = T::input(&self.pattern, self.rank, index);
        }
        let is_source = self.flow == Flow::Bcast && self.rank == ROOT;
        let flip = if is_source { 0 } else { u8::MAX };
        let mut output = std::mem::take(&mut self.output);
        for (block, elements) in output.chunks_mut(self.case.count.max(1)).enumerate() {
            for (element, expected) in elements.iter_mut().zip(self.expected(block)) {
                *element = expected;
                bytes_of_mut(element).iter_mut().for_each(|byte| *byte ^= flip);
            }
        }
        self.output = output;
    }

    /// The call, ready to be made any number of times.
    pub(super) fn call(&mut self) -> impl FnMut(&mut Team) -> coll::Result<()> {
        let case = self.case;
        let mut call = Call::new(case.collective).elements(case.count, case.datatype);
        if case.reduces() {
            call = call.operator(case.operator);
        }
        if self.flow.has_root() {
            call = call.root(ROOT);
        }
        if self.flow.input_blocks(self.pattern.ranks) > 0 {
            call = call.input(self.input.as_ptr().cast());
        }
        if self.flow.output_blocks(self.rank, self.pattern.ranks) > 0 {
            call = call.output(self.output.as_mut_ptr().cast());
        }
        let position = (self.rank, self.pattern.ranks);
        move |team| {
            assert_eq!((team.rank(), team.size()), position);
            // SAFETY: the buffers have the lengths that this collective needs at this position, and
            // their elements the size of the datatype. The closure keeps them borrowed.
            unsafe { team.run_raw(&call) }
        }
    }

    /// Compares the whole output with the reference, and the input with what was written.
    pub(super) fn check(&self) -> Result<()> {
        let length = self.case.count.max(1);
        for (block, elements) in self.output.chunks(length).enumerate() {
            self.compare("output", block * length, elements, self.expected(block))?;
        }
        let written = (0..).map(|index| T::input(&self.pattern, self.rank, index));
        self.compare("input", 0, &self.input, written)
    }

    /// The naive reference for one block of the output.
    fn expected(&self, block: usize) -> impl Iterator<Item = T> {
        let origin = self.flow.origin(self.rank, self.pattern.ranks, block);
        let start = origin.block * self.case.count;
        (start..start + self.case.count).map(move |index| {
            let input = |rank| T::input(&self.pattern, rank, index);
            let others = origin.ranks.start + 1..origin.ranks.end;
            others.map(input).fold(input(origin.ranks.start), self.combine)
        })
    }

    fn compare(
        &self,
        buffer: &str,
        offset: usize,
        found: &[T],
        expected: impl Iterator<Item = T>,
    ) -> Result<()> {
        let mut pairs = found.iter().zip(expected).enumerate();
        let Some((index, (found, expected))) =
            pairs.find(|(_, (a, b))| bytes_of(*a) != bytes_of(b))
        else {
            return Ok(());
        };
        let Self { case, rank, .. } = self;
        let operator = if case.reduces() { format!(", {}", case.operator) } else { String::new() };
        let message = format!(
            "wrong result: {case} ({}{operator}): rank {rank} has {found:?} at index {} of its \
             {buffer}, and should have {expected:?}",
            case.datatype,
            offset + index,
        );
        Err(Failure::new(FAILED, message))
    }
}

fn allocate<T: Element>(case: &Case, blocks: usize, rank: usize) -> Result<Vec<T>> {
    let length = case.count.saturating_mul(blocks);
    let mut buffer = Vec::new();
    if buffer.try_reserve_exact(length).is_err() {
        let bytes = sizes::roughly(case.bytes() * blocks as u128);
        let message = format!("rank {rank} cannot allocate {bytes} for {case}; see `ulimit -v`");
        return Err(Failure::new(FAILED, message));
    }
    buffer.resize(length, T::zeroed());
    Ok(buffer)
}

#[cfg(test)]
mod tests {
    use coll::raw::{Collective, Datatype};

    use super::*;

    /// Rank 1 of 3, with the right result of `round` put in place by hand.
    fn after_alltoall(round: u64) -> Buffers<u32> {
        let case = Case::series(Collective::Alltoall, Datatype::U32, Operator::Sum, &[4]).unwrap();
        let filled = |rank| {
            let mut buffers = Buffers::<u32>::new(&case[0], Flow::Alltoall, rank, 3).unwrap();
            buffers.fill(round);
            buffers
        };
        let output = (0..3).flat_map(|rank| filled(rank).input[4..8].to_vec()).collect();
        Buffers { output, ..filled(1) }
    }

    fn complaint(damage: impl FnOnce(&mut Buffers<u32>)) -> String {
        let mut buffers = after_alltoall(1);
        buffers.check().unwrap();
        damage(&mut buffers);
        buffers.check().unwrap_err().message
    }

    #[test]
    fn one_wrong_bit_anywhere_is_found_and_located() {
        for index in 0..12 {
            let message = complaint(|buffers| buffers.output[index] ^= 1);
            assert!(message.starts_with("wrong result: alltoall of 16 B (u32): rank 1 has"));
            assert!(message.contains(&format!("at index {index} of its output")), "{message}");
        }
    }

    #[test]
    fn blocks_that_are_swapped_stale_or_never_written_are_found() {
        assert!(complaint(|buffers| buffers.output[4..].rotate_left(4)).contains("index 4 "));
        assert!(
            complaint(|buffers| buffers.output = after_alltoall(0).output).contains("index 0 ")
        );
        assert!(complaint(|buffers| buffers.fill(1)).contains("index 0 "));
    }

    #[test]
    fn an_input_that_was_written_to_is_found() {
        assert!(complaint(|buffers| buffers.input[9] ^= 1).contains("index 9 of its input"));
    }
}
