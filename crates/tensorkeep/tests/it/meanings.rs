//! The rules that change what values mean, and the fits that call for them because a file declares its writer.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tensorkeep::{
    Checkpoint, DType, Format, Ground, LayerKind, ModuleRecord, Rules, TensorData,
    adapter::{Habits, Plan, Slot},
};

use crate::support::{assert_says, floats, round_trip};

/// Each tensor counts up from the end of the one before.
fn counting(tensors: &[(&str, &[usize])]) -> Checkpoint {
    let (mut checkpoint, mut numbers) = (Checkpoint::new(), (0u16..).map(f32::from));
    for &(name, shape) in tensors {
        let values = numbers.by_ref().take(shape.iter().product()).collect();
        checkpoint.insert(name, TensorData::from_vec::<f32>(values, shape).unwrap()).unwrap();
    }
    checkpoint
}

fn values(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    checkpoint.tensor(name).unwrap().read().unwrap().into_vec().unwrap()
}

fn with_config(checkpoint: &Checkpoint, config: &Value) -> Checkpoint {
    let folder = TempDir::new().unwrap();
    checkpoint.save(folder.path().join("model.safetensors")).unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    Checkpoint::open(&folder).unwrap().materialize().unwrap()
}

#[track_caller]
fn fitted(source: &Checkpoint, target: &Checkpoint) -> Checkpoint {
    let proposal = source.fit(target);
    assert!(proposal.doubts.is_empty() && proposal.unmatched.is_empty(), "{proposal:?}");
    source.apply(&proposal.rules).unwrap()
}

/// What `rules` make of `original`, once they are shown to survive a rules file and to be undone exactly.
#[track_caller]
fn there_and_back(original: &Checkpoint, rules: Rules) -> Checkpoint {
    assert_eq!(Rules::from_toml(&rules.to_toml().unwrap()).unwrap(), rules);
    let result = original.apply(&rules).unwrap();
    assert_eq!(
        result.apply(&rules.inverse(original).unwrap()).unwrap().read_all().unwrap(),
        original.read_all().unwrap()
    );
    result
}

fn experts(count: usize) -> Checkpoint {
    let mut names: Vec<_> = (0..count).map(|index| format!("0.experts.{index}.up_proj.weight")).collect();
    names.sort();
    counting(&names.iter().map(|name| (name.as_str(), &[2, 1][..])).collect::<Vec<_>>())
}

#[test]
fn experts_are_stacked_by_their_numbers() {
    let listed = experts(12);
    let stacked = there_and_back(&listed, Rules::new().stack("*.experts"));
    let expected: Vec<f32> =
        (0..12).flat_map(|index| values(&listed, &format!("0.experts.{index}.up_proj.weight"))).collect();
    assert_eq!(
        (stacked.tensors()[0].shape(), values(&stacked, "0.experts.up_proj.weight")),
        (&[12, 2, 1][..], expected)
    );
    assert_says(listed.apply(&Rules::new().drop("*.7.*").stack("*.experts")), "no item 7");

    let stacked = round_trip(&stacked, Format::Safetensors);
    assert_eq!(fitted(&listed, &stacked).read_all().unwrap(), stacked.read_all().unwrap());
    assert_eq!(fitted(&stacked, &listed).read_all().unwrap(), listed.read_all().unwrap());
}

#[test]
fn rows_are_reordered_and_regrouped_along_any_axis() {
    let original = counting(&[("w", &[2, 8])]);
    let first_row = |rules| values(&there_and_back(&original, rules), "w")[..8].to_vec();
    assert_eq!(first_row(Rules::new().reorder("w", 1, [2, 0, 3, 1])), [4.0, 5.0, 0.0, 1.0, 6.0, 7.0, 2.0, 3.0]);
    assert_eq!(first_row(Rules::new().regroup("w", 1, 2, [2, 1, 1])), [0.0, 1.0, 4.0, 5.0, 2.0, 6.0, 3.0, 7.0]);
    assert_eq!(first_row(Rules::new().interleave("w", 1, 4, [1, 1])), [0.0, 4.0, 1.0, 5.0, 2.0, 6.0, 3.0, 7.0]);
    assert_says(original.apply(&Rules::new().regroup("w", 1, 3, [1, 1])), "doesn't divide by 6");
    assert_says(original.apply(&Rules::new().reorder("w", 1, [1, 1])), "not a permutation");
    assert_says(original.apply(&Rules::new().regroup("w", 1, 0, [1])), "at least one head");
}

