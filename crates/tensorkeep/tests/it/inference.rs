//! Working out the rules that make a checkpoint fit.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use tensorkeep::{
    Cast, Checkpoint, Convention, DType, LayerKind, Module, ModuleRecord, Proposal, Rules,
    adapter::{Habits, Orientation, Plan, Slot},
};

use crate::support::models::{Linear, checkpoint, ramp, state};

/// A checkpoint from lines such as `h.#.fc 4x2+`: `#` is each of three layers, and `+` adds a bias to a weight.
fn model(layers: &str) -> Checkpoint {
    let mut tensors = Vec::new();
    for (name, shape) in layers.split(',').map(|line| line.trim().split_once(' ').unwrap()) {
        let lens: Vec<usize> = shape.trim_end_matches('+').split('x').map(|len| len.parse().unwrap()).collect();
        for name in (0..if name.contains('#') { 3 } else { 1 }).map(|layer| name.replace('#', &layer.to_string())) {
            match shape.ends_with('+') {
                true => {
                    tensors.extend([(format!("{name}.weight"), lens.clone()), (format!("{name}.bias"), vec![lens[0]])])
                }
                false => tensors.push((name, lens.clone())),
            }
        }
    }
    checkpoint(
        &tensors
            .iter()
            .zip(0..)
            .map(|((name, shape), n)| (name.as_str(), ramp(shape, 100.0 * n as f32)))
            .collect::<Vec<_>>(),
    )
}

fn calls(rules: &Rules) -> String {
    rules.to_string().replace("Rules::new()", "").replace("\n    ", "")
}

#[track_caller]
fn assert_proposes(from: &str, to: &str, expected: &str) {
    let Proposal { rules, doubts, unmatched, .. } = model(from).fit(&model(to));
    assert!(doubts.is_empty() && unmatched.is_empty(), "{rules}\n{doubts:?} {unmatched:?}");
    assert_eq!(calls(&rules), expected);
}

