//! From a header to tensors that lie inside the file.

use super::{
    header::{Entry, Header},
    types::TensorType,
};
use crate::{
    base::{Convention, Result, malformed},
    checkpoint::{Checkpoint, Value},
    formats::{
        Format, Opening,
        common::ranges::{check_disjoint, tensor_at},
    },
    io::Window,
};

const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

pub(crate) fn read(file: &Window, opening: &Opening) -> Result<Checkpoint> {
    let Header { metadata, entries, len } = Header::read(file, &opening.limits)?;
    let data_start = len.next_multiple_of(alignment(&metadata)?);
    let data = match entries.iter().map(|entry| entry.range.1).max() {
        // A file that holds only a vocabulary may end without padding.
        None | Some(0) => file.slice(0, 0)?,
        Some(data_len) => {
            file.require(data_start.saturating_add(data_len))?;
            file.slice(data_start, data_len)?
        }
    };

    let mut checkpoint = Checkpoint::new();
    for Entry { name, kind, shape, range } in &entries {
        let tensor = match kind {
            TensorType::Plain(dtype) => tensor_at(&data, *range, *dtype, shape),
            TensorType::Blocks(blocks) => blocks.tensor(&data, *range, shape),
        };
        opening.add(&mut checkpoint, tensor.map_err(|error| error.at_tensor(name))?.named(name.as_str()))?;
    }
    check_disjoint(entries.iter().map(|entry| (entry.range, entry.name.as_str())))?;

    checkpoint.values = Value::Map(metadata);
    checkpoint.convention = Some(Convention::PyTorch);
    checkpoint.set_format(Format::Gguf);
    Ok(checkpoint)
}

fn alignment(metadata: &[(String, Value)]) -> Result<u64> {
    match metadata.iter().find(|(key, _)| key == ALIGNMENT_KEY) {
        None => Some(DEFAULT_ALIGNMENT),
        Some(&(_, Value::Int(bytes))) => u32::try_from(bytes).ok().filter(|bytes| *bytes > 0).map(u64::from),
        Some(_) => None,
    }
    .ok_or_else(|| malformed!("its `{ALIGNMENT_KEY}` is not a positive 32-bit integer"))
}
