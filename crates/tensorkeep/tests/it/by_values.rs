//! Rules from two checkpoints that hold the same weights.
#![cfg(feature = "std")]

use tensorkeep::{Checkpoint, DType, Rotary, Rules, Tensor, TensorData};

use crate::support::{assert_says, floats, models::noise};

const TENSORS: [(&str, &[usize]); 13] = [
    ("embed.weight", &[20, 16]),
    ("h.0.qkv.weight", &[48, 16]),
    ("h.0.qkv.bias", &[48]),
    ("h.0.out.weight", &[16, 16]),
    ("h.0.gate.weight", &[24, 16]),
    ("h.0.up.weight", &[24, 16]),
    ("h.1.qkv.weight", &[48, 16]),
    ("h.1.qkv.bias", &[48]),
    ("h.1.out.weight", &[16, 16]),
    ("h.1.gate.weight", &[24, 16]),
    ("h.1.up.weight", &[24, 16]),
    ("conv.weight", &[4, 3, 3, 3]),
    ("scale", &[]),
];

fn base() -> Checkpoint {
    noise(&TENSORS)
}

/// The same tensors with other values.
fn fine_tune() -> Checkpoint {
    noise(&TENSORS.into_iter().rev().collect::<Vec<_>>())
}

/// The rules that are found for `base` and what `truth` makes of it must do the same as `truth` to `other`.
#[track_caller]
fn assert_learns(base: &Checkpoint, truth: &Rules, other: &Checkpoint) {
    let target = base.apply(truth).unwrap().apply(&Rules::new().cast(DType::F8E4M3)).unwrap();
    let proposal = base.fit_by_values(&target).unwrap_or_else(|error| panic!("{truth}\n{error}"));
    assert!(proposal.unmatched.is_empty() && proposal.doubts.is_empty(), "{truth}\n{proposal:?}");
    let [found, expected] = [&proposal.rules, truth].map(|rules| other.apply(rules).unwrap().read_all().unwrap());
    assert!(found == expected, "{truth}\n{}", proposal.rules);
}

#[test]
fn values_settle_each_kind_of_change_in_both_directions() {
    let rules = Rules::new;
    let split = || rules().split("qkv", 0, ["v", "q", "k"]);
    let cases = [
        rules(),
        rules().rename("gate", "x").rename("up", "gate").rename("x", "up"),
        rules().rename(r"h\.0", "h.x").rename(r"h\.1", "h.0").rename("x", "1"),
        rules().transpose("h.0.out.weight"),
        rules().permute("conv.*", [2, 3, 1, 0]),
        rules().reshape("*.out.*", [16, 16, 1, 1]).reshape("scale", [1]),
        rules().transpose("embed.*").reshape("embed.*", [1, 16, 20]),
        split(),
        split().transpose("*"),
        rules().split_sized("qkv", 0, [("q", 32), ("k", 8), ("qkv", 8)]),
        rules().join(["up", "gate"], 0, "gate").transpose("*.gate.*"),
        rules().rotary("*.out.*", Rotary::to_pairs(8)).transpose("*.out.*"),
        rules().rotary("*.gate.*", Rotary::to_halves(24).rotated(6)),
        rules().rotary("*.qkv.*", Rotary::to_pairs(8).heads(4)),
        split().rotary("*.{v,q}.*", Rotary::to_halves(8)).transpose("*"),
    ];
    for truth in cases {
        assert_learns(&base(), &truth, &fine_tune());
        let changed = |checkpoint: Checkpoint| checkpoint.apply(&truth).unwrap();
        assert_learns(&changed(base()), &truth.inverse(&base()).unwrap(), &changed(fine_tune()));
    }
}

#[test]
fn a_tensor_may_be_used_twice_or_not_at_all() {
    let truth = Rules::new().tie("head", "embed.weight").transpose("head").drop("conv.*");
    assert_learns(&base(), &truth, &fine_tune());
}

#[test]
fn an_untrained_bias_follows_its_weight() {
    let mut untrained = base();
    untrained.retain(|tensor| !tensor.name().ends_with("bias"));
    for name in ["h.0.qkv.bias", "h.1.qkv.bias"] {
        untrained.insert(name, floats(&[0.0; 48])).unwrap();
    }
    let truth = Rules::new().split("qkv", 0, ["c", "a", "b"]).rotary("*.{c,a}.*", Rotary::to_pairs(8));
    assert_learns(&untrained, &truth, &fine_tune());
}

