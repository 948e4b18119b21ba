//! What every fuzz target does with its input. An error is a fine outcome; a panic, a hang or a huge allocation is not.

pub mod files;
pub mod json;

use std::{
    fs,
    hint::black_box,
    io::Write,
    path::{Path, PathBuf},
    process,
};

use rawzip::ZipArchiveWriter;
use tensorkeep::{Checkpoint, DType, Format, Limits, OpenOptions, Result, Rules};

/// Small limits, so that any large allocation is a finding, and no checksums, which would stop nearly every mutation.
pub fn options() -> OpenOptions {
    let mut limits = Limits::default();
    limits.index_bytes = 1 << 20;
    limits.tensors = 1000;
    limits.decompressed_bytes = 1 << 20;
    limits.expanded_bytes = 1 << 20;
    limits.repeated_bytes = 1 << 16;
    OpenOptions::new().limits(limits).checksums(false)
}

/// Exercises a checkpoint that is one file.
pub fn file(bytes: &[u8]) {
    exercise(options().open_bytes(bytes.to_vec()));
}

/// Reads every tensor, casts, and converts to every format.
pub fn exercise(opened: Result<Checkpoint>) {
    let Some(checkpoint) = shown(opened) else { return };
    for tensor in checkpoint.tensors() {
        shown(tensor.read());
    }
    shown(checkpoint.apply(&Rules::new().cast(DType::BF16)).and_then(|cast| cast.materialize()));
    for format in [Format::Safetensors, Format::Burnpack, Format::PyTorchZip, Format::Npz] {
        convert(&checkpoint, format);
    }
}

/// Whatever we agree to write must open again, with the same tensors.
fn convert(checkpoint: &Checkpoint, format: Format) {
    let Some(bytes) = shown(checkpoint.to_bytes(format)) else { return };
    let copy = Checkpoint::from_bytes(bytes).unwrap_or_else(|error| panic!("the {format} that we wrote: {error}"));
    match checkpoint.read_all() {
        Ok(original) => assert!(copy.read_all().unwrap() == original, "the {format} that we wrote holds other tensors"),
        // A .pt that stays nested keeps even the tensors that can't be decoded.
        Err(error) => assert!(format == Format::PyTorchZip, "an unreadable checkpoint was saved as {format}: {error}"),
    }
}

/// The value, if there is one. An error is put into words, since that handles the file's text too.
pub fn shown<T>(result: Result<T>) -> Option<T> {
    result.map_err(|error| black_box(error.to_string())).ok()
}

/// A zip archive of these members, stored as they are.
pub fn zip<'a>(members: impl IntoIterator<Item = (String, &'a [u8])>) -> Vec<u8> {
    let mut archive = ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in members {
        let (mut entry, config) = archive.new_file(name.as_str()).start().unwrap();
        let mut writer = config.wrap(&mut entry);
        writer.write_all(bytes).unwrap();
        let descriptor = writer.finish().unwrap().1;
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}

/// How many storages [`torch_zip`] has. Their keys count from 0.
pub const STORAGES: u8 = 24;

/// A sound PyTorch zip around any pickle.
pub fn torch_zip(pickle: &[u8]) -> Vec<u8> {
    // Small 64-bit numbers, which can serve as a sparse tensor's indices.
    let storage: Vec<u8> = (0..64u64).flat_map(|index| (index % 3).to_le_bytes()).collect();
    let storages = (0..STORAGES).map(|key| (format!("model/data/{key}"), &storage[..]));
    zip(storages.chain([("model/data.pkl".into(), pickle)]))
}

/// The path of one of the library's fixtures.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/tensorkeep/tests/fixtures").join(name)
}

/// This process's own copy of some fixtures that are folders, all in one.
pub struct Folder(PathBuf);

impl Folder {
    /// A file that several of them have comes from the last.
    pub fn copy(fixtures: &[&str]) -> Self {
        let copy = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/folders").join(process::id().to_string());
        fs::create_dir_all(&copy).unwrap();
        for entry in fixtures.iter().flat_map(|name| fs::read_dir(fixture(name)).unwrap()).map(Result::unwrap) {
            fs::copy(entry.path(), copy.join(entry.file_name())).unwrap();
        }
        Self(copy)
    }

    /// Writes a file in it, and returns the path.
    pub fn write(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.0.join(name);
        fs::write(&path, bytes).unwrap();
        path
    }
}
