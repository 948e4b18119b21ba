//! HTTP and the Hub, against a server of our own.

use std::fs;

use tensorkeep::{Checkpoint, ErrorKind, Format, Rules, TensorData};

use crate::{
    server::{Fault, Server},
    support::{Folder, repository},
};

fn matrices(count: usize, rows: usize, columns: usize) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    for index in 0..count {
        let values = (0..rows * columns).map(|n| (n + index) as f32).collect();
        checkpoint.insert(&format!("t{index}"), TensorData::from_vec(values, [rows, columns]).unwrap()).unwrap();
    }
    checkpoint
}

fn sample() -> Vec<u8> {
    fs::read(repository("samples/spirals.pt")).unwrap()
}

#[test]
fn a_thousand_tensors_open_and_read_in_a_handful_of_requests() {
    let (server, local) = (Server::start(), matrices(1000, 40, 50));
    for format in [Format::PyTorchZip, Format::Safetensors, Format::Burnpack] {
        let remote = Checkpoint::open(server.put("model", local.to_bytes(format).unwrap())).unwrap();
        let (requests, bytes) = server.traffic();
        assert!(requests <= 6 && bytes < 400_000, "{format}: {requests} requests, {bytes} bytes");
        assert_eq!(remote.tensor("t500").unwrap().read().unwrap(), local.tensor("t500").unwrap().read().unwrap());
        assert!(matches!(server.traffic(), (1, 8000..8200)));
        assert_eq!(remote.read_all().unwrap(), local.read_all().unwrap());
        assert!(server.traffic().0 <= 6);
    }
}

#[test]
fn a_rank_fetches_only_its_own_bytes() {
    let (server, local) = (Server::start(), matrices(1, 64, 32768));
    for (format, axis) in [(Format::PyTorchZip, 0), (Format::Safetensors, 1)] {
        let (remote, rules) = (
            Checkpoint::open(server.put("model", local.to_bytes(format).unwrap())).unwrap(),
            Rules::new().rank("*", axis, 2, 4),
        );
        server.traffic();
        let share = Rules::new().slice("*", axis, if axis == 0 { 32..48 } else { 16384..24576 });
        assert_eq!(remote.apply(&rules).unwrap().read_all().unwrap(), local.apply(&share).unwrap().read_all().unwrap());
        assert!(server.traffic().1.abs_diff(2 << 20) < 200);
    }
}

#[test]
fn passing_faults_are_retried_even_inside_a_tokio_runtime() {
    let (server, local) = (Server::start(), matrices(3, 300, 300));
    let url = server.put("model", local.to_bytes(Format::Safetensors).unwrap());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        for fault in [Fault::Reset, Fault::ShortBody, Fault::Status(429), Fault::Status(500), Fault::Status(503)] {
            server.state().faults.extend([fault.clone(), fault.clone()]);
            let remote = Checkpoint::open(&url).unwrap();
            server.state().faults.extend([fault.clone(), fault]);
            assert_eq!(remote.read_all().unwrap(), local.read_all().unwrap());
            assert!(server.state().faults.is_empty());
        }
    });
}

#[test]
fn silence_times_out_and_is_retried() {
    let server = Server::start();
    server.state().faults.push_back(Fault::Silence);
    Folder::new().run_with(&format!("verify {}", server.put("m", sample())), &[("TENSORKEEP_TIMEOUT", "1")]).succeeds();
    assert_eq!(server.traffic().0, 2);
}

#[test]
fn ignored_ranges_and_changed_objects_are_never_misread() {
    let (server, local) = (Server::start(), matrices(3, 300, 300));
    let bytes = local.to_bytes(Format::Safetensors).unwrap();
    let url = server.put("model", bytes.clone());
    let opened_before = Checkpoint::open(&url).unwrap();
    server.state().always = Some(Fault::IgnoreRange);
    assert_eq!(Checkpoint::open(&url).unwrap().read_all().unwrap(), local.read_all().unwrap());
    assert!(matches!(opened_before.read_all().unwrap_err().kind(), ErrorKind::Network(_)));

    server.state().always = None;
    server.put("model", bytes);
    assert!(matches!(opened_before.read_all().unwrap_err().kind(), ErrorKind::Changed));
    assert!(matches!(Checkpoint::open(server.put("empty", Vec::new())).unwrap_err().kind(), ErrorKind::Empty));
}

