//! The baselines: moving bytes without understanding them.

use std::fs::{self, File};
use std::io::{self, Read};

use memmap2::MmapMut;
use rayon::prelude::*;

use super::Contender;
use crate::clock::timed;

const CHUNK: usize = 4 << 20;

/// Positional reads on every core into huge pages, with no parsing and no checksum.
pub(crate) const READ: Contender = Contender::new("baseline: plain read", |input| {
    let (_, sample) = timed(|| {
        let file = File::open(input)?;
        let mut memory = MmapMut::map_anon(file.metadata()?.len().try_into()?)?;
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::HugePage)?;
        let chunks = memory.par_chunks_mut(CHUNK).enumerate();
        chunks.try_for_each(|(index, chunk)| read_at(&file, chunk, (index * CHUNK) as u64))?;
        Ok(memory)
    })?;
    Ok(sample)
});

#[cfg(unix)]
fn read_at(file: &File, chunk: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, chunk, offset)
}

/// Windows fills the whole buffer unless the file ends first.
#[cfg(windows)]
fn read_at(file: &File, chunk: &mut [u8], offset: u64) -> io::Result<()> {
    let len = std::os::windows::fs::FileExt::seek_read(file, chunk, offset)?;
    if len < chunk.len() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

/// What `dd bs=4M of=/dev/null` does.
pub(crate) const DD: Contender = Contender::new("baseline: sequential read", |input| {
    let ((), sample) = timed(|| {
        let (mut file, mut chunk) = (File::open(input)?, vec![0; CHUNK]);
        while file.read(&mut chunk)? > 0 {}
        Ok(())
    })?;
    Ok(sample)
});

/// What `cp` and then `sync` do, but in this process, so that its memory is measured like the others'.
pub(crate) const COPY: Contender = Contender::new("baseline: copy and sync", |input| {
    let output = input.with_file_name("output");
    let ((), sample) = timed(|| {
        fs::copy(input, &output)?;
        Ok(File::open(&output)?.sync_all()?)
    })?;
    fs::remove_file(output)?;
    Ok(sample)
})
.slow();
