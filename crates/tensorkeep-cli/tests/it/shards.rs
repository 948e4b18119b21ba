//! Folders of shards, in and out.

use std::fs;

use tensorkeep::Checkpoint;

use crate::support::Folder;

#[test]
fn shards_convert_back_to_the_same_checkpoint_and_are_replaced_only_by_force() {
    let folder = Folder::new();
    folder.run("convert spirals.pt shards --max-shard-size 1KB --dry-run").succeeds();
    assert_eq!(folder.files(), ["spirals.pt"]);
    folder.run("convert spirals.pt shards/ --max-shard-size 1KB").succeeds();
    assert!(fs::read_dir(folder.path("shards")).unwrap().count() > 2);
    folder.run("convert shards shards --max-shard-size 2GB").fails_with("--force");
    folder.run("convert shards shards --max-shard-size 2GB --force").succeeds();
    assert_eq!(fs::read_dir(folder.path("shards")).unwrap().count(), 2);

    folder.run("convert shards/model.safetensors.index.json back.pt").succeeds();
    let listing = |file| folder.run(&format!("inspect {file} --json --hash")).succeeds().json();
    assert_eq!(listing("back.pt")["tensors"], listing("spirals.pt")["tensors"]);
}

#[test]
fn dedupe_stores_tied_tensors_once() {
    let folder = Folder::new();
    folder.add_fixture("torch_zip/ties.pt", "ties.pt");
    for (flags, shards) in [("twice", 4), ("once --dedupe", 3)] {
        folder.run(&format!("convert ties.pt --max-shard-size 1 {flags}")).succeeds();
        let path = folder.path(flags.split(' ').next().unwrap());
        assert_eq!(fs::read_dir(&path).unwrap().count(), shards + 1);
        assert_eq!(Checkpoint::open(path).unwrap().ties(), [["embed.weight", "head.weight"]]);
    }
}

#[test]
#[cfg(unix)]
fn a_thousand_shards_need_few_file_handles() {
    let folder = Folder::new();
    let tensors: Vec<_> = (0..1000u16).map(|number| (format!("w{number}"), [f32::from(number)])).collect();
    folder.save("whole.safetensors", &tensors.iter().map(|(name, value)| (&**name, &value[..])).collect::<Vec<_>>());

    let script =
        r#"ulimit -n 64 && "$0" convert whole.safetensors shards --max-shard-size 4 && "$0" convert shards back.pt"#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_tensorkeep")]).current_dir(folder.path(""));
    assert!(shell.output().unwrap().status.success());
    assert_eq!(fs::read_dir(folder.path("shards")).unwrap().count(), 1000 + 1);
    let read = |file| Checkpoint::open(folder.path(file)).unwrap().read_all().unwrap();
    assert_eq!(read("back.pt"), read("whole.safetensors"));
}
