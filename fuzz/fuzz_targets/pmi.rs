//! PMI-1's replies and values. They are private to `coll-boot`, so their files are compiled here.

#![no_main]

#[path = "../../coll-boot/src/launch/pmi/properties.rs"]
mod properties;
#[path = "../../coll-boot/src/launch/pmi/text.rs"]
mod text;

libfuzzer_sys::fuzz_target!(|input: &[u8]| properties::check(input));
