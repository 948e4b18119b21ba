//! What each rule does.

use ndarray::{ArrayD, Axis, Slice};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use tensorkeep::{Checkpoint, DType, ErrorKind, Format, ParamId, Parameter, Pattern, Rules, Tensor};

use crate::support::{
    Probe, assert_says, floats,
    models::{checkpoint, ramp},
    round_trip,
};

fn named(names: &str) -> Checkpoint {
    checkpoint(&names.split(' ').map(|name| (name, floats(&[1.0]))).collect::<Vec<_>>())
}

fn names(checkpoint: &Checkpoint) -> String {
    checkpoint.tensors().iter().map(Tensor::name).collect::<Vec<_>>().join(" ")
}

#[test]
fn rules_select_and_rename() {
    let rules = Rules::new;
    let cases = [
        (rules().subtree("model"), "model.a model_ema.a b", "a"),
        (rules().keep("*.{weight,bias}"), "a.b.weight a.bias a.weights", "a.b.weight a.bias"),
        (rules().keep("h.?.w"), "h.1.w h.10.w hx1.w", "h.1.w"),
        (rules().drop(Pattern::regex(r"\d")), "a.0 b", "b"),
        (rules().drop(Pattern::exact("a*")), "a* ab", "ab"),
        (rules().drop(Pattern::predicate(|name| name.len() > 1)), "a bb", "a"),
        (rules().strip_prefix("module.").add_prefix("net."), "module.a b", "net.a net.b"),
        (rules().rename("a", "b").rename("b", "c"), "a.a b", "c.c c"),
        (rules().rename(r"^(\w+)\.(\d)", "${1}_$2"), "fc.1.w", "fc_1.w"),
        (rules().renumber("*"), "fc.0.w fc.10.w fc.2.w fc.2.x.5 g.3 g.07", "fc.0.w fc.2.w fc.1.w fc.1.x.0 g.0 g.07"),
        (rules().renumber("fc"), "fc.0 fc.2 g.2", "fc.0 fc.1 g.2"),
        (rules().tie("head", "embed").tie("own", "embed"), "embed own", "embed own head"),
    ];
    for (rules, before, after) in cases {
        let result = named(before).apply(&rules).unwrap();
        assert_eq!((names(&result).as_str(), &result.changes().idle_rules[..]), (after, &[][..]), "{rules}");
    }
}

