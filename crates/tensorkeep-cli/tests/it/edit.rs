use serde_json::json;

use crate::support::Folder;

fn with_training() -> Folder {
    let folder = Folder::new();
    folder.add_fixture("torch_zip/training.pt", "train.pt");
    folder
}

#[test]
fn it_changes_a_file_in_place_by_the_paths_that_inspect_shows() {
    let folder = with_training();
    let line = "edit train.pt --set epoch=13 --unset optimizer --rename ^state_dict model --set metadata.by=Ada";
    let told = folder.run(line).succeeds().stderr;
    assert!(told.contains("removed `optimizer`, with 2 tensors") && told.contains("changed `epoch`"), "{told}");

    let edited = folder.run("inspect train.pt --json").json();
    assert_eq!((&edited["values"]["epoch"], &edited["metadata"]), (&json!(13), &json!({"by": "Ada"})));
    assert_eq!(edited["tensors"][0]["name"], "model.weight");
    assert_eq!(edited["values"]["args"]["$class"], "argparse.Namespace");
    assert_eq!(folder.files(), ["spirals.pt", "train.pt"]);
}

#[test]
fn a_refusal_or_a_dry_run_leaves_the_file_alone() {
    let folder = with_training();
    let before = std::fs::read(folder.path("train.pt")).unwrap();
    folder.run("edit train.pt --set config.name=large").fails_with("a string needs quotes");
    folder.run("edit train.pt --unset epochs").fails_with("`epoch`");
    folder.run("edit train.pt spirals.pt").fails_with("--force");
    folder.run("edit train.pt out.safetensors").fails_with("convert it instead");
    folder.run("edit train.pt --set epoch=1 --dry-run").succeeds();
    assert_eq!(std::fs::read(folder.path("train.pt")).unwrap(), before);
}

#[test]
fn a_new_text_goes_in_the_metadata_of_safetensors() {
    let folder = Folder::new();
    folder.save("a.safetensors", &[("w", &[1.0])]);
    folder.run("edit a.safetensors --set author=Ada --set metadata.step=7 --set old=\"x\" --set epoch=3").succeeds();
    folder.run("edit a.safetensors --unset old").succeeds();
    let edited = folder.run("inspect a.safetensors --json").json();
    assert_eq!(
        (&edited["metadata"], &edited["values"]),
        (&json!({"author": "Ada", "step": "7"}), &json!({"epoch": 3}))
    );
}

#[test]
fn convert_names_edit_when_it_would_flatten_its_input() {
    with_training()
        .run("convert train.pt train.pt --force --drop optimizer.* --keep *")
        .fails_with("`tensorkeep edit`");
}
