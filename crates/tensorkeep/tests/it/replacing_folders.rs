//! A folder of shards holds one checkpoint or another, and is never read as a mix of two.

use std::{
    fs,
    path::Path,
    sync::{Mutex, mpsc},
    thread,
};

use serde_json::Value;
use tempfile::TempDir;
use tensorkeep::{Checkpoint, ErrorKind, OpenOptions, Result, SaveOptions, Saved};

use crate::support::{assert_says, floats, folder};

const INDEX: &str = "model.safetensors.index.json";

/// One tensor for each of `shards`, all of the value `number`.
pub(crate) fn version(number: u16, shards: usize) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    for shard in 0..shards {
        checkpoint.insert(&format!("w{shard}"), floats(&[number.into()])).unwrap();
    }
    checkpoint
}

pub(crate) fn save(checkpoint: &Checkpoint, path: &Path) -> Result<Saved> {
    SaveOptions::new().max_shard_size(4).save(checkpoint, path)
}

/// Which version a checkpoint is. It panics at a mix.
pub(crate) fn which(checkpoint: &Checkpoint) -> Result<u16> {
    let values: Vec<f32> = checkpoint.read_all()?.values().map(|data| data.as_slice().unwrap()[0]).collect();
    assert!(values.iter().all(|&value| value == values[0]), "a mix: {values:?}");
    Ok(values[0] as u16)
}

fn which_is_in(path: &Path) -> u16 {
    which(&Checkpoint::open(path).unwrap()).unwrap()
}

fn saved(number: u16, shards: usize) -> TempDir {
    let folder = TempDir::new().unwrap();
    save(&version(number, shards), folder.path()).unwrap();
    folder
}

#[test]
fn a_shard_of_another_checkpoint_is_refused() {
    let (first, second) = (saved(1, 3), saved(2, 3));
    let shard = "model-00002-of-00003.safetensors";
    fs::copy(second.path().join(shard), first.path().join(shard)).unwrap();
    for path in [first.path(), &first.path().join(INDEX)] {
        assert_says(Checkpoint::open(path), &format!("`{shard}` is not the shard that its index was written with"));
    }
    let unchecked = OpenOptions::new().checksums(false).open(&first).unwrap();
    assert_eq!(unchecked.tensor("w1").unwrap().read().unwrap(), floats(&[2.0]));
}

#[test]
fn shards_that_another_tool_rewrote_open_only_if_it_rewrote_them_all() {
    let folder = saved(1, 2);
    let rewrite = |number: usize| {
        let bytes = 2f32.to_le_bytes();
        let tensor = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![1], &bytes).unwrap();
        let path = folder.path().join(format!("model-0000{}-of-00002.safetensors", number + 1));
        fs::write(path, safetensors::serialize([(format!("w{number}"), tensor)], None).unwrap()).unwrap();
    };
    rewrite(0);
    assert_says(Checkpoint::open(&folder), "mixes files of different saves");
    rewrite(1);
    assert_eq!(which_is_in(folder.path()), 2);
}

#[test]
fn a_second_writer_is_refused_while_the_first_is_at_work() {
    let folder = saved(1, 3);
    let (path, (report, outcomes)) = (folder.path().to_owned(), mpsc::channel());
    let interrupted = SaveOptions::new().max_shard_size(4).progress(move |_| {
        report.send((save(&version(3, 3), &path), which_is_in(&path))).unwrap();
    });
    interrupted.save(&version(2, 3), &folder).unwrap();
    drop(interrupted);
    assert!(
        outcomes
            .iter()
            .inspect(|(second, found)| {
                assert!(matches!(second.as_ref().unwrap_err().kind(), ErrorKind::Locked));
                assert_eq!(*found, 1);
            })
            .count()
            >= 3
    );
    assert_eq!(which_is_in(folder.path()), 2);
    assert_eq!(folder::names(folder.path()).len(), 4);
}

#[test]
fn of_two_writers_that_make_a_folder_the_last_wins_or_is_refused() {
    for (overwrite, winner) in [(true, 1), (false, 2)] {
        let parent = TempDir::new().unwrap();
        let path = parent.path().join("model");
        let rival = Mutex::new(Some(path.clone()));
        let overtaken = SaveOptions::new().max_shard_size(4).overwrite(overwrite).progress(move |_| {
            if let Some(path) = rival.lock().unwrap().take() {
                save(&version(2, 3), &path).unwrap();
            }
        });
        assert_eq!(overtaken.save(&version(1, 3), &path).is_ok(), overwrite);
        assert_eq!(which_is_in(&path), winner);
        assert_eq!((folder::names(parent.path()).len(), folder::names(&path).len()), (1, 4));
    }
}

