//! Filling the Hub's cache.

use std::{env, fs, path::PathBuf, process::Command};

use sha2::{Digest, Sha256};
use tensorkeep::{
    Checkpoint, Format, OpenOptions, Rules,
    adapter::{Habits, Plan, Slot},
};

use crate::{
    hub::publish,
    remote::matrices,
    server::{Fault, Server},
    support::Folder,
};

/// A Hub that redirects the one file of `o/r` to another host, and a folder with the cache and a copy of that file.
struct Setup {
    hub: Server,
    cdn: Server,
    folder: Folder,
    bytes: Vec<u8>,
    hash: String,
}

impl Setup {
    fn new() -> Self {
        let (hub, cdn, folder) = (Server::start(), Server::start(), Folder::new());
        let bytes = matrices(10, 100, 100).to_bytes(Format::Safetensors).unwrap();
        let hash = hex::encode(Sha256::digest(&bytes));
        fs::write(folder.path("copy"), &bytes).unwrap();
        publish(&hub, "c", &[("model.safetensors", &[])]);
        hub.state().redirects.insert("/o/r/resolve/c/model.safetensors".into(), cdn.put("blob", bytes.clone()));
        hub.state().headers = format!("x-linked-etag: \"{hash}\"\r\n").leak();
        Self { hub, cdn, folder, bytes, hash }
    }

    fn variables(&self) -> [(&str, &str); 2] {
        [("HF_ENDPOINT", &self.hub.url), ("HF_HUB_CACHE", "~/cache")]
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.folder.path("cache/models--o--r").join(path)
    }

    fn leave_partial(&self, bytes: &[u8]) {
        fs::create_dir_all(self.cached("blobs")).unwrap();
        fs::write(self.cached(&format!("blobs/{}.incomplete", self.hash)), bytes).unwrap();
    }

    fn fill(&self) {
        self.folder.run_with("diff copy hf://o/r --hub-cache", &self.variables()).succeeds();
        assert!(fs::read(self.cached("snapshots/c/model.safetensors")).unwrap() == self.bytes);
    }
}

#[test]
fn the_second_run_is_local_and_the_layout_is_the_python_clients() {
    let setup = Setup::new();
    setup.folder.run_with("verify hf://o/r", &setup.variables()).succeeds();
    assert!(!setup.folder.path("cache").exists());

    setup.fill();
    assert_eq!(fs::read_to_string(setup.cached("refs/main")).unwrap(), "c");
    #[cfg(unix)]
    assert_eq!(
        fs::read_link(setup.cached("snapshots/c/model.safetensors")).unwrap(),
        PathBuf::from(format!("../../blobs/{}", setup.hash))
    );
    setup.cdn.traffic();
    setup.fill();
    setup.hub.state().always = Some(Fault::Reset);
    setup.fill();
    assert_eq!(setup.cdn.traffic().0, 0);
}

#[test]
fn without_links_the_snapshot_holds_the_file() {
    let setup = Setup::new();
    let variables = [&setup.variables()[..], &[("HF_HUB_DISABLE_SYMLINKS", "1")]].concat();
    setup.folder.run_with("diff copy hf://o/r --hub-cache", &variables).succeeds();
    assert!(setup.cached("snapshots/c/model.safetensors").symlink_metadata().unwrap().is_file());
    assert_eq!(setup.cached("blobs").read_dir().unwrap().count(), 0);
}

#[test]
fn a_download_resumes_and_starts_again_if_what_was_left_is_bad() {
    let setup = Setup::new();
    setup.leave_partial(&setup.bytes[..300_000]);
    setup.fill();
    assert!(setup.cdn.traffic().1 < setup.bytes.len() / 2);

    let setup = Setup::new();
    setup.leave_partial(&[0; 300_000]);
    setup.fill();
}

#[test]
fn a_download_that_fails_its_hash_is_an_error_and_is_not_kept() {
    let mut setup = Setup::new();
    *setup.bytes.last_mut().unwrap() ^= 1;
    setup.cdn.put("blob", setup.bytes.clone());
    setup.folder.run_with("inspect hf://o/r --hub-cache", &setup.variables()).fails_with("doesn't match its hash");
    assert_eq!(setup.cached("blobs").read_dir().unwrap().count(), 0);
    assert!(!setup.cached("refs").exists());
}

#[test]
fn a_small_file_is_checked_against_its_hash_in_git() {
    let setup = Setup::new();
    setup.cdn.put("blob", b"\x02\0\0\0\0\0\0\0{}".into());
    // What `git hash-object` gives.
    setup.hub.state().headers = "x-linked-etag: \"7b19cc601c0e9f2f80f83c1b0b2d9586d018ae2b\"\r\n";
    setup.folder.run_with("inspect hf://o/r --hub-cache", &setup.variables()).succeeds();
    assert!(setup.cached("snapshots/c/model.safetensors").is_file());
}

#[test]
fn asking_to_cache_what_has_no_hash_is_an_error() {
    let setup = Setup::new();
    setup.hub.state().headers = "";
    setup.folder.run_with("inspect hf://o/r --hub-cache", &setup.variables()).fails_with("can't be cached");
}

/// The library takes the Hub's place from the environment, so this runs itself again in a process that has it.
#[test]
fn by_default_only_a_load_of_most_of_a_model_fills_it() {
    let Ok(snapshot) = env::var("TEST_SNAPSHOT").map(PathBuf::from) else {
        for way in ["read_all", "plan"] {
            let setup = Setup::new();
            let mut again = Command::new(env::current_exe().unwrap());
            again.arg("by_default_only_a_load").env_clear().envs(setup.variables()).env("HOME", setup.folder.path(""));
            let output = again.env("TEST_WAY", way).env("TEST_SNAPSHOT", setup.cached("snapshots")).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
            assert!(setup.cached("snapshots/c/model.safetensors").is_file(), "{way}");
        }
        return;
    };
    crate::server::tls::install_provider();
    let model = Checkpoint::open("hf://o/r").unwrap();
    model.apply(&Rules::new().keep("t1")).unwrap().read_all().unwrap();
    let values = OpenOptions::new().hub_cache(false).open("hf://o/r").unwrap().read_all().unwrap();
    assert!(!snapshot.exists());
    if env::var("TEST_WAY").unwrap() == "read_all" {
        return assert_eq!(model.read_all().unwrap(), values);
    }
    let slots: Vec<_> = values.iter().map(|(name, data)| Slot::new(name, data.dtype(), data.shape())).collect();
    let loaded = Plan::new(&model.into(), &slots, Habits::default()).unwrap().read(0..slots.len()).unwrap();
    assert!(loaded.into_iter().flatten().eq(values.into_values()));
}

#[test]
fn a_conversion_to_a_folder_fills_it_too() {
    let setup = Setup::new();
    setup.folder.run_with("convert hf://o/r out/ --hub-cache", &setup.variables()).succeeds();
    assert!(fs::read(setup.cached("snapshots/c/model.safetensors")).unwrap() == setup.bytes);
}
