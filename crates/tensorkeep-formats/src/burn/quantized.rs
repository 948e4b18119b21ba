//! Burn's quantized tensors. A payload is the codes, then a grid of scales, then perhaps one scale for those.

use alloc::{boxed::Box, vec, vec::Vec};
use core::{any::Any, ops::Range};

use ciborium::Value as Cbor;
use tensorkeep_core::{
    base::{DType, Result, malformed, memory, shape},
    tensor::{Decoder, Parts, Tensor, kernels},
};

use super::scheme::{Code, Scheme, Store};

/// The number of the only part.
const PAYLOAD: usize = 0;
/// The narrowest codes have two bits.
const MOST_CODES_IN_A_BYTE: u64 = 4;
const E2M1_MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// The `F32` tensor that the bytes in `payload` stand for.
pub(super) fn tensor(payload: Tensor, scheme: &Cbor, shape: &[usize]) -> Result<Tensor> {
    let (count, len) = (shape::byte_len(DType::F32, shape)? as u64 / 4, payload.byte_len());
    let (name, decoder) = match Scheme::parse(scheme, shape) {
        Ok(scheme) => (scheme.name(), Some(Box::new(Layout::fitting(scheme, shape, len)?) as _)),
        Err(name) if count.div_ceil(MOST_CODES_IN_A_BYTE) <= len => (name, None),
        Err(_) => return Err(malformed!("{len} bytes can't hold quantized values of shape {shape:?}")),
    };
    Tensor::encoded(name, vec![payload.named("payload")], decoder, DType::F32, shape.into())
}

/// The scheme and payload of a tensor that is still as Burn quantized it.
pub(super) fn untouched(tensor: &Tensor) -> Option<(&Scheme, &Tensor)> {
    let encoding = tensor.untouched_encoding()?;
    let decoder: &dyn Any = encoding.decoder.as_deref()?;
    Some((&decoder.downcast_ref::<Layout>()?.scheme, encoding.parts().get(PAYLOAD)?))
}

/// Where each element's code and scale lie in a payload.
struct Layout {
    scheme: Scheme,
    code_bits: u64,
    last_axis: Axis,
    /// From the inside out.
    other_axes: Vec<Axis>,
    scales: Range<u64>,
}

struct Axis {
    len: u64,
    /// How many neighbours share a word, and the bits from that word to the next one's.
    codes_per_word: u64,
    word_stride: u64,
    /// How many neighbours share a scale, and the scales from that one to the next one's.
    block_len: u64,
    scale_stride: u64,
}

/// The bit at which an element's code begins, and the number of its scale.
#[derive(Clone, Copy, Default)]
struct Place {
    bit: u64,
    scale: u64,
}

impl Layout {
    fn fitting(scheme: Scheme, shape: &[usize], len: u64) -> Result<Self> {
        let declared = Self::new(scheme, shape)?;
        // `TensorData::quantized` stores a byte for each integer code, whichever store its scheme names.
        let unpacked = Self::new(scheme.unpacked(), shape)?;
        match declared.payload_len() {
            needed if needed == len => Ok(declared),
            _ if unpacked.payload_len() == len && !scheme.value.is_float() => Ok(unpacked),
            needed => Err(malformed!("{} values of shape {shape:?} need {needed} bytes, not {len}", scheme.name())),
        }
    }

    fn new(scheme: Scheme, shape: &[usize]) -> Result<Self> {
        let shape = if shape.is_empty() { &[1] } else { shape };
        let (code_bits, word_bits, packed_axis) = match scheme.store {
            Store::Native => (8, 8, 0),
            Store::PackedNative(axis) => (scheme.value.bits(), 8, axis),
            Store::PackedU32(axis) => (scheme.value.bits(), 32, axis),
        };
        let block = scheme.block_shape(shape);
        if packed_axis >= shape.len() || block.contains(&0) {
            return Err(malformed!("its quantization scheme doesn't fit the shape {shape:?}"));
        }

        let (mut bits, mut scale_count, mut axes) = (word_bits, 1, Vec::new());
        for (axis, (&len, block_len)) in shape.iter().zip(block).rev().enumerate() {
            let (len, block_len) = (len as u64, block_len as u64);
            let codes_per_word = if axis == packed_axis { word_bits / code_bits } else { 1 };
            axes.push(Axis { len, codes_per_word, word_stride: bits, block_len, scale_stride: scale_count });
            bits *= len.div_ceil(codes_per_word);
            scale_count *= len.div_ceil(block_len);
        }
        let scale_count = if scheme.has_blocks() { scale_count } else { 1 };
        let scales = bits / 8..bits / 8 + scale_count * scheme.scale_dtype().width() as u64;
        Ok(Self { scheme, code_bits, last_axis: axes.remove(0), other_axes: axes, scales })
    }

