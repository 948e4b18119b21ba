//! Writing PyTorch's zip container: one flat dict of tensors, in the opcodes that `weights_only=True` accepts.

use hashbrown::HashMap;

use super::{archive::CARRIED_MEMBER, dtypes};
use crate::{
    base::{DType, Result, shape, unsupported},
    checkpoint::{Checkpoint, dedupe},
    formats::{
        Format, Omission, Output, check_dtypes,
        common::carried::{self, Native},
        containers::zip::{TensorMember, ZipWriter},
    },
    tensor::Tensor,
};

const ROOT: &str = "archive/";

pub(crate) fn write_zip(checkpoint: &Checkpoint, output: &mut Output<'_>) -> Result<()> {
    check_dtypes(checkpoint, Format::PyTorchZip, |dtype| dtypes::names(dtype).map(drop).ok_or(None))?;
    let metadata = carried::pack(checkpoint, Native::default(), &mut output.saved.omitted)?.with_crcs([])?;
    output.saved.omitted.extend((!checkpoint.values.is_empty()).then_some(Omission::ValuesForPyTorch));
    let stored = dedupe(checkpoint)?;
    let mut keys: HashMap<&str, usize> = stored.tensors().iter().map(Tensor::name).zip(0..).collect();
    for (alias, original) in &stored.aliases {
        keys.insert(alias, keys[&**original]);
    }

    let mut pickler = Pickler::default();
    pickler.ops(b"\x80\x02}(");
    for tensor in checkpoint.tensors() {
        pickler.text(tensor.name());
        pickler.tensor(tensor, keys[tensor.name()])?;
    }
    pickler.ops(b"u.");

    let mut zip = ZipWriter::default();
    let records = [
        ("data.pkl", pickler.bytes),
        ("byteorder", b"little".into()),
        ("version", b"3\n".into()),
        (CARRIED_MEMBER, carried::to_json(&metadata)?.into()),
    ];
    records.iter().try_for_each(|(name, bytes)| zip.add_bytes(output, &[ROOT, name].concat(), bytes))?;
    let member = |(key, tensor)| TensorMember { name: format!("{ROOT}data/{key}"), prefix: Vec::new(), tensor };
    zip.add_tensors(output, &stored.tensors().iter().enumerate().map(member).collect::<Vec<_>>())?;
    zip.finish(output)
}

#[derive(Default)]
struct Pickler {
    bytes: Vec<u8>,
    /// The memo slot of each global. There are only a few dozen of them.
    globals: HashMap<String, u8>,
}

impl Pickler {
    fn ops(&mut self, opcodes: &[u8]) {
        self.bytes.extend(opcodes);
    }

    fn text(&mut self, text: &str) {
        self.ops(&[b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat());
    }

    fn int(&mut self, value: u64) {
        match i32::try_from(value) {
            Ok(small @ 0..=255) => self.ops(&[b'K', small as u8]),
            Ok(value) => self.ops(&[&b"J"[..], &value.to_le_bytes()].concat()),
            Err(_) => self.ops(&[&b"\x8a\x08"[..], &value.to_le_bytes()].concat()),
        }
    }

    fn ints(&mut self, values: impl IntoIterator<Item = u64>) {
        self.ops(b"(");
        values.into_iter().for_each(|value| self.int(value));
        self.ops(b"t");
    }

    fn global(&mut self, module: &str, name: &str) {
        let (lines, next) = (format!("c{module}\n{name}\n"), self.globals.len() as u8);
        match *self.globals.entry(lines.clone()).or_insert(next) {
            slot if slot == next => self.ops(&[lines.as_bytes(), &[b'q', slot]].concat()),
            slot => self.ops(&[b'h', slot]),
        }
    }

    /// Types without a storage class of their own go in an untyped storage, with the type as a last argument.
    fn tensor(&mut self, tensor: &Tensor, key: usize) -> Result<()> {
        let (dtype_name, class) = dtypes::names(tensor.dtype).unwrap_or_default();
        let shape = torch_shape(tensor)?;
        self.global("torch._utils", if class.is_some() { "_rebuild_tensor_v2" } else { "_rebuild_tensor_v3" });
        self.ops(b"((");
        self.text("storage");
        match class {
            Some(class) => self.global("torch", &format!("{class}Storage")),
            None => self.global("torch.storage", "UntypedStorage"),
        }
        self.text(&key.to_string());
        self.text("cpu");
        self.int(if class.is_some() { tensor.element_count() as u64 } else { tensor.byte_len() });
        self.ops(b"tQ");
        self.int(0);
        self.ints(shape.iter().map(|&len| len as u64));
        self.ints(shape::row_major(&shape, 1));
        self.ops(b"\x89");
        self.global("collections", "OrderedDict");
        self.ops(b")R");
        if class.is_none() {
            self.global("torch", dtype_name);
        }
        self.ops(b"tR");
        Ok(())
    }
}

/// PyTorch's last axis counts pairs of 4-bit values.
fn torch_shape(tensor: &Tensor) -> Result<Box<[usize]>> {
    let mut shape = tensor.shape.clone();
    match shape.last_mut() {
        _ if tensor.dtype != DType::F4 => {}
        Some(last) if last.is_multiple_of(2) => *last /= 2,
        _ => {
            return Err(
                unsupported!("PyTorch needs the last axis of F4 values to be even; reshape it").at_tensor(&tensor.name)
            );
        }
    }
    Ok(shape)
}
