//! One rank's buffers for one case: what they hold before the call, and must hold after it.

use std::ops::Range;

use coll_core::{Call, Collective, Parts};

use super::Case;
use super::guarded::Guarded;
use super::shape::{self, Blocks};
use super::values::{Block, mix};

/// What a buffer holds in its gaps, and where the call has yet to write.
const UNWRITTEN: u8 = 0xEE;

/// Where the blocks of one buffer are, in elements.
#[derive(Clone)]
struct Layout {
    places: Vec<Range<usize>>,
    len: usize,
}

/// One rank's buffers for a [`Case`]. The bytes stay in place when this is moved.
///
/// Half of all buffers are aligned for their type, and the rest start at any address.
pub struct Buffers {
    case: Case,
    rank: usize,
    ranks: usize,
    input: Option<Guarded>,
    output: Option<Guarded>,
    input_parts: Option<Parts>,
    output_parts: Option<Parts>,
}

impl Buffers {
    pub(super) fn new(case: Case, rank: usize, ranks: usize) -> Self {
        let (input, output, input_parts, output_parts) = (None, None, None, None);
        let mut buffers = Self { case, rank, ranks, input, output, input_parts, output_parts };
        if !case.collective.moves_data() {
            return buffers;
        }
        let place = |contents: Vec<u8>, bits: u64| {
            let unit = if bits & 64 == 0 { case.datatype.size() } else { 1 };
            Guarded::new(&contents, bits as usize % 64 / unit * unit)
        };
        let ((gives, gets), (given, got)) = (shape::blocks(&case, rank), buffers.layouts());
        let is_apart = !case.is_in_place(rank);
        buffers.input = is_apart.then(|| place(buffers.filled(&given), buffers.bits(1)));
        // Rank 0 of an exscan may pass an output, which must then stay as it is.
        let is_spare = case.collective == Collective::Exscan && case.seed.is_multiple_of(2);
        if !is_apart || gets != Blocks::None || is_spare {
            buffers.output = Some(place(buffers.output_before(&given, &got), buffers.bits(2)));
        }
        if case.collective.is_uneven() {
            let has_own_layout = is_apart || gets != Blocks::Each;
            buffers.input_parts = (gives == Blocks::Each && has_own_layout).then(|| given.parts());
            buffers.output_parts = (gets == Blocks::Each).then(|| got.parts());
        }
        buffers
    }

    /// Moves them into memory from [`Team::allocate`](coll::Team::allocate).
    pub(crate) fn allocated_by(mut self, team: &coll::Team) -> Self {
        self.input.iter_mut().chain(&mut self.output).for_each(|buffer| buffer.move_to(team));
        self
    }

    /// Has the call use copies in device memory: on most ranks of both buffers, on some of one, and on
    /// some of none. They are to be [fetched](Self::fetch) before a check.
    pub(crate) fn on_device(mut self) -> Self {
        let (choice, device) = (self.bits(3) % 8, self.rank % crate::cuda::devices());
        for (side, buffer) in [&mut self.input, &mut self.output].into_iter().enumerate() {
            if choice != 2 && choice != side as u64 {
                buffer.iter_mut().for_each(|buffer| buffer.mirror(device));
            }
        }
        self
    }

    /// Brings back what is in device memory, and frees that.
    pub(crate) fn fetch(&mut self) {
        self.input.iter_mut().chain(&mut self.output).for_each(Guarded::fetch);
    }

    /// The call on these buffers. Its pointers are good until `self` is dropped or borrowed again.
    pub fn call(&mut self) -> Call {
        let Case { collective, datatype, operator, root, user, .. } = self.case;
        let (call, count) =
            (Call::new(collective), shape::length(&self.case, self.rank, self.rank));
        let mut call = match user {
            Some(user) => call.records(count, user.size()).user_operator(user.operator()),
            None => call.elements(count, datatype).operator(operator),
        };
        call = self.input_parts.iter().fold(call, Call::input_parts);
        call = self.output_parts.iter().fold(call, Call::output_parts);
        let [input, output] = [&mut self.input, &mut self.output]
            .map(|buffer| buffer.as_mut().map_or(std::ptr::null_mut(), Guarded::start));
        call.root(root).input(input).output(output)
    }

    /// The input, unless the call is in place, and the output, unless this rank gets none.
    pub fn slices(&mut self) -> (Option<&[u8]>, Option<&mut [u8]>) {
        (self.input.as_ref().map(Guarded::bytes), self.output.as_mut().map(Guarded::bytes_mut))
    }

    /// Where the buffers are in memory.
    pub fn addresses(&self) -> impl Iterator<Item = Range<usize>> {
        self.input.iter().chain(&self.output).map(Guarded::addresses)
    }

    /// Checks the buffers after a call that succeeded.
    ///
    /// # Errors
    /// Names the case, the rank and the first wrong element.
    pub fn check(&self) -> Result<(), String> {
        self.check_bounds()?;
        let Some(output) = &self.output else { return Ok(()) };
        let (given, got) = self.layouts();
        let mut expected = self.output_before(&given, &got);
        for (nth, place) in got.places.iter().enumerate() {
            self.write(&mut expected, place, &self.result(nth, place.len()));
        }
        self.compare("output", output.bytes(), &expected)
    }

