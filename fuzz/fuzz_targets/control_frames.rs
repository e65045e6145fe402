//! The control sockets' frames and handshake. They are private to `coll`, so their files are
//! compiled here, with the two names that they take from their parent.

#![no_main]
#![allow(dead_code)]

#[path = "../../coll/src/control/frame.rs"]
mod frame;
#[path = "../../coll/src/control/handshake.rs"]
mod handshake;
#[path = "../../coll/src/control/tests/properties.rs"]
mod properties;

/// Small, so that the fuzzer's inputs reach it.
const MAX_NOTICE: usize = 300;
type Secret = [u8; 32];

libfuzzer_sys::fuzz_target!(|input: &[u8]| properties::check(input));
