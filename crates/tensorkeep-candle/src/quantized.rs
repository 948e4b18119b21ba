//! A checkpoint as candle's quantized models want it: a GGUF's index, and a file to read its tensors from.

use std::{
    collections::HashMap,
    io::{self, Read, Seek, SeekFrom},
};

use candle_core::quantized::{
    GgmlDType,
    gguf_file::{self, Content, TensorInfo, VersionedMagic},
};
use tensorkeep::{Checkpoint, DType, Result, Tensor, TensorReader, Value};

const BLOCK_TYPES: [(&str, GgmlDType); 10] = [
    ("Q4_0", GgmlDType::Q4_0),
    ("Q4_1", GgmlDType::Q4_1),
    ("Q5_0", GgmlDType::Q5_0),
    ("Q5_1", GgmlDType::Q5_1),
    ("Q8_0", GgmlDType::Q8_0),
    ("Q2_K", GgmlDType::Q2K),
    ("Q3_K", GgmlDType::Q3K),
    ("Q4_K", GgmlDType::Q4K),
    ("Q5_K", GgmlDType::Q5K),
    ("Q6_K", GgmlDType::Q6K),
];

/// The type that candle will hold a tensor in, and a tensor of those bytes.
pub(crate) fn stored_form(tensor: &Tensor) -> Result<(GgmlDType, Tensor)> {
    if let Some(encoding) = tensor.untouched_encoding()
        && let Some(&(_, kind)) = BLOCK_TYPES.iter().find(|(name, _)| *name == encoding.name())
        && let [blocks] = encoding.parts()
    {
        return Ok((kind, blocks.clone()));
    }
    Ok(match tensor.dtype() {
        DType::F16 => (GgmlDType::F16, tensor.clone()),
        DType::BF16 => (GgmlDType::BF16, tensor.clone()),
        _ => (GgmlDType::F32, tensor.clone().cast(DType::F32)?),
    })
}

pub(crate) fn as_gguf(checkpoint: &Checkpoint) -> Result<(Content, GgufData)> {
    let (mut tensor_infos, mut data) = (HashMap::new(), GgufData::default());
    for tensor in checkpoint.tensors() {
        let (ggml_dtype, stored) = stored_form(tensor)?;
        let info = TensorInfo { ggml_dtype, shape: tensor.shape().into(), offset: data.len };
        tensor_infos.insert(tensor.name().into(), info);
        let start = data.len;
        data.len += stored.byte_len();
        data.tensors.push((start, stored));
    }
    let mut metadata = HashMap::new();
    if let Value::Map(entries) = checkpoint.values() {
        metadata.extend(entries.iter().filter_map(|(key, value)| Some((key.clone(), setting(value)?))));
    }
    Ok((Content { magic: VersionedMagic::GgufV3, metadata, tensor_infos, tensor_data_offset: 0 }, data))
}

/// A value keeps no width, and candle insists on one. So it gets the width that llama.cpp's converter writes.
fn setting(value: &Value) -> Option<gguf_file::Value> {
    use gguf_file::Value::{Array, Bool, F32, F64, I32, I64, String, U32, U64};
    let item = |item: &Value| match *item {
        Value::Int(number) => number.try_into().map(I32).ok().or_else(|| setting(item)),
        _ => setting(item),
    };
    match *value {
        Value::Bool(flag) => Some(Bool(flag)),
        Value::Int(number) => {
            let narrow = number.try_into().map(U32).or(number.try_into().map(I32));
            narrow.or(number.try_into().map(U64)).or(number.try_into().map(I64)).ok()
        }
        Value::Float(number) if f64::from(number as f32) == number => Some(F32(number as f32)),
        Value::Float(number) => Some(F64(number)),
        Value::Text(ref text) => Some(String(text.clone())),
        Value::Bytes(ref bytes) => Some(String(std::string::String::from_utf8_lossy(bytes).into())),
        Value::List(ref items) => items.iter().map(item).collect::<Option<_>>().map(Array),
        _ => None,
    }
}

/// The tensors of [`Weights::gguf`](crate::Weights::gguf), end to end. Each is read when candle asks for it.
#[derive(Debug, Default)]
pub struct GgufData {
    /// Each tensor's offset and bytes.
    tensors: Vec<(u64, Tensor)>,
    len: u64,
    position: u64,
}

impl Read for GgufData {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let place = self.tensors.partition_point(|(offset, tensor)| offset + tensor.byte_len() <= self.position);
        let Some((offset, tensor)) = self.tensors.get(place) else { return Ok(0) };
        let start = self.position - offset;
        let len = (tensor.byte_len() - start).min(buffer.len() as u64);

        let mut reader = TensorReader::new();
        reader
            .read_part_into(tensor, start, &mut buffer[..len as usize])
            .and_then(|()| reader.finish())
            .map_err(io::Error::other)?;
        self.position += len;
        Ok(len as usize)
    }
}

impl Seek for GgufData {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.len.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