#[test]
fn a_reader_during_replacements_gets_one_checkpoint_or_is_told_to_try_again() {
    for shards in [1, 6, 40] {
        let folder = saved(0, shards);
        thread::scope(|scope| {
            let writer = scope.spawn(|| (1..=10).try_for_each(|n| save(&version(n, shards), folder.path()).map(drop)));
            while !writer.is_finished() {
                if let Err(error) = Checkpoint::open(&folder).and_then(|checkpoint| which(&checkpoint)) {
                    assert!(matches!(error.kind(), ErrorKind::Changed), "{error}");
                }
            }
            writer.join().unwrap().unwrap();
        });
        assert_eq!(which_is_in(folder.path()), 10);
    }
}

#[test]
fn an_open_checkpoint_outlives_the_replacement_of_its_shards() {
    let folder = saved(1, 40);
    let opened = Checkpoint::open(&folder).unwrap();
    save(&version(2, 40), folder.path()).unwrap();
    match which(&opened) {
        Ok(number) => assert_eq!(number, 1),
        // Other tests can have all the handles that the process may spare.
        Err(error) => assert!(matches!(error.kind(), ErrorKind::Changed), "{error}"),
    }
}

#[test]
fn the_next_save_clears_what_a_killed_one_left() {
    let (folder, killed) = (saved(1, 2), saved(2, 3));
    let path = folder.path();
    fs::rename(killed.path().join("model-00001-of-00003.safetensors"), path.join("model-b-00001-of-00003.safetensors"))
        .unwrap();
    fs::create_dir(path.join(".tensorkeep-staged-AbCdEf")).unwrap();
    fs::write(path.join(".tensorkeep-save.lock"), "").unwrap();
    assert_eq!(which_is_in(path), 1);
    save(&version(3, 1), path).unwrap();
    assert_eq!(folder::names(path), ["model-00001-of-00001.safetensors", INDEX]);
}

#[test]
fn shards_without_an_index_are_removed_only_by_a_save_that_may_overwrite() {
    let folder = saved(1, 2);
    fs::remove_file(folder.path().join(INDEX)).unwrap();
    let before = folder::files(folder.path());
    assert_says(SaveOptions::new().max_shard_size(4).overwrite(false).save(&version(2, 3), &folder), "exists");
    assert_eq!(folder::files(folder.path()), before);

    save(&version(3, 2), folder.path()).unwrap();
    assert!(folder::names(folder.path()).iter().eq(before.keys().chain([&INDEX.into()])));
    assert_eq!(which_is_in(folder.path()), 3);
}

#[test]
#[cfg(unix)]
fn new_shards_take_the_mode_and_owner_of_the_old_however_many_there_are() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

    let folder = saved(1, 2);
    let access = |name: &String| {
        let metadata = folder.path().join(name).metadata().unwrap();
        (metadata.mode() & 0o777, metadata.uid(), metadata.gid())
    };
    for name in folder::names(folder.path()) {
        fs::set_permissions(folder.path().join(&name), fs::Permissions::from_mode(0o640)).unwrap();
        let _only_root_may = chown(folder.path().join(name), Some(1234), Some(5678));
    }
    let private = access(&INDEX.into());
    for shards in [2, 5, 1] {
        save(&version(2, shards), folder.path()).unwrap();
        assert_eq!(folder::names(folder.path()).iter().map(access).collect::<Vec<_>>(), vec![private; shards + 1]);
    }
}

#[test]
fn an_index_with_a_byte_order_mark_opens_and_is_replaced_like_any_other() {
    let folder = saved(1, 3);
    let index = folder.path().join(INDEX);
    fs::write(&index, format!("\u{feff}{}", fs::read_to_string(&index).unwrap().replace('\n', "\r\n"))).unwrap();
    assert_eq!((which_is_in(folder.path()), which_is_in(&index)), (1, 1));
    save(&version(2, 1), folder.path()).unwrap();
    assert_eq!(folder::names(folder.path()).len(), 2);
}

#[test]
fn an_index_is_held_to_the_limits_and_to_the_versions_that_we_know() {
    let folder = saved(1, 1);
    let path = folder.path().join(INDEX);
    let original: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();

    let mut index = original.clone();
    index["metadata"]["tensorkeep_shards"]["version"] = 2.into();
    fs::write(&path, index.to_string()).unwrap();
    assert_says(Checkpoint::open(&folder), "needs a newer tensorkeep");

    // Its text is under the limit, and what it parses to is not.
    let mut index = original;
    index["metadata"].as_object_mut().unwrap().extend((0..20_000).map(|key| (key.to_string(), "".into())));
    fs::write(&path, index.to_string()).unwrap();
    let mut limits = tensorkeep::Limits::default();
    limits.index_bytes = 4 * path.metadata().unwrap().len();
    assert_says(OpenOptions::new().limits(limits).open(&folder), "index_bytes");
    assert_eq!(which_is_in(folder.path()), 1);
}
