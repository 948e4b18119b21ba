//! A checkpoint inside gzip, which can't be read by offset and so is unpacked to a temporary file.

use std::io::{self, BufRead, Read, Write};

use flate2::bufread::GzDecoder;

use crate::{
    base::{Error, ErrorKind, Result, malformed},
    formats::Opening,
    io::{Cursor, FileSource, Window},
};

/// The file has no name, so it is gone once the last tensor that views it is.
pub(crate) fn unpack(packed: &Window, opening: &Opening) -> Result<Window> {
    packed.will_read(0, packed.len());
    let (mut input, mut file) = (Cursor::new(packed.clone()), tempfile::tempfile()?);
    let mut block = vec![0; 256 << 10];
    // A file can be several streams, end to end.
    while skip_padding(&mut input)? {
        let mut decoder = GzDecoder::new(&mut input);
        while let len @ 1.. = decoder.read(&mut block).map_err(damaged)? {
            opening.decompressed.spend(len as u64)?;
            file.write_all(&block[..len])?;
        }
    }
    Ok(Window::new(FileSource::held(file, packed.name().unwrap_or("gzip content").into())?))
}

/// Steps over the zeros that may follow a stream, as `gzip` does. Returns whether anything else follows.
fn skip_padding(input: &mut Cursor) -> Result<bool> {
    while let zeros @ 1.. = input.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
        input.consume(zeros);
    }
    Ok(input.remaining() > 0)
}

fn damaged(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => ErrorKind::Truncated { missing: None }.into(),
        _ => malformed!("bad gzip data: {cause}"),
    })
}