    fn payload_len(&self) -> u64 {
        self.scales.end + self.scheme.outer_scale_dtype().map_or(0, DType::width) as u64
    }

    fn step(&self, from: Place, axis: &Axis, index: u64) -> Place {
        let (word, lane) = (index / axis.codes_per_word, index % axis.codes_per_word);
        Place {
            bit: from.bit + word * axis.word_stride + lane * self.code_bits,
            scale: from.scale + index / axis.block_len * axis.scale_stride,
        }
    }

    /// Cuts `elements` into lines along the last axis: where each whole line starts, and the columns wanted of it.
    fn lines(&self, elements: Range<u64>) -> impl Iterator<Item = (Place, Range<u64>)> {
        let width = self.last_axis.len;
        (elements.start / width..elements.end.div_ceil(width)).map(move |line| {
            let (start, _) = self.other_axes.iter().fold((Place::default(), line), |(place, rest), axis| {
                (self.step(place, axis, rest % axis.len), rest / axis.len)
            });
            (start, elements.start.saturating_sub(line * width)..width.min(elements.end - line * width))
        })
    }

    /// The lowest and the highest bit and scale that `elements` use.
    fn bounds(&self, elements: Range<u64>) -> (Place, Place) {
        let nothing = (Place { bit: u64::MAX, scale: u64::MAX }, Place::default());
        self.lines(elements).fold(nothing, |(low, high), (line, columns)| {
            let [first, last] = [columns.start, columns.end - 1].map(|column| self.step(line, &self.last_axis, column));
            (
                Place { bit: low.bit.min(first.bit), scale: low.scale.min(first.scale) },
                Place { bit: high.bit.max(last.bit), scale: high.scale.max(last.scale) },
            )
        })
    }

    /// The value of the code in the low bits of each byte.
    fn code_values(&self) -> [f32; 256] {
        let bytes: [u8; 256] = core::array::from_fn(|byte| byte as u8);
        let float8 = |dtype| {
            let mut values = [0.0; 256];
            widen(dtype, &bytes, &mut values);
            values
        };
        let spare = 8 - self.code_bits;
        match self.scheme.value {
            Code::E4M3 => float8(DType::F8E4M3),
            Code::E5M2 => float8(DType::F8E5M2),
            Code::E2M1 => {
                bytes.map(|code| E2M1_MAGNITUDES[usize::from(code & 7)] * if code & 8 == 0 { 1.0 } else { -1.0 })
            }
            _ => bytes.map(|code| ((code << spare).cast_signed() >> spare).into()),
        }
    }
}

impl Decoder for Layout {
    fn decode(&self, parts: &mut dyn Parts, first: u64, output: &mut [u8]) -> Result<()> {
        let output = output.as_chunks_mut::<4>().0;
        if output.is_empty() {
            return Ok(());
        }
        let elements = first..first + output.len() as u64;
        let (low, high) = self.bounds(elements.clone());
        let first_byte = low.bit / 8;
        let codes = parts.bytes(PAYLOAD, first_byte, (high.bit / 8 - first_byte + 1) as usize)?;
        let dtype = self.scheme.scale_dtype();
        let first_scale = self.scales.start + low.scale * dtype.width() as u64;
        let mut scales = read_floats(parts, dtype, first_scale, (high.scale - low.scale + 1) as usize)?;
        if let Some(dtype) = self.scheme.outer_scale_dtype() {
            let outer = read_floats(parts, dtype, self.scales.end, 1)?[0];
            scales.iter_mut().for_each(|scale| *scale *= outer);
        }

        let (values, axis, mut slots) = (self.code_values(), &self.last_axis, output.iter_mut());
        let code_stride = axis.word_stride / axis.codes_per_word;
        for (line, mut columns) in self.lines(elements) {
            while !columns.is_empty() {
                let place = self.step(line, axis, columns.start);
                let scale = scales[(place.scale - low.scale) as usize];
                let block_end = columns.end.min((columns.start + 1).next_multiple_of(axis.block_len));
                for (index, slot) in (0..block_end - columns.start).zip(&mut slots) {
                    let bit = place.bit + index * code_stride;
                    let code = codes[(bit / 8 - first_byte) as usize] >> (bit % 8);
                    *slot = (scale * values[usize::from(code)]).to_le_bytes();
                }
                columns.start = block_end;
            }
        }
        Ok(())
    }
}

fn read_floats(parts: &mut dyn Parts, dtype: DType, start: u64, count: usize) -> Result<Vec<f32>> {
    let mut floats = memory::zeroed(count)?;
    widen(dtype, &parts.bytes(PAYLOAD, start, count * dtype.width())?, &mut floats);
    Ok(floats)
}

fn widen(dtype: DType, bytes: &[u8], floats: &mut [f32]) {
    kernels::cast(dtype, DType::F32, bytes, bytemuck::cast_slice_mut(floats));
}
