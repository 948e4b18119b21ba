//! From a header to tensors that lie inside the file.

use tensorkeep_core::{
    base::{Convention, Result, malformed},
    io::Window,
};

use super::{
    header::{Entry, Header},
    types::TensorType,
};
use crate::{
    Contents, Format, Opening, Value,
    common::ranges::{check_disjoint, tensor_at, unknown_at},
};

const ALIGNMENT_KEY: &str = "general.alignment";
const DEFAULT_ALIGNMENT: u64 = 32;

pub(crate) fn read(file: &Window, opening: &Opening) -> Result<Contents> {
    let Header { metadata, entries, len } = Header::read(file, &opening.limits)?;
    let data_start = len.next_multiple_of(alignment(&metadata)?);
    let entries = measure_unknown_types(entries, file.len().saturating_sub(data_start));
    let data = match entries.iter().map(|entry| entry.range.1).max() {
        // A file that holds only a vocabulary may end without padding.
        None | Some(0) => file.slice(0, 0)?,
        Some(data_len) => {
            file.require(data_start.saturating_add(data_len))?;
            file.slice(data_start, data_len)?
        }
    };

    let mut checkpoint = Contents::new();
    for Entry { name, kind, shape, range } in &entries {
        let tensor = match kind {
            TensorType::Plain(dtype) => tensor_at(&data, *range, *dtype, shape),
            TensorType::Blocks(blocks) => blocks.tensor(&data, *range, shape),
            TensorType::Unknown(number) => unknown_at(&data, *range, &format!("unknown GGUF type {number}"), shape),
        };
        opening.add(&mut checkpoint, tensor.map_err(|error| error.at_tensor(name))?.named(name.as_str()))?;
    }
    check_disjoint(entries.iter().map(|entry| (entry.range, entry.name.as_str())))?;

    checkpoint.values = Value::Map(metadata);
    checkpoint.convention = Some(Convention::PyTorch);
    checkpoint.set_format(Format::Gguf);
    Ok(checkpoint)
}

/// The header gives no sizes, so a tensor of an unknown type gets all the bytes up to the next tensor.
fn measure_unknown_types(mut entries: Vec<Entry>, data_len: u64) -> Vec<Entry> {
    let mut starts: Vec<u64> = entries.iter().map(|entry| entry.range.0).collect();
    starts.sort_unstable();
    for Entry { kind, shape, range: (start, end), .. } in &mut entries {
        if matches!(kind, TensorType::Unknown(_)) && !shape.contains(&0) {
            let next_start = starts.get(starts.partition_point(|other| other <= start));
            *end = next_start.copied().unwrap_or(data_len).max(start.saturating_add(1));
        }
    }
    entries
}

fn alignment(metadata: &[(String, Value)]) -> Result<u64> {
    match metadata.iter().find(|(key, _)| key == ALIGNMENT_KEY) {
        None => Some(DEFAULT_ALIGNMENT),
        Some(&(_, Value::Int(bytes))) => u32::try_from(bytes).ok().filter(|bytes| *bytes > 0).map(u64::from),
        Some(_) => None,
    }
    .ok_or_else(|| malformed!("its `{ALIGNMENT_KEY}` is not a positive 32-bit integer"))
}
