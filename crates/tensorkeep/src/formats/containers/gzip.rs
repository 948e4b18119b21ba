//! A checkpoint inside gzip, which can't be read by offset and so is unpacked to a temporary file.

use std::io::{self, Read, Write};

use flate2::bufread::MultiGzDecoder;

use crate::{
    base::{Error, ErrorKind, Result, budget, malformed},
    formats::Opening,
    io::{Cursor, FileSource, Window},
};

/// The file has no name, so it is gone once the last tensor that views it is.
pub(crate) fn unpack(packed: &Window, opening: &Opening) -> Result<Window> {
    let mut decoder = MultiGzDecoder::new(Cursor::new(packed.clone()));
    let (mut file, mut budget) = (tempfile::tempfile()?, budget!(opening.limits, decompressed_bytes));
    let mut block = vec![0; 256 << 10];
    loop {
        let len = decoder.read(&mut block).map_err(damaged)?;
        if len == 0 {
            return Ok(Window::new(FileSource::held(file, packed.name().unwrap_or("gzip content").into())?));
        }
        budget.spend(len as u64)?;
        file.write_all(&block[..len])?;
    }
}

fn damaged(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => ErrorKind::Truncated { missing: None }.into(),
        _ => malformed!("bad gzip data: {cause}"),
    })
}
