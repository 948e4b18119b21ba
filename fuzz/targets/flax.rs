//! Flax's MessagePack.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tensorkeep_fuzz::file(bytes));
