//! Makes each write, sync, rename and removal of a save fail in turn, and checks what is left on disk.

use std::{cell::Cell, io, path::Path};

use crate::{Checkpoint, Checkpointer, Parts, SaveOptions, TensorData};

thread_local! {
    /// The calls to let through before failing, and whether every later one fails too, as on a full disk.
    static FAULT: Cell<Option<(usize, bool)>> = const { Cell::new(None) };
    static FAILED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn point() -> io::Result<()> {
    let Some((left, lasting)) = FAULT.get() else { return Ok(()) };
    FAULT.set(if left > 0 { Some((left - 1, lasting)) } else { lasting.then_some((0, true)) });
    FAILED.set(FAILED.get() || left == 0);
    if left == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
}

/// Runs `trial` with a fault at each point, passing it the call that arms it. Returns how many points there were.
fn at_every_point(trial: impl Fn(&Path, &dyn Fn())) -> usize {
    let reaches = |point| {
        [false, true].map(|lasting| {
            FAILED.set(false);
            trial(tempfile::tempdir().unwrap().path(), &|| FAULT.set(Some((point, lasting))));
            FAILED.get()
        })
    };
    (0..).take_while(|&point| reaches(point)[0]).count()
}

fn version(value: u8) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    for name in ["a", "b", "c"] {
        checkpoint.insert(name, TensorData::from_vec(vec![value; 300_000], [300_000]).unwrap()).unwrap();
    }
    checkpoint
}

/// Which version this is, if it is wholly one.
fn which(checkpoint: &Checkpoint) -> u8 {
    let found = checkpoint.read_all().unwrap();
    let value = found["a"].as_bytes()[0];
    assert!(found == version(value).read_all().unwrap());
    value
}

#[test]
fn a_failed_save_leaves_the_old_or_the_new_checkpoint() {
    let sharded = SaveOptions::new().max_shard_size(300_000);
    for (name, options) in [("m.safetensors", SaveOptions::new()), ("m.bpk", SaveOptions::new()), ("shards", sharded)] {
        for replaces in [false, true] {
            let points = at_every_point(|folder, arm| {
                let path = folder.join(name);
                replaces.then(|| options.save(&version(1), &path).unwrap());
                arm();
                let saved = options.save(&version(2), &path);
                FAULT.set(None);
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
fn a_failed_step_leaves_the_old_or_the_new_one_and_the_next_save_clears_up() {
    let parts = |value| Parts::new().tensors("model", version(value)).state("trainer", &value);
    let points = at_every_point(|folder, arm| {
        let mut checkpointer = Checkpointer::open(folder).unwrap().keep_last(1);
        checkpointer.save(1, parts(1)).unwrap();
        arm();
        let saved = checkpointer.save(2, parts(2));
        FAULT.set(None);
        let step = checkpointer.latest().unwrap().unwrap();
        let found = which(step.tensors("model").unwrap());
        assert_eq!(
            (step.number(), step.state::<u8>("trainer").unwrap(), step.passed_over().len()),
            (found.into(), found, 0)
        );
        assert!(saved.map_or(true, |saved| found == 2 && saved.failed_removals.is_empty() != FAILED.get()));

        checkpointer.save(3, parts(3)).unwrap();
        assert_eq!(folder.read_dir().unwrap().count(), 2, "only the lock and the last step are left");
    });
    assert!(points >= 30, "{points}");
}
