//! Zip and TAR archives around checkpoints.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tensorkeep_fuzz::file(bytes));
