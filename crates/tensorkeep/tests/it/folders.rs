//! Opening model folders.

use std::{fs, path::Path};

use serde_json::{Map, Value};
use tempfile::TempDir;
use tensorkeep::{Checkpoint, ErrorKind, Format, Limits, OpenOptions};

use crate::support::{
    assert_says,
    fixtures::{self, fingerprints},
    folder,
};

const SHARDED: &str = "model_folders/safetensors_shards";
const INDEX: &str = "model.safetensors.index.json";
const SHARDS: [&str; 2] = ["model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors"];
/// A tensor of the first shard.
const TENSOR: &str = "h.0.attn.c_attn.bias";

fn with_weight_map(edit: impl FnOnce(&mut Map<String, Value>)) -> TempDir {
    let copy = folder::copy(SHARDED);
    let path = copy.path().join(INDEX);
    let mut index: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(index["weight_map"].as_object_mut().unwrap());
    fs::write(path, index.to_string()).unwrap();
    copy
}

#[track_caller]
fn assert_is_the_model(path: &Path) {
    assert_eq!(fingerprints(&Checkpoint::open(path).unwrap()), fixtures::all()[SHARDED]);
}

#[test]
fn the_index_file_opens_as_its_folder_does() {
    for index in [format!("{SHARDED}/{INDEX}"), "model_folders/bin_shards/pytorch_model.bin.index.json".into()] {
        assert_is_the_model(&fixtures::path(&index));
        assert_eq!(fixtures::open(&index).format(), Some(Format::Sharded));
    }
}

#[test]
#[cfg(unix)]
fn a_hub_snapshot_is_made_of_links_to_blobs() {
    for (name, entry) in [(SHARDED, INDEX), ("model_folders/one_file", "model.safetensors")] {
        let cache = TempDir::new().unwrap();
        let [blobs, snapshot] = ["blobs", "snapshots/0a1b"].map(|path| cache.path().join(path));
        [&blobs, &snapshot].iter().for_each(|path| fs::create_dir_all(path).unwrap());
        for (number, (name, bytes)) in folder::files(&fixtures::path(name)).iter().enumerate() {
            fs::write(blobs.join(number.to_string()), bytes).unwrap();
            std::os::unix::fs::symlink(format!("../../blobs/{number}"), snapshot.join(name)).unwrap();
        }
        assert_is_the_model(&snapshot);
        assert_is_the_model(&snapshot.join(entry));

        fs::remove_file(snapshot.join(entry).canonicalize().unwrap()).unwrap();
        assert_says(Checkpoint::open(&snapshot), &format!("`{entry}` is missing"));
    }
}

#[test]
fn an_index_cannot_point_outside_its_folder() {
    let elsewhere = folder::copy(SHARDED);
    let sibling = format!("../{}/{}", elsewhere.path().file_name().unwrap().display(), SHARDS[0]);
    let absolute = elsewhere.path().join(SHARDS[0]).display().to_string();
    for path in [format!("./{sibling}"), sibling.replace('/', "\\"), sibling, absolute] {
        let copy = with_weight_map(|map| {
            map.values_mut().filter(|shard| *shard == SHARDS[0]).for_each(|shard| *shard = path.clone().into());
        });
        assert_says(Checkpoint::open(&copy), "points outside its folder");
        assert_says(Checkpoint::open(copy.path().join(INDEX)), "points outside its folder");
    }
}

#[test]
fn a_missing_or_cut_off_file_is_named() {
    let copy = folder::copy(SHARDED);
    let [shard, index] = [SHARDS[1], INDEX].map(|name| copy.path().join(name));
    let cut = |path: &Path| {
        let file = fs::File::options().write(true).open(path).unwrap();
        file.set_len(file.metadata().unwrap().len() - 4).unwrap();
    };
    cut(&shard);
    assert_says(Checkpoint::open(&copy), SHARDS[1]);
    assert_says(Checkpoint::open(&copy), "truncated: 4 bytes are missing");
    fs::remove_file(shard).unwrap();
    assert_says(Checkpoint::open(&copy), &format!("`{}` is missing", SHARDS[1]));
    cut(&index);
    assert_says(Checkpoint::open(&copy), INDEX);
    assert_says(Checkpoint::open(&copy), "truncated");
    fs::remove_file(index).unwrap();
    assert_says(Checkpoint::open(&copy), &format!("their index is missing, and so is `{}`", SHARDS[1]));
    fs::remove_file(copy.path().join(SHARDS[0])).unwrap();
    assert_says(Checkpoint::open(&copy), "their index is missing");
}

