//! Rules files: parsed, written again and applied.
#![no_main]

use std::sync::LazyLock;

use tensorkeep::{Checkpoint, Rules, TensorData};
use tensorkeep_fuzz::{exercise, shown};

/// Has the names that the rules in `seed.py` use.
static CHECKPOINT: LazyLock<Checkpoint> = LazyLock::new(|| {
    let mut checkpoint = Checkpoint::new();
    let shapes: [(_, &[usize]); 5] =
        [("a.0.weight", &[6, 4]), ("a.2.weight", &[6, 4]), ("cube", &[2, 3, 4]), ("empty", &[0, 4]), ("scalar", &[])];
    for (name, shape) in shapes {
        let values = (0..shape.iter().product()).map(|index: usize| index as f32).collect();
        checkpoint.insert(name, TensorData::from_vec(values, shape).unwrap()).unwrap();
    }
    checkpoint
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(rules) = shown(Rules::from_toml(text)) else { return };
    let written = rules.to_toml().expect("rules from a file can be written");
    assert_eq!(Rules::from_toml(&written).and_then(|again| again.to_toml()).unwrap(), written);
    exercise(CHECKPOINT.apply(&rules));
});
