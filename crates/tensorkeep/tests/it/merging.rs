//! The rules `lora` and `weight_norm`, and averages.

use std::fs;

use tempfile::TempDir;
use tensorkeep::{
    Checkpoint, DType, Format, ModuleRecord, Result, Rules, Tensor, TensorData,
    adapter::{Habits, Route, Slot},
    bf16,
};

use crate::support::{
    assert_says,
    computed::{assert_close, assert_slices_agree, checkpoint_of, folder_of, noise, values},
    fixtures, floats, folder,
};

fn fixture(name: &str) -> Checkpoint {
    fixtures::open(&format!("adapters/{name}"))
}

fn merged(base: &Checkpoint, adapter: &Checkpoint) -> Result<Checkpoint> {
    base.apply(&Rules::new().lora(adapter))
}

fn matrix(seed: u64, shape: [usize; 2]) -> TensorData {
    let small_integers = noise(seed, shape[0] * shape[1], 9).into_iter().map(|value| value as f32 - 4.0);
    TensorData::from_vec(small_integers.collect(), shape).unwrap()
}

/// An adapter of rank 3 and scale 2 for one layer.
fn adapter_for(layer: &str, [outputs, inputs]: [usize; 2]) -> (Checkpoint, TempDir) {
    let [a, b] = ["A", "B"].map(|factor| format!("base_model.model.{layer}.lora_{factor}.weight"));
    let tensors = checkpoint_of([(&a, matrix(1, [3, inputs])), (&b, matrix(2, [outputs, 3]))]);
    let folder = folder_of(&tensors, "adapter_config.json", r#"{"r": 3, "lora_alpha": 6}"#);
    (Checkpoint::open(folder.path()).unwrap(), folder)
}

#[test]
fn adapters_merge_as_peft_merges_them() {
    for name in ["plain", "patterns", "dora", "turned"] {
        let result = merged(&fixture("base.safetensors"), &fixture(name)).unwrap();
        assert_close(&result, &fixture(&format!("{name}.safetensors")), |_| 2e-6);
        assert_slices_agree(&result);
    }
}

#[test]
fn a_large_merge_is_right_in_every_block() {
    let shape @ [rows, columns] = [301, 1777];
    let (adapter, _folder) = adapter_for("fc", shape);
    let result = merged(&checkpoint_of([("fc.weight", matrix(0, shape))]), &adapter).unwrap();

    let [base, a, b] =
        [matrix(0, shape), matrix(1, [3, columns]), matrix(2, [rows, 3])].map(|data| values(&data.into()));
    let product = |row: usize, column: usize| (0..3).map(|k| b[row * 3 + k] * a[k * columns + column]).sum::<f32>();
    let expected: Vec<_> = base.iter().enumerate().map(|(i, w)| w + 2.0 * product(i / columns, i % columns)).collect();
    assert!(values(&result.tensors()[0]) == expected);
}

#[test]
fn strengths_scale_the_product_and_adapters_add_up() {
    let (base, adapter) = (fixture("base.safetensors"), fixture("turned"));
    let in_turn = base.apply(&Rules::new().lora_at(&adapter, 1.5).lora_at(&adapter, -0.5)).unwrap();
    assert_close(&in_turn, &fixture("turned.safetensors"), |_| 2e-6);
    assert_close(&base.apply(&Rules::new().lora_at(&adapter, 0.0)).unwrap(), &base, |_| 0.0);
}

#[test]
fn a_quantized_base_is_dequantized_first() {
    let (adapter, _folder) = adapter_for("nf4", [10, 52]);
    let from_codes = merged(&fixtures::open("quantized_models/bitsandbytes"), &adapter).unwrap();
    let from_floats = merged(&fixtures::open("quantized_models/bitsandbytes.safetensors"), &adapter).unwrap();
    assert_close(&from_codes, &from_floats, |_| 1e-6);
}

#[test]
fn either_side_may_lack_the_first_part_of_the_names() {
    let (adapter, _folder) = adapter_for("transformer.h.0", [2, 5]);
    for name in ["h.0.weight", "outer.transformer.h.0.weight"] {
        let result = merged(&checkpoint_of([(name, matrix(0, [2, 5]))]), &adapter).unwrap();
        assert!(result.changes().tensors[0].computed && result.contains(name));
    }
}

#[test]
fn merging_into_a_tied_head_unties_it() {
    let (adapter, _folder) = adapter_for("lm_head", [6, 4]);
    let table = checkpoint_of([("model.embed_tokens.weight", matrix(0, [6, 4]))]);
    let base =
        folder_of(&table, "config.json", r#"{"architectures": ["LlamaForCausalLM"], "tie_word_embeddings": true}"#);
    let result = merged(&Checkpoint::open(base.path()).unwrap(), &adapter).unwrap();

    let both = table.apply(&Rules::new().tie("lm_head.weight", "model.embed_tokens.weight")).unwrap();
    let expected = merged(&both, &adapter).unwrap();
    assert_close(&result, &expected, |_| 0.0);
    assert!(expected.ties().is_empty());
    assert_eq!(result.tensors()[0].read().unwrap(), matrix(0, [6, 4]));
}

#[test]
fn what_cant_be_merged_is_an_error() {
    let base = fixture("base.safetensors");
    let without = |checkpoint: Checkpoint, pattern| checkpoint.apply(&Rules::new().drop(pattern)).unwrap();
    assert_says(merged(&without(base.clone(), "conv.*"), &fixture("plain")), "the base has no `conv.weight`");
    assert_says(merged(&base, &without(fixture("plain"), "*conv.lora_B*")), "lacks one of this layer's two factors");
    assert_says(merged(&base, &adapter_for("block.wide", [6, 5]).0), "can't be added to [6, 4]");
    assert_says(merged(&base, &base), "it is not an adapter");
    let factors = fixture("plain").to_bytes(Format::Safetensors).unwrap();
    assert_says(merged(&base, &Checkpoint::from_bytes(factors).unwrap()), "needs its `adapter_config.json`");

    for (setting, words) in [
        (r#""peft_type": "IA3""#, "is IA3"),
        (r#""init_lora_weights": "pissa""#, "`pissa`, which also changes the base"),
        (r#""trainable_token_indices": [1]"#, "trainable tokens"),
        (r#""rank_pattern": {"conv": 8}"#, "its rank is 2, but"),
    ] {
        let adapter = folder::copy("adapters/plain");
        fs::write(adapter.path().join("adapter_config.json"), format!(r#"{{"r": 2, "lora_alpha": 5, {setting}}}"#))
            .unwrap();
        assert_says(merged(&base, &Checkpoint::open(adapter.path()).unwrap()), words);
    }
}

/// The layer `block.wide` of the fixture `plain`, under names that start with `key` and end as given.
fn respelled(key: &str, [down, up]: [&str; 2]) -> Checkpoint {
    let rules = Rules::new().keep("*block.wide*").rename(".*lora_A.*", format!("{key}.{down}"));
    let mut adapter = fixture("plain").apply(&rules.rename(".*lora_B.*", format!("{key}.{up}"))).unwrap();
    adapter.insert(&format!("{key}.alpha"), floats(&[5.0])).unwrap();
    Checkpoint::from_bytes(adapter.to_bytes(Format::Safetensors).unwrap()).unwrap()
}

const KOHYA: [&str; 2] = ["lora_down.weight", "lora_up.weight"];

#[test]
fn every_dialect_finds_its_weight_under_a_prefix() {
    let nested = Rules::new().keep("block.wide.weight").add_prefix("model.diffusion_model.");
    let [base, expected] =
        ["base", "plain"].map(|name| fixture(&format!("{name}.safetensors")).apply(&nested).unwrap());
    for (key, ends) in [
        ("lora_unet_block_wide", KOHYA),
        ("diffusion_model.block.wide", KOHYA),
        ("unet.block.wide", ["lora.down.weight", "lora.up.weight"]),
    ] {
        assert_close(&merged(&base, &respelled(key, ends)).unwrap(), &expected, |_| 2e-6);
    }
}

#[test]
fn leftovers_other_kinds_and_doubtful_names_are_errors() {
    let (base, adapter) = (fixture("base.safetensors"), respelled("lora_unet_block_wide", KOHYA));
    for (extra, words) in
        [("x.oft_blocks", "this is OFT"), ("x.mystery", "would leave it out"), ("x.alpha", "leave it")]
    {
        let mut adapter = adapter.clone();
        adapter.insert(extra, floats(&[1.0])).unwrap();
        assert_says(merged(&base, &adapter), words);
    }
    let twins = base.apply(&Rules::new().tie("block_wide.weight", "block.wide.weight")).unwrap();
    assert_says(merged(&twins, &adapter), "it could be the base's");
}

#[test]
fn an_adapter_goes_through_rules_into_a_part_of_a_fused_weight() {
    let fuse = Rules::new().keep("block.*.weight").join([r"block\.square", r"block\.wide"], 0, "fused").transpose("*");
    let base = fixture("base.safetensors");
    let adapter = respelled("lora_unet_block_wide", KOHYA);
    let (fused, expected) = (base.apply(&fuse).unwrap(), merged(&base, &adapter).unwrap().apply(&fuse).unwrap());
    let result = fused.apply(&Rules::new().lora_through(&adapter, 1.0, fuse.inverse(&base).unwrap())).unwrap();
    assert_close(&result, &expected, |_| 1e-6);
}

#[test]
fn merged_weights_are_rounded_once() {
    let halves = fixture("base.safetensors").apply(&Rules::new().cast(DType::BF16)).unwrap().materialize().unwrap();
    let (merges, widen) = (Rules::new().lora(&fixture("dora")).lora(&fixture("turned")), Rules::new().cast(DType::F32));
    let exact = halves.apply(&widen).unwrap().apply(&merges).unwrap();
    assert_close(&halves.apply(&merges).unwrap().apply(&widen).unwrap(), &exact, |_| 0.0);
    let narrowed = exact.apply(&Rules::new().cast(DType::BF16)).unwrap();
    assert!(halves.apply(&merges).unwrap().read_all().unwrap() == narrowed.read_all().unwrap());
}

#[test]
fn the_mean_of_adapters_has_the_mean_of_their_updates() {
    let base = fixture("base.safetensors");
    let adapters = [adapter_for("block.wide", [6, 4]).0, fixture("turned"), adapter_for("head", [7, 4]).0];
    let mean = Checkpoint::weighted_average(&adapters, &[4.0, -1.0, 1.0]).unwrap();
    let in_turn = Rules::new().lora(&adapters[0]).lora_at(&adapters[1], -0.25).lora_at(&adapters[2], 0.25);
    assert_close(&merged(&base, &mean).unwrap(), &base.apply(&in_turn).unwrap(), |_| 2e-6);

    assert_says(Checkpoint::average(&[fixture("dora"), fixture("dora")]), "can't be averaged into an adapter");
    assert_says(Checkpoint::average(&[base, fixture("dora")]), "another input is not");
}

#[test]
fn a_rules_file_finds_its_adapter_from_its_own_folder() {
    let adapter = folder::copy("adapters/plain");
    let path = adapter.path().join("rules.toml");
    let text = "version = 1\nrules = [{ dequantize = {} }, { weight_norm = {} }, { lora = { adapter = \".\" } }]";
    fs::write(&path, text).unwrap();
    let rules = Rules::load(&path).unwrap();
    assert_close(&fixture("base.safetensors").apply(&rules).unwrap(), &fixture("plain.safetensors"), |_| 2e-6);

    let rules = rules.lora_at(&fixture("dora"), 0.5);
    assert_eq!(Rules::from_toml(&rules.to_toml().unwrap()).unwrap(), rules);
}

#[test]
fn normalized_weights_fold_to_what_pytorch_computes_with() {
    let folded = fixture("normalized.safetensors").apply(&Rules::new().weight_norm()).unwrap();
    assert_close(&folded, &fixture("folded.safetensors"), |_| 2e-6);
    assert_slices_agree(&folded);
}

/// `tuned`, exported for the code that saved `original`.
fn exported(original: &Checkpoint, tuned: &Checkpoint) -> Result<Checkpoint> {
    let source = ModuleRecord::from(original).apply(&Rules::new().weight_norm()).unwrap();
    let slots: Vec<_> =
        tuned.tensors().iter().map(|tensor| Slot::new(tensor.name(), tensor.dtype(), tensor.shape())).collect();
    Route::new(&source, &slots, Habits::default()).unwrap().restore(tuned)
}

#[test]
fn an_export_normalizes_weights_again() {
    let original = fixture("normalized.safetensors");
    let folded = original.apply(&Rules::new().weight_norm()).unwrap();
    assert!(exported(&original, &folded).unwrap().read_all().unwrap() == original.read_all().unwrap());

    for (tensor, change) in folded.tensors().iter().zip(&folded.changes().tensors) {
        // The first row is zeros, which have no direction.
        let row_len = tensor.shape()[1..].iter().product();
        let value = |place: usize| if place < row_len { 0.0 } else { (place % 7) as f32 / 8.0 - 0.25 };
        let new = TensorData::from_vec((0..row_len * tensor.shape()[0]).map(value).collect(), tensor.shape());
        let mut tuned = folded.clone();
        tuned.retain(|other| other.name() != tensor.name());
        tuned.insert(tensor.name(), new.unwrap()).unwrap();

        let result = exported(&original, &tuned);
        if change.sources.len() == 3 {
            assert_says(result, "spectral normalization would scale it again");
        } else {
            assert_close(&result.unwrap().apply(&Rules::new().weight_norm()).unwrap(), &tuned, |_| 2e-6);
        }
    }
}

#[test]
fn only_whole_normalizations_are_folded() {
    let without_lengths = Rules::new().drop("old_rows.weight_g").weight_norm();
    assert_says(fixture("normalized.safetensors").apply(&without_lengths), "needs `old_rows.weight_g`");

    let gate_and_value = checkpoint_of([("w_g", matrix(0, [3, 3])), ("w_v", matrix(1, [3, 3]))]);
    assert_eq!(gate_and_value.apply(&Rules::new().weight_norm()).unwrap().changes().idle_rules, ["weight_norm()"]);
}

fn epoch(weights: [f32; 3], steps: i64) -> Checkpoint {
    let halves = TensorData::from_vec(weights.map(bf16::from_f32).to_vec(), [3]).unwrap();
    let doubles = TensorData::from_vec(vec![1.0 + 1e-12 * steps as f64], [1]).unwrap();
    let steps = TensorData::from_vec(vec![steps], [1]).unwrap();
    let checkpoint = checkpoint_of([("w", floats(&weights)), ("half", halves), ("double", doubles), ("steps", steps)]);
    checkpoint.apply(&Rules::new().tie("tied", "w")).unwrap()
}

#[test]
fn an_average_keeps_types_ties_and_the_first_counters() {
    let epochs = [epoch([256.0, 0.1, f32::NEG_INFINITY], 0), epoch([1.0, 0.1, 0.0], 4), epoch([3.0, 0.1, 0.0], 4)];
    let mean = Checkpoint::weighted_average(&epochs, &[2.0, 1.0, 1.0]).unwrap();
    assert_eq!(mean.ties(), [["w", "tied"]]);

    let mean = Checkpoint::from_bytes(mean.to_bytes(Format::Safetensors).unwrap()).unwrap().read_all().unwrap();
    assert_eq!(mean["w"], floats(&[129.0, 0.1, f32::NEG_INFINITY]));
    // A sum in bf16 would have lost both small terms.
    assert_eq!(mean["half"].as_slice::<bf16>().unwrap()[0].to_f32(), 129.0);
    assert!((mean["double"].as_slice::<f64>().unwrap()[0] - (1.0 + 2e-12)).abs() < 1e-15);
    assert_eq!(mean["steps"].as_slice::<i64>().unwrap(), [0]);

    let thrice = Checkpoint::average(&[epochs[1].clone(), epochs[1].clone(), epochs[1].clone()]).unwrap();
    assert_eq!(thrice.read_all().unwrap()["w"], floats(&[1.0, 0.1, 0.0]));
}

#[test]
fn weights_that_cancel_give_a_difference() {
    let difference = Checkpoint::weighted_average(&[epoch([5.0; 3], 0), epoch([1.0, 2.0, 3.0], 0)], &[1.0, -1.0]);
    assert_eq!(difference.unwrap().read_all().unwrap()["w"], floats(&[4.0, 3.0, 2.0]));
}

#[test]
fn an_average_lists_what_differs() {
    let first = epoch([0.0; 3], 0);
    let mut other = first.apply(&Rules::new().drop("half").slice("w", 0, ..2)).unwrap();
    other.insert("new", Tensor::placeholder(DType::F32, [1]).unwrap()).unwrap();
    assert_says(Checkpoint::average(&[first.clone(), other]), "`w is [2], not [3]`, `half is missing`, `new is extra`");

    assert_says(Checkpoint::weighted_average(&[first.clone(), first.clone()], &[1.0]), "2 checkpoints, but 1 weights");
    assert_says(Checkpoint::weighted_average(&[first.clone(), first], &[0.0, 0.0]), "not all zero");
    assert_says(Checkpoint::average(&[fixtures::open("quantized_models/mlx")]), "codes can't be averaged");
}
