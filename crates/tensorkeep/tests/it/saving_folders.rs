//! Writing a folder of shards.

use std::{fs, path::Path};

use safetensors::SafeTensors;
use tempfile::TempDir;
use tensorkeep::{Allow, Checkpoint, ErrorKind, Format, Result, SaveOptions, Saved};

use crate::support::{
    Probe, assert_says,
    fixtures::{self, fingerprints},
    floats, folder,
};

const INDEX: &str = "model.safetensors.index.json";

/// Tensors of the given numbers of 4-byte values, all equal to `value`.
fn model(lens: &[usize], value: f32) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    for (number, &len) in lens.iter().enumerate() {
        checkpoint.insert(&format!("w{number}"), floats(&vec![value; len])).unwrap();
    }
    checkpoint
}

fn save(checkpoint: &Checkpoint, path: &Path) -> Result<Saved> {
    SaveOptions::new().max_shard_size(16).save(checkpoint, path)
}

#[track_caller]
fn assert_holds(path: &Path, checkpoint: &Checkpoint) {
    assert_eq!(fingerprints(&Checkpoint::open(path).unwrap()), fingerprints(checkpoint));
}

#[test]
fn shards_fill_in_order_and_the_index_says_where() {
    let parent = TempDir::new().unwrap();
    let path = parent.path().join("model");
    let saved = save(&model(&[2, 2, 1, 9, 3], 1.0), &path).unwrap();
    let mut files = folder::files(&path);
    assert_eq!(saved.bytes, files.values().map(|bytes| bytes.len() as u64).sum::<u64>());

    let index: serde_json::Value = serde_json::from_slice(&files.remove(INDEX).unwrap()).unwrap();
    assert_eq!((files.len(), &index["metadata"]["total_size"]), (4, &68.into()));
    for (number, names) in (1..).zip([&["w0", "w1"][..], &["w2"], &["w3"], &["w4"]]) {
        let shard = format!("model-{number:05}-of-00004.safetensors");
        let mut stored = SafeTensors::deserialize(&files[&shard]).unwrap().tensors();
        stored.sort_by(|a, b| a.0.cmp(&b.0));
        assert!(stored.iter().map(|(name, _)| name).eq(names));
        names.iter().for_each(|name| assert_eq!(index["weight_map"][name], shard));
    }
    assert_eq!(folder::names(parent.path()), ["model"]);
}

#[test]
fn ties_values_and_convention_span_shards() {
    for name in ["torch_zip/ties.pt", "torch_zip/training.pt", "safetensors/no_tensors.safetensors"] {
        let (original, path) = (fixtures::open(name), TempDir::new().unwrap());
        SaveOptions::new().max_shard_size(16).values(true).save(&original.clone().allow(Allow::Empty), &path).unwrap();
        let copy = Checkpoint::open(&path).unwrap();
        assert_eq!(fingerprints(&copy), fingerprints(&original), "{name}");
        assert_eq!((copy.ties(), copy.values()), (original.ties(), original.values()), "{name}");
        assert_eq!(copy.convention(), original.convention(), "{name}");
    }
}

#[test]
fn replacing_removes_our_old_shards_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let path = folder.path();
    let others = ["config.json", "model-00009-of-00009.safetensors"];
    others.iter().for_each(|name| fs::write(path.join(name), "theirs").unwrap());
    for (lens, value) in [(&[4, 4, 4][..], 1.0), (&[4, 4, 4], 2.0), (&[4], 3.0)] {
        save(&model(lens, value), path).unwrap();
        assert_holds(path, &model(lens, value));
    }
    assert_eq!(folder::names(path), [others[0], "model-00001-of-00001.safetensors", others[1], INDEX]);
    others.iter().for_each(|name| assert_eq!(fs::read(path.join(name)).unwrap(), b"theirs"));
}

#[test]
fn weights_alone_replace_those_of_another_writer_and_nothing_else() {
    let copy = folder::copy("model_folders/safetensors_shards");
    save(&model(&[4], 1.0), copy.path()).unwrap();
    assert_holds(copy.path(), &model(&[4], 1.0));
    assert_eq!(folder::names(copy.path()), ["config.json", "model-00001-of-00001.safetensors", INDEX]);
}

#[test]
fn a_folder_can_replace_itself() {
    let (original, folder) = (model(&[4; 50], 1.0), TempDir::new().unwrap());
    save(&original, folder.path()).unwrap();
    save(&Checkpoint::open(&folder).unwrap(), folder.path()).unwrap();
    assert_holds(folder.path(), &original);
}

#[test]
fn a_refused_or_failed_save_leaves_the_old_folder_or_none() {
    let parent = TempDir::new().unwrap();
    let [old, new] = ["old", "new"].map(|name| parent.path().join(name));
    save(&model(&[4, 4], 1.0), &old).unwrap();
    let before = folder::files(&old);

    let (lazy, probe) = Probe::open(model(&[4], 2.0).to_bytes(Format::Safetensors).unwrap());
    let mut fails_halfway = model(&[4], 2.0);
    fails_halfway.insert("last", lazy.tensors()[0].clone()).unwrap();
    let refusal = SaveOptions::new().max_shard_size(16).overwrite(false).save(&fails_halfway, &old).unwrap_err();
    assert!(matches!(refusal.kind(), ErrorKind::AlreadyExists));
    probe.unplug();
    for path in [&old, &new] {
        assert_says(save(&fails_halfway, path), "unplugged");
    }
    assert_eq!(folder::files(&old), before);
    assert_eq!(folder::names(parent.path()), ["old"]);
}

#[test]
fn a_path_that_cannot_take_shards_is_refused() {
    let copy = folder::copy("model_folders/one_file");
    let (before, checkpoint) = (folder::files(copy.path()), model(&[4], 1.0));
    let options = SaveOptions::new().max_shard_size(16);
    for (name, words) in [("config.json", "not a folder"), ("new.pt", "shards go in a folder")] {
        assert_says(options.save(&checkpoint, copy.path().join(name)), words);
        assert_says(options.dry_run(&checkpoint, copy.path().join(name)), words);
    }
    assert_eq!(folder::files(copy.path()), before);
}

#[test]
fn permissions_are_those_of_any_new_folder() {
    let parent = TempDir::new().unwrap();
    let [ours, ordinary] = ["ours", "ordinary"].map(|name| parent.path().join(name));
    save(&model(&[4], 1.0), &ours).unwrap();
    fs::create_dir(&ordinary).unwrap();
    assert_eq!(ours.metadata().unwrap().permissions(), ordinary.metadata().unwrap().permissions());
}
