//! The pickle of a PyTorch zip. It is put in a sound archive with storages, so that every mutation reaches it.
#![no_main]

use tensorkeep_fuzz::{file, torch_zip};

libfuzzer_sys::fuzz_target!(|pickle: &[u8]| file(&torch_zip(pickle)));
