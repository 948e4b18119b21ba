//! A real S3 server. Run these with `.ci/with-s3 cargo test bucket:: -- --ignored`.

use std::{env, fs, process::Stdio};

use tensorkeep::{Checkpoint, Checkpointer, ErrorKind, Parts, SaveOptions, TensorData};

use crate::{
    server::tls,
    support::{Folder, Run},
};

/// The variables that `.ci/with-s3` sets. Without them a client would go looking for a real cloud.
fn settings() -> Vec<(&'static str, &'static str)> {
    let names = ["AWS_ENDPOINT_URL", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    let settings = Vec::from(names.map(|name| (name, &*env::var(name).expect("run under .ci/with-s3").leak())));
    assert!(settings[0].1.starts_with("http://127.0.0.1:"));
    settings
}

fn run(folder: &Folder, line: &str) -> Run {
    folder.run_with(line, &settings())
}

/// A folder with `big.bpk`: eight tensors of 5 MiB.
fn with_big_file() -> Folder {
    let (folder, mut checkpoint) = (Folder::new(), Checkpoint::new());
    for index in 0..8u32 {
        let values: Vec<u32> = (0..5 << 18).map(|n| n * 8 + index).collect();
        checkpoint.insert(&format!("t{index}"), TensorData::from_vec(values, [5 << 18]).unwrap()).unwrap();
    }
    checkpoint.save(folder.path("big.bpk")).unwrap();
    folder
}

#[test]
#[ignore = "needs an S3 server"]
fn files_stream_in_and_out_and_a_failed_upload_leaves_nothing() {
    let folder = with_big_file();
    run(&folder, "convert big.bpk s3://test/files/a.safetensors").succeeds();
    run(&folder, "convert s3://test/files/a.safetensors s3://test/files/b.pt").succeeds();
    run(&folder, "diff big.bpk s3://test/files/b.pt").succeeds();
    assert!(run(&folder, "verify s3://test/files/a.safetensors").succeeds().stdout.contains("8 tensors checked"));
    run(&folder, "convert spirals.pt s3://test/files/b.pt").fails_with("--force");
    run(&folder, "inspect s3://test/files").fails_with("several checkpoints");

    let mut bytes = fs::read(folder.path("big.bpk")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(folder.path("big.bpk"), bytes).unwrap();
    run(&folder, "convert big.bpk s3://test/files/bad.bpk").fails_with("checksum mismatch");
    run(&folder, "inspect s3://test/files/bad.bpk").fails_with("404");
    let [endpoint, region, key, secret] = [0, 1, 2, 3].map(|index| settings()[index].1);
    let mut curl = std::process::Command::new("curl");
    curl.args(["-sf", "--aws-sigv4", &format!("aws:amz:{region}:s3"), "--user", &format!("{key}:{secret}")]);
    let uploads = curl
        .args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", &format!("{endpoint}/test?uploads=")])
        .output()
        .unwrap();
    let uploads = String::from_utf8(uploads.stdout).unwrap();
    assert!(uploads.contains("ListMultipartUploadsResult") && !uploads.contains("bad.bpk"), "{uploads}");

    let wrong = [&settings()[..3], &[("AWS_SECRET_ACCESS_KEY", "wrong")]].concat();
    folder.run_with("inspect s3://test/files/b.pt", &wrong).fails_with("check `AWS_ACCESS_KEY_ID`");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_sharded_folder_is_replaced_whole() {
    let folder = Folder::new();
    for flags in ["--cast f16", "--force", "--force --cast f64"] {
        run(&folder, &format!("convert spirals.pt s3://test/shards --max-shard-size 1MB {flags}")).succeeds();
        folder.run(&format!("convert spirals.pt local.safetensors {flags}")).succeeds();
        run(&folder, "diff local.safetensors s3://test/shards").succeeds();
    }
    run(&folder, "inspect s3://test/shards/model-b-00001-of-00001.safetensors").fails_with("404");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_models_folder_goes_to_a_bucket_is_resharded_there_and_comes_back() {
    let folder = Folder::new();
    fs::write(folder.path("config.json"), r#"{"model_type": "spirals"}"#).unwrap();
    folder.run("convert spirals.pt weights.safetensors --subtree state_dict").succeeds();
    run(&folder, "convert weights.safetensors s3://test/model/").succeeds();
    run(&folder, "convert s3://test/model s3://test/model/ --max-shard-size 1KB --force").succeeds();
    run(&folder, "inspect s3://test/model/model.safetensors").fails_with("404");
    run(&folder, "convert s3://test/model back/").succeeds();
    folder.run("diff weights.safetensors back").succeeds();
    assert_eq!(fs::read(folder.path("back/config.json")).unwrap(), fs::read(folder.path("config.json")).unwrap());
}

#[test]
#[ignore = "needs an S3 server"]
fn four_parts_make_one_folder_though_one_is_killed_and_run_again() {
    let folder = with_big_file();
    let part = |rank| format!("convert big.bpk s3://test/parts --max-shard-size 6MB --part {rank}/4");
    let mut parts: Vec<_> =
        (0..4).map(|rank| folder.command(&part(rank), &settings()).stderr(Stdio::null()).spawn().unwrap()).collect();
    parts[2].kill().unwrap();
    assert_eq!(
        parts.iter_mut().map(|part| part.wait().unwrap().success()).collect::<Vec<_>>(),
        [true, true, false, true]
    );
    run(&folder, "inspect s3://test/parts").fails_with("their index is missing");

    for _ in 0..2 {
        run(&folder, &part(2)).succeeds();
        run(&folder, "diff big.bpk s3://test/parts").succeeds();
    }
    run(&folder, &format!("{} --cast u32=i32", part(0))).fails_with("choose a new folder");
}

#[test]
#[ignore = "needs an S3 server"]
fn the_checkpointer_works_in_a_bucket() {
    settings();
    tls::install_provider();
    let mut checkpointer = Checkpointer::open("s3://test/run").unwrap().keep_last(2);
    assert!(matches!(Checkpointer::open("s3://test/run").unwrap_err().kind(), ErrorKind::Locked));
    let model = Checkpoint::open(Folder::new().path("spirals.pt")).unwrap();
    let mut save =
        |step| checkpointer.save(step, Parts::new().tensors("model", &model).state("step", &step)).unwrap().removed;
    assert_eq!([save(1), save(2), save(3)].concat(), [1]);
    drop(checkpointer);

    // What a killed writer leaves: a lock that nobody renews.
    SaveOptions::new().format(tensorkeep::Format::Safetensors).save(&model, "s3://test/run/.tensorkeep.lock").unwrap();
    let step = Checkpointer::open("s3://test/run").unwrap().latest().unwrap().unwrap();
    assert_eq!((step.number(), step.tensors("model").unwrap().read_all().unwrap()), (3, model.read_all().unwrap()));
    assert!(Checkpoint::open("s3://test/run").unwrap().contains("model.state_dict.layers.0.bias"));
}