#[test]
fn arithmetic_keeps_the_digits_of_a_narrow_type() {
    let mut original = Checkpoint::new();
    original.insert("w", tensorkeep::Tensor::from(floats(&[-0.001953125, -1.0])).cast(DType::BF16).unwrap()).unwrap();
    let after = |rules| values(&there_and_back(&original, rules), "w");
    assert_eq!(after(Rules::new().add("w", 2.0)), [2.0 - 0.001953125, 1.0]);
    assert_eq!(after(Rules::new().scale("w", -4.0)), [0.0078125, 4.0]);
    assert_eq!(after(Rules::new().log_negative("w")), [-9.0 * std::f32::consts::LN_2, 0.0]);
    assert_says(original.apply(&Rules::new().cast(DType::I32).add("w", 1.0)), "not a float");
}

#[test]
fn gemmas_norms_get_their_one_for_a_plain_norm_and_are_a_question_for_an_unknown_one() {
    let gemma = with_config(&counting(&[("model.norm.weight", &[2])]), &json!({"model_type": "gemma2"}));
    let load = |source: &Checkpoint, path: &str, habits| {
        let mut slot = Slot::new(path, DType::F32, [2]);
        slot.layer = LayerKind::Norm;
        let mut plan = Plan::new(&ModuleRecord::from(source).infer_rules(true), &[slot], habits).unwrap();
        let read = plan.read(0..1).unwrap().remove(0).map(|data| data.into_vec::<f32>().unwrap());
        (plan.report().clone(), read)
    };
    for source in [round_trip(&gemma, Format::Safetensors), gemma.clone()] {
        let (report, read) = load(&source, "model.norm.weight", Habits::default().with_plain_norms());
        assert_eq!((report.is_ok(), report.grounds, read), (true, vec![Ground::Known], Some(vec![1.0, 2.0])));
    }
    assert_eq!(load(&gemma, "model.norm.weight", Habits::default()).1, Some(vec![0.0, 1.0]));

    let renamed = gemma.apply(&Rules::new().rename("norm", "last")).unwrap();
    let (refusal, _) = load(&renamed, "model.last.weight", Habits::default());
    assert!(!refusal.is_ok() && !refusal.to_string().contains("infer_rules"), "{refusal}");
    for (answer, expected) in refusal.proposal.doubts[0].answers.iter().zip([[0.0, 1.0], [1.0, 2.0]]) {
        let (report, read) = load(&renamed.apply(&answer.rules).unwrap(), "model.last.weight", Habits::default());
        assert_eq!((report.is_ok(), read), (true, Some(expected.into())), "{}", answer.meaning);
    }
}

#[test]
fn a_fused_projection_that_is_declared_to_lie_by_head_is_gathered_and_put_back() {
    let config = json!({"model_type": "bloom", "n_head": 2});
    let fused = with_config(&counting(&[("h.0.attn.query_key_value.weight", &[6, 2])]), &config);
    let apart =
        counting(&[("h.0.attn.q.weight", &[2, 2]), ("h.0.attn.k.weight", &[2, 2]), ("h.0.attn.v.weight", &[2, 2])]);
    let split = fitted(&fused, &apart);
    assert_eq!(values(&split, "h.0.attn.k.weight"), [2.0, 3.0, 8.0, 9.0]);
    assert_eq!(fitted(&round_trip(&split, Format::Safetensors), &fused).read_all().unwrap(), fused.read_all().unwrap());
    assert!(fused.fit(&fused).rules.is_empty());
}

#[test]
fn metas_ranks_open_as_one_model() {
    let whole = counting(&[
        ("tok_embeddings.weight", &[6, 4]),
        ("layers.0.attention.wq.weight", &[4, 4]),
        ("layers.0.attention.wo.weight", &[4, 4]),
        ("norm.weight", &[4]),
    ]);
    for embedding_axis in [0, 1] {
        let folder = TempDir::new().unwrap();
        for rank in 0..2 {
            let share = Rules::new()
                .rank("tok*", embedding_axis, rank, 2)
                .rank("*.wq.*", 0, rank, 2)
                .rank("*.wo.*", 1, rank, 2);
            whole.apply(&share).unwrap().save(folder.path().join(format!("consolidated.0{rank}.pth"))).unwrap();
        }
        assert_eq!(Checkpoint::open(&folder).unwrap().read_all().unwrap(), whole.read_all().unwrap());
        fs::remove_file(folder.path().join("consolidated.01.pth")).unwrap();
        assert_says(Checkpoint::open(&folder), "consolidated.01.pth");
    }
}
