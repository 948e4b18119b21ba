use std::process::{Command, Stdio};

use serde_json::json;
use tensorkeep::{Checkpoint, ParamId, Tensor, TensorData};

use crate::support::{Folder, repository};

#[test]
fn the_tour_shows_the_real_listing() {
    let listing = Folder::new().run("inspect spirals.pt").succeeds().stdout;
    let tour = std::fs::read_to_string(repository("docs/tour.md")).unwrap();
    assert!(tour.contains(&listing), "{listing}");
}

#[test]
fn like_layers_are_folded_and_others_are_not() {
    let folder = Folder::new();
    let names: Vec<_> = ["0", "1", "10", "11", "2"].iter().map(|layer| format!("h.{layer}.weight")).collect();
    let mut tensors: Vec<(&str, &[f32])> = names.iter().map(|name| (name.as_str(), &[1.0f32][..])).collect();
    tensors.push(("h.3.weight", &[1.0, 2.0]));
    folder.save("layers.safetensors", &tensors);
    let listing = folder.run("inspect layers.safetensors").succeeds().stdout;
    let labels: Vec<_> =
        listing.lines().filter_map(|line| line.split(' ').find(|word| word.ends_with("weight"))).collect();
    assert_eq!(labels, ["{0..2}.weight", "3.weight", "{10..11}.weight"]);
    assert!(listing.contains("6 tensors, 7 elements, 28 B"), "{listing}");
}

#[test]
fn json_has_ids_as_text_and_hashes_of_the_values() {
    let folder = Folder::new();
    let mut checkpoint = Checkpoint::new();
    let tensor = Tensor::from(TensorData::from_vec(b"abc".to_vec(), [3]).unwrap());
    checkpoint.insert("w", tensor.with_id(ParamId::from(u64::MAX))).unwrap();
    checkpoint.save(folder.path("one.bpk")).unwrap();

    let listing = folder.run("inspect one.bpk --json --hash").succeeds().json();
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let expected =
        json!({"name": "w", "dtype": "U8", "shape": [3], "bytes": 3, "id": "18446744073709551615", "sha256": sha256});
    assert_eq!((&listing["format"], &listing["tensors"]), (&json!("burnpack"), &json!([expected])));
}

#[test]
fn names_cannot_steer_the_terminal() {
    let (folder, name) = (Folder::new(), "a\x1b[2J\n\u{9b}\u{202e}b");
    folder.save("odd.safetensors", &[(name, &[1.0])]);
    assert!(folder.run("inspect odd.safetensors").stdout.contains(r"a\u{1b}[2J\n\u{9b}\u{202e}b"));
    let json = folder.run("inspect odd.safetensors --json");
    assert!(json.stdout.is_ascii());
    assert_eq!(json.json()["tensors"][0]["name"], name);
}

#[test]
fn a_refusal_names_the_flag_that_lifts_it() {
    let folder = Folder::new();
    folder.run("inspect spirals.pt --limit tensors=2").fails_with("--limit tensors=N");
    folder.run("inspect spirals.pt --limit tensors=100 --limit index_bytes=4GiB").succeeds();
    folder.run("inspect spirals.pt --limit size=1").fails_with("the limits are index_bytes");
    folder.run("inspect absent.pt").fails_with("absent.pt");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorkeep"));
    command.arg("inspect").arg(repository("samples/spirals.pt")).stdout(writer).stderr(Stdio::piped());
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn the_thread_count_changes_nothing_and_completions_know_every_command() {
    let folder = Folder::new();
    assert_eq!(
        folder.run("inspect spirals.pt --hash --threads 1").succeeds().stdout,
        folder.run("inspect spirals.pt --hash").stdout
    );
    assert!(folder.run("completions bash").succeeds().stdout.contains("salvage"));
}

#[test]
fn folding_does_not_depend_on_the_order_of_the_keys() {
    let folder = Folder::new();
    let names = ["h.1.b", "h.0.a", "h.norm", "h.2.b", "h.0.b", "h.1.a", "h.2.a", "fc2", "fc1"];
    folder.save("mixed.bpk", &names.map(|name| (name, &[1.0f32][..])));
    let listing = folder.run("inspect mixed.bpk").succeeds().stdout;
    assert!(listing.contains("├─ {0..2}\n") && listing.contains("\nfc{1..2} "), "{listing}");
}