#[test]
fn an_index_that_disagrees_with_a_shard_names_the_tensor() {
    for (tensor, copy) in [
        (TENSOR, with_weight_map(|map| map[TENSOR] = SHARDS[1].into())),
        ("absent", with_weight_map(|map| drop(map.insert("absent".into(), SHARDS[0].into())))),
    ] {
        assert_says(
            Checkpoint::open(&copy),
            &format!("tensor `{tensor}`: the file is damaged: the index and the shards disagree"),
        );
    }
}

#[test]
fn tensors_that_an_index_leaves_out_are_read_with_a_warning() {
    let without_a_tensor = with_weight_map(|map| drop(map.remove(TENSOR)));
    let without_a_shard = with_weight_map(|map| map.retain(|_, shard| shard != SHARDS[0]));
    for copy in [without_a_tensor, without_a_shard] {
        assert_is_the_model(copy.path());
        let checkpoint = Checkpoint::open(&copy).unwrap();
        assert!(matches!(checkpoint.warnings(), [tensorkeep::Warning::IncompleteIndex { .. }]));
    }
    assert_eq!(fixtures::open(SHARDED).warnings(), []);
}

#[test]
fn a_trainers_output_folder_points_to_its_latest_step() {
    let output = TempDir::new().unwrap();
    for name in ["checkpoint-900", "checkpoint-1000", "checkpoint-final", "runs"] {
        fs::create_dir(output.path().join(name)).unwrap();
    }
    assert_says(Checkpoint::open(&output), "`checkpoint-1000`");
}

#[test]
fn several_candidates_are_listed_and_none_is_said() {
    let copy = folder::copy(SHARDED);
    fs::write(copy.path().join("ema.pt"), fixtures::bytes("torch_zip/state_dict.pt")).unwrap();
    assert_is_the_model(copy.path());
    let other = TempDir::new().unwrap();
    for name in ["best.pt", "ema.pt"] {
        fs::write(other.path().join(name), fixtures::bytes("torch_zip/state_dict.pt")).unwrap();
    }
    let error = Checkpoint::open(&other).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::SeveralCheckpoints { names, .. } if names.len() == 2));
    assert_says(Checkpoint::open(&other), "`best.pt`, `ema.pt`");
    assert_says(Checkpoint::open(TempDir::new().unwrap()), "a folder without weights");
}

#[test]
fn what_editors_and_file_managers_add_changes_nothing() {
    let copy = folder::copy(SHARDED);
    let index = fs::read_to_string(copy.path().join(INDEX)).unwrap();
    fs::write(copy.path().join(INDEX), format!("\u{feff}{}", index.replace('\n', "\r\n"))).unwrap();
    for name in [".DS_Store", "._model.safetensors.index.json", "._model.safetensors", "README.md"] {
        fs::write(copy.path().join(name), "other").unwrap();
    }
    fs::create_dir(copy.path().join("older.ckpt")).unwrap();
    assert_is_the_model(copy.path());
    assert_is_the_model(&copy.path().join(INDEX));
}

#[test]
fn the_tensor_limit_counts_all_shards_together() {
    for name in [SHARDED, "torch_distributed/two_ranks"] {
        let mut limits = Limits::default();
        limits.tensors = fixtures::all()[name].len() as u64 - 1;
        assert_says(OpenOptions::new().limits(limits).open(fixtures::path(name)), "Limits::tensors");
    }
}
