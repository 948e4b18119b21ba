//! One small Llama, as transformers saved it and as a GGUF, whose query and key rows are in different orders.

use tensorkeep::{
    Checkpoint, DType, Format, ModuleRecord, Report, RotaryOrder, Rules,
    adapter::{Habits, Plan, Slot},
};

use crate::support::{fixtures, round_trip};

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
fn fit_asks_when_renamed_rows_go_to_a_model_whose_order_is_unknown() {
    let proposal = gguf().fit(&lone_file());
    let [doubt] = &proposal.doubts[..] else { panic!("{proposal:?}") };
    assert_eq!(doubt.answers.iter().map(|answer| &*answer.meaning).collect::<Vec<_>>(), ["pairs", "halves"]);
    for answer in &doubt.answers {
        let answered = gguf().apply(&answer.rules).unwrap();
        let proposal = answered.fit(&lone_file());
        assert!(proposal.doubts.is_empty() && proposal.unmatched.is_empty(), "{proposal:?}");
        if answer.meaning == "halves" {
            assert_same_weights(&answered.apply(&proposal.rules).unwrap(), &lone_file());
        }
    }
    assert_eq!(lone_file().fit(&gguf()).doubts.len(), 1);
    assert!(folder().fit(&lone_file()).doubts.is_empty() && lone_file().fit(&folder()).doubts.is_empty());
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
fn a_load_asks_unless_the_model_has_the_writers_names_or_says_its_order() {
    let (silent, pairs) = (Habits::default(), Habits::default().rotating(RotaryOrder::Pairs));
    // A save must not forget whose names the rows had.
    let renamed = round_trip(&under_gguf_names(&folder()), Format::Safetensors);
    let in_doubt = [
        (ModuleRecord::from(&renamed), silent),
        (lone_file().into(), pairs.casting_foreign()),
        (ModuleRecord::from(lone_file()).rotary(RotaryOrder::Pairs), silent),
    ];
    for (record, habits) in in_doubt {
        let refusal = report(record.clone(), habits);
        assert!(
            !refusal.is_ok() && refusal.to_string().lines().nth(1).unwrap().starts_with("doubt: the rotary"),
            "{refusal}"
        );
        assert!(report(record.clone().apply(&refusal.proposal.doubts[0].answers[0].rules).unwrap(), habits).is_ok());
        assert!(report(record.keep_rotary_rows(true), habits).is_ok());
    }
    let declared = ModuleRecord::from(&renamed).rotary(RotaryOrder::Halves);
    for report in
        [report(folder(), silent), report(lone_file(), silent), report(lone_file(), pairs), report(declared, silent)]
    {
        assert!(report.is_ok() && report.warnings.is_empty(), "{report}");
    }
}

#[test]
fn an_answer_for_one_model_is_not_saved_as_one_for_the_next() {
    let answered = under_gguf_names(&folder()).apply(&Rules::new().as_is("*")).unwrap();
    let saved = round_trip(&answered, Format::Safetensors);
    assert!(report(&saved, Habits::default()).is_ok());
    assert!(!report(saved.apply(&Rules::new().rename("attn_q", "query")).unwrap(), Habits::default()).is_ok());
}