#[test]
fn a_prefix_or_subtree_is_found() {
    assert_proposes("a 2, b 2", "a 2, b 2", "");
    assert_proposes("module._orig_mod.a 2, module._orig_mod.b 2", "a 2, b 2", r#".strip_prefix("module._orig_mod.")"#);
    assert_proposes("state_dict.fc 2x3+, optimizer.0.exp_avg 2x3", "fc 2x3+", r#".subtree("state_dict")"#);
    assert_proposes("a 2, b 2", "net.a 2, net.b 2", r#".add_prefix("net.")"#);
}

#[test]
fn one_rule_covers_every_layer() {
    assert_proposes("h.#.mlp 4x2+, h.#.ln 2+", "h.#.ff 4x2+, h.#.ln 2+", r#".rename(r"\.mlp\.", ".ff.")"#);
    assert_proposes(
        "h.#.ln.gamma 2, h.#.ln.beta 2",
        "h.#.ln 2+",
        r#".rename(r"\.gamma$", ".weight").rename(r"\.beta$", ".bias")"#,
    );
    assert_proposes("net.layer#.fc 4x2+", "blocks.#.fc 4x2+", r#".rename(r"^net\.layer(\d+)\.", "blocks.$1.")"#);
}

#[test]
fn gaps_in_a_list_are_closed_even_where_a_name_happens_to_match() {
    assert_proposes("fc.0 2x2+, fc.2 2x2+, fc.4 2x2+", "fc.# 2x2+", r#".renumber("fc")"#);
    assert_proposes("net.0 2x2+, net.2 2x2+, net.4 2x2+", "fc.# 2x2+", r#".renumber("net").rename(r"^net\.", "fc.")"#);
}

#[test]
fn like_shapes_go_by_their_names() {
    let (from, to) = (
        "h.#.v_proj 2x2+, h.#.k_proj 2x2+, h.#.q_proj 2x2+, pooler 2x2+",
        "h.#.query 2x2+, h.#.key 2x2+, h.#.value 2x2+",
    );
    let renames =
        r#".rename(r"\.v_proj\.", ".value.").rename(r"\.k_proj\.", ".key.").rename(r"\.q_proj\.", ".query.")"#;
    assert_proposes(from, to, &format!(r#".drop("pooler.*"){renames}"#));
}

#[test]
fn a_fused_tensor_is_split_in_the_order_that_its_name_gives() {
    let (from, to) = (model("h.#.kqv 8x4+"), model("h.#.query 4x4+, h.#.key 2x4+, h.#.value 2x4+"));
    let proposal = from.fit(&to);
    assert!(proposal.unmatched.is_empty(), "{proposal:?}");
    let by_hand = Rules::new().split_sized("kqv", 0, [("key", 2), ("query", 4), ("value", 2)]);
    assert_eq!(
        from.apply(&proposal.rules).unwrap().read_all().unwrap(),
        from.apply(&by_hand).unwrap().read_all().unwrap()
    );
}

#[test]
fn oblong_matrices_are_transposed_and_square_ones_only_on_evidence() {
    assert_proposes("h.#.weight 2x4, norm.weight 2", "h.#.weight 4x2, norm.weight 2", r#".transpose("h.*")"#);
    assert_proposes("a.weight 2x4, b 2x2+", "a.weight 4x2, b 2x2+", r#".transpose("*.weight")"#);
    let proposal = model("a.weight 2x4, c.weight 2x3, b 2x2+").fit(&model("a.weight 4x2, c.weight 2x3, b 2x2+"));
    assert_eq!(proposal.unmatched, ["b.weight"]);
    assert!(proposal.doubts[0].to_string().contains("`b.weight` is square"));

    let (mut from, mut to) = (model("a 2x2+, b 2x2+"), model("a 2x2+, b 2x2+"));
    assert!(from.fit(&to).rules.is_empty());
    from.set_convention(Convention::PyTorch);
    to.set_convention(Convention::Burn);
    assert_eq!(calls(&from.fit(&to).rules), r#".transpose("*.weight").convention("*", Convention::Burn)"#);
}

#[test]
fn a_tie_is_proposed_if_the_target_shows_it_and_is_a_doubt_if_not() {
    let from = model("embed.weight 5x2");
    let tied = from.apply(&Rules::new().tie("head.weight", "embed.weight")).unwrap();
    assert_eq!(calls(&from.fit(&tied).rules), r#".tie("head.weight", "embed.weight")"#);
    let proposal = from.fit(&model("embed.weight 5x2, head.weight 5x2"));
    assert!(proposal.rules.is_empty() && proposal.doubts[0].to_string().contains("if it is tied"));
}

#[test]
fn equal_candidates_are_both_named_and_neither_is_picked() {
    let proposal = model("h.#.first 2+, h.#.second 2+, old 3x2+").fit(&model("h.#.a 2+, h.#.b 2+, new 3x2+"));
    assert_eq!(calls(&proposal.rules), r#".rename(r"^old\.", "new.")"#);
    assert_eq!(proposal.doubts[0].candidates, ["h.{0..2}.first", "h.{0..2}.second"]);
    assert_eq!(proposal.unmatched.len(), 12);

    let proposal = model("model.fc 2x3+, ema.fc 2x3+").fit(&model("fc 2x3+"));
    assert!(proposal.rules.is_empty());
    assert_eq!(proposal.doubts[0].candidates, ["ema", "model"]);

    let renamed = model("model.h.#.fc 2x3+, ema.h.#.fc 2x3+").fit(&model("blocks.#.dense 2x3+"));
    assert_eq!(calls(&renamed.doubts[0].answers[1].rules), r#".subtree("ema")"#);
}

#[test]
fn a_failed_load_prints_the_proposal_and_can_apply_it() {
    let trained = vec![Linear::new(1.0), Linear::new(9.0)];
    let file =
        trained.to_record().checkpoint().unwrap().apply(&Rules::new().add_prefix("module.").transpose("*")).unwrap();
    let mut fresh = vec![Linear::lazy(), Linear::lazy()];
    let message = fresh.load_from(&file).unwrap_err().to_string();
    assert!(
        message.ends_with("Rules::new()\n      .strip_prefix(\"module.\")\n      .transpose(\"*.weight\")"),
        "{message}"
    );

    let report = fresh.load_from(ModuleRecord::from(file).infer_rules(true)).unwrap();
    assert_eq!(report.inferred, Rules::new().strip_prefix("module.").transpose("*.weight"));
    assert_eq!(state(&fresh), state(&trained));
}

#[test]
fn what_stands_apart_is_dropped() {
    let body = "embed.weight 9x2, h.#.fc 4x2+";
    for (extra, glob) in [
        ("classifier 3x2+", "classifier.*"),
        ("fc 1x2+", "fc.*"),
        ("pooler.dense 2x2+", "pooler.*"),
        ("decoder.#.fc 4x2+, decoder.norm 2+", "decoder.*"),
        ("optimizer.#.exp_avg 4x2", "optimizer.*"),
        ("h.#.attn.bias 1x1x4x4", "*.attn.bias"),
    ] {
        assert_proposes(&format!("{body}, {extra}"), body, &format!(".drop({glob:?})"));
    }
}

#[test]
fn a_leftover_among_the_layers_that_load_is_a_doubt() {
    let body = "embed.weight 9x2, h.#.fc.weight 4x2, out1 5x2+";
    for extra in [
        "h.#.fc.bias 4",
        "h.#.fc.weight_scale 1",
        "h.#.fc.lora_A.weight 1x2",
        "h.#.q_norm.weight 2",
        "h.3.fc.weight 4x2",
        "out2 5x5+",
        "pos_embed 7x2",
        "norm 2+",
    ] {
        let (from, to) = (model(&format!("{body}, {extra}")), model(body));
        let Proposal { rules, doubts, unmatched, .. } = from.fit(&to);
        assert!(rules.is_empty() && unmatched.is_empty() && doubts.len() == 1, "{extra}: {rules} {doubts:?}");
        assert_eq!(names(&from.apply(&doubts[0].answers[0].rules).unwrap()), names(&to));
    }
}

fn names(checkpoint: &Checkpoint) -> Vec<&str> {
    checkpoint.tensors().iter().map(|tensor| tensor.name()).collect()
}

#[test]
fn allow_unused_answers_for_leftovers() {
    let file = model("net.0 2x3+, net.0.weight_scale 1");
    let mut fresh = vec![Linear::lazy()];
    let record = || ModuleRecord::from(&file).infer_rules(true);
    let message = fresh.load_from(record()).unwrap_err().to_string();
    assert!(message.contains("doesn't use `net.0.weight_scale`"), "{message}");
    assert_eq!(fresh.load_from(record().allow_unused(true)).unwrap().unused, ["0.weight_scale"]);
}

#[test]
fn fewer_layers_and_experts_take_few_rules() {
    let mixture = |prefix: &str, layers: usize, experts: usize| {
        let names = (0..layers)
            .flat_map(|layer| (0..experts).map(move |expert| format!("{prefix}.{layer}.experts.{expert}.up 4x2+")));
        model(&names.collect::<Vec<_>>().join(","))
    };
    let answer = |layers, experts| {
        let proposal = mixture("h", 4, 4).fit(&mixture("blocks", layers, experts));
        assert_eq!(calls(&proposal.rules), r#".rename(r"^h\.", "blocks.")"#);
        calls(&proposal.doubts[0].answers[0].rules)
    };
    assert_eq!(answer(3, 4), r#".drop("h.3.*")"#);
    assert_eq!(answer(4, 2), r#".drop("*.experts.{2,3}.up.weight").drop("*.experts.{2,3}.up.bias")"#);
}

#[test]
fn a_fused_tensor_that_may_be_interleaved_has_an_answer_for_each_reading() {
    let fused = model("attn.query_key_value.weight 192x64");
    let apart = model("attn.q.weight 64x64, attn.k.weight 64x64, attn.v.weight 64x64");
    let proposal = fused.fit(&apart);
    assert!(proposal.rules.is_empty());
    let answers = &proposal.doubts[0].answers;
    let by_head = answers.iter().find(|answer| answer.meaning.ends_with("interleaved in 2 heads")).unwrap();
    let split = fused.apply(&by_head.rules).unwrap();
    let key = split.tensor("attn.k.weight").unwrap().read().unwrap();
    let row_of = |row: usize| key.as_slice::<f32>().unwrap()[row * 64] / 64.0;
    assert_eq!([row_of(0), row_of(31), row_of(32)], [32.0, 63.0, 128.0]);

    let back = split.fit(&fused);
    let by_head = back.doubts[0].answers.iter().find(|answer| answer.meaning.ends_with("in 2 heads")).unwrap();
    assert_eq!(split.apply(&by_head.rules).unwrap().read_all().unwrap(), fused.read_all().unwrap());
}

/// The numbers that a tensor's rows had in the first tensor of a [`model`].
fn rows(checkpoint: &Checkpoint, name: &str) -> Vec<usize> {
    let tensor = checkpoint.tensor(name).unwrap();
    let width = tensor.shape()[1];
    tensor.read().unwrap().as_slice::<f32>().unwrap().chunks(width).map(|row| row[0] as usize / width).collect()
}

#[track_caller]
fn answered(source: &Checkpoint, target: &Checkpoint, ending: &str) -> Checkpoint {
    let doubts = source.fit(target).doubts;
    let answer = doubts.iter().flat_map(|doubt| &doubt.answers).find(|answer| answer.meaning.ends_with(ending));
    source.apply(&answer.unwrap_or_else(|| panic!("{doubts:?}")).rules).unwrap()
}

#[test]
fn rows_may_be_grouped_by_key_head() {
    let fused = model("attn.wqkv.weight 32x16");
    let apart = model("attn.q.weight 16x16, attn.k.weight 8x16, attn.v.weight 8x16");
    let split = answered(&fused, &apart, "in 2 groups, one for each key head");
    assert_eq!(rows(&split, "attn.k.weight"), [8, 9, 10, 11, 24, 25, 26, 27]);
    let back = answered(&split, &fused, "in 2 groups, one for each key head");
    assert_eq!(back.read_all().unwrap(), fused.read_all().unwrap());
}

#[test]
fn halves_that_code_bases_order_differently_are_a_question() {
    for (from, to, name) in [
        ("norm_out.linear 4x2+", "final_layer.adaLN_modulation.1 4x2+", "final_layer.adaLN_modulation.1.weight"),
        ("ff.net.0.proj 4x3+, ff.net.2 3x2+", "mlp.fc1 4x3+, mlp.fc2 3x2+", "mlp.fc1.weight"),
    ] {
        let (from, to) = (model(from), model(to));
        assert!(from.fit(&from).doubts.is_empty());
        let swapped = answered(&from, &to, "halves swapped");
        assert_eq!(rows(&swapped, name), [2, 3, 0, 1]);
        assert!(swapped.fit(&to).unmatched.is_empty());
    }
}

#[test]
fn a_head_for_another_task_is_a_question() {
    for (from, to) in [
        ("h.#.fc 4x3+, sop_classifier.classifier 2x3+", "blocks.#.fc 4x3+, classifier 2x3+"),
        ("h.#.fc 4x3+, cls.seq_relationship 2x3+", "blocks.#.fc 4x3+, qa_outputs 2x3+"),
        ("h.#.fc 4x3+, score 2x3+", "h.#.fc 4x3+, classifier 2x3+"),
    ] {
        let proposal = model(from).fit(&model(to));
        assert_eq!((proposal.doubts.len(), proposal.unmatched.len()), (1, 2), "{from}");
        assert!(proposal.doubts[0].answers[1].meaning.starts_with("these are different layers"));
    }
    assert!(model("h.#.fc 4x3+, head 2x3+").fit(&model("blocks.#.fc 4x3+, classifier 2x3+")).unmatched.is_empty());
}

#[test]
fn no_answer_drops_what_the_model_needs() {
    for (from, to) in [
        ("attn.query_key_value 24x8+", "attn.q 8x8+, attn.k 8x8+, attn.v 8x8+"),
        ("h.#.one 2+, h.#.two 2+, h.#.three 2+", "h.#.a 2+, h.#.b 2+, h.#.c 2+"),
        ("h.#.mix.weight 4x2, h.#.tau 4", "h.#.mix.weight 4x2, h.#.mix.temperature 4"),
    ] {
        let proposal = model(from).fit(&model(to));
        assert!(proposal.doubts.len() == 1 && !proposal.doubts[0].to_string().contains(".drop("), "{proposal:?}");
    }
}

#[test]
fn a_leftover_is_asked_about_with_the_other_questions() {
    let proposal = model("h.#.one 2+, h.#.two 2+, h.#.fc 4x2+").fit(&model("h.#.a 2+, h.#.b 2+, h.#.fc.weight 4x2"));
    assert_eq!(proposal.doubts.len(), 2);
}

#[test]
fn a_bare_list_goes_by_shapes_and_then_by_order() {
    let list = model("0 4x4, 1 4, 2 4x4, 3 4");
    let named = list.apply(&list.fit(&model("net.2 4x4+, net.0 4x4+")).rules).unwrap();
    assert_eq!(names(&named), ["net.0.weight", "net.0.bias", "net.2.weight", "net.2.bias"]);

    let unordered = model("query 4x4+, key 4x4+");
    assert_eq!(list.fit(&unordered).unmatched.len(), 4);
    assert_eq!(names(&answered(&list, &unordered, "lists its parameters")), names(&unordered));
}

#[test]
fn one_answer_settles_a_model_that_turns_its_own_weights() {
    let mut file = model(
        "neox.layers.#.attention.query_key_value 48x16+, neox.layers.#.attention.dense 16x16+, \
         neox.layers.#.mlp.dense_h_to_4h 64x16+, neox.layers.#.mlp.dense_4h_to_h 16x64+, \
         neox.layers.#.input_layernorm 16+, neox.layers.#.post_attention_layernorm 16+, neox.final_layer_norm 16+",
    );
    file.set_convention(Convention::PyTorch);
    let wanted = model(
        "blocks.#.attn.query 16x16+, blocks.#.attn.key 16x16+, blocks.#.attn.value 16x16+, blocks.#.attn.out 16x16+, \
         blocks.#.up 64x16+, blocks.#.down 16x64+, blocks.#.norm1 16+, blocks.#.norm2 16+, norm 16+",
    );
    let slot = |tensor: &tensorkeep::Tensor| {
        let mut slot = Slot::new(tensor.name(), DType::F32, tensor.shape().iter().rev().copied().collect::<Vec<_>>());
        if slot.shape.len() == 2 {
            (slot.layer, slot.orientation) = (LayerKind::Linear, Some(Orientation::InOut));
        }
        slot
    };
    let slots: Vec<Slot> = wanted.tensors().iter().map(slot).collect();
    let plan = |file: &Checkpoint| Plan::new(&ModuleRecord::from(file).infer_rules(true), &slots, Habits::default());

    let doubts = plan(&file).unwrap().report().proposal.doubts.clone();
    assert_eq!(doubts.len(), 1, "{doubts:?}");
    let by_head = doubts[0].answers.iter().find(|answer| answer.meaning.ends_with("in 2 heads")).unwrap();
    let mut plan = plan(&file.apply(&by_head.rules).unwrap()).unwrap().accepted().unwrap();
    let key = plan.read(6..7).unwrap().remove(0).unwrap();
    assert_eq!(key.as_slice::<f32>().unwrap()[..2], [8.0 * 16.0, 9.0 * 16.0]);
}

#[test]
fn a_normalized_weight_is_folded_unless_the_model_normalizes_too() {
    let old = "conv.weight_g 4x1x1, conv.weight_v 4x2x3, conv.bias 4";
    assert_proposes(old, "conv 4x2x3+", ".weight_norm()");
    assert_proposes(old, old, "");
    let new = "conv.parametrizations.weight.original0 4x1x1, conv.parametrizations.weight.original1 4x2x3, conv.bias 4";
    assert_proposes(new, "stem 4x2x3+", r#".weight_norm().rename(r"^conv\.", "stem.")"#);
    let respelled = model(old).apply(&model(old).fit(&model(new)).rules).unwrap();
    assert_eq!(respelled.read_all().unwrap(), model(new).read_all().unwrap());
}

#[test]
fn codes_are_dequantized_and_never_taken_for_weights() {
    let weights = [("weight", ramp(&[2, 3], 1.0)), ("weight_scale", ramp(&[1], 0.5)), ("bias", ramp(&[2], 0.0))];
    let to_codes = Rules::new().cast(Cast::to(DType::F8E4M3).matching("weight"));
    let file = checkpoint(&weights).apply(&to_codes).unwrap();
    assert_eq!(calls(&file.fit(&model("weight 2x3, bias 2")).rules), ".dequantize()");
    assert!(file.fit(&file).rules.is_empty());

    let record = || ModuleRecord::from(&file).allow_unused(true).cast_to_module_dtype();
    let mut layer = Linear::lazy();
    let message = layer.load_from(record()).unwrap_err().to_string();
    assert!(message.contains("quantized codes without their scales") && message.contains(".dequantize()"), "{message}");
    let _ = layer.load_from(record().infer_rules(true)).unwrap();
    assert_eq!(layer.weight.val().as_slice::<f32>().unwrap(), [0.5, 1.0, 1.5, 2.0, 2.5, 3.0]);
}

#[test]
fn conv1d_layers_load_into_a_model_that_turns_its_own_weights() {
    let mut file = model("h.#.attn.c_attn.weight 2x6, h.#.attn.c_proj.weight 2x2, lm_head.weight 5x2");
    file.set_convention(Convention::PyTorch);
    let linear = |path: String, shape: [usize; 2]| {
        let mut slot = Slot::new(path, DType::F32, shape);
        (slot.layer, slot.orientation) = (LayerKind::Linear, Some(Orientation::InOut));
        slot
    };
    let mut slots = vec![linear("head.weight".into(), [2, 5])];
    for block in 0..3 {
        slots.extend(
            ["query", "key", "value", "output"].map(|name| linear(format!("layers.{block}.mha.{name}.weight"), [2, 2])),
        );
    }
    let record = ModuleRecord::from(file).infer_rules(true);
    let mut plan = Plan::new(&record, &slots, Habits::default()).unwrap().accepted().unwrap();
    let loaded = plan.read(0..5).unwrap();
    let values = |slot: usize| loaded[slot].as_ref().unwrap().as_slice::<f32>().unwrap();
    assert_eq!(values(0)[..2], [600.0, 602.0]);
    assert_eq!(values(2), [2.0, 3.0, 8.0, 9.0]);
    assert_eq!(values(4), [300.0, 301.0, 302.0, 303.0]);
}

#[test]
fn a_very_long_name_matches_only_as_it_stands() {
    let long = format!("{}x 2", "a.".repeat(40_000));
    assert!(model(&long).fit(&model(&long)).unmatched.is_empty());
    assert_eq!(model(&long).fit(&model(&format!("b.{long}"))).unmatched.len(), 1);
}

/// Each part of a block has two names: related ones, or ones that say nothing about each other.
const NAMES: [(&str, &str); 8] = [
    ("attn.q_proj", "attention.query"),
    ("attn.k_proj", "attention.key"),
    ("mlp.up", "ff.up_proj"),
    ("mlp.down", "ff.down_proj"),
    ("ln", "norm"),
    ("extra", "surplus"),
    ("mix", "blend"),
    ("tail", "rest.of"),
];

/// A part: its shape, whether it has a bias, whether it is renamed, and whether it is transposed.
type Part = (Vec<usize>, bool, bool, bool);

fn random_pair(parts: &[Part], layers: usize, step: usize, prefix: &str, decoy: bool) -> (Checkpoint, Checkpoint) {
    let (mut from, mut to) = (Checkpoint::new(), Checkpoint::new());
    // Only its siblings can show that a square matrix is turned, so beside one, the matrices turn all or none.
    let has_square = parts.iter().any(|(shape, ..)| matches!(shape[..], [rows, columns] if rows == columns));
    let is_telling = |(shape, _, renamed, _): &&Part| shape.first() != shape.last() && !renamed;
    let all_turn = parts.iter().find(is_telling).is_some_and(|&(.., turned)| turned);
    for (layer, ((shape, bias, renamed, turned), (old, new))) in
        (0..layers).flat_map(|layer| parts.iter().zip(NAMES).map(move |part| (layer, part)))
    {
        for (leaf, shape) in [("weight", &shape[..]), ("bias", &shape[..1])].into_iter().take(1 + usize::from(*bias)) {
            let alone = checkpoint(&[("x", ramp(shape, 100.0 * from.tensors().len() as f32))]);
            let is_turned = if has_square { all_turn } else { *turned };
            let turn = if is_turned { Rules::new().transpose("x") } else { Rules::new() };
            let name = format!("{prefix}h.{}.{}.{leaf}", layer * step, if *renamed { old } else { new });
            from.insert(&name, alone.apply(&turn).unwrap().tensors()[0].read().unwrap()).unwrap();
            to.insert(&format!("blocks.{layer}.{new}.{leaf}"), alone.tensors()[0].clone()).unwrap();
        }
    }
    if decoy {
        from.insert(&format!("{prefix}pooler.weight"), ramp(&parts[0].0, -500.0)).unwrap();
    }
    (from, to)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_proposal_is_right_or_marked_as_doubtful(
        parts in vec((vec(2..4usize, 1..3), any::<bool>(), any::<bool>(), any::<bool>()), 1..=8),
        (layers, step, decoy) in (1..5usize, 1..3usize, any::<bool>()),
        prefix in prop::sample::select(&["", "module.", "state_dict.net."][..]),
    ) {
        let (from, to) = random_pair(&parts, layers, step, prefix, decoy);
        let proposal = from.fit(&to);
        let result = from.apply(&proposal.rules).unwrap().read_all().unwrap();
        let unmatched: BTreeSet<_> = proposal.unmatched.iter().collect();
        for (name, expected) in to.read_all().unwrap() {
            prop_assert!(unmatched.contains(&name) || result[&name] == expected, "{name} is wrong after {}", proposal.rules);
        }
        prop_assert_eq!(unmatched.is_empty(), proposal.doubts.is_empty(), "{:?}", proposal);
    }
}
