//! A GGUF that is ready to be written: its header, and its tensors as the bytes that they will be.

use tensorkeep_core::{
    base::{Result, Warning, unsupported},
    tensor::Tensor,
};
use tensorkeep_formats::Output;
use tensorkeep_quantize::{ErrorMeter, quantize};

use crate::{
    finite::finite,
    metadata::Item,
    model::GgufModel,
    quantization::{self, Quantization, TensorType},
};

const VERSION: u32 = 3;
const ALIGNMENT: u64 = 32;
/// That of the layouts of ggml's blocks.
const QUANTIZATION_VERSION: u32 = 2;
const LONGEST_NAME: usize = 63;
const MOST_AXES: usize = 4;

/// One tensor of a GGUF that was saved.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GgufTensor {
    /// Its name in the file.
    pub name: String,
    /// Its type as ggml spells it, such as `Q4_K` or `F32`.
    pub stored_as: String,
    /// Its size in the file.
    pub bytes: u64,
    /// `‖decoded − original‖ / ‖original‖`, if it was quantized. A dry run doesn't measure it.
    pub error: Option<f32>,
}

pub struct GgufFile {
    header: Vec<u8>,
    tensors: Vec<Stored>,
    pub warnings: Vec<Warning>,
}

struct Stored {
    kind: TensorType,
    bytes: Tensor,
    meter: Option<ErrorMeter>,
}

impl GgufFile {
    /// Without a `quantization`, it has floats that lose nothing.
    pub fn new(model: GgufModel, quantization: Option<Quantization>) -> Result<Self> {
        let GgufModel { mut metadata, tensors, traits, warnings } = model;
        let quantization = quantization.unwrap_or_else(|| Quantization::keeping(&tensors));
        metadata.put("general.file_type", quantization as u32);
        metadata.put("general.quantization_version", QUANTIZATION_VERSION);

        let mut header = b"GGUF".to_vec();
        VERSION.append_to(&mut header);
        (tensors.len() as u64).append_to(&mut header);
        metadata.count.append_to(&mut header);
        header.extend_from_slice(&metadata.bytes);

        let (mut all, mut offset) = (Vec::new(), 0u64);
        for (tensor, kind) in tensors.iter().zip(quantization::choose(quantization, &tensors, traits)) {
            if tensor.name().len() > LONGEST_NAME || tensor.shape().len() > MOST_AXES {
                let refusal = unsupported!("GGUF allows names of {LONGEST_NAME} bytes, and {MOST_AXES} axes");
                return Err(refusal.at_tensor(tensor.name()));
            }
            tensor.name().append_to(&mut header);
            (tensor.shape().len() as u32).append_to(&mut header);
            tensor.shape().iter().rev().for_each(|&len| (len as u64).append_to(&mut header));
            kind.number().append_to(&mut header);
            offset.append_to(&mut header);

            let stored = Stored::new(tensor, kind)?;
            offset = offset.saturating_add(stored.bytes.byte_len().next_multiple_of(ALIGNMENT));
            all.push(stored);
        }
        Ok(Self { header, tensors: all, warnings })
    }

    /// The size of its tensors.
    pub fn data_len(&self) -> u64 {
        self.tensors.iter().map(|stored| stored.bytes.byte_len()).fold(0, u64::saturating_add)
    }

    pub fn write(&self, output: &mut Output<'_>) -> Result<()> {
        let tensors: Vec<&Tensor> = self.tensors.iter().map(|stored| &stored.bytes).collect();
        output.write_padded(&self.header, &tensors, ALIGNMENT)
    }

    /// Each tensor, with its error once the file has been written.
    pub fn report(&self) -> Vec<GgufTensor> {
        let entry = |stored: &Stored| GgufTensor {
            name: stored.bytes.name().into(),
            stored_as: stored.kind.to_string(),
            bytes: stored.bytes.byte_len(),
            error: stored.meter.as_ref().and_then(ErrorMeter::relative_error),
        };
        self.tensors.iter().map(entry).collect()
    }
}

impl Stored {
    fn new(tensor: &Tensor, kind: TensorType) -> Result<Self> {
        tensor.check_readable()?;
        let blocks = match kind {
            TensorType::Float(dtype) => return Ok(Self { kind, bytes: finite(tensor, dtype)?, meter: None }),
            TensorType::Blocks(blocks) => blocks,
        };
        // Encoding the values of such blocks again would only add to their error.
        if let Some(encoding) = tensor.untouched_encoding().filter(|encoding| encoding.name() == blocks.to_string())
            && let [same_blocks] = encoding.parts()
        {
            return Ok(Self { kind, bytes: same_blocks.clone().named(tensor.name()), meter: None });
        }
        let quantized = quantize(tensor, blocks)?;
        Ok(Self { kind, bytes: quantized.blocks, meter: Some(quantized.error) })
    }
}
