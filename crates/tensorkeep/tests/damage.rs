//! Small files of every format, cut at every length and with changed bytes. It is a binary of its own for the sake of
//! its allocator.
#![cfg(all(feature = "burn-records", feature = "gguf", feature = "numpy", feature = "pytorch"))]
#![cfg(all(feature = "flax", feature = "hdf5", feature = "onnx"))]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    collections::BTreeMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use tempfile::NamedTempFile;
use tensorkeep::{Checkpoint, Format, Limits, OpenOptions, Result, TensorData};

const FILES: [&str; 23] = [
    "torch_zip/zip64.pt",
    "torch_zip/deflated.pt",
    "torch_legacy/ties.pth",
    "torch_tar/state_dict.pth",
    "torch_sparse/legacy.pth",
    "torch_quantized/legacy.pth",
    "plain_pickle/arrays_protocol_4.pkl",
    "tensorkeep/version_1.safetensors",
    "tensorkeep/version_1.bpk",
    "burn_records/model.mpk",
    "burn_records/quantized.json",
    "gguf/metadata.gguf",
    "numpy/fortran_big.npy",
    "numpy/with_text.npz",
    "gzipped/legacy.pth.gz",
    "joblib/plain.joblib",
    "joblib/zlib.joblib",
    "onnx/lists.onnx",
    "onnx/branches.onnx",
    "hdf5/chunked_latest.h5",
    "flax/state.msgpack",
    "flax/chunked.msgpack",
    "archives/model.nemo",
];

/// Folders, each with the file that describes the others.
const FOLDERS: [(&str, &str); 2] = [
    ("model_folders/safetensors_shards", "model.safetensors.index.json"),
    ("torch_distributed/one_process", ".metadata"),
];

/// For all of this binary's tests at once.
const MEMORY_CAP: usize = 64 << 20;
/// A case takes about a millisecond.
const HANG: Duration = Duration::from_secs(60);

#[global_allocator]
static MEMORY: Counting = Counting { held: AtomicUsize::new(0), peak: AtomicUsize::new(0) };

struct Counting {
    held: AtomicUsize,
    peak: AtomicUsize,
}

#[allow(unsafe_code)]
// SAFETY: every call goes on to the system's allocator as it came, or fails.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let wanted = self.held.load(Relaxed).saturating_add(layout.size());
        self.peak.fetch_max(wanted, Relaxed);
        if wanted > MEMORY_CAP {
            return std::ptr::null_mut();
        }
        self.held.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.held.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Cut { len: usize },
    Flip { at: usize, bits: u8 },
}

impl Damage {
    fn cuts(file: &[u8]) -> Vec<Self> {
        (0..file.len()).map(|len| Self::Cut { len }).collect()
    }

    /// One for each byte, but for those deep in a run of zeros, which is most of a TAR.
    fn flips(file: &[u8]) -> Vec<Self> {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let is_padding = |at: usize| file[at.saturating_sub(64)..=at].iter().all(|&byte| byte == 0);
        (0..file.len())
            .filter(|&at| !is_padding(at))
            .map(|at| Self::Flip { at, bits: (random.next_u32() % 255 + 1) as u8 })
            .collect()
    }

    fn all(file: &[u8]) -> Vec<Self> {
        [Self::cuts(file), Self::flips(file)].concat()
    }

    fn position(self) -> usize {
        let (Self::Cut { len: at } | Self::Flip { at, .. }) = self;
        at
    }

    fn apply(self, file: &[u8]) -> Vec<u8> {
        let mut file = file.to_vec();
        match self {
            Self::Cut { len } => file.truncate(len),
            Self::Flip { at, bits } => file[at] ^= bits,
        }
        file
    }
}

