//! What a save leaves on disk when one of its calls fails.

use crate::{checkpoint::Checkpoint, files::SaveOptions, io::faults, tensor::TensorData};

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
