//! safetensors: the length of a JSON header, the header, then the tensors' bytes with no gaps.

use alloc::{
    collections::BTreeMap,
    string::{String, ToString},
    vec::Vec,
};
use core::cmp::Reverse;

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{Budget, Convention, DType, Remedy, Result, allocation, malformed, unsupported},
    io::Window,
    tensor::Tensor,
};

use crate::{
    Contents, Format, Opening, Output, check_dtypes,
    common::{
        carried::{self, Native},
        cost,
        ordered::{self, Ordered},
        ranges::{check_disjoint, tensor_at, unknown_at},
    },
};

const METADATA: &str = "__metadata__";
/// The largest header that the reference reader accepts.
const HEADER_LIMIT: usize = 100_000_000;
/// Other writers end a header with at most seven blanks, which align the data. So a header that has our checksums and
/// not this was written anew, and a mismatch under it comes from an edit and not from damage.
const PADDING: &[u8] = b"        ";

#[derive(Serialize, Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

/// The header's length, which fits 32 bits, and the start of its JSON. Blanks may come first, however many.
pub(crate) fn is_start(head: &[u8]) -> bool {
    let [_, _, _, _, 0, 0, 0, 0, json @ ..] = head else { return false };
    !json.is_empty() && matches!(json.trim_ascii_start(), [] | [b'{', ..])
}

/// The header's entries, each parsed as it is met and only if the budget has room for it.
#[derive(Default)]
struct Header {
    metadata: Option<BTreeMap<String, String>>,
    entries: Vec<(String, Entry)>,
}

impl Header {
    fn parse(json: &[u8], budget: &Budget) -> Result<Self> {
        let damaged = |error| malformed!("its safetensors header can't be read: {error}");
        let mut header = Self::default();
        let add = |name: String, json: &str| {
            if name == METADATA {
                budget.spend(cost::json(json.as_bytes()))?;
                header.metadata = serde_json::from_str(json).map_err(damaged)?;
                return Ok(());
            }
            // At worst it is all shape, where two bytes make one axis in a list that may be half empty.
            budget.check(json.len() as u64 * size_of::<usize>() as u64)?;
            let entry: Entry = serde_json::from_str(json).map_err(|error| damaged(error).at_tensor(&name))?;
            let lens = [name.len(), entry.dtype.len(), size_of_val(&entry.shape[..])];
            budget.spend(lens.map(|len| allocation(len as u64)).iter().sum::<u64>() + cost::STORAGE)?;
            budget.push(&mut header.entries, (name, entry))
        };
        ordered::for_each_entry(json, add).map_err(damaged)??;
        Ok(header)
    }
}

pub(crate) fn read(file: &Window, opening: &Opening) -> Result<Contents> {
    let header_len = u64::from_le_bytes(file.array(0)?);
    let json = opening.read_index(&file.slice(8, header_len)?)?;
    let Header { metadata, entries } = Header::parse(&json, &opening.index)?;
    let lacks_padding = !json.ends_with(PADDING);
    drop(json);

    let data_len = entries.iter().map(|(_, entry)| entry.data_offsets.1).max().unwrap_or(0);
    let data = opening.reach(file, (8 + header_len).saturating_add(data_len))?.slice(8 + header_len, data_len)?;
    let mut checkpoint = Contents::new();
    for (name, entry) in &entries {
        let tensor = match entry.dtype.parse() {
            Ok(dtype) => tensor_at(&data, entry.data_offsets, dtype, &entry.shape),
            Err(_) => unknown_at(&data, entry.data_offsets, &entry.dtype, &entry.shape),
        };
        opening.add(
            &mut checkpoint,
            opening.tolerate(tensor).map_err(|error| error.at_tensor(name))?.named(name.as_str()),
        )?;
    }
    check_disjoint(entries.iter().map(|(name, entry)| (entry.data_offsets, name.as_str())))?;

    checkpoint.set_format(Format::Safetensors);
    let is_ours = carried::unpack_from_header(&mut checkpoint, metadata.unwrap_or_default(), lacks_padding, opening)?;
    if !is_ours && checkpoint.metadata.get("format").is_some_and(|format| format == "pt") {
        checkpoint.convention = Some(Convention::PyTorch);
    }
    Ok(checkpoint)
}

pub(crate) fn write(checkpoint: &Contents, output: &mut Output<'_>) -> Result<()> {
    check_dtypes(checkpoint, Format::Safetensors, |dtype| match dtype {
        DType::C32 | DType::C128 => Err(Some(DType::C64)),
        _ => Ok(()),
    })?;
    if checkpoint.contains(METADATA) {
        return Err(unsupported!("safetensors reserves this name; rename the tensor").at_tensor(METADATA));
    }
    let mut packed = carried::pack(checkpoint, Native::default(), &mut output.written.warnings)?;
    packed.note_padding();
    match checkpoint.convention {
        // `transformers` looks for it.
        Some(Convention::PyTorch) => drop(packed.metadata.insert("format".into(), "pt".into())),
        Some(_) => {}
        None => packed.add_format(),
    }

    // Gaps aren't allowed, so the widest types go first to keep every tensor aligned.
    let tensors = checkpoint.tensors();
    let mut order: Vec<usize> = (0..tensors.len()).collect();
    order.sort_by_key(|&index| Reverse(tensors[index].dtype.width()));
    let (mut offsets, mut end) = (alloc::vec![(0, 0); tensors.len()], 0);
    for &index in &order {
        offsets[index] = (end, end + tensors[index].byte_len());
        end = offsets[index].1;
    }

    let stored: Vec<_> = order.iter().map(|&index| &tensors[index]).collect();
    output.write_indexed(&stored, 1, |crcs| {
        let metadata = packed.with_crcs(stored.iter().map(|tensor| tensor.name()).zip(crcs.iter().copied()))?;
        let mut header = header(&metadata, tensors, &offsets)?.into_bytes();
        header.extend(PADDING);
        header.resize(header.len().next_multiple_of(8), b' ');
        match header.len() <= HEADER_LIMIT {
            true => Ok([&(header.len() as u64).to_le_bytes(), &header[..]].concat()),
            false => {
                Err(unsupported!("the header would exceed the 100 MB that safetensors allows")
                    .with_remedy(Remedy::Shard))
            }
        }
    })
}

fn header(metadata: &BTreeMap<String, String>, tensors: &[Tensor], offsets: &[(u64, u64)]) -> Result<String> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Field<'a> {
        Metadata(&'a BTreeMap<String, String>),
        Tensor(Entry),
    }
    let entries = tensors.iter().zip(offsets).map(|(tensor, &data_offsets)| {
        let entry = Entry { dtype: tensor.dtype.to_string(), shape: tensor.shape.to_vec(), data_offsets };
        (tensor.name().into(), Field::Tensor(entry))
    });
    carried::to_json(&Ordered([(METADATA.into(), Field::Metadata(metadata))].into_iter().chain(entries).collect()))
}
