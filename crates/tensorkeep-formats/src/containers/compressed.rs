//! A checkpoint that was compressed whole. It can't be read by offset, and so is unpacked to a temporary file.

use std::{
    fs::File,
    io::{self, BufRead, Read, Write},
};

use flate2::bufread::{GzDecoder, ZlibDecoder};
use tensorkeep_core::{
    base::{Error, ErrorKind, Result, malformed},
    io::{Cursor, FileSource, Window},
};

use crate::{Opening, signatures::Compression};

/// The file has no name, so it is gone once the last tensor that views it is.
pub(crate) fn unpack(compression: Compression, packed: &Window, opening: &Opening) -> Result<Window> {
    packed.will_read(0, packed.len());
    let (mut input, mut file) = (Cursor::new(packed.clone()), tempfile::tempfile()?);
    let mut block = vec![0; 256 << 10];
    // A file can be several streams, end to end.
    while skip_padding(&mut input)? {
        unpack_stream(compression, &mut input, &mut file, &mut block, opening)?;
    }
    Ok(Window::new(FileSource::held(file, packed.name().unwrap_or("compressed content").into())?))
}

fn unpack_stream(
    compression: Compression,
    input: &mut Cursor,
    file: &mut File,
    block: &mut [u8],
    opening: &Opening,
) -> Result<()> {
    let mut decoder = decoder(compression, input, opening)?;
    while let len @ 1.. = decoder.read(block).map_err(|error| translate(compression, error, opening))? {
        opening.decompressed.spend(len as u64)?;
        file.write_all(&block[..len])?;
    }
    Ok(())
}

#[cfg_attr(not(feature = "compression"), expect(unused_variables))]
fn decoder<'a>(compression: Compression, input: &'a mut Cursor, opening: &Opening) -> Result<Box<dyn Read + 'a>> {
    // An LZMA stream says how large a dictionary it needs, up to 4 GiB.
    let dictionary_kib = u32::try_from(opening.index.remaining() >> 10).unwrap_or(u32::MAX);
    Ok(match compression {
        Compression::Gzip => Box::new(GzDecoder::new(input)),
        Compression::Zlib => Box::new(ZlibDecoder::new(input)),
        #[cfg(feature = "compression")]
        Compression::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(input)),
        #[cfg(feature = "compression")]
        Compression::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, dictionary_kib)),
        #[cfg(feature = "compression")]
        Compression::Lzma => {
            let decoder = lzma_rust2::LzmaReader::new_mem_limit(input, dictionary_kib, None);
            Box::new(decoder.map_err(|error| translate(compression, error, opening))?)
        }
        #[cfg(feature = "compression")]
        Compression::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        #[cfg(not(feature = "compression"))]
        _ => return Err(crate::entry::left_out(compression.name())),
    })
}

/// Steps over the zeros that may follow a stream, as `gzip` does. Returns whether anything else follows.
fn skip_padding(input: &mut Cursor) -> Result<bool> {
    while let zeros @ 1.. = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
        input.consume(zeros);
    }
    Ok(input.remaining() > 0)
}

/// An error of the packed bytes' own source is passed on, and any other is the stream's fault.
fn translate(compression: Compression, error: io::Error, opening: &Opening) -> Error {
    error.downcast::<Error>().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => ErrorKind::Truncated { missing: None }.into(),
        io::ErrorKind::OutOfMemory => opening.index.exceeded(),
        _ => malformed!("bad {} data: {cause}", compression.name()),
    })
}