#[test]
fn refusals_say_what_to_do_and_print_no_secret() {
    let (server, folder) = (Server::start(), Folder::new());
    let line = format!("inspect {}?signature=SECRET", server.put("m", sample()).replace("//", "//user:SECRET@"));
    assert!(!folder.run(&line).succeeds().stdout.contains("SECRET"));
    assert!(server.state().log.iter().all(|request| request.target == "/m?signature=SECRET"));
    for (status, words) in
        [(401, "denied (401); use a signed link"), (403, "denied (403)"), (404, "check the place"), (400, "status 400")]
    {
        server.state().always = Some(Fault::Status(status));
        let run = folder.run(&line);
        run.fails_with(words);
        assert!(!run.stderr.contains("SECRET"), "{}", run.stderr);
    }
}

#[test]
fn folders_open_over_http() {
    let (server, folder) = (Server::start(), Folder::new());
    folder.run("convert spirals.pt shards --max-shard-size 1KB").succeeds();
    let distributed = repository("crates/tensorkeep/tests/fixtures/torch_distributed").read_dir().unwrap();
    for local in
        distributed.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).chain([folder.path("shards")])
    {
        let name = local.file_name().unwrap().to_str().unwrap();
        for file in local.read_dir().unwrap().map(Result::unwrap) {
            server.put(&format!("{name}/{}", file.file_name().display()), fs::read(file.path()).unwrap());
        }
        let remote = Checkpoint::open(format!("{}/{name}/", server.url)).unwrap();
        assert_eq!(remote.read_all().unwrap(), Checkpoint::open(&local).unwrap().read_all().unwrap());
    }
    folder.run(&format!("diff spirals.pt {}/shards/model.safetensors.index.json", server.url)).succeeds();
}

#[test]
fn the_hubs_token_reaches_the_hub_alone() {
    let (hub, cdn, folder) = (Server::start(), Server::start(), Folder::new());
    cdn.put("o/r/resolve/v1/sub/w.pt", sample());
    hub.state().always = Some(Fault::Redirect(cdn.url.clone()));
    fs::write(folder.path("token"), "SAVED\n").unwrap();
    for (variable, sent) in [("", "Bearer SAVED"), ("GIVEN", "Bearer GIVEN")] {
        folder
            .run_with(
                "diff spirals.pt hf://o/r@v1/sub/w.pt",
                &[("HF_ENDPOINT", &hub.url), ("HF_HOME", "."), ("HF_TOKEN", variable)],
            )
            .succeeds();
        assert!(hub.state().log.drain(..).all(|request| request.authorization.as_deref() == Some(sent)));
        assert!(cdn.state().log.drain(..).all(|request| request.authorization.is_none()));
    }
    hub.state().always = Some(Fault::Status(401));
    folder.run_with("inspect hf://o/r", &[("HF_ENDPOINT", &hub.url)]).fails_with("set `HF_TOKEN`");
    folder.run_with("inspect hf://o/r/../../x", &[("HF_ENDPOINT", &hub.url)]).fails_with("hf://owner/repo");
}

#[test]
fn the_hubs_cache_serves_the_commit_that_it_holds() {
    let (hub, folder) = (Server::start(), Folder::new());
    let cache = folder.path(".cache/huggingface/hub/models--o--r");
    ["refs", "snapshots/old"].iter().for_each(|name| fs::create_dir_all(cache.join(name)).unwrap());
    fs::write(cache.join("refs/main"), "old").unwrap();
    fs::write(cache.join("snapshots/old/pytorch_model.bin"), sample()).unwrap();
    let (online, offline) = ([("HF_ENDPOINT", &*hub.url)], [("HF_ENDPOINT", &*hub.url), ("HF_HUB_OFFLINE", "1")]);

    folder.run_with("diff spirals.pt hf://o/r", &offline).succeeds();
    folder.run_with("inspect hf://o/other", &offline).fails_with("HF_HUB_OFFLINE");
    assert_eq!(hub.traffic().0, 0);
    hub.put("api/models/o/r/revision/main", br#"{"sha": "old"}"#.into());
    folder.run_with("diff spirals.pt hf://o/r", &online).succeeds();
    assert!(hub.traffic().1 < 100);

    hub.put("api/models/o/r/revision/main", br#"{"sha": "new"}"#.into());
    hub.put("o/r/resolve/new/model.safetensors", matrices(1, 1, 1).to_bytes(Format::Safetensors).unwrap());
    assert_eq!(folder.run_with("inspect hf://o/r --json", &online).json()["tensors"][0]["name"], "t0");
}
