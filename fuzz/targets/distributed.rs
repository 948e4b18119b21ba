//! The `.metadata` of a distributed checkpoint, beside sound chunks.
#![no_main]

use std::sync::LazyLock;

use tensorkeep_fuzz::{Folder, exercise, options};

static SHARDS: LazyLock<Folder> = LazyLock::new(|| Folder::copy(&["torch_distributed/two_ranks"]));

libfuzzer_sys::fuzz_target!(|index: &[u8]| exercise(options().open(SHARDS.write(".metadata", index))));
