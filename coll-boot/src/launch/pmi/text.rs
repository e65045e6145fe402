//! The text of PMI-1: its reply lines, and bytes written as a value. It uses only the standard
//! library, since the fuzz target compiles this file by itself.

use std::fmt::Write;
use std::io::{self, BufRead, ErrorKind, Read};

pub(super) const MAX_LINE: usize = 4096;

/// Ends a value, so that one that was cut short is noticed.
pub(super) const END: char = '.';
/// Stands before the length of a run of zeros, which most of a rank info is.
const ZEROS: u8 = b'z';

/// One line from the launcher: words of the form `name=value`, in any order.
#[derive(Debug)]
pub(super) struct Reply(String);

impl Reply {
    /// Reads a line, which must be the reply `command` and must not report a failure.
    pub(super) fn read(from: &mut impl BufRead, command: &str) -> io::Result<Self> {
        let mut line = Vec::new();
        from.take(MAX_LINE as u64).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(match line.len() {
                MAX_LINE => invalid(format!("a line of more than {MAX_LINE} bytes")),
                _ => ErrorKind::UnexpectedEof.into(),
            });
        }
        let reply = Self(String::from_utf8_lossy(&line).trim().to_owned());
        // Intel's Hydra leaves `rc` out of some replies.
        if reply.field("cmd") != Some(command) || reply.field("rc").is_some_and(|rc| rc != "0") {
            return Err(invalid(format!("{} in place of a good {command}", reply.excerpt())));
        }
        Ok(reply)
    }

    pub(super) fn field(&self, name: &str) -> Option<&str> {
        let mut fields = self.0.split_ascii_whitespace().filter_map(|word| word.split_once('='));
        fields.find(|(found, _)| *found == name).map(|(_, value)| value)
    }

    pub(super) fn require(&self, name: &str) -> io::Result<&str> {
        self.field(name).ok_or_else(|| invalid(format!("{}, with no {name}", self.excerpt())))
    }

    /// Stops before a value, which may hold the job's secret.
    fn excerpt(&self) -> String {
        let start = self.0.split("value=").next().unwrap_or_default();
        format!("{:?}", start.chars().take(120).collect::<String>())
    }
}

pub(super) fn invalid(what: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

/// Writes `bytes` in ASCII, with no space or `=`.
pub(super) fn encode(mut bytes: &[u8]) -> String {
    let mut text = String::new();
    while let [first, ..] = bytes {
        let zeros = bytes.iter().take(255).take_while(|&&byte| byte == 0).count();
        let _ = match zeros {
            0 | 1 => write!(text, "{first:02x}"),
            _ => write!(text, "{}{zeros:02x}", char::from(ZEROS)),
        };
        bytes = &bytes[zeros.max(1)..];
    }
    text.push(END);
    text
}

/// Reads what [`encode`] wrote, if that is at most `limit` bytes.
pub(super) fn decode(text: &str, limit: usize) -> Option<Vec<u8>> {
    let digit = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    let byte = |high, low| Some(digit(high)? << 4 | digit(low)?);
    let (mut rest, mut bytes) = (text.strip_suffix(END)?.as_bytes(), Vec::new());
    while bytes.len() <= limit {
        rest = match *rest {
            [] => return Some(bytes),
            [ZEROS, high, low, ref rest @ ..] => {
                bytes.resize(bytes.len() + usize::from(byte(high, low)?), 0);
                rest
            }
            [high, low, ref rest @ ..] => {
                bytes.push(byte(high, low)?);
                rest
            }
            [_] => return None,
        };
    }
    None
}
