//! Opening with `mmap`.
#![cfg(feature = "std")]
#![allow(unsafe_code)]

use std::{collections::BTreeMap, fs, path::Path};

use tensorkeep::{Checkpoint, DType, ErrorKind, OpenOptions, Rules, SaveOptions, TensorData, TensorReader, Warning};

use crate::support::{
    fixtures::{self, fingerprints},
    models::noise,
    safetensors_file,
};

fn mapped(path: impl AsRef<Path>) -> Checkpoint {
    // SAFETY: nothing changes the tests' files while their values are alive.
    unsafe { OpenOptions::new().mmap(true) }.open(path).unwrap()
}

fn model() -> Checkpoint {
    noise(&[("a", &[256, 128]), ("b", &[128, 256]), ("c", &[1100, 1000]), ("small", &[3])])
}

fn can_be_mapped(checkpoint: &Checkpoint) -> Vec<&str> {
    let tensors: Vec<_> = checkpoint.tensors().iter().collect();
    let pages = TensorReader::new().map(&tensors).unwrap();
    tensors.iter().zip(pages).filter(|(_, pages)| pages.is_some()).map(|(tensor, _)| tensor.name()).collect()
}

/// Whether the kernel says that the values lie in a map of a file in `folder`.
#[cfg(target_os = "linux")]
fn lies_in_file(data: &TensorData, folder: &Path) -> bool {
    let (maps, address) = (fs::read_to_string("/proc/self/maps").unwrap(), data.as_bytes().as_ptr().addr());
    maps.lines().filter(|line| line.contains(folder.to_str().unwrap())).any(|line| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        (usize::from_str_radix(start, 16).unwrap()..usize::from_str_radix(end, 16).unwrap()).contains(&address)
    })
}

#[test]
fn files_and_folders_are_mapped_and_keep_their_side_files() {
    let (folder, expected) = (tempfile::tempdir().unwrap(), model().read_all().unwrap());
    for name in ["m.safetensors", "m.pt", "m.bpk", "shards/"] {
        let options = if name == "shards/" { SaveOptions::new().max_shard_size(200_000) } else { SaveOptions::new() };
        options.save(&model(), folder.path().join(name)).unwrap();
        let checkpoint = mapped(folder.path().join(name));
        let values: BTreeMap<String, TensorData> = checkpoint.read_all().unwrap();
        assert!(values == expected && checkpoint.warnings().is_empty(), "{name}");
        assert_eq!(can_be_mapped(&checkpoint), ["a", "b", "c"], "{name}");
        assert!(can_be_mapped(&Checkpoint::open(folder.path().join(name)).unwrap()).is_empty());
        #[cfg(target_os = "linux")]
        assert!(lies_in_file(&values["c"], folder.path()), "{name}");
        #[cfg(target_os = "linux")]
        assert!(!lies_in_file(&checkpoint.materialize().unwrap().read_all().unwrap()["c"], folder.path()));
    }
    fs::write(folder.path().join("shards/tokenizer.json"), "{}").unwrap();
    assert_eq!(
        mapped(folder.path().join("shards")).save(folder.path().join("copy/")).unwrap().side_files,
        ["tokenizer.json"]
    );
}

#[test]
fn every_fixture_reads_the_same() {
    for (name, expected) in fixtures::all() {
        assert_eq!(fingerprints(&mapped(fixtures::path(&name))), expected, "{name}");
    }
}

#[test]
fn only_what_rules_leave_as_it_is_stored_is_mapped() {
    let folder = tempfile::tempdir().unwrap();
    model().save(folder.path().join("m.pt")).unwrap();
    let rules =
        Rules::new().transpose("a").cast(tensorkeep::Cast::to(DType::F64).matching("b")).split("c", 0, ["x", "y"]);
    let changed = mapped(folder.path().join("m.pt")).apply(&rules).unwrap();
    assert_eq!(can_be_mapped(&changed), ["x", "y"]);
    assert!(changed.read_all().unwrap() == model().apply(&rules).unwrap().read_all().unwrap());
}

#[test]
fn a_write_to_the_pages_reaches_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.safetensors");
    model().save(&path).unwrap();
    let (checkpoint, before) = (mapped(&path), fs::read(&path).unwrap());
    let (tensor, expected) = (checkpoint.tensor("a").unwrap(), model().tensor("a").unwrap().read().unwrap());
    let mut pages: Vec<_> = TensorReader::new().map(&[tensor, tensor]).unwrap().into_iter().flatten().collect();
    pages[0].as_mut().fill(0);
    assert!(pages[1].as_ref() == expected.as_bytes() && tensor.read().unwrap() == expected);
    assert!(fs::read(&path).unwrap() == before);
}

#[test]
fn damage_is_found_even_outside_the_slice_that_is_mapped() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["m.safetensors", "m.pt"] {
        let path = folder.path().join(name);
        model().save(&path).unwrap();
        let mut bytes = fs::read(&path).unwrap();
        bytes[4_000_000] ^= 1;
        fs::write(&path, bytes).unwrap();
        for rules in [Rules::new(), Rules::new().slice("c", 0, ..100)] {
            let error = mapped(&path).apply(&rules).unwrap().read_all().unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::Checksum { .. }), "{error}");
        }
    }
}

#[test]
fn a_misaligned_file_says_that_it_is_copied_and_saving_it_again_cures_that() {
    // Early writers of safetensors didn't pad the header.
    let header = format!("{:<127}", r#"{"w":{"dtype":"F32","shape":[16384],"data_offsets":[0,65536]}}"#);
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = ["old.safetensors", "new.safetensors"].map(|name| folder.path().join(name));
    fs::write(&old, safetensors_file(&header, &1.5f32.to_le_bytes().repeat(16384))).unwrap();

    let checkpoint = mapped(&old);
    assert!(matches!(checkpoint.warnings(), [Warning::Misaligned { count: 1, .. }]));
    assert_eq!(checkpoint.tensor("w").unwrap().read().unwrap().as_slice::<f32>().unwrap(), [1.5; 16384]);
    checkpoint.save(&new).unwrap();
    assert_eq!(mapped(&new).warnings(), []);
    assert_eq!(Checkpoint::open(&old).unwrap().warnings(), []);
}
