//! One small Llama, as transformers saved it and as a GGUF, whose query and key rows are in different orders.

use tensorkeep::{
    Checkpoint, DType, ModuleRecord, Report, Rotary, RotaryOrder, Rules, Warning,
    adapter::{Habits, Plan, Slot},
};

use crate::support::fixtures;

fn folder() -> Checkpoint {
    fixtures::open("rotary/llama")
}

fn gguf() -> Checkpoint {
    fixtures::open("rotary/llama.gguf")
}

/// The folder's weights, with no `config.json` beside them.
fn lone_file() -> Checkpoint {
    Checkpoint::from_bytes(fixtures::bytes("rotary/llama/model.safetensors")).unwrap()
}

fn under_gguf_names(checkpoint: &Checkpoint) -> Checkpoint {
    let names = [
        (r"model\.layers", "blk"),
        (r"model\.embed_tokens", "token_embd"),
        (r"model\.norm", "output_norm"),
        (r"self_attn\.o_proj", "attn_output"),
        (r"self_attn\.(.)_proj", "attn_$1"),
        (r"mlp\.(\w+)_proj", "ffn_$1"),
        ("input_layernorm", "attn_norm"),
        ("post_attention_layernorm", "ffn_norm"),
    ];
    checkpoint.apply(&names.into_iter().fold(Rules::new(), |rules, (from, to)| rules.rename(from, to))).unwrap()
}

/// The weights lie between -1 and 1, so four bits are off by 1/8 at most.
#[track_caller]
fn assert_same_weights(made: &Checkpoint, target: &Checkpoint) {
    let values = |checkpoint: &Checkpoint, name| -> Vec<f32> {
        checkpoint.tensor(name).unwrap().clone().cast(DType::F32).unwrap().read().unwrap().into_vec().unwrap()
    };
    for name in target.tensors().iter().map(|tensor| tensor.name()) {
        let mut pairs = values(made, name).into_iter().zip(values(target, name));
        assert!(pairs.all(|(made, wanted)| (made - wanted).abs() < 0.13), "{name}");
    }
}

#[test]
fn fit_reorders_the_rows_when_both_files_show_their_order() {
    let renamed = under_gguf_names(&folder());
    for (source, target) in [(&renamed, &gguf()), (&gguf(), &renamed)] {
        let proposal = source.fit(target);
        assert!(proposal.unmatched.is_empty() && proposal.warnings.is_empty(), "{proposal:?}");
        assert_same_weights(&source.apply(&proposal.rules).unwrap(), target);
    }
    assert!(gguf().fit(&gguf()).rules.is_empty());
}

#[test]
fn fit_warns_when_only_one_does() {
    let unknown = under_gguf_names(&lone_file());
    let pairs = Some(RotaryOrder::Pairs);
    for (proposal, orders) in [(unknown.fit(&gguf()), (None, pairs)), (gguf().fit(&unknown), (pairs, None))] {
        assert!(proposal.rules.is_empty());
        assert!(
            matches!(proposal.warnings[..], [Warning::RotaryRows { checkpoint, model, .. }] if (checkpoint, model) == orders)
        );
    }
}

#[test]
fn values_show_the_order_through_four_bits() {
    for (source, target) in [(lone_file(), gguf()), (gguf(), lone_file())] {
        let proposal = source.fit_by_values(&target).unwrap();
        assert!(proposal.unmatched.is_empty(), "{proposal:?}");
        assert_same_weights(&source.apply(&proposal.rules).unwrap(), &target);
    }
}

/// The report for a model that has the checkpoint's names.
fn report(record: impl Into<ModuleRecord>, habits: Habits) -> Report {
    let record = record.into();
    let tensors = record.checkpoint().unwrap().tensors().iter();
    let slots: Vec<Slot> = tensors.map(|tensor| Slot::new(tensor.name(), tensor.dtype(), tensor.shape())).collect();
    Plan::new(&record, &slots, habits).unwrap().report().clone()
}

#[test]
fn a_load_refuses_rows_of_the_other_order_and_proposes_the_cure() {
    let pairs = Habits::default().rotating(RotaryOrder::Pairs);
    for source in [folder(), folder().apply(&Rules::new()).unwrap(), under_gguf_names(&folder())] {
        let refusal = report(&source, pairs);
        assert!(!refusal.is_ok() && refusal.wrong_rotary_rows.len() == 4, "{refusal}");
        assert!(refusal.to_string().contains("Rotary::to_pairs(8)"), "{refusal}");

        let inferring = report(ModuleRecord::from(&source).infer_rules(true), pairs);
        assert_eq!(inferring.inferred, refusal.proposal.rules);
        let cured = report(source.apply(&refusal.proposal.rules).unwrap(), pairs);
        let kept = report(ModuleRecord::from(&source).keep_rotary_rows(true), pairs);
        for report in [inferring, cured, kept] {
            assert!(report.is_ok() && report.warnings.is_empty(), "{report}");
        }
    }
}

#[test]
fn a_load_warns_when_a_side_does_not_show_its_order() {
    let pairs = Habits::default().rotating(RotaryOrder::Pairs);
    let by_hand =
        folder().apply(&Rules::new().reshape("*.q_proj.*", [32, 32]).rotary("*.k_proj.*", Rotary::to_pairs(8)));
    for report in [report(folder(), Habits::default()), report(lone_file(), pairs), report(by_hand.unwrap(), pairs)] {
        assert!(report.is_ok() && report.to_string().contains("an unknown order"), "{report}");
    }
    assert_eq!(report(lone_file(), Habits::default()).warnings, []);
}
