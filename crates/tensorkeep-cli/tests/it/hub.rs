//! The Hub and its cache, against a server of our own.

use std::{fs, path::PathBuf};

use serde_json::json;
use tensorkeep::{Checkpoint, Format};

use crate::{
    remote::{matrices, sample},
    server::{Fault, Server},
    support::Folder,
};

/// Puts the branch `main` of `o/r` at a commit with these files.
pub(crate) fn publish(hub: &Server, commit: &str, files: &[(&str, &[u8])]) {
    let siblings: Vec<_> = files.iter().map(|(name, _)| json!({"rfilename": name})).collect();
    hub.put("api/models/o/r/revision/main", json!({"sha": commit, "siblings": siblings}).to_string().into());
    for (name, bytes) in files {
        hub.put(&format!("o/r/resolve/{commit}/{name}"), bytes.to_vec());
    }
}

/// The folder in `cache` for the commit `old` of `o/r`, where `main` was last seen.
fn cached_commit(cache: PathBuf) -> PathBuf {
    let repository = cache.join("models--o--r");
    fs::create_dir_all(repository.join("refs")).unwrap();
    fs::write(repository.join("refs/main"), "old").unwrap();
    fs::create_dir_all(repository.join("snapshots/old")).unwrap();
    repository.join("snapshots/old")
}

