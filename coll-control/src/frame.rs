//! What travels after the handshake: a little-endian 32-bit length, then that many bytes.

use std::collections::VecDeque;

use super::MAX_NOTICE;

/// A length that no notice has. It is the last thing on its connection.
pub(super) const GOODBYE: [u8; 4] = [0xff; 4];

/// The last byte of a length that is no length. The others are a rank that is said to be gone.
const RUMOUR: u8 = 0xfe;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Notice(Vec<u8>),
    Rumour(usize),
    Goodbye,
    TooLong,
}

/// Appends a notice of at most [`MAX_NOTICE`] bytes.
pub(super) fn put(output: &mut VecDeque<u8>, notice: &[u8]) {
    output.extend((notice.len() as u32).to_le_bytes());
    output.extend(notice);
}

pub(super) fn put_rumour(output: &mut VecDeque<u8>, rank: usize) {
    let [a, b, c, _] = (rank as u32).to_le_bytes();
    output.extend([a, b, c, RUMOUR]);
}

/// Takes the first frame, once enough of it has arrived.
pub(super) fn take(input: &mut Vec<u8>) -> Option<Frame> {
    let (header, rest) = input.split_first_chunk()?;
    if *header == GOODBYE {
        return Some(Frame::Goodbye);
    }
    if let [a, b, c, RUMOUR] = *header {
        input.drain(..GOODBYE.len());
        return Some(Frame::Rumour(u32::from_le_bytes([a, b, c, 0]) as usize));
    }
    let length = u32::from_le_bytes(*header) as usize;
    if length > MAX_NOTICE {
        return Some(Frame::TooLong);
    }
    let notice = rest.get(..length)?.to_vec();
    input.drain(..header.len() + length);
    Some(Frame::Notice(notice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_that_arrive_a_byte_at_a_time_come_out_whole() {
        let mut wire = VecDeque::new();
        put(&mut wire, b"one");
        put(&mut wire, b"");
        wire.extend(GOODBYE);
        let (mut input, mut frames) = (Vec::new(), Vec::new());
        for byte in wire {
            input.push(byte);
            frames.extend(take(&mut input));
        }
        assert_eq!(frames, [Frame::Notice(b"one".into()), Frame::Notice(vec![]), Frame::Goodbye]);
    }
}
