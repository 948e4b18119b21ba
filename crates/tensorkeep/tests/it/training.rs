//! The training checkpointer.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tempfile::tempdir;
use tensorkeep::{Best, Checkpoint, Checkpointer, ErrorKind, Format, Module, Parts, SaveOptions, Step};

use crate::support::{
    assert_says, fixtures, floats,
    models::{Linear, checkpoint, state},
};

fn parts(step: u64) -> Parts {
    Parts::new().tensors("model", checkpoint(&[("w", floats(&[step as f32; 1000]))])).state("trainer", &step)
}

#[track_caller]
fn assert_whole(step: &Step) {
    assert_eq!(step.tensors("model").unwrap().read_all().unwrap()["w"], floats(&[step.number() as f32; 1000]));
    assert_eq!(step.state::<u64>("trainer").unwrap(), step.number());
}

fn entries(folder: &Path) -> String {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names.join(" ").replace(".tensorkeep.lock ", "").replace("step-0000000", "")
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Phase {
    Warmup,
    Decay { rate: f32 },
}

#[test]
fn parts_come_back_with_ids_and_any_serde_state() {
    let (folder, model) = (tempdir().unwrap(), Linear::new(1.0));
    let trainer = (
        u128::MAX,
        i128::MIN,
        f64::INFINITY,
        vec![Phase::Warmup, Phase::Decay { rate: 0.1 }],
        BTreeMap::from([(7u8, None::<String>)]),
    );
    let mut checkpointer = Checkpointer::open(&folder).unwrap();
    assert!(checkpointer.latest().unwrap().is_none());
    checkpointer
        .save(3, Parts::new().tensors("model", model.to_record()).state("trainer", &trainer).metric(0.5))
        .unwrap();

    let (step, mut fresh) = (checkpointer.latest().unwrap().unwrap(), Linear::lazy());
    let _ = fresh.load_from(step.tensors("model").unwrap()).unwrap();
    assert_eq!((state(&fresh), step.number(), step.metric()), (state(&model), 3, Some(0.5)));
    assert_eq!(trainer, step.state("trainer").unwrap());
    assert_says(step.tensors("modle"), "the nearest names are `model`");
    assert_says(checkpointer.save(4, Parts::new().state("../x", &1)), "made of letters");
    assert_says(checkpointer.save(4, Parts::new().state("a", &1).state("A", &1)), "must be unique");

    let opened = Checkpoint::open(&folder).unwrap();
    assert_eq!((opened.format(), opened.contains("model.bias")), (Some(Format::Training), true));
    assert_eq!(opened.value("step").unwrap().deserialize::<u64>().unwrap(), 3);
}

#[test]
fn a_stored_version_1_folder_still_opens_whole() {
    let folder = tempdir().unwrap();
    let (from, to) =
        (fixtures::path("tensorkeep/training_version_1/step-00000007"), folder.path().join("step-00000007"));
    fs::create_dir(&to).unwrap();
    fs::read_dir(from)
        .unwrap()
        .map(Result::unwrap)
        .for_each(|file| assert!(fs::copy(file.path(), to.join(file.file_name())).is_ok()));
    let step = Checkpointer::open(&folder).unwrap().latest().unwrap().unwrap();
    assert_whole(&step);
    assert_eq!(step.tensors("model").unwrap().verify().unwrap().checked, ["w"]);
}

#[test]
fn it_keeps_the_last_and_the_best_and_what_is_not_its_own() {
    let folder = tempdir().unwrap();
    let mut checkpointer = Checkpointer::open(&folder).unwrap().keep_last(2).keep_best(Best::Lowest);
    for (step, loss) in [(1, 0.9), (2, 0.1), (3, f64::NAN), (4, 0.5), (5, 0.4), (6, 0.3)] {
        let saved = checkpointer.save(step, parts(step).metric(loss)).unwrap();
        assert_eq!(
            saved.removed,
            Vec::from_iter([(3, 1), (5, 3), (6, 4)].into_iter().filter(|pair| pair.0 == step).map(|pair| pair.1))
        );
        if step == 3 {
            fs::write(folder.path().join("step-00000003/notes.txt"), "mine").unwrap();
        }
    }
    assert_eq!(
        (entries(folder.path()), entries(&folder.path().join("step-00000003"))),
        ("2 3 5 6".into(), "notes.txt".into())
    );
    assert_eq!(checkpointer.best().unwrap().unwrap().number(), 2);
}

#[test]
fn a_damaged_step_is_passed_over_with_a_word_and_can_be_saved_again() {
    for file in ["model.safetensors", "trainer.json", "tensorkeep-step.json"] {
        let folder = tempdir().unwrap();
        let mut checkpointer = Checkpointer::open(&folder).unwrap();
        let damage = |step| {
            let path = folder.path().join(format!("step-0000000{step}/{file}"));
            let mut bytes = fs::read(&path).unwrap();
            *bytes.last_mut().unwrap() ^= 1;
            fs::write(path, bytes).unwrap();
        };
        (1..=2).for_each(|step| assert_eq!(checkpointer.save(step, parts(step)).unwrap().step, step));
        damage(2);
        let step = checkpointer.latest().unwrap().unwrap();
        assert!(step.number() == 1 && step.passed_over()[0].to_string().contains(file), "{step:?}");
        damage(1);
        assert!(checkpointer.latest().unwrap_err().is_damage());
        checkpointer.save(2, parts(2)).unwrap();
        assert_whole(&checkpointer.latest().unwrap().unwrap());
    }
}

fn damage_weights(folder: &Path, step: u64) {
    let path = folder.join(format!("step-{step:08}/model.safetensors"));
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_damaged_step_does_not_count_among_the_last() {
    let folder = tempdir().unwrap();
    let mut checkpointer = Checkpointer::open(&folder).unwrap().keep_last(2);
    (1..=2).for_each(|step| drop(checkpointer.save(step, parts(step)).unwrap()));
    damage_weights(folder.path(), 2);
    assert!(checkpointer.save(3, parts(3)).unwrap().removed.is_empty());
    assert_eq!(checkpointer.save(4, parts(4)).unwrap().removed, [2, 1]);
}

#[test]
fn a_damaged_step_does_not_count_as_the_best() {
    let folder = tempdir().unwrap();
    let mut checkpointer = Checkpointer::open(&folder).unwrap().keep_last(2).keep_best(Best::Lowest);
    checkpointer.save(1, parts(1).metric(1.0)).unwrap();
    checkpointer.save(2, parts(2).metric(0.5)).unwrap();
    fs::remove_file(folder.path().join("step-00000002/trainer.json")).unwrap();
    (3..=6).for_each(|step| drop(checkpointer.save(step, parts(step).metric(5.0)).unwrap()));
    let best = checkpointer.best().unwrap().unwrap();
    assert_eq!((best.number(), best.passed_over().len(), entries(folder.path())), (1, 1, "1 2 5 6".into()));
}

#[test]
fn a_cancelled_save_leaves_the_folder_as_it_was() {
    let folder = tempdir().unwrap();
    let mut checkpointer = Checkpointer::open(&folder).unwrap().keep_last(1);
    checkpointer.save(1, parts(1)).unwrap();
    let error = checkpointer.save(2, parts(2).cancel_on(Arc::new(true.into()))).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Cancelled));
    assert_eq!(entries(folder.path()), "1");
}

