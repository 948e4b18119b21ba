//! Writes a state dict as `torch.save` does.
//!
//! Python's pickler remembers every object, which tensorkeep's own writer has no need to. That is much of what a reader
//! of many tensors pays for.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use tensorkeep::DType;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::input;

/// Python fills a dict this many entries at a time.
const BATCH: usize = 1000;

/// `count` matrices of 4 by 4, named as a list of linear layers.
pub(crate) fn small_layers(path: &Path, count: usize) -> Result<()> {
    let unfinished = path.with_extension("part");
    let mut zip = ZipWriter::new_stream(BufWriter::new(File::create(&unfinished)?));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).with_alignment(64);
    let mut add = |name: &str, bytes: &[u8]| -> Result<()> {
        zip.start_file(format!("model/{name}"), options)?;
        Ok(zip.write_all(bytes)?)
    };
    add("data.pkl", &pickle(count))?;
    add("byteorder", b"little")?;
    let matrix = input::random([4, 4], DType::F32)?;
    for layer in 0..count {
        add(&format!("data/{layer}"), matrix.as_bytes())?;
    }
    add("version", b"3\n")?;
    zip.finish()?.flush()?;
    Ok(std::fs::rename(unfinished, path)?)
}

fn pickle(count: usize) -> Vec<u8> {
    let mut pickler = Pickler::default();
    pickler.ops(b"\x80\x02").shared(ORDERED_DICT).made(b")R");
    for first in (0..count).step_by(BATCH) {
        pickler.ops(b"(");
        for layer in first..count.min(first + BATCH) {
            pickler.text(&format!("layers.{layer}.weight")).tensor(layer);
        }
        pickler.ops(b"u");
    }
    pickler.ops(b".");
    pickler.bytes
}

const ORDERED_DICT: &[u8] = b"ccollections\nOrderedDict\n";

#[derive(Default)]
struct Pickler {
    bytes: Vec<u8>,
    remembered: u32,
    /// The objects that every tensor refers to, and their places in the memo.
    shared: Vec<(&'static [u8], u8)>,
}

impl Pickler {
    fn tensor(&mut self, storage: usize) {
        self.shared(b"ctorch._utils\n_rebuild_tensor_v2\n").ops(b"((");
        self.shared(b"X\x07\0\0\0storage").shared(b"ctorch\nFloatStorage\n").text(&storage.to_string());
        self.shared(b"X\x03\0\0\0cpu").made(b"K\x10t").ops(b"Q");
        // The offset, the shape, the strides, `requires_grad` and the hooks.
        self.ops(b"K\0").made(b"K\x04K\x04\x86").made(b"K\x04K\x01\x86").ops(b"\x89").shared(ORDERED_DICT).made(b")R");
        self.made(b"t").made(b"R");
    }

    fn ops(&mut self, opcodes: &[u8]) -> &mut Self {
        self.bytes.extend(opcodes);
        self
    }

    /// Opcodes that finish a new object, which goes into the memo.
    fn made(&mut self, opcodes: &[u8]) -> &mut Self {
        let place = self.remembered;
        self.remembered += 1;
        match u8::try_from(place) {
            Ok(place) => self.ops(opcodes).ops(&[b'q', place]),
            Err(_) => self.ops(opcodes).ops(b"r").ops(&place.to_le_bytes()),
        }
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.ops(b"X").ops(&(text.len() as u32).to_le_bytes()).made(text.as_bytes())
    }

    fn shared(&mut self, opcodes: &'static [u8]) -> &mut Self {
        if let Some(&(_, place)) = self.shared.iter().find(|(known, _)| *known == opcodes) {
            return self.ops(&[b'h', place]);
        }
        self.shared.push((opcodes, self.remembered as u8));
        self.made(opcodes)
    }
}
