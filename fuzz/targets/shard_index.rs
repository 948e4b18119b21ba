//! The JSON index of a sharded model, beside sound shards.
#![no_main]

use std::sync::LazyLock;

use tensorkeep_fuzz::{Folder, exercise, options};

static SHARDS: LazyLock<Folder> =
    LazyLock::new(|| Folder::copy(&["model_folders/bin_shards", "model_folders/safetensors_shards"]));

libfuzzer_sys::fuzz_target!(|index: &[u8]| exercise(
    options().open(SHARDS.write("model.safetensors.index.json", index))
));
