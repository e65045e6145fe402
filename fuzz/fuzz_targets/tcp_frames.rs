//! The TCP backend's receiving half, on a real socket, against a naive parser.

#![no_main]

#[path = "../../coll-tcp/tests/backend/stream.rs"]
mod stream;

libfuzzer_sys::fuzz_target!(|input: (Vec<(Vec<u8>, u16)>, Vec<u8>)| {
    // Runs of filler let a short input hold long frames.
    let (pieces, choices) = input;
    let mut bytes = Vec::new();
    for (piece, filler) in pieces.iter().take(8) {
        bytes.extend_from_slice(piece);
        bytes.extend_from_slice(&b"filler!".repeat(usize::from(*filler) / 7));
    }
    let mut choices = choices.into_iter();
    stream::check(&bytes, || choices.next().unwrap_or(u8::MAX));
});
