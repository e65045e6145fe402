//! The control sockets' frames and handshake. Their files are compiled here, with stand-ins for
//! the two names that they take from `coll-control`.

#![no_main]
#![allow(dead_code)]

#[path = "../../coll-control/src/frame.rs"]
mod frame;
#[path = "../../coll-control/src/handshake.rs"]
mod handshake;
#[path = "../../coll-control/src/tests/properties.rs"]
mod properties;

/// Small, so that the fuzzer's inputs reach it.
const MAX_NOTICE: usize = 300;
type Secret = [u8; 32];

libfuzzer_sys::fuzz_target!(|input: &[u8]| properties::check(input));
