//! What a save leaves on disk when one of its calls fails.

use std::fs;

use tensorkeep_core::{io::faults, tensor::TensorData};

use crate::{checkpoint::Checkpoint, files::SaveOptions};

pub(crate) fn version(value: u8) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    for name in ["a", "b", "c"] {
        checkpoint.insert(name, TensorData::from_vec(vec![value; 300_000], [300_000]).unwrap()).unwrap();
    }
    checkpoint
}

/// Which version this is, if it is wholly one.
pub(crate) fn which(checkpoint: &Checkpoint) -> u8 {
    let found = checkpoint.read_all().unwrap();
    let value = found["a"].as_bytes()[0];
    assert!(found == version(value).read_all().unwrap());
    value
}

#[test]
fn a_failed_save_leaves_the_old_or_the_new_checkpoint() {
    let sharded = SaveOptions::new().max_shard_size(300_000);
    for (name, options) in [
        ("m.safetensors", SaveOptions::new()),
        ("m.bpk", SaveOptions::new()),
        ("shards", sharded),
        ("model/", SaveOptions::new()),
    ] {
        for replaces in [false, true] {
            let points = faults::at_every_point(|folder, arm| {
                let path = folder.join(name);
                replaces.then(|| options.save(&version(1), &path).unwrap());
                arm();
                let saved = options.save(&version(2), &path);
                faults::disarm();
                let found = path.exists().then(|| which(&Checkpoint::open(&path).unwrap()));
                assert!(found == Some(2) || (saved.is_err() && found == replaces.then_some(1)));
                assert!(
                    folder.read_dir().unwrap().all(|entry| entry.unwrap().path() == path),
                    "a temporary file is left"
                );
            });
            assert!(points >= 7, "{points}");
        }
    }
}

#[test]
fn a_failed_save_never_pairs_weights_with_another_models_side_files() {
    let side_files = |number: u8| {
        let tokenizer = ["vocab.txt", "tokenizer.json"][usize::from(number - 1)];
        [("config.json", format!(r#"{{"model_type": "m{number}"}}"#)), (tokenizer, number.to_string())]
    };
    let sources = [1, 2].map(|number| {
        let folder = tempfile::tempdir().unwrap();
        version(number).save(folder.path().join("model.safetensors")).unwrap();
        side_files(number).iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        folder
    });
    for options in [SaveOptions::new(), SaveOptions::new().max_shard_size(300_000)] {
        let points = faults::at_every_point(|folder, arm| {
            let path = folder.join("model/");
            let save = |source| options.save(&Checkpoint::open(source).unwrap(), &path);
            save(&sources[0]).unwrap();
            arm();
            let saved = save(&sources[1]);
            faults::disarm();
            let found = which(&Checkpoint::open(&path).unwrap());
            assert!(found == 2 || saved.is_err());
            for (name, text) in side_files(found) {
                assert_eq!(fs::read_to_string(path.join(name)).unwrap(), text);
            }
            assert!(!path.join(side_files(3 - found)[1].0).exists());
        });
        assert!(points >= 12, "{points}");
    }
}
