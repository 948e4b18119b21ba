//! Burn's burnpack: a fixed header, a CBOR index, then the tensors' bytes, each at a multiple of 256.

use alloc::{collections::BTreeMap, string::String, vec::Vec};
use core::cmp::Ordering;

use ciborium::Value as Cbor;
use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{Convention, DType, ParamId, Result, invalid, malformed, unsupported},
    io::Window,
    tensor::Tensor,
};

use super::params;
use crate::{
    Contents, Format, Opening, Output, Value, check_dtypes,
    common::{
        carried::{self, Native},
        cost,
        ordered::Ordered,
        ranges::check_disjoint,
    },
};

const MAGIC: [u8; 4] = *b"NRUB";
const VERSION: u16 = 1;
const HEADER_LEN: u64 = 10;
const ALIGNMENT: u64 = 256;

/// The most that Burn's reader accepts.
const INDEX_LIMIT: usize = 100 << 20;
const TENSOR_COUNT_LIMIT: usize = 100_000;
const TENSOR_LIMIT: u64 = 10 << 30;
const FILE_LIMIT: u64 = 100 << 30;

#[derive(Serialize, Deserialize)]
struct Index {
    tensors: Ordered<Entry>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Ordered::is_empty")]
    scalars: Ordered<Scalar>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    dtype: Cbor,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
    #[serde(default, skip_serializing_if = "Option::is_none")]
    param_id: Option<u64>,
}

#[derive(Serialize, Deserialize)]
enum Scalar {
    Int(i64),
    UInt(u64),
    Float(f64),
    Bool(bool),
}

pub(crate) fn read(file: &Window, opening: &Opening) -> Result<Contents> {
    let version = u16::from_le_bytes(file.array(4)?);
    if version != VERSION {
        return Err(unsupported!("this is version {version} of burnpack, and only version {VERSION} is known"));
    }
    let index_len = u64::from(u32::from_le_bytes(file.array(6)?));
    let index = opening.read_index(&file.slice(HEADER_LEN, index_len)?)?;
    opening.index.spend(cost::cbor(&index))?;
    // Far below the stack's depth, and far above any real index.
    let mut index: Index = ciborium::de::from_reader_with_recursion_limit(&index[..], 32)
        .map_err(|error| malformed!("its burnpack index can't be read: {error}"))?;

    // The index is sorted by name, and the data is in the module's order.
    index.tensors.0.sort_by_key(|(_, entry)| entry.data_offsets);
    let data = data_section(file, HEADER_LEN + index_len, &index, opening)?;
    let mut checkpoint = Contents::new();
    for (name, entry) in &index.tensors.0 {
        let tensor = opening
            .tolerate(params::tensor(&data, entry.data_offsets, &entry.dtype, &entry.shape))
            .map_err(|error| error.at_tensor(name))?;
        opening
            .add(&mut checkpoint, Tensor { id: entry.param_id.map(ParamId::from), ..tensor.named(name.as_str()) })?;
    }
    check_disjoint(index.tensors.0.iter().map(|(name, entry)| (entry.data_offsets, name.as_str())))?;

    checkpoint.set_format(Format::Burnpack);
    if !carried::unpack(&mut checkpoint, index.metadata, opening)? {
        checkpoint.convention = Some(Convention::Burn);
        params::tie_by_id(&mut checkpoint);
    }
    if checkpoint.values.is_empty() && !index.scalars.is_empty() {
        checkpoint.values = Value::Map(index.scalars.0.into_iter().map(|(key, scalar)| (key, scalar.into())).collect());
    }
    Ok(checkpoint)
}

fn data_section(file: &Window, index_end: u64, index: &Index, opening: &Opening) -> Result<Window> {
    let offsets = || index.tensors.0.iter().map(|(_, entry)| entry.data_offsets);
    let len = offsets().map(|(_, end)| end).max().unwrap_or(0);
    // Burn 0.19 wrote no padding, under the same version number. A later file that is cut short by exactly its
    // first padding has the same length, and gives itself away by its gaps or by what 0.19 never wrote.
    let padding =
        file.slice(index_end, (index_end.next_multiple_of(ALIGNMENT) - index_end).min(file.len() - index_end))?;
    let could_be_old = offsets().try_fold(0, |next, (start, end)| (start == next).then_some(end)).is_some()
        && index.scalars.is_empty()
        && !carried::is_in(&index.metadata);
    let unpadded = could_be_old
        && match (file.len() - index_end).cmp(&len) {
            Ordering::Equal => true,
            Ordering::Less => {
                offsets().any(|(start, _)| start % ALIGNMENT != 0) || padding.to_vec()?.iter().any(|&byte| byte != 0)
            }
            Ordering::Greater => false,
        };
    let start = if unpadded || len == 0 { index_end } else { index_end.next_multiple_of(ALIGNMENT) };
    opening.reach(file, start.saturating_add(len))?.slice(start, len)
}

