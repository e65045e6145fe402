//! The check of an operation's lengths against a team, which gives the engine's call.

use std::ptr;

use coll_core::{Call, Collective};

use crate::reduction::sealed::Reducer;
use crate::{Error, ErrorKind, Parts, Result};

/// A call that lacks only its count, which depends on the rank and the team's size.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(super) collective: Collective,
    pub(super) call: Call,
    pub(super) root: usize,
    pub(super) reducer: Reducer,
    pub(crate) element_size: usize,
    pub(crate) places: Places,
}

/// Where the buffers' elements start, and how many they are. There is no input in place.
#[derive(Clone, Copy, Default)]
pub(crate) struct Places {
    pub(crate) input: Option<(*mut u8, usize)>,
    pub(crate) output: (*mut u8, usize),
}

impl Shape {
    #[inline]
    pub(super) fn new(collective: Collective, element_size: usize) -> Self {
        let (call, reducer) = (Call::new(collective), Reducer::None);
        Self { collective, call, root: 0, reducer, element_size, places: Places::default() }
    }

    #[inline]
    pub(super) fn set_input<T>(&mut self, input: *mut [T]) {
        self.places.input = Some((input.cast(), input.len()));
        self.call = self.call.input(input.cast());
    }

    #[inline]
    pub(super) fn set_output<T>(&mut self, output: *mut [T]) {
        self.places.output = (output.cast(), output.len());
        self.call = self.call.output(output.cast());
    }

    #[inline]
    fn lengths(&self) -> (Option<usize>, usize) {
        (self.places.input.map(|(_, len)| len), self.places.output.1)
    }

    /// The call that rank `rank` of `ranks` makes, if the buffers' lengths fit it. It points to the
    /// parts, which are those of the input and of the output.
    #[inline(always)]
    pub(crate) fn call(
        &self,
        parts: [Option<&Parts>; 2],
        rank: usize,
        ranks: usize,
    ) -> Result<Call> {
        let (collective, (input, output)) = (self.collective, self.lengths());
        let mut call = self.call.root(self.root);
        call = parts[0].map_or(call, |parts| call.input_parts(parts));
        call = parts[1].map_or(call, |parts| call.output_parts(parts));
        let is_each = |whole: usize, block: usize| block.checked_mul(ranks) == Some(whole);
        let (count, fits) = match (collective.deals(), collective.collects(), input) {
            // Away from the root there is only one block, and one buffer that counts.
            (deals, _, _) if collective.is_rooted() && rank != self.root => match input {
                Some(input) if !deals => {
                    call = call.output(ptr::null_mut());
                    (input, true)
                }
                _ => {
                    call = call.input(ptr::null());
                    (output, true)
                }
            },
            _ if collective.is_uneven() => (self.check_parts(parts)?, true),
            (false, false, _) => (output, input.is_none_or(|input| input == output)),
            (_, _, None) => (output / ranks, output.is_multiple_of(ranks)),
            (false, true, Some(input)) => (input, is_each(output, input)),
            (true, false, Some(input)) => (output, is_each(input, output)),
            (true, true, Some(input)) => {
                (input / ranks, input == output && input.is_multiple_of(ranks))
            }
        };
        if !fits {
            return Err(self.misfit(ranks));
        }
        Ok(match self.reducer {
            Reducer::None => call.records(count, self.element_size),
            Reducer::BuiltIn(datatype, operator) => {
                call.elements(count, datatype).operator(operator)
            }
            Reducer::User(operator) => {
                call.records(count, self.element_size).user_operator(operator)
            }
        })
    }

    /// Checks that the parts lie within their buffers, and returns the length of the buffer that
    /// has none. The engine checks the rest.
    #[inline(always)]
    fn check_parts(self, [input_parts, output_parts]: [Option<&Parts>; 2]) -> Result<usize> {
        let check = |parts: Option<&Parts>, name, buffer, len| match parts {
            Some(parts) if parts.extent() > len => {
                Err(overrun(self.collective, parts, name, (buffer, len)))
            }
            _ => Ok(()),
        };
        let (input, output) = self.lengths();
        let Some(input) = input else {
            check(input_parts, "parts", "buffer", output)?;
            return check(output_parts, "parts", "buffer", output).map(|()| 0);
        };
        check(input_parts, "input_parts", "input", input)?;
        check(output_parts, "output_parts", "output", output)?;
        Ok(match (self.collective.deals(), self.collective.collects()) {
            (true, true) => 0,
            (true, false) => output,
            (false, _) => input,
        })
    }

    #[cold]
    fn misfit(self, ranks: usize) -> Error {
        let (input, output) = self.lengths();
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
        self.invalid(&match (self.collective.deals(), self.collective.collects(), input) {
            (_, _, None) => uneven("buffer", output),
            (false, true, Some(input)) => each("output", output, "input", input),
            (true, false, Some(input)) => each("input", input, "output", output),
            (_, _, Some(input)) if input == output => uneven("input", input),
            (_, _, Some(input)) => {
                format!("`output` has {output} elements, but `input` has {input}")
            }
        })
    }

    fn invalid(&self, why: &str) -> Error {
        Error::new(ErrorKind::InvalidArgument, format!("{}: {why}", self.collective))
    }
}

#[cold]
fn overrun(
    collective: Collective,
    parts: &Parts,
    name: &str,
    (buffer, len): (&str, usize),
) -> Error {
    let mut entries = (0..parts.ranks()).map(|rank| (rank, parts.part(rank)));
    let (entry, part) =
        entries.find(|(_, part)| !part.is_empty() && part.end > len).unwrap_or_default();
    let why =
        format!("entry {entry} ({part:?}) of `{name}` runs past the {len} elements of `{buffer}`");
    Error::new(ErrorKind::InvalidArgument, format!("{collective}: {why}"))
}
