//! A checkpoint remembers all that was done to it, however the rules were divided and wherever it was saved.

use std::{fs, path::Path};

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use tempfile::TempDir;
use tensorkeep::{Allow, Cast, Checkpoint, Convention, DType, Format, Result, Rotary, Rules};

use crate::support::{all_allowed, assert_says, fixtures, folder, round_trip};

const LLAMA: &str = "rotary/llama";

fn rules() -> impl Strategy<Value = Rules> {
    let one = select(vec![
        Rules::new().subtree("model"),
        Rules::new().add_prefix("model."),
        Rules::new().rename("q_proj", "wq").rename("k_proj", "wk"),
        Rules::new().rename("wq", "q_proj"),
        Rules::new().drop("*.mlp.*"),
        Rules::new().keep("*layers.0.*"),
        Rules::new().cast(DType::BF16),
        Rules::new().cast(Cast::to(DType::F32).matching("*_proj.weight")),
        Rules::new().transpose("*_proj.weight"),
        Rules::new().transpose("*.o_proj.weight"),
        Rules::new().convention("*", Convention::Burn),
        Rules::new().rotary("*.{q,k}_proj.weight", Rotary::to_pairs(8)),
        Rules::new().split("up_proj", 0, ["left", "right"]),
        Rules::new().join(["left", "right"], 0, "up_proj"),
    ]);
    prop::collection::vec(one, 0..4).prop_map(|list| list.into_iter().fold(Rules::new(), Rules::then))
}

/// The bytes of the folder that it saves, which has its layouts and its configuration.
fn saved_folder(checkpoint: &Checkpoint, path: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    checkpoint.save(format!("{}/", path.display()))?;
    Ok(folder::files(path).into_iter().collect())
}

/// The rules that would fit it to the original, which rest on all that is known of its layouts.
fn way_back(checkpoint: &Checkpoint) -> (Rules, usize) {
    let proposal = checkpoint.fit(&fixtures::open(LLAMA));
    (proposal.rules, proposal.doubts.len())
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn rules_in_two_steps_are_the_same_as_in_one(first in rules(), second in rules()) {
        let original = fixtures::open(LLAMA).allow(Allow::Empty).allow(Allow::ConfigMismatch);
        let at_once = original.apply(&first.clone().then(second.clone()));
        let in_turn = original.apply(&first).and_then(|half| half.apply(&second));
        prop_assert_eq!(at_once.is_ok(), in_turn.is_ok());
        let (Ok(at_once), Ok(in_turn)) = (at_once, in_turn) else { return Ok(()) };

        prop_assert_eq!((at_once.changes(), at_once.warnings()), (in_turn.changes(), in_turn.warnings()));
        let root = TempDir::new().unwrap();
        let [once, twice] = [(&at_once, "a"), (&in_turn, "b")].map(|(it, name)| saved_folder(it, &root.path().join(name)));
        prop_assert!(once.unwrap() == twice.unwrap());

        for format in [Format::Safetensors, Format::PyTorchZip] {
            let resumed = round_trip(&original.apply(&first).unwrap(), format).apply(&second).unwrap();
            prop_assert_eq!(fixtures::fingerprints(&resumed), fixtures::fingerprints(&at_once));
            prop_assert_eq!(resumed.convention(), at_once.convention());
            let bytes = |checkpoint: &Checkpoint| all_allowed(checkpoint).to_bytes(format).unwrap();
            // A `rotary` rule vouches for the names that a file is saved with, which later rules may change.
            prop_assert!(first.to_string().contains(".rotary(") || bytes(&resumed) == bytes(&at_once));
        }
        prop_assert_eq!(way_back(&in_turn), way_back(&at_once));
    }
}

#[test]
fn the_configuration_is_read_once_on_opening() {
    let (model, dequantize) = (folder::copy("quantized_models/compressed_tensors"), Rules::new().dequantize());
    let opened = Checkpoint::open(&model).unwrap();
    let config = model.path().join("config.json");
    for (text, cause) in [("{\"a\": ".into(), "not valid JSON"), (" ".repeat(9 << 20) + "{}", "too large")] {
        fs::write(&config, text).unwrap();
        // Only a job that needs it fails.
        let reopened = Checkpoint::open(&model).unwrap();
        assert_says(reopened.apply(&dequantize), cause);
        assert_says(reopened.apply(&dequantize), "config.json");
    }
    let untouched = fixtures::open("quantized_models/compressed_tensors");
    assert_eq!(
        opened.apply(&dequantize).unwrap().read_all().unwrap(),
        untouched.apply(&dequantize).unwrap().read_all().unwrap()
    );
}