pub(crate) fn write(checkpoint: &Contents, output: &mut Output<'_>) -> Result<()> {
    check_dtypes(checkpoint, Format::Burnpack, |dtype| match dtype {
        _ if dtype.is_packed() || dtype.is_complex() => Err(None),
        _ if dtype.is_float() && dtype.bits() == 8 => Err(Some(DType::BF16)),
        _ => Ok(()),
    })?;
    let entries = match &checkpoint.values {
        Value::Map(entries) => &entries[..],
        _ => &[],
    };
    let scalars: Vec<_> = entries.iter().filter_map(|(key, value)| Some((key.clone(), Scalar::of(value)?))).collect();
    let native = Native { ids: true, values: !scalars.is_empty() && scalars.len() == entries.len() };
    let mut packed = carried::pack(checkpoint, native, &mut output.written.warnings)?;

    let (dtypes, payloads): (Vec<_>, Vec<_>) =
        checkpoint.tensors().iter().map(params::stored_form).collect::<Result<_>>()?;
    let mut end = 0u64;
    let tensors = checkpoint.tensors().iter().zip(dtypes).zip(&payloads).map(|((tensor, dtype), payload)| {
        let start = end.next_multiple_of(ALIGNMENT);
        end = start + payload.byte_len();
        let (shape, param_id) = (tensor.shape.to_vec(), tensor.id.map(u64::from));
        (tensor.name().into(), Entry { dtype, shape, data_offsets: (start, end), param_id })
    });
    let mut index = Index { tensors: Ordered(tensors.collect()), metadata: BTreeMap::new(), scalars: Ordered(scalars) };
    output.write_indexed(&payloads.iter().collect::<Vec<_>>(), ALIGNMENT, |crcs| {
        index.metadata = packed.with_crcs(checkpoint.tensors().iter().map(Tensor::name).zip(crcs.iter().copied()))?;
        let mut encoded = Vec::new();
        ciborium::into_writer(&index, &mut encoded).map_err(|error| invalid!("{error}"))?;
        check_burn_limits(&payloads, encoded.len(), end)?;
        let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &(encoded.len() as u32).to_le_bytes(), &encoded].concat();
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT as usize), 0);
        Ok(bytes)
    })
}

fn check_burn_limits(payloads: &[Tensor], index_len: usize, data_len: u64) -> Result<()> {
    let refusal = |what| unsupported!("Burn can't open a burnpack with {what}; save it as safetensors");
    match payloads.iter().find(|tensor| tensor.byte_len() > TENSOR_LIMIT) {
        Some(tensor) => Err(refusal("a tensor of over 10 GiB").at_tensor(&tensor.name)),
        None if payloads.len() > TENSOR_COUNT_LIMIT => Err(refusal("over 100,000 tensors")),
        None if index_len > INDEX_LIMIT => Err(refusal("an index of over 100 MiB")),
        None if data_len + index_len as u64 + 2 * ALIGNMENT > FILE_LIMIT => Err(refusal("over 100 GiB")),
        None => Ok(()),
    }
}

impl Scalar {
    fn of(value: &Value) -> Option<Self> {
        match *value {
            Value::Bool(value) => Some(Self::Bool(value)),
            Value::Float(value) => Some(Self::Float(value)),
            Value::Int(value) => value.try_into().map(Self::UInt).or(value.try_into().map(Self::Int)).ok(),
            _ => None,
        }
    }
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Int(value) => Self::Int(value.into()),
            Scalar::UInt(value) => Self::Int(value.into()),
            Scalar::Float(value) => Self::Float(value),
            Scalar::Bool(value) => Self::Bool(value),
        }
    }
}