fn with_norms(names: [&str; 2]) -> Checkpoint {
    let mut checkpoint = noise(&[("fc.weight", &[4, 8])]);
    for name in names {
        checkpoint.insert(name, floats(&[1.0; 8])).unwrap();
    }
    checkpoint
}

#[test]
fn names_choose_between_equal_values_or_else_it_asks() {
    let source = with_norms(["ln_2.weight", "ln_1.weight"]);
    let proposal = source.fit_by_values(&with_norms(["norm1.weight", "norm2.weight"])).unwrap();
    let result = source.apply(&proposal.rules).unwrap();
    assert_eq!(
        result.tensors().iter().map(Tensor::name).collect::<Vec<_>>(),
        ["fc.weight", "norm2.weight", "norm1.weight"]
    );

    let proposal = source.fit_by_values(&with_norms(["left.weight", "right.weight"])).unwrap();
    assert_eq!(proposal.unmatched, ["left.weight", "right.weight"]);
    assert!(proposal.rules.is_empty());
}

#[test]
fn other_weights_match_nothing() {
    let mut other = fine_tune();
    other.retain(|tensor| tensor.element_count() > 1);
    let proposal = base().fit_by_values(&other).unwrap();
    assert_eq!((proposal.unmatched.len(), proposal.rules), (other.tensors().len(), Rules::new()));
}

#[test]
fn equal_sums_are_not_enough() {
    let matrix = |values: [f32; 9]| {
        let mut checkpoint = Checkpoint::new();
        checkpoint.insert("w", TensorData::from_vec(values.to_vec(), [3, 3]).unwrap()).unwrap();
        checkpoint
    };
    let source = matrix([9.0, 0.0, 9.0, 0.0, 9.0, 0.0, 0.0, 9.0, -9.0]);
    let target = matrix([0.0, 9.0, 9.0, 9.0, 0.0, 0.0, 0.0, 9.0, -9.0]);
    assert_eq!(source.fit_by_values(&target).unwrap().unmatched, ["w"]);
}

#[test]
fn a_target_without_values_is_an_error() {
    let mut target = Checkpoint::new();
    target.insert("w", Tensor::placeholder(DType::F32, [2]).unwrap()).unwrap();
    assert_says(base().fit_by_values(&target), "no values");
}

#[test]
fn experts_that_are_too_many_to_compare_in_pairs_are_all_matched() {
    let names: Vec<_> =
        (0..600).flat_map(|expert| ["gate", "up"].map(|part| format!("experts.{expert}.{part}.weight"))).collect();
    let mut base = noise(&names.iter().map(|name| (name.as_str(), &[16, 32][..])).collect::<Vec<_>>());
    let other = noise(&names.iter().rev().map(|name| (name.as_str(), &[16, 32][..])).collect::<Vec<_>>());
    let swapped = Rules::new().rename("gate", "x").rename("up", "gate").rename("x", "up").transpose("*");
    assert_learns(&base, &swapped, &other);
    assert_learns(&base, &Rules::new().join(["gate", "up"], 0, "gate_up"), &other);

    // Only its name can tell one of these from the rest.
    for number in 0..100 {
        base.insert(&format!("norms.{number}.weight"), floats(&[1.0; 8])).unwrap();
    }
    let proposal = base.fit_by_values(&base.apply(&Rules::new().add_prefix("model.")).unwrap()).unwrap();
    assert_eq!(proposal.unmatched, [""; 0]);
}

#[test]
fn scales_that_lie_close_together_each_find_their_own() {
    let mut base = Checkpoint::new();
    for number in 0..1000 {
        let scale = TensorData::from_vec(vec![1.0 + (number * 617 % 1000) as f32 / 1e5], []).unwrap();
        base.insert(&format!("experts.{number}.scale"), scale).unwrap();
    }
    for rules in [Rules::new(), Rules::new().cast(DType::BF16)] {
        let proposal = base.fit_by_values(&base.apply(&rules).unwrap()).unwrap();
        assert!(proposal.unmatched.is_empty() && proposal.rules.is_empty(), "{}", proposal.rules);
    }
}

#[test]
fn many_fused_layers_are_found_with_their_rotary_order() {
    let names: Vec<_> = (0..150).flat_map(|layer| ["q", "k"].map(|part| format!("h.{layer}.{part}.weight"))).collect();
    let mut tensors: Vec<_> = names.iter().map(|name| (name.as_str(), &[32, 8][..])).collect();
    let base = noise(&tensors);
    tensors.reverse();
    let fused = Rules::new().rotary("*", Rotary::to_pairs(16)).join([r"\.q\.", r"\.k\."], 0, ".qk.");
    assert_learns(&base, &fused, &noise(&tensors));
}