#[test]
fn a_second_writer_is_refused_and_a_background_error_reaches_the_caller() {
    let folder = tempdir().unwrap();
    let mut checkpointer = Checkpointer::open(&folder).unwrap();
    assert!(matches!(Checkpointer::open(&folder).unwrap_err().kind(), ErrorKind::Locked));

    fs::write(folder.path().join("step-00000002"), "in the way").unwrap();
    assert!(checkpointer.save_in_background(1, parts(1)).unwrap().is_none());
    assert_eq!(checkpointer.save_in_background(2, parts(2)).unwrap().unwrap().step, 1);
    assert!(checkpointer.save_in_background(3, parts(3)).is_err());
    assert_eq!(checkpointer.latest().unwrap().unwrap().number(), 1);
}

/// Saves for ever: steps, a file and a sharded folder. It runs only as the child of the test below.
fn keep_saving(folder: &Path) -> ! {
    let mut checkpointer = Checkpointer::open(folder.join("run")).unwrap().keep_last(1);
    let mut step = checkpointer.latest().unwrap().map_or(0, |step| step.number());
    loop {
        step += 1;
        let model = checkpoint(&[("a", floats(&[step as f32; 1000])), ("b", floats(&[step as f32; 1000]))]);
        checkpointer.save(step, parts(step)).unwrap();
        model.save(folder.join("model.bpk")).unwrap();
        SaveOptions::new().max_shard_size(1).save(&model, folder.join("shards")).unwrap();
        println!("saved");
    }
}

#[test]
fn two_hundred_kills_each_leave_a_whole_checkpoint() {
    const VARIABLE: &str = "TENSORKEEP_TEST_KEEP_SAVING";
    if let Some(folder) = env::var_os(VARIABLE) {
        keep_saving(folder.as_ref());
    }
    let (folder, mut random, mut last) = (tempdir().unwrap(), 1u32, 0);
    for _ in 0..200 {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["two_hundred_kills", "--nocapture"]).env(VARIABLE, folder.path());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let start = std::time::Instant::now();
        assert!(lines.any(|line| line.unwrap().ends_with("saved")));
        // Up to about the length of one round, however fast the disk is.
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        std::thread::sleep(start.elapsed().min(Duration::from_millis(200)) * (random >> 22) / 1024);
        child.kill().unwrap();
        child.wait().unwrap();

        // Read without the lock, which a process that another test forks could keep for a moment.
        let run = Checkpoint::open(folder.path().join("run")).unwrap();
        let step: u64 = run.value("trainer").unwrap().deserialize().unwrap();
        assert!(step > last && run.read_all().unwrap()["model.w"] == floats(&[step as f32; 1000]));
        last = step;
        for name in ["model.bpk", "shards"] {
            let tensors = Checkpoint::open(folder.path().join(name)).unwrap().read_all().unwrap();
            assert_eq!(tensors["a"], tensors["b"]);
        }
    }
    let mut checkpointer = Checkpointer::open(folder.path().join("run")).unwrap().keep_last(1);
    checkpointer.save(1, parts(1)).unwrap();
    assert_eq!(entries(&folder.path().join("run")), "1", "the leftovers are cleared");
}

#[test]
fn steps_are_listed_opened_and_removed_by_number() {
    let folder = tempfile::tempdir().unwrap();
    let mut checkpointer = Checkpointer::open(&folder).unwrap();
    for (step, text) in [(1, "first"), (5, "second"), (3, "third"), (5, "again")] {
        checkpointer.save_in_background(step, Parts::new().state("text", &text)).unwrap();
    }
    assert_eq!(checkpointer.steps().unwrap(), [5, 3, 1]);
    assert_eq!(checkpointer.step(5).unwrap().state::<String>("text").unwrap(), "again");

    assert!(checkpointer.remove(5).unwrap() && !checkpointer.remove(5).unwrap());
    assert_eq!(checkpointer.latest().unwrap().unwrap().number(), 3);
    crate::support::assert_says(checkpointer.step(5), "no step 5");

    std::fs::write(folder.path().join("step-00000003/text.json"), "\"other\"").unwrap();
    assert!(checkpointer.step(3).unwrap_err().is_damage());
}