    /// Checks what holds after a failed call too: that only the output was written.
    ///
    /// # Errors
    /// As for [`check`](Self::check).
    pub fn check_bounds(&self) -> Result<(), String> {
        if !self.input.iter().chain(&self.output).all(Guarded::guards_are_whole) {
            return Err(self.fault("bytes outside a buffer were written"));
        }
        match &self.input {
            Some(input) => self.compare("input", input.bytes(), &self.filled(&self.layouts().0)),
            None => Ok(()),
        }
    }

    /// Makes every byte wrong, or the second time, right again.
    pub fn invert(&mut self) {
        let buffers = self.input.iter_mut().chain(&mut self.output);
        buffers.flat_map(Guarded::bytes_mut).for_each(|byte| *byte = !*byte);
    }

    /// Overwrites the buffers, as a caller may once the call has returned.
    pub fn scribble(&mut self) {
        for buffer in self.input.iter_mut().chain(&mut self.output) {
            buffer.bytes_mut().fill(!UNWRITTEN);
        }
    }

    fn bits(&self, which: u64) -> u64 {
        mix(mix(self.case.seed ^ which) ^ self.rank as u64)
    }

    /// Where the blocks are that this rank gives, and those that it gets.
    fn layouts(&self) -> (Layout, Layout) {
        let (case, me) = (&self.case, self.rank);
        let lay_out = |blocks, length: &dyn Fn(usize) -> usize, bits| match blocks {
            Blocks::Each => {
                let lengths: Vec<_> = (0..self.ranks).map(length).collect();
                let (places, len) = shape::place(case, &lengths, bits);
                Layout { places, len }
            }
            _ => {
                let places = (blocks == Blocks::One).then(|| 0..length(me));
                Layout { places: places.into_iter().collect(), len: length(me) }
            }
        };
        let (gives, gets) = shape::blocks(case, me);
        let given = lay_out(gives, &|to| shape::length(case, me, to), self.bits(3));
        let got = lay_out(gets, &|from| shape::length(case, from, me), self.bits(4));
        let own = |all: &Layout| Layout { places: all.places[me..=me].to_vec(), len: all.len };
        match (case.is_in_place(me), gives, gets) {
            (true, Blocks::Each, Blocks::Each) => (got.clone(), got),
            (true, Blocks::One, Blocks::Each) => (own(&got), got),
            (true, Blocks::Each, Blocks::One) => (given.clone(), own(&given)),
            _ => (given, got),
        }
    }

    fn blank(&self, layout: &Layout) -> Vec<u8> {
        vec![UNWRITTEN; layout.len * self.case.element_size()]
    }

    fn write(&self, buffer: &mut [u8], place: &Range<usize>, block: &[u8]) {
        if !place.is_empty() {
            let size = self.case.element_size();
            buffer[place.start * size..place.end * size].copy_from_slice(block);
        }
    }

    /// A buffer with the blocks that this rank gives.
    fn filled(&self, given: &Layout) -> Vec<u8> {
        let mut buffer = self.blank(given);
        for (nth, place) in given.places.iter().enumerate() {
            self.write(&mut buffer, place, &self.block(nth, place.len()).of(self.rank));
        }
        buffer
    }

    fn output_before(&self, given: &Layout, got: &Layout) -> Vec<u8> {
        if self.case.is_in_place(self.rank) { self.filled(given) } else { self.blank(got) }
    }

    fn block(&self, nth: usize, len: usize) -> Block<'_> {
        Block { case: &self.case, ranks: self.ranks, nth, len }
    }

    /// The `nth` block that this rank gets.
    fn result(&self, nth: usize, len: usize) -> Vec<u8> {
        use Collective::*;
        let (only, mine) = (self.block(0, len), self.block(self.rank, len));
        match self.case.collective {
            Bcast => only.of(self.case.root),
            Reduce | Allreduce => only.reduced(0..self.ranks),
            Scan => only.reduced(0..self.rank + 1),
            Exscan => only.reduced(0..self.rank),
            Gather | Gatherv | Allgather | Allgatherv => only.of(nth),
            Scatter | Scatterv => mine.of(self.case.root),
            Alltoall | Alltoallv => mine.of(nth),
            ReduceScatter | ReduceScatterv => mine.reduced(0..self.ranks),
            other => panic!("the reference lacks the collective {other}"),
        }
    }

    fn compare(&self, buffer: &str, found: &[u8], expected: &[u8]) -> Result<(), String> {
        if found == expected {
            return Ok(());
        }
        let size = self.case.element_size();
        let pairs = found.chunks(size).zip(expected.chunks(size));
        let (index, (found, expected)) =
            pairs.enumerate().find(|(_, (a, b))| a != b).expect("the two are equally long");
        Err(self.fault(&format!("{buffer}[{index}] is {found:02x?}, not {expected:02x?}")))
    }

    fn fault(&self, what: &str) -> String {
        format!("rank {} of {}: {what}, in {:?}", self.rank, self.ranks, self.case)
    }
}

impl Layout {
    fn parts(&self) -> Parts {
        let (counts, offsets): (Vec<_>, Vec<_>) =
            self.places.iter().map(|place| (place.len(), place.start)).unzip();
        Parts::new(&counts, &offsets).expect("no block's end overflows")
    }
}