#[test]
fn a_rule_that_matches_nothing_is_reported() {
    let rules = Rules::new().drop("x").strip_prefix("module.").transpose("a").tie("b", "c").rename("a", "z");
    let result = named("a").apply(&rules).unwrap();
    let idle = [r#"drop("x")"#, r#"strip_prefix("module.")"#, r#"transpose("a")"#, r#"tie("b", "c")"#];
    assert_eq!(result.changes().idle_rules, idle);
}

#[test]
fn a_rule_that_cannot_work_says_why() {
    let file = checkpoint(&[("a.w", ramp(&[2, 3], 0.0)), ("b.w", ramp(&[3], 0.0))]);
    let rules = Rules::new;
    let cases = [
        (rules().rename("^.", "c"), "tensor `c.w`: the rules give this name to both `a.w` and `b.w`"),
        (rules().rename("(", ""), "not a valid regex: unclosed group"),
        (rules().rename("(a)", "$1_x"), "write `${1}`"),
        (rules().keep("{a"), "without its `}`"),
        (rules().permute("*", [1, 0]), "tensor `b.w`"),
        (rules().reshape("a.w", [4, -1]), "can't be reshaped"),
        (rules().reshape("none", [-1, -1]), "one -1"),
        (rules().slice("a.w", 1, 2..4), "outside axis 1"),
        (rules().slice("a.w", 2, ..), "has no axis 2"),
        (rules().split("a", 1, ["x", "y"]), "don't add up"),
        (rules().join(["a", "b"], 0, "c"), "can't be joined"),
        (rules().join(["a", "q"], 0, "c"), "none of its parts matches `q`"),
    ];
    cases.into_iter().for_each(|(rules, words)| assert_says(file.apply(&rules), words));
    assert!(matches!(file.apply(&rules().rename("^.", "c")).unwrap_err().kind(), ErrorKind::NameClash { .. }));
}

#[test]
fn split_and_join_serve_every_layer_and_undo_each_other() {
    let fused = checkpoint(&[
        ("0.qkv.weight", ramp(&[4, 2], 0.0)),
        ("0.qkv.bias", ramp(&[4], 9.0)),
        ("1.qkv.bias", ramp(&[4], 20.0)),
    ]);
    let split = fused.apply(&Rules::new().split_sized("qkv", 0, [("q", 2), ("k", 1), ("v", 1)])).unwrap();
    assert_eq!(split.tensor("0.k.weight").unwrap().read().unwrap(), ramp(&[1, 2], 4.0));
    let joined = split.apply(&Rules::new().join([r"\.q\.", r"\.k\.", r"\.v\."], 0, ".qkv.")).unwrap();
    assert_eq!((names(&joined), joined.read_all().unwrap()), (names(&fused), fused.read_all().unwrap()));
    assert_eq!(joined.changes().tensors[2].sources, ["1.qkv.bias"]);
}

#[test]
fn ids_and_ties_last_as_long_as_they_are_true() {
    let mut file = Checkpoint::new();
    file.insert("a", Tensor::from(ramp(&[2, 2], 0.0)).with_id(ParamId::from(7))).unwrap();
    let tied = file.apply(&Rules::new().tie("b", "a").tie("c", "a").cast(DType::F16).transpose("c")).unwrap();
    assert_eq!(tied.ties(), [["a", "b"]]);
    assert!(tied.tensors().iter().all(|tensor| tensor.id() == Some(7.into())));
    let split = file.apply(&Rules::new().split("a", 0, ["x", "y"])).unwrap();
    assert!(split.tensors().iter().all(|tensor| tensor.id().is_none()));
}

#[test]
fn rules_read_nothing_and_then_only_what_is_kept() {
    let (file, probe) = Probe::open(checkpoint(&[("w", ramp(&[64, 32], 0.0))]).to_bytes(Format::Safetensors).unwrap());
    probe.take_count();
    let result =
        file.apply(&Rules::new().slice("w", 0, 8..=15).transpose("w").cast(DType::F64).reshape("w", [-1])).unwrap();
    assert_eq!(probe.take_count(), 0);
    assert_eq!(result.tensors()[0].read().unwrap().as_slice::<f64>().unwrap()[..2], [256.0, 288.0]);
    assert_eq!(probe.take_count(), 8 * 32 * 4);
}

/// One rule picked by two random numbers, and what `ndarray` makes of the same step.
fn step(rules: Rules, array: ArrayD<f32>, (kind, n): (u8, usize)) -> (Rules, ArrayD<f32>) {
    let (rank, axis) = (array.ndim(), n % array.ndim());
    let len = array.shape()[axis];
    match kind {
        0 => {
            let axes: Vec<_> = (0..rank).map(|i| (rank - i + n) % rank).collect();
            (rules.permute("x", axes.clone()), array.permuted_axes(axes))
        }
        1 => {
            let range = n / 7 % len / 3..len - n / 11 % len / 3;
            (rules.slice("x", axis, range.clone()), array.slice_axis(Axis(axis), Slice::from(range)).to_owned())
        }
        2 => {
            let rest = array.len() / len;
            let reshaped = ArrayD::from_shape_vec(vec![len, rest], array.iter().copied().collect());
            (rules.reshape("x", [len as isize, -1]), reshaped.unwrap())
        }
        3 => {
            let (front, back) = array.view().split_at(Axis(axis), n / 5 % (len + 1));
            let rules = rules.split_sized("x", axis, [("p", front.shape()[axis]), ("q", back.shape()[axis])]);
            (rules.join(["q", "p"], axis, "x"), ndarray::concatenate(Axis(axis), &[back, front]).unwrap())
        }
        _ => (rules.cast(DType::F64), array),
    }
}

fn check_chain(shape: &[usize], steps: &[(u8, usize)]) {
    let data = ramp(shape, 0.0);
    let start = (Rules::new(), ArrayD::from_data(data.clone()).unwrap());
    let (rules, expected) = steps.iter().fold(start, |(rules, array), &choice| step(rules, array, choice));
    let result = round_trip(&checkpoint(&[("x", data)]), Format::Burnpack).apply(&rules.cast(DType::F32)).unwrap();
    assert!(result.tensors()[0].read().unwrap() == expected.to_data());
    assert!(round_trip(&result, Format::Safetensors).tensors()[0].read().unwrap() == expected.to_data());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_chain_of_rules_agrees_with_ndarray(shape in vec(1..12usize, 1..4), steps in vec((0..5u8, 0..9999usize), 1..6)) {
        check_chain(&shape, &steps);
    }
}

#[test]
fn a_chain_over_many_blocks_agrees_with_ndarray() {
    check_chain(&[1201, 1003], &[(0, 1), (3, 2501), (4, 0), (2, 1), (3, 3000)]);
}

#[test]
fn a_group_in_pythons_spelling_is_refused() {
    for replacement in [r"layers.\1", r"layers.\g<1>"] {
        assert_says(Checkpoint::new().apply(&Rules::new().rename(r"h\.(\d+)", replacement)), "written `${1}`");
    }
}
