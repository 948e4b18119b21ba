//! Writing PyTorch's zip container: one flat dict of tensors, in the opcodes that `weights_only=True` accepts.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Result, Warning},
    tensor::Tensor,
};

use super::{
    archive::CARRIED_MEMBER,
    dtypes,
    pickler::{Pickler, Placing},
};
use crate::{
    Contents, Format, Output, check_dtypes,
    common::carried::{self, Native},
    containers::zip::{TensorMember, ZipWriter},
    contents::dedupe,
};

pub(super) const ROOT: &str = "archive/";
/// What PyTorch wants beside the pickle and the storages.
pub(super) const RECORDS: [(&str, &str); 2] = [("byteorder", "little"), ("version", "3\n")];

pub(crate) fn write_zip(checkpoint: &Contents, output: &mut Output<'_>) -> Result<()> {
    check_dtypes(checkpoint, Format::PyTorchZip, |dtype| dtypes::names(dtype).map(drop).ok_or(None))?;
    let metadata = carried::pack(checkpoint, Native::default(), &mut output.written.warnings)?.with_crcs([])?;
    if !checkpoint.values.is_empty() {
        output.written.warnings.push(Warning::ValuesHiddenFromPyTorch);
    }
    let stored = dedupe(checkpoint)?;
    let mut keys: HashMap<&str, usize> = stored.tensors().iter().map(Tensor::name).zip(0..).collect();
    for (alias, original) in &stored.aliases {
        keys.insert(alias, keys[&**original]);
    }

    let mut pickler = Pickler::with_memo();
    pickler.ops(b"\x80\x02}(");
    for tensor in checkpoint.tensors() {
        pickler.text(tensor.name())?;
        let key = keys[tensor.name()].to_string();
        pickler.tensor(tensor, Placing { key: &key, device: "cpu", requires_grad: false, is_legacy: false })?;
    }
    pickler.ops(b"u.");

    let mut zip = ZipWriter::default();
    let carried = carried::to_json(&metadata)?;
    zip.add_bytes(output, &format!("{ROOT}data.pkl"), &pickler.bytes)?;
    for (name, record) in RECORDS.into_iter().chain([(CARRIED_MEMBER, &*carried)]) {
        zip.add_bytes(output, &format!("{ROOT}{name}"), record.as_bytes())?;
    }
    let member = |(key, tensor)| TensorMember { name: format!("{ROOT}data/{key}"), prefix: Vec::new(), tensor };
    zip.add_tensors(output, &stored.tensors().iter().enumerate().map(member).collect::<Vec<_>>())?;
    zip.finish(output)
}
