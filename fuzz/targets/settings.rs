//! The settings of quantizers and adapters, and a model's configuration, through the jobs that act on them.
#![no_main]

use std::sync::LazyLock;

use tensorkeep::{Checkpoint, Rules, SaveOptions};
use tensorkeep_fuzz::{
    exercise,
    files::{Edit, Files},
    fixture, options, shown,
};

static FOLDERS: LazyLock<Vec<Files>> = LazyLock::new(|| {
    let quantized =
        ["bitsandbytes", "compressed_tensors", "gpt_oss", "mlx"].map(|name| format!("quantized_models/{name}"));
    let adapters = ["plain", "dora", "patterns", "turned"].map(|name| format!("adapters/{name}"));
    let others = ["quantized_variants/gpt2", "rotary/llama"].map(String::from);
    quantized.iter().chain(&adapters).chain(&others).map(|name| Files::read(&fixture(name))).collect()
});
static BASE: LazyLock<Checkpoint> = LazyLock::new(|| Checkpoint::open(fixture("adapters/base.safetensors")).unwrap());

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<(u8, Edit)>)| {
    let (number, edits) = input;
    let files = FOLDERS[usize::from(number) % FOLDERS.len()].edited(edits);
    let Some(model) = shown(options().open_folder(files)) else { return };
    exercise(model.apply(&Rules::new().dequantize()));
    exercise(BASE.apply(&Rules::new().lora(&model)));
    // The configuration has to follow.
    if let Some(shorter) = shown(model.apply(&Rules::new().drop("*.1.*"))) {
        shown(SaveOptions::new().dry_run(&shorter, fixture("unwritten/")));
    }
});
