//! One model from the files of many ranks. `conformance` checks the values of each fixture.

use std::{fs, path::Path};

use tempfile::TempDir;
use tensorkeep::{Checkpoint, ErrorKind, Format, Rules, Value, Warning};

use crate::support::{
    assert_says,
    fixtures::{self, fingerprints},
    folder, torch,
};

const STAGE_1: &str = "deepspeed/stage_1/global_step1";
const STAGE_3: &str = "deepspeed/stage_3/global_step1";

/// Each folder, and the start of the names of one rank's files, with `#` for its number.
const RANK_FILES: [(&str, &str); 5] = [
    ("ranks/dtensors", "model_world_size_4_rank_#"),
    ("ranks/sharded_tensors", "rank#"),
    ("ranks/no_collectives", "__#"),
    (STAGE_1, "zero_pp_rank_#"),
    (STAGE_3, "zero_pp_rank_#"),
];

fn without(fixture: &str, start: &str) -> TempDir {
    let copy = folder::copy(fixture);
    for name in folder::names(copy.path()).iter().filter(|name| name.starts_with(start)) {
        fs::remove_file(copy.path().join(name)).unwrap();
    }
    copy
}

#[track_caller]
fn missing_rank(path: &Path) -> usize {
    match Checkpoint::open(path).unwrap_err().kind() {
        ErrorKind::MissingRank { rank, .. } => *rank,
        other => panic!("{other}"),
    }
}

#[test]
fn the_whole_has_its_format_its_values_and_no_warning() {
    for (name, format, path, value) in [
        ("ranks/dtensors", Format::PyTorchRanks, "epoch", 3),
        ("ranks/no_collectives", Format::PyTorchDistributed, "epoch", 3),
        ("deepspeed/stage_2_bf16", Format::DeepSpeed, "global_steps", 1),
        (STAGE_3, Format::DeepSpeed, "global_steps", 1),
    ] {
        let whole = fixtures::open(name);
        assert_eq!((whole.format(), whole.warnings()), (Some(format), &[][..]), "{name}");
        assert_eq!(whole.value(path).unwrap(), &Value::Int(value));
    }
    assert_eq!(fixtures::open("ranks/dtensors").values(), &Value::Map(vec![("epoch".into(), Value::Int(3))]));
    assert_eq!(fixtures::open(STAGE_3).ties(), [["embed.weight", "head.weight"]]);
    assert_eq!(fixtures::open("ranks/unconsolidated").warnings(), []);
}

#[test]
fn any_rank_that_is_missing_is_named() {
    for (fixture, start) in RANK_FILES {
        let ranks = if fixture.starts_with("deepspeed") { 3 } else { 4 };
        for rank in 0..ranks {
            let copy = without(fixture, &start.replace('#', &rank.to_string()));
            assert_eq!(missing_rank(copy.path()), rank, "{fixture}");
        }
    }
    assert_eq!(missing_rank(without(STAGE_3, "zero_pp_rank_1_mp_rank_00_model").path()), 1);
    assert_eq!(missing_rank(without("ranks/no_collectives", "__3.metadata").path()), 3);
    assert_eq!(missing_rank(without("ranks/unconsolidated", "shard-00002").path()), 1);
    assert_says(Checkpoint::open(without(STAGE_1, "zero_pp_rank_2")), "`zero_pp_rank_2_mp_rank_00_optim_states.pt`");
}

