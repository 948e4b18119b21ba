//! `convert IN OUT/`.

use std::fs;

use crate::support::Folder;

const CONFIG: &str = r#"{"model_type": "bert", "torch_dtype": "float32"}"#;

fn with_model() -> Folder {
    let folder = Folder::new();
    fs::create_dir(folder.path("in")).unwrap();
    folder.save("in/model.safetensors", &[("a", &[1.0]), ("b", &[2.0])]);
    fs::write(folder.path("in/config.json"), CONFIG).unwrap();
    fs::write(folder.path("in/optimizer.pt"), "").unwrap();
    folder
}

#[test]
fn a_models_folder_is_written_and_its_files_are_accounted_for() {
    let folder = with_model();
    let planned = folder.run("convert in out-1.5/ --cast f16 --dry-run").succeeds().stderr;
    assert!(planned.contains("would copy: config.json") && !folder.path("out-1.5").exists(), "{planned}");

    let told = folder.run("convert in out-1.5/ --cast f16").succeeds().stderr;
    assert!(told.contains("copied: config.json\nleft behind: optimizer.pt;") && !told.contains("warning"), "{told}");
    assert_eq!(fs::read_to_string(folder.path("out-1.5/config.json")).unwrap(), CONFIG.replace("32", "16"));
    folder.run("convert in out-1.5/").fails_with("--force");

    folder.run("convert in bin/ --format pt").succeeds();
    folder.run("diff in bin/pytorch_model.bin").succeeds();
    folder.run("convert in shards/ --format pt --max-shard-size 4").fails_with("shards are always safetensors");
}

#[test]
fn a_key_of_the_configuration_is_set_by_edit_or_on_the_way() {
    let folder = with_model();
    let weights = fs::read(folder.path("in/model.safetensors")).unwrap();
    folder.run("edit in --set config.a=1e-5 --unset config.torch_dtype").succeeds();
    assert_eq!(fs::read(folder.path("in/model.safetensors")).unwrap(), weights);
    folder.run("convert in out/ --set config.b=[2]").succeeds();
    let config = fs::read_to_string(folder.path("out/config.json")).unwrap();
    assert_eq!(config, r#"{"model_type": "bert","a": 1e-5,"b": [2]}"#);
    folder.run("convert in cut/ --drop a").fails_with("`--allow config-mismatch`");
}

#[test]
fn an_average_gets_the_side_files_of_its_first_model() {
    let folder = with_model();
    folder.run("average in in -o mean/").succeeds();
    assert_eq!(fs::read_to_string(folder.path("mean/config.json")).unwrap(), CONFIG);
}

#[test]
fn a_configuration_in_the_folder_is_replaced_only_by_force() {
    let folder = with_model();
    fs::create_dir(folder.path("out")).unwrap();
    fs::write(folder.path("out/config.json"), "{}").unwrap();
    folder.run("convert in out --max-shard-size 4").fails_with("config.json: it already exists");
    assert_eq!(fs::read_to_string(folder.path("out/config.json")).unwrap(), "{}");

    folder.run("convert in out --force").succeeds();
    assert_eq!(fs::read_to_string(folder.path("out/config.json")).unwrap(), CONFIG);
    assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 2);
}

#[test]
#[cfg(feature = "remote")]
fn side_files_come_from_the_hub_and_from_a_server_that_lists_nothing() {
    let (folder, server) = (with_model(), crate::server::Server::start());
    let weights = fs::read(folder.path("in/model.safetensors")).unwrap();
    let files: [(&str, &[u8]); 4] = [
        ("model.safetensors", &weights),
        ("config.json", CONFIG.as_bytes()),
        ("vocab.txt", b"a"),
        ("tf_model.h5", b""),
    ];
    crate::hub::publish(&server, "new", &files);

    let told = folder.run_with("convert hf://o/r hub/", &[("HF_ENDPOINT", &server.url)]).succeeds().stderr;
    assert!(told.contains("copied: config.json, vocab.txt\nleft behind: tf_model.h5;"), "{told}");
    folder.run(&format!("convert {}/o/r/resolve/new/ web/", server.url)).succeeds();
    for out in ["hub", "web"] {
        assert_eq!(fs::read(folder.path(out).join("vocab.txt")).unwrap(), b"a");
        folder.run(&format!("diff in {out}")).succeeds();
    }
}
