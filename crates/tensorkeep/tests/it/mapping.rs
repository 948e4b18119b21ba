//! Mapped files whose tensors can't be borrowed.
#![cfg(feature = "std")]
#![allow(unsafe_code)]

use std::{fs, path::Path};

use tensorkeep::{Checkpoint, MappedFile, OpenOptions, Warning};

fn mapped(path: &Path) -> Checkpoint {
    // SAFETY: nothing changes the test's files once they are written.
    OpenOptions::new().open_source(unsafe { MappedFile::open(path) }.unwrap()).unwrap()
}

#[test]
fn a_misaligned_file_says_that_it_is_copied_and_saving_it_again_cures_that() {
    // Early writers of safetensors didn't pad the header.
    let header = format!("{:<63}", r#"{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#);
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = ["old.safetensors", "new.safetensors"].map(|name| folder.path().join(name));
    fs::write(&old, [&63u64.to_le_bytes(), header.as_bytes(), &1.5f32.to_le_bytes()].concat()).unwrap();

    let checkpoint = mapped(&old);
    assert!(matches!(checkpoint.warnings(), [Warning::Misaligned { count: 1, .. }]));
    assert_eq!(checkpoint.tensor("w").unwrap().read().unwrap().as_slice::<f32>().unwrap(), [1.5]);
    checkpoint.save(&new).unwrap();
    assert_eq!(mapped(&new).warnings(), []);
    assert_eq!(Checkpoint::open(&old).unwrap().warnings(), []);
}
