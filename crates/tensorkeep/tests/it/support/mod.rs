//! What the tests share.

pub(crate) mod computed;
pub(crate) mod fixtures;
pub(crate) mod folder;
pub(crate) mod layouts;
pub(crate) mod models;
pub(crate) mod torch;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use tensorkeep::{
    Allow, Checkpoint, Error, ErrorKind, Format, OpenOptions, Result, SaveOptions, Source, TensorData, Warning,
};

pub(crate) const WRITABLE: [Format; 2] = [Format::Safetensors, Format::Burnpack];

pub(crate) fn floats(values: &[f32]) -> TensorData {
    TensorData::from_vec(values.to_vec(), [values.len()]).unwrap()
}

pub(crate) fn round_trip(checkpoint: &Checkpoint, format: Format) -> Checkpoint {
    Checkpoint::from_bytes(all_allowed(checkpoint).to_bytes(format).unwrap()).unwrap()
}

/// The same with the values that were read from a file, too.
pub(crate) fn round_trip_with_values(checkpoint: &Checkpoint, format: Format) -> Checkpoint {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    SaveOptions::new().format(format).values(true).save(&all_allowed(checkpoint), &path).unwrap();
    Checkpoint::from_bytes(std::fs::read(path).unwrap()).unwrap()
}

/// For a test of what is written, and not of what is refused.
pub(crate) fn all_allowed(checkpoint: &Checkpoint) -> Checkpoint {
    Allow::ALL.iter().copied().fold(checkpoint.clone(), Checkpoint::allow)
}

/// A safetensors file with any header.
pub(crate) fn safetensors_file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

/// A .npy file of version 2 with any header.
pub(crate) fn npy_file(dict: &str, data: &[u8]) -> Vec<u8> {
    [&b"\x93NUMPY\x02\x00"[..], &(dict.len() as u32).to_le_bytes(), dict.as_bytes(), data].concat()
}

#[track_caller]
pub(crate) fn assert_says<T>(result: Result<T>, words: &str) {
    let message = result.err().unwrap_or_else(|| panic!("no error that says {words:?}")).to_string();
    assert!(message.contains(words), "{message:?} doesn't say {words:?}");
}

/// The warning for which a save or a load was refused.
#[track_caller]
pub(crate) fn refusal<T>(result: Result<T>) -> Warning {
    match result.map(drop).expect_err("it was not refused").kind() {
        ErrorKind::Refused(warning) => warning.clone(),
        other => panic!("it failed for another reason: {other}"),
    }
}

/// Counts the bytes that a checkpoint reads, and can make its reads fail.
#[derive(Default)]
pub(crate) struct Probe {
    read: AtomicUsize,
    unplugged: AtomicBool,
}

impl Probe {
    pub(crate) fn open(bytes: Vec<u8>) -> (Checkpoint, Arc<Self>) {
        let probe = Arc::<Self>::default();
        (OpenOptions::new().open_source(Probed(bytes, probe.clone())).unwrap(), probe)
    }

    /// The bytes read since the last call.
    pub(crate) fn take_count(&self) -> usize {
        self.read.swap(0, Relaxed)
    }

    pub(crate) fn unplug(&self) {
        self.unplugged.store(true, Relaxed);
    }
}

struct Probed(Vec<u8>, Arc<Probe>);

impl Source for Probed {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        if self.1.unplugged.load(Relaxed) {
            return Err(Error::custom("unplugged"));
        }
        self.1.read.fetch_add(buffer.len(), Relaxed);
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}
