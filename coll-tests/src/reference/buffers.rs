//! One rank's buffers for one case: what they hold before the call, and must hold after it.

use std::ops::Range;

use coll_core::{Call, Collective};

use super::Case;
use super::guarded::Guarded;
use super::values::{contribution, mix, reduction};

/// What an output holds where the call has yet to write.
const UNWRITTEN: u8 = 0xEE;

/// One rank's buffers for a [`Case`]. The bytes stay in place when this is moved.
///
/// Half of all buffers are aligned for their type, and the rest start at any address.
pub struct Buffers {
    case: Case,
    rank: usize,
    ranks: usize,
    input: Option<Guarded>,
    output: Option<Guarded>,
}

impl Buffers {
    pub(super) fn new(case: Case, rank: usize, ranks: usize) -> Self {
        let place = |contents: Vec<u8>, which: u64| {
            let bits = mix(mix(case.seed ^ which) ^ rank as u64) as usize;
            let unit = if bits & 64 == 0 { case.datatype.size() } else { 1 };
            Guarded::new(&contents, bits % 64 / unit * unit)
        };
        let mut buffers = Self { case, rank, ranks, input: None, output: None };
        if case.collective.moves_data() {
            buffers.input = (!case.is_in_place(rank)).then(|| place(buffers.own_data(), 1));
            buffers.output = buffers.output_before().map(|contents| place(contents, 2));
        }
        buffers
    }

    /// The call on these buffers. Its pointers are good until `self` is dropped or borrowed again.
    pub fn call(&mut self) -> Call {
        let Case { collective, count, datatype, operator, root, .. } = self.case;
        let call = Call::new(collective).elements(count, datatype).operator(operator).root(root);
        let (input, output) = self.slices();
        call.input(input.map_or(std::ptr::null(), <[u8]>::as_ptr))
            .output(output.map_or(std::ptr::null_mut(), <[u8]>::as_mut_ptr))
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
        match &self.output {
            Some(output) => self.compare("output", output.bytes(), &self.result()),
            None => Ok(()),
        }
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
            Some(input) => self.compare("input", input.bytes(), &self.own_data()),
            None => Ok(()),
        }
    }

    /// Overwrites the buffers, as a caller may once the call has returned.
    pub fn scribble(&mut self) {
        for buffer in self.input.iter_mut().chain(&mut self.output) {
            buffer.bytes_mut().fill(!UNWRITTEN);
        }
    }

    fn block(&self, block: usize) -> Range<usize> {
        block * self.case.count..(block + 1) * self.case.count
    }

    fn own_data(&self) -> Vec<u8> {
        let deals =
            matches!(self.case.collective, Collective::Alltoall | Collective::ReduceScatter);
        let blocks = if deals { self.ranks } else { 1 };
        contribution(&self.case, self.rank, 0..blocks * self.case.count)
    }

    fn output_before(&self) -> Option<Vec<u8>> {
        let (case, bytes) = (&self.case, self.case.count * self.case.datatype.size());
        let unwritten = |blocks| vec![UNWRITTEN; blocks * bytes];
        Some(match (case.collective, case.is_in_place(self.rank)) {
            (Collective::Bcast, _) if self.rank != case.root => unwritten(1),
            (Collective::Allgather, true) => {
                let after = self.ranks - self.rank - 1;
                [unwritten(self.rank), self.own_data(), unwritten(after)].concat()
            }
            (_, true) => self.own_data(),
            (Collective::Reduce, false) if self.rank != case.root => return None,
            (Collective::Allgather | Collective::Alltoall, false) => unwritten(self.ranks),
            (_, false) => unwritten(1),
        })
    }

    /// What the output must start with. Only an in-place reduce-scatter's is longer.
    fn result(&self) -> Vec<u8> {
        let (case, all) = (&self.case, 0..self.ranks);
        let gather = |block| {
            let blocks = all.clone().map(|rank| contribution(case, rank, self.block(block)));
            blocks.collect::<Vec<_>>().concat()
        };
        match case.collective {
            Collective::Bcast => contribution(case, case.root, self.block(0)),
            Collective::Reduce if self.rank != case.root => self.own_data(),
            Collective::Reduce | Collective::Allreduce => reduction(case, all, self.block(0)),
            Collective::ReduceScatter => reduction(case, all, self.block(self.rank)),
            Collective::Allgather => gather(0),
            Collective::Alltoall => gather(self.rank),
            other => panic!("the reference lacks the collective {other}"),
        }
    }

    fn compare(&self, buffer: &str, found: &[u8], expected: &[u8]) -> Result<(), String> {
        if found.starts_with(expected) {
            return Ok(());
        }
        let size = self.case.datatype.size();
        let pairs = found.chunks(size).zip(expected.chunks(size));
        let (index, (found, expected)) =
            pairs.enumerate().find(|(_, (a, b))| a != b).expect("the buffer is long enough");
        Err(self.fault(&format!("{buffer}[{index}] is {found:02x?}, not {expected:02x?}")))
    }

    fn fault(&self, what: &str) -> String {
        format!("rank {} of {}: {what}, in {:?}", self.rank, self.ranks, self.case)
    }
}