#[test]
fn unconsolidated_files_that_may_lack_their_last_ranks_say_so() {
    let copy = without("ranks/unconsolidated", "shard-00004");
    assert_eq!(missing_rank(copy.path()), 3);

    let even = TempDir::new().unwrap();
    for rank in 0..2 {
        let places = format!(r#"{{\"w\": {{\"saved_offsets\": [{rank}]}}}}"#);
        let tensor = r#""w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}"#;
        let header = format!(r#"{{"__metadata__": {{"DCP_SHARDING_INFO": "{places}"}}, {tensor}}}"#);
        let name = format!("shard-0000{}-model-00001-of-00001.safetensors", rank + 1);
        fs::write(even.path().join(name), crate::support::safetensors_file(&header, &[rank + 7])).unwrap();
    }
    let whole = Checkpoint::open(&even).unwrap();
    assert_eq!(whole.tensor("w").unwrap().read().unwrap().as_bytes(), [7, 8]);
    assert!(matches!(whole.warnings(), [Warning::RankCountUnknown { found: 2, .. }]));
}

#[test]
fn one_ranks_file_is_not_taken_for_the_whole() {
    for name in [
        "ranks/dtensors/model_world_size_4_rank_0.pt",
        "ranks/sharded_tensors/rank1.pt",
        "ranks/unconsolidated/shard-00001-model-00001-of-00001.safetensors",
        "deepspeed/stage_1/global_step1/zero_pp_rank_0_mp_rank_00_optim_states.pt",
        "deepspeed/stage_3/global_step1/zero_pp_rank_0_mp_rank_00_model_states.pt",
    ] {
        assert!(matches!(fixtures::open(name).warnings(), [Warning::OneRank { .. }]), "{name}");
    }
    // Before stage 3, this one holds the whole model.
    assert_eq!(fixtures::open(&format!("{STAGE_1}/mp_rank_00_model_states.pt")).warnings(), []);
}

#[test]
fn files_of_two_runs_are_not_joined() {
    let copy = folder::copy(STAGE_1);
    let [last, extra] = [2, 3].map(|rank| copy.path().join(format!("zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")));
    fs::copy(&last, &extra).unwrap();
    assert_says(Checkpoint::open(&copy), "a run on 3 ranks, and the folder has 4");
    fs::rename(extra, copy.path().join("zero_pp_rank_0_mp_rank_01_optim_states.pt")).unwrap();
    assert_says(Checkpoint::open(&copy), "also divided by tensors, layers or experts");

    // A rank's file that is there twice leaves another's share empty.
    let copy = folder::copy("ranks/sharded_tensors");
    fs::copy(copy.path().join("rank1.pt"), copy.path().join("rank2.pt")).unwrap();
    assert!(Checkpoint::open(&copy).is_err());
}

#[test]
fn copies_that_differ_between_ranks_are_told_of() {
    let copy = folder::copy("ranks/sharded_tensors");
    let other = torch::zip_file(&torch::dict(&[("plain", torch::byte_tensor(1))]), &[1]);
    fs::write(copy.path().join("rank4.pt"), other).unwrap();
    let whole = Checkpoint::open(&copy).unwrap();
    assert_eq!(fingerprints(&whole), fixtures::all()["ranks/sharded_tensors"]);
    assert!(matches!(whole.warnings(), [Warning::RanksDisagree { first, count: 1, .. }] if first == "plain"));
}

#[test]
fn numbered_files_of_plain_tensors_are_not_ranks_of_one_model() {
    let root = TempDir::new().unwrap();
    for name in ["rank0.pt", "rank1.pt"] {
        fs::write(root.path().join(name), fixtures::bytes("torch_zip/state_dict.pt")).unwrap();
    }
    assert_says(Checkpoint::open(&root), "several checkpoints");
}

#[test]
fn a_slice_reads_only_the_ranks_that_it_touches() {
    let copy = folder::copy("ranks/dtensors");
    let whole = Checkpoint::open(&copy).unwrap();
    fs::write(copy.path().join("model_world_size_4_rank_3.pt"), "").unwrap();
    let rows = whole.apply(&Rules::new().slice("rows", 0, 1..3)).unwrap();
    assert_eq!(rows.tensor("rows").unwrap().read().unwrap().to_vec::<f32>().unwrap(), [102.0, 103.0, 104.0, 105.0]);
    assert!(whole.tensor("rows").unwrap().read().is_err());
}

#[test]
fn megatron_adds_its_common_state_and_names_its_latest_iteration() {
    let run = TempDir::new().unwrap();
    let iteration = run.path().join("iter_0000007");
    fs::rename(folder::copy("torch_distributed/two_ranks").keep(), &iteration).unwrap();
    fs::write(iteration.join("common.pt"), torch::zip_file(&torch::dict(&[("iteration", torch::int(7))]), &[]))
        .unwrap();
    let latest = run.path().join("latest_checkpointed_iteration.txt");
    fs::write(&latest, "7\r\n").unwrap();
    for path in [run.path(), &iteration] {
        let whole = Checkpoint::open(path).unwrap();
        assert_eq!(fingerprints(&whole), fixtures::all()["torch_distributed/two_ranks"]);
        assert_eq!(whole.value("iteration").unwrap(), &Value::Int(7));
    }

    fs::remove_file(iteration.join(".metadata")).unwrap();
    assert_says(Checkpoint::open(&run), "`.metadata` is missing");
    for (line, words) in [("8", "`iter_0000008` is missing"), ("..", "`..` is missing"), (".", "`.` is missing")] {
        fs::write(&latest, line).unwrap();
        assert_says(Checkpoint::open(&run), words);
    }
}