/// Runs `check` on each damaged copy of `file`, and names the first that panics, hangs or passes the memory cap.
fn sweep(name: &str, file: &[u8], damages: Vec<Damage>, check: impl Fn(Damage, Vec<u8>) + Send + 'static) {
    let (done, finished) = mpsc::channel();
    let (file, cases) = (file.to_vec(), damages.clone());
    thread::spawn(move || {
        for damage in cases {
            check(damage, damage.apply(&file));
            assert!(MEMORY.peak.load(Relaxed) <= MEMORY_CAP, "the memory cap was passed");
            done.send(()).unwrap();
        }
    });
    for damage in damages {
        finished.recv_timeout(HANG).unwrap_or_else(|cause| panic!("{name} with {damage:?} didn't finish: {cause:?}"));
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// With limits that fit under the memory cap.
fn options() -> OpenOptions {
    let mut limits = Limits::default();
    (limits.index_bytes, limits.decompressed_bytes, limits.expanded_bytes) = (1 << 20, 1 << 20, 1 << 20);
    OpenOptions::new().limits(limits)
}

type Tensors = BTreeMap<String, TensorData>;

/// A flip may change what nothing checks, but a cut may not pass for a smaller checkpoint.
fn assert_harmless(damage: Damage, opened: Result<Checkpoint>, whole: &Tensors) {
    if let (Damage::Cut { .. }, Ok(read)) = (damage, opened.and_then(|checkpoint| checkpoint.read_all())) {
        assert_eq!(&read, whole);
    }
}

#[test]
fn a_damaged_file_gives_a_result_or_an_error() {
    for name in FILES {
        let file = fs::read(fixture(name)).unwrap();
        let whole = options().open_bytes(file.clone()).unwrap().read_all().unwrap();
        sweep(name, &file, Damage::all(&file), move |damage, damaged| {
            // Checksums would keep most flips from the parsers.
            assert_harmless(damage, options().checksums(false).open_bytes(damaged), &whole);
        });
    }
}

#[test]
fn a_damaged_index_of_a_folder_gives_a_result_or_an_error() {
    for (name, index) in FOLDERS {
        let folder = tempfile::tempdir().unwrap();
        for entry in fs::read_dir(fixture(name)).unwrap().map(|entry| entry.unwrap()) {
            fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
        let (root, index) = (folder.path().to_owned(), folder.path().join(index));
        let (file, whole) = (fs::read(&index).unwrap(), options().open(&root).unwrap().read_all().unwrap());
        sweep(name, &file, Damage::all(&file), move |damage, damaged| {
            fs::write(&index, damaged).unwrap();
            assert_harmless(damage, options().open(&root), &whole);
        });
    }
}

fn on_disk(file: &[u8]) -> NamedTempFile {
    let path = NamedTempFile::new().unwrap();
    fs::write(&path, file).unwrap();
    path
}

/// Nothing, if the index is lost.
fn salvage(file: &[u8]) -> Tensors {
    options().salvage(on_disk(file)).map(|salvaged| salvaged.checkpoint.read_all().unwrap()).unwrap_or_default()
}

/// A file in which we know where each tensor lies.
struct Mapped {
    name: String,
    file: Vec<u8>,
    tensors: Tensors,
    places: BTreeMap<String, Range<usize>>,
}

impl Mapped {
    fn new(name: String, file: Vec<u8>) -> Self {
        let tensors = options().open_bytes(file.clone()).unwrap().read_all().unwrap();
        let place = |bytes: &[u8]| {
            let mut places = (0..file.len()).filter(|&at| file[at..].starts_with(bytes));
            let (Some(at), None) = (places.next(), places.next()) else { panic!("{name} must hold each tensor once") };
            at..at + bytes.len()
        };
        let places = tensors.iter().map(|(name, data)| (name.clone(), place(data.as_bytes()))).collect();
        Self { name, file, tensors, places }
    }

    fn fixture(name: &str) -> Self {
        Self::new(name.into(), fs::read(fixture(name)).unwrap())
    }

    /// PyTorch's own zip, and the same tensors in each format that we write with checksums.
    fn with_checksums() -> Vec<Self> {
        let original = Self::fixture("torch_zip/state_dict.pt");
        let checkpoint = Checkpoint::from_bytes(original.file.clone()).unwrap();
        let ours = [Format::PyTorchZip, Format::Safetensors, Format::Burnpack]
            .map(|format| Self::new(format!("our {format}"), checkpoint.to_bytes(format).unwrap()));
        ours.into_iter().chain([original]).collect()
    }

    fn tensor_at(&self, at: usize) -> Option<&str> {
        self.places.iter().find(|(_, place)| place.contains(&at)).map(|(name, _)| &**name)
    }

    fn sweep(self, damages: fn(&[u8]) -> Vec<Damage>, check: fn(&Self, Damage, Vec<u8>)) {
        let (name, file) = (self.name.clone(), self.file.clone());
        sweep(&name, &file, damages(&file), move |damage, damaged| check(&self, damage, damaged));
    }
}

#[test]
fn verify_names_the_tensor_of_every_flip_in_data() {
    for mapped in Mapped::with_checksums() {
        mapped.sweep(Damage::flips, |mapped, damage, damaged| {
            let Some(hit) = mapped.tensor_at(damage.position()) else { return };
            let verification = options().verify(on_disk(&damaged)).unwrap();
            assert_eq!(Vec::from_iter(verification.damaged.iter().map(|damage| &damage.name)), [hit]);
            assert_eq!(verification.checked.len(), mapped.tensors.len() - 1);
        });
    }
}

#[test]
fn salvage_leaves_out_just_the_tensor_that_was_flipped_and_changes_none() {
    for mapped in Mapped::with_checksums() {
        mapped.sweep(Damage::flips, |mapped, damage, damaged| {
            if let Some(hit) = mapped.tensor_at(damage.position()) {
                let mut others = mapped.tensors.clone();
                others.remove(hit);
                return assert_eq!(salvage(&damaged), others);
            }
            let Ok(salvaged) = options().salvage(on_disk(&damaged)) else { return };
            for (name, data) in salvaged.checkpoint.read_all().unwrap() {
                let original = mapped.tensors.iter().find(|(_, original)| original.as_bytes() == data.as_bytes());
                let (original, _) = original.unwrap_or_else(|| panic!("`{name}` has changed"));
                // No checksum covers a safetensors or burnpack header, so a name can change. Its tensor then has none.
                assert!(*original == name || salvaged.verification.unchecked.contains(&name), "{name}");
            }
        });
    }
}

#[test]
fn salvage_yields_every_tensor_before_a_cut() {
    /// A zip member is whole once the descriptor after it is, which has its size and checksum.
    const DESCRIPTOR: usize = 24;
    let unchecked = ["torch_legacy/state_dict.pth", "safetensors/state_dict.safetensors"].map(Mapped::fixture);
    for mapped in Mapped::with_checksums().into_iter().chain(unchecked) {
        mapped.sweep(Damage::cuts, |mapped, _, cut| {
            let (salvaged, mut expected) = (salvage(&cut), mapped.tensors.clone());
            expected.retain(|name, _| {
                let trailer = if cut.starts_with(b"PK") && !salvaged.contains_key(name) { DESCRIPTOR } else { 0 };
                mapped.places[name].end + trailer <= cut.len()
            });
            assert_eq!(salvaged, expected);
        });
    }
}

#[test]
fn salvage_changes_no_tensor_of_a_cut_file_in_any_format() {
    for name in FILES {
        let file = fs::read(fixture(name)).unwrap();
        let whole = options().open_bytes(file.clone()).unwrap().read_all().unwrap();
        sweep(name, &file, Damage::cuts(&file), move |_, cut| {
            for (name, data) in salvage(&cut) {
                assert_eq!(Some(&data), whole.get(&name), "{name}");
            }
        });
    }
}
