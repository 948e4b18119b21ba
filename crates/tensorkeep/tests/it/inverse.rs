//! Undoing rules.

use tensorkeep::{Checkpoint, Convention, DType, Rotary, Rules};

use crate::support::{assert_says, models::noise};

fn model() -> Checkpoint {
    let mut model = noise(&[
        ("net.embed.weight", &[5, 4]),
        ("net.h.0.qkv.weight", &[16, 4]),
        ("net.h.0.gate.weight", &[6, 4]),
        ("net.h.0.up.weight", &[2, 4]),
        ("net.h.2.qkv.weight", &[16, 4]),
        ("net.h.2.gate.weight", &[6, 4]),
        ("net.h.2.up.weight", &[2, 4]),
        ("net.conv$(1).weight", &[2, 3, 4]),
    ]);
    model.set_convention(Convention::PyTorch);
    model
}

#[test]
fn each_rule_is_undone_alone_and_among_the_others() {
    let rules = Rules::new;
    let cases = [
        rules().subtree("net"),
        rules().strip_prefix("net.h.").add_prefix("model."),
        rules().rename(r"\.", "_"),
        rules().rename("gate", "x").rename("up", "gate").rename("x", "up"),
        rules().renumber("*h"),
        rules().cast(DType::BF16),
        rules().transpose("*"),
        rules().permute("*conv*", [2, 0, 1]),
        rules().reshape("*{embed,conv}*", [-1]),
        rules().rotary("*qkv*", Rotary::to_pairs(6).heads(2)),
        rules().split_sized("qkv", 0, [("q", 8), ("k", 4), ("qkv", 4)]),
        rules().join(["gate", "up"], 0, "gate"),
        rules().tie("head.weight", "net.embed.weight"),
        rules().tie("head.weight", "net.embed.weight").drop("net.embed.*"),
        rules().slice("nothing", 0, 1..),
    ];
    let together = rules()
        .subtree("net")
        .renumber("h")
        .tie("head.weight", "embed.weight")
        .split_sized("qkv", 0, [("wq", 8), ("wk", 4), ("wv", 4)])
        .rotary("*.wq.*", Rotary::to_halves(8))
        .join(["gate", "up"], 0, "both")
        .transpose("h.*")
        .rename(r"^h\.", "layers.")
        .cast(DType::F16);
    for rules in cases.into_iter().chain([together]) {
        let back = rules.inverse(&model()).unwrap_or_else(|error| panic!("{rules}\n{error}"));
        let restored = model().apply(&rules).unwrap().apply(&back).unwrap();
        assert!(restored.read_all().unwrap() == model().read_all().unwrap(), "{rules}\n{back}");
        assert_eq!(restored.convention(), Some(Convention::PyTorch), "{back}");
    }
}

#[test]
fn repeated_layers_share_a_rule() {
    let back = Rules::new().split("qkv", 0, ["a", "b"]).inverse(&model()).unwrap();
    let parts = [r"^net\.h\.(\d+)\.a\.weight$", r"^net\.h\.(\d+)\.b\.weight$"];
    assert_eq!(back, Rules::new().join(parts, 0, "net.h.$1.qkv.weight"));
}

#[test]
fn dropped_tensors_stay_dropped() {
    let rules = Rules::new().transpose("*").split("qkv", 1, ["a", "b"]).keep("*embed*").add_prefix("x.");
    let restored = model().apply(&rules).unwrap().apply(&rules.inverse(&model()).unwrap()).unwrap();
    assert!(restored.read_all().unwrap() == model().apply(&Rules::new().keep("*embed*")).unwrap().read_all().unwrap());
}

#[test]
fn a_rule_that_loses_part_of_a_tensor_is_an_error() {
    let rules = Rules::new;
    assert_says(rules().slice("*embed*", 0, 1..).inverse(&model()), "`slice(\"*embed*\", 0, 1..)` can't be undone");
    assert_says(rules().rank("*embed*", 0, 0, 2).inverse(&model()), "can't be undone");
    assert_says(rules().split("qkv", 0, ["a", "b"]).drop("*.b.*").inverse(&model()), "drops some of its parts");
}

#[cfg(feature = "std")]
#[test]
fn computed_weights_stay_computed() {
    use tensorkeep::{
        ModuleRecord,
        adapter::{Habits, Route, Slot},
    };

    let quantized = crate::support::fixtures::open("quantized_models/mlx");
    let rules = Rules::new().dequantize().add_prefix("model.");
    assert_says(rules.inverse(&quantized), "apply it first");
    assert_eq!(Rules::new().dequantize().inverse(&model()).unwrap(), Rules::new());

    // An export is the dequantized model, with no codes or scales left in it.
    let loaded = quantized.apply(&rules).unwrap();
    let slots: Vec<_> =
        loaded.tensors().iter().map(|tensor| Slot::new(tensor.name(), tensor.dtype(), tensor.shape())).collect();
    let source = ModuleRecord::from(&quantized).apply(&rules).unwrap();
    let exported = Route::new(&source, &slots, Habits::default()).unwrap().restore(&loaded).unwrap();
    assert!(exported.read_all().unwrap() == quantized.apply(&Rules::new().dequantize()).unwrap().read_all().unwrap());
}
