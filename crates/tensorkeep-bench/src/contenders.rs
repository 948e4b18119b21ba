//! The code that is timed.

use std::any::Any;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use memmap2::MmapMut;
use pytorch_reader::PytorchReader;
use rayon::prelude::*;
use tensorkeep::Checkpoint;

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) run: fn(input: &Path, scratch_folder: &Path) -> Result<Output>,
}

pub(crate) struct Output {
    /// Bytes read or written, which shows that no tensor was skipped.
    pub(crate) len: u64,
    /// Freed only after the clock stops.
    _memory: Box<dyn Any>,
}

impl Output {
    fn in_memory(len: usize, memory: impl Any) -> Result<Self> {
        Ok(Self { len: len as u64, _memory: Box::new(memory) })
    }

    fn on_disk(path: &Path) -> Result<Self> {
        Ok(Self { len: fs::metadata(path)?.len(), _memory: Box::new(()) })
    }
}

pub(crate) const READ_ALL: Contender = Contender {
    name: "tensorkeep",
    run: |input, _| {
        let tensors = Checkpoint::open(input)?.read_all()?;
        Output::in_memory(tensors.values().map(|data| data.as_bytes().len()).sum(), tensors)
    },
};

pub(crate) const PYTORCH_READER: Contender = Contender {
    name: "pytorch-reader 0.22",
    run: |input, _| {
        let reader = PytorchReader::new(input)?;
        let tensors = reader.tensors().values().map(|tensor| tensor.read()).collect::<Result<Vec<_>, _>>()?;
        Output::in_memory(tensors.iter().map(Vec::len).sum(), tensors)
    },
};

pub(crate) const CANDLE: Contender = Contender {
    name: "candle 0.11",
    run: |input, _| {
        let tensors = candle_core::pickle::read_all(input)?;
        let len = tensors.iter().map(|(_, tensor)| tensor.elem_count() * tensor.dtype().size_in_bytes()).sum();
        Output::in_memory(len, tensors)
    },
};

/// Positional reads on every core into huge pages, with no parsing and no checksum.
pub(crate) const PLAIN_READ: Contender = Contender {
    name: "limit: plain read",
    run: |input, _| {
        const CHUNK: usize = 4 << 20;
        let file = File::open(input)?;
        let mut memory = MmapMut::map_anon(file.metadata()?.len().try_into()?)?;
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::HugePage)?;
        let chunks = memory.par_chunks_mut(CHUNK).enumerate();
        chunks.try_for_each(|(index, chunk)| file.read_exact_at(chunk, (index * CHUNK) as u64))?;
        Output::in_memory(memory.len(), memory)
    },
};

pub(crate) const TO_SAFETENSORS: Contender =
    Contender { name: "tensorkeep", run: |input, scratch| convert(input, &scratch.join("converted.safetensors")) };

pub(crate) const TO_BURNPACK: Contender =
    Contender { name: "tensorkeep", run: |input, scratch| convert(input, &scratch.join("converted.bpk")) };

fn convert(input: &Path, output: &Path) -> Result<Output> {
    Checkpoint::open(input)?.save(output)?;
    Output::on_disk(output)
}

/// What `cp` and then `sync` do, but in this process, so that its memory is measured like the others'.
pub(crate) const PLAIN_COPY: Contender = Contender {
    name: "limit: copy and sync",
    run: |input, scratch| {
        let output = scratch.join("copy");
        fs::copy(input, &output)?;
        File::open(&output)?.sync_all()?;
        Output::on_disk(&output)
    },
};