#[test]
fn the_hubs_token_reaches_the_hub_alone() {
    let (hub, cdn, folder) = (Server::start(), Server::start(), Folder::new());
    cdn.put("second", sample());
    cdn.state().redirects.insert("/o/r/resolve/v1/sub/w.pt".into(), "/second".into());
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
    fs::write(cached_commit(folder.path(".cache/huggingface/hub")).join("pytorch_model.bin"), sample()).unwrap();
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

#[test]
fn a_cached_model_opens_with_a_warning_when_the_hub_is_down() {
    let (hub, folder) = (Server::start(), Folder::new());
    fs::write(cached_commit(folder.path("hub")).join("pytorch_model.bin"), sample()).unwrap();
    let settings = [("HF_ENDPOINT", &*hub.url), ("HF_HOME", "."), ("HF_HUB_ETAG_TIMEOUT", "1")];
    for fault in [Fault::Reset, Fault::Status(503), Fault::Stall] {
        hub.state().always = Some(fault);
        let run = folder.run_with("diff spirals.pt hf://o/r", &settings).succeeds();
        assert!(run.stderr.contains("this is the cached commit old"), "{}", run.stderr);
        assert_eq!(hub.traffic().0, 1);
    }
    assert!(!folder.run_with("diff spirals.pt hf://o/r@old", &settings).succeeds().stderr.contains("warning"));
}

#[test]
fn the_python_clients_variables_are_followed() {
    let (hub, folder) = (Server::start(), Folder::new());
    fs::write(cached_commit(folder.path("there/hub")).join("model.bin"), sample()).unwrap();
    for place in [("HF_HOME", "~/there"), ("HF_HUB_CACHE", "$HOME/there/hub"), ("HUGGINGFACE_HUB_CACHE", "~/there/hub")]
    {
        folder
            .run_with("inspect hf://o/r", &[("HF_ENDPOINT", &hub.url), ("TRANSFORMERS_OFFLINE", "1"), place])
            .succeeds();
    }
    assert_eq!(hub.traffic().0, 0);

    publish(&hub, "new", &[("model.bin", &sample())]);
    for (is_disabled, sent) in [("0", Some("Bearer T")), ("true", None)] {
        let token = [("HUGGING_FACE_HUB_TOKEN", "T"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", is_disabled)];
        folder.run_with("inspect hf://o/r", &[("HF_ENDPOINT", &hub.url), token[0], token[1]]).succeeds();
        assert!(hub.state().log.drain(..).all(|request| request.authorization.as_deref() == sent));
    }
}

#[test]
fn the_python_clients_spellings_reach_the_same_urls() {
    let (hub, folder) = (Server::start(), Folder::new());
    for (place, path) in [
        ("models/o/r/a.pt", "o/r/resolve/main/a.pt"),
        ("datasets/o/r@v1.0/sub/a.pt", "datasets/o/r/resolve/v1.0/sub/a.pt"),
        ("spaces/o/r/a#1.pt", "spaces/o/r/resolve/main/a%231.pt"),
        ("o/r@refs/pr/1/a.pt", "o/r/resolve/refs%2Fpr%2F1/a.pt"),
        ("o/r@team%2Fbranch/a.pt", "o/r/resolve/team%2Fbranch/a.pt"),
    ] {
        hub.put(path, sample());
        folder.run_with(&format!("inspect hf://{place}"), &[("HF_ENDPOINT", &hub.url)]).succeeds();
        assert!(hub.targets().contains(&format!("/{path}")));
    }
}

#[test]
fn a_repositorys_listing_finds_its_weights() {
    let (hub, folder) = (Server::start(), Folder::new());
    let (weights, settings) = (&sample()[..], [("HF_ENDPOINT", &*hub.url)]);
    let read = |place: &str| {
        folder.run_with(&format!("inspect hf://o/r{place}"), &settings).succeeds();
        hub.targets().pop().unwrap()
    };
    publish(
        &hub,
        "c",
        &[("README.md", b"#"), ("tiny-Q8_0.gguf", weights), ("unet/diffusion_pytorch_model.fp16.bin", weights)],
    );
    assert_eq!(read(""), "/o/r/resolve/c/tiny-Q8_0.gguf");
    assert_eq!(read("/unet"), "/o/r/resolve/c/unet/diffusion_pytorch_model.fp16.bin");

    publish(&hub, "c", &[("pytorch_model.bin", weights), ("model.safetensors", weights)]);
    assert_eq!(read(""), "/o/r/resolve/c/model.safetensors");
    publish(&hub, "c", &[("tiny-Q8_0.gguf", weights), ("tiny-Q4_K_M.gguf", weights)]);
    folder.run_with("inspect hf://o/r", &settings).fails_with("`tiny-Q4_K_M.gguf`");
}

#[test]
fn a_file_is_resolved_once_and_again_when_its_link_expires() {
    let (hub, cdn, local) = (Server::start(), Server::start(), matrices(4, 1000, 1000));
    let link = cdn.put("blob", local.to_bytes(Format::Safetensors).unwrap());
    hub.state().redirects.insert("/file".into(), link);
    let remote = Checkpoint::open(format!("{}/file", hub.url)).unwrap();
    let reads =
        |name| assert_eq!(remote.tensor(name).unwrap().read().unwrap(), local.tensor(name).unwrap().read().unwrap());
    reads("t0");
    reads("t1");
    // The other request looks for a configuration.
    assert_eq!(hub.traffic().0, 2);

    cdn.state().faults.push_back(Fault::Status(403));
    reads("t2");
    reads("t3");
    assert_eq!(hub.traffic().0, 1);
}

#[test]
fn an_expired_token_is_called_that() {
    let (hub, folder) = (Server::start(), Folder::new());
    let expired = "x-error-code: RepoNotFound\r\nx-error-message: OAuth token has expired: \"exp\" claim failed\r\n";
    let variables = [("HF_ENDPOINT", &*hub.url), ("HF_TOKEN", "OLD"), ("HF_HUB_CACHE", "cache")];
    for headers in ["x-error-message: Invalid credentials in Authorization header\r\n", expired] {
        hub.state().always = Some(Fault::Reply(401, headers, ""));
        folder.run_with("inspect hf://o/r", &variables).fails_with("has expired; run `hf auth login");
    }
    fs::write(cached_commit(folder.path("cache")).join("model.safetensors"), sample()).unwrap();
    assert!(folder.run_with("inspect hf://o/r", &variables).succeeds().stderr.contains("token has expired"));
}
