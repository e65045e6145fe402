//! Merges the byte streams of many ranks into whole lines. It does no I/O.

/// The most of an unfinished line that is held back. A longer one is passed on as it comes.
const MAX_HELD: usize = 64 << 10;

/// Returns to the start of a terminal's line and clears it.
const ERASE: &[u8] = b"\r\x1b[K";

/// One rank's standard output or error.
pub(super) struct Stream {
    id: usize,
    label: String,
    /// Whether an unfinished line is shown at once, as a prompt must be. Needs a terminal.
    prompts: bool,
    held: Vec<u8>,
}

/// Where a destination stands in its current line.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Cursor {
    #[default]
    AtStart,
    /// This stream's unfinished line has been written. Another stream would have to break it.
    Inside(usize),
    /// The first bytes that this stream holds are on the screen. Another stream erases them.
    Prompt { stream: usize, shown: usize },
}

impl Stream {
    pub(super) fn new(id: usize, label: String, prompts: bool) -> Self {
        Self { id, label, prompts, held: Vec::new() }
    }

    /// Whether the destination is in the middle of one of this stream's lines.
    pub(super) fn occupies(&self, cursor: Cursor) -> bool {
        cursor == Cursor::Inside(self.id)
    }

    /// Takes more of the stream, and appends to `out` what should be written now.
    pub(super) fn push(&mut self, bytes: &[u8], cursor: &mut Cursor, out: &mut Vec<u8>) {
        let end_of_lines = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let (lines, rest) = bytes.split_at(end_of_lines);
        if !lines.is_empty() {
            self.held.extend(lines);
            self.release(cursor, out);
        }
        self.held.extend(rest);
        if self.held.len() > MAX_HELD || self.occupies(*cursor) {
            self.release(cursor, out);
        } else if self.prompts && !self.held.is_empty() && !matches!(cursor, Cursor::Inside(_)) {
            self.write_held(cursor, out);
            *cursor = Cursor::Prompt { stream: self.id, shown: self.held.len() };
        }
    }

    /// Ends the stream. Without labels a newline is added only if another line follows, so the
    /// output of a single writer is passed on byte for byte.
    pub(super) fn finish(&mut self, cursor: &mut Cursor, out: &mut Vec<u8>) {
        if !self.label.is_empty() && (!self.held.is_empty() || self.occupies(*cursor)) {
            self.held.push(b'\n');
        }
        self.release(cursor, out);
    }

    fn release(&mut self, cursor: &mut Cursor, out: &mut Vec<u8>) {
        let Some(&last) = self.held.last() else { return };
        self.write_held(cursor, out);
        self.held.clear();
        *cursor = if last == b'\n' { Cursor::AtStart } else { Cursor::Inside(self.id) };
    }

    fn write_held(&self, cursor: &Cursor, out: &mut Vec<u8>) {
        let label = self.label.as_bytes();
        let (opening, shown): (&[&[u8]], _) = match *cursor {
            Cursor::AtStart => (&[label], 0),
            Cursor::Inside(stream) if stream == self.id => (&[], 0),
            Cursor::Inside(_) => (&[b"\n", label], 0),
            Cursor::Prompt { stream, shown } if stream == self.id => (&[], shown),
            Cursor::Prompt { .. } => (&[ERASE, label], 0),
        };
        opening.iter().for_each(|part| out.extend(*part));
        for (index, line) in self.held[shown..].split_inclusive(|&byte| byte == b'\n').enumerate() {
            if index > 0 {
                out.extend(label);
            }
            out.extend(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Merges the writes of two labelled streams, of which the first may prompt.
    fn merge(prompts: bool, writes: &[(usize, &str)]) -> String {
        let mut streams = [0, 1].map(|id| Stream::new(id, format!("{id}:"), prompts && id == 0));
        let (mut cursor, mut out) = (Cursor::AtStart, Vec::new());
        for &(id, text) in writes {
            streams[id].push(text.as_bytes(), &mut cursor, &mut out);
            assert!(streams[id].held.len() <= MAX_HELD);
        }
        streams.iter_mut().for_each(|stream| stream.finish(&mut cursor, &mut out));
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn pieces_of_lines_wait_for_their_ends() {
        let writes = [(0, "a"), (1, "x\n\ny"), (0, "b\nc"), (1, "z")];
        assert_eq!(merge(false, &writes), "1:x\n1:\n0:ab\n0:c\n1:yz\n");
    }

    #[test]
    fn a_long_line_is_not_held_and_is_labelled_again_if_it_has_to_be_broken() {
        let long = "a".repeat(MAX_HELD + 1);
        let writes = [(0, long.as_str()), (0, "b"), (1, "x\n"), (0, "c\n")];
        assert!(merge(false, &writes) == format!("0:{long}b\n1:x\n0:c\n"));
    }

    #[test]
    fn a_prompt_is_shown_once_and_makes_way_for_other_lines() {
        assert_eq!(merge(true, &[(0, "name"), (0, "? "), (0, "hello\n")]), "0:name? hello\n");
        assert_eq!(merge(true, &[(0, "a"), (1, "x\n"), (0, "b\n")]), "0:a\r\x1b[K1:x\n0:ab\n");
    }
}
