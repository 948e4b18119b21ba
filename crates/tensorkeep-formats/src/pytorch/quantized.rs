//! PyTorch's affine quantization: `(code - zero point) * scale`, for a whole tensor or for each slice along one axis.

use tensorkeep_core::{
    base::{Axes, DType, Result, malformed},
    tensor::{Decoder, Parts, Tensor, kernels},
};

const CODES: usize = 0;
const SCALES: usize = 1;
const ZERO_POINTS: usize = 2;

/// PyTorch multiplies in a different precision for each scheme, and the last bit shows it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheme {
    Whole,
    Channels { axis: usize },
    FloatChannels { axis: usize },
}

struct Affine {
    scheme: Scheme,
    code_bits: usize,
    /// The type of each part.
    dtypes: [DType; 3],
    channels: u64,
    /// Consecutive elements that share a channel.
    run: u64,
}

/// `parts` are the codes, scales and zero points. Codes of under 8 bits come as flat bytes, lowest bits first.
pub(super) fn tensor(scheme: Scheme, code_bits: usize, shape: Axes<usize>, parts: [Tensor; 3]) -> Result<Tensor> {
    let (kind, channels, run) = match scheme {
        Scheme::Whole => ("tensor", Some(1), u64::MAX),
        Scheme::Channels { axis } | Scheme::FloatChannels { axis } => (
            "channel",
            shape.get(axis).copied(),
            shape.iter().skip(axis.saturating_add(1)).fold(1u64, |run, &len| run.saturating_mul(len as u64)),
        ),
    };
    let dtypes = parts.each_ref().map(Tensor::dtype);
    let is_sound = parts[1..].iter().all(|part| Some(part.element_count()) == channels)
        && dtypes.iter().all(|dtype| !dtype.is_packed() && !dtype.is_complex());
    let channels = channels.filter(|_| is_sound).ok_or_else(|| malformed!("its scales don't fit its shape"))? as u64;

    let sign = if dtypes[CODES] == DType::U8 { "u" } else { "" };
    let name = format!("q{sign}int{code_bits} per {kind}");
    let parts = parts.into_iter().zip(["codes", "scales", "zero_points"]).map(|(part, name)| part.named(name));
    let decoder = Affine { scheme, code_bits, dtypes, channels, run };
    Tensor::encoded(name, parts.collect(), Some(Box::new(decoder)), DType::F32, shape)
}

impl Affine {
    /// `count` values of a part from number `first`. An `f64` holds any of them exactly.
    fn numbers(&self, parts: &mut dyn Parts, part: usize, first: u64, count: usize) -> Result<Vec<f64>> {
        let (dtype, mut numbers) = (self.dtypes[part], vec![0f64; count]);
        let bytes = parts.bytes(part, first * dtype.width() as u64, count * dtype.width())?;
        kernels::cast(dtype, DType::F64, &bytes, bytemuck::cast_slice_mut(&mut numbers));
        Ok(numbers)
    }

    fn codes(&self, parts: &mut dyn Parts, first: u64, count: usize) -> Result<Vec<f64>> {
        let (bits, per_byte) = (self.code_bits, 8 / self.code_bits);
        if per_byte <= 1 {
            return self.numbers(parts, CODES, first, count);
        }
        let skipped = (first % per_byte as u64) as usize;
        let bytes = parts.bytes(CODES, first / per_byte as u64, (skipped + count).div_ceil(per_byte))?;
        let code = |index: usize| (bytes[index / per_byte] >> (index % per_byte * bits)) & ((1 << bits) - 1);
        Ok((skipped..skipped + count).map(code).map(f64::from).collect())
    }
}

impl Decoder for Affine {
    fn decode(&self, parts: &mut dyn Parts, first: u64, output: &mut [u8]) -> Result<()> {
        let values = output.as_chunks_mut::<4>().0;
        let channel = |element: u64| element / self.run % self.channels;
        let runs = (first + values.len() as u64 - 1) / self.run - first / self.run + 1;
        let (lowest, count) =
            if channel(first) + runs <= self.channels { (channel(first), runs) } else { (0, self.channels) };
        let scales = self.numbers(parts, SCALES, lowest, count as usize)?;
        let zeros = self.numbers(parts, ZERO_POINTS, lowest, count as usize)?;

        for ((element, code), value) in (first..).zip(self.codes(parts, first, values.len())?).zip(values) {
            let index = (channel(element) - lowest) as usize;
            let (scale, zero) = (scales[index], zeros[index]);
            *value = f32::to_le_bytes(match self.scheme {
                Scheme::Whole => (code - zero) as f32 * scale as f32,
                Scheme::Channels { .. } => ((code - zero) * scale) as f32,
                Scheme::FloatChannels { .. } => (code as f32 - zero as f32) * scale as f32,
            });
        }
        Ok(())
    }
}
