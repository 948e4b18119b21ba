//! Verifying and salvaging, which open a file leniently and search a zip for its members.
#![no_main]

use std::sync::LazyLock;

use tensorkeep_fuzz::{Folder, exercise, options, shown};

static FOLDER: LazyLock<Folder> = LazyLock::new(|| Folder::copy(&[]));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = FOLDER.write("damaged", bytes);
    shown(options().checksums(true).verify(&path));
    exercise(options().salvage(&path).map(|salvaged| salvaged.checkpoint));
});
