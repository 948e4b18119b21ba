//! One recorded tensor, in a bounded size, and how far apart two are.

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{DType, Result},
    tensor::{Tensor, TensorData},
};

/// A tensor of up to this many values is kept whole.
const WHOLE: usize = 1 << 14;
const LARGEST_SAMPLE: usize = 1 << 16;
/// Masks use the lowest number of their type for minus infinity.
const INFINITE: f64 = 1e30;

#[derive(Clone)]
pub(crate) struct Activation {
    /// The type that the model computed it in.
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) count: usize,
    /// `sample` has one value from each run of this many.
    pub(crate) stride: usize,
    pub(crate) sample: Vec<f32>,
    pub(crate) statistics: Statistics,
}

/// Of all the finite values, sampled or not. None depends on their order.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub(crate) min: f64,
    pub(crate) max: f64,
    pub(crate) mean: f64,
    pub(crate) rms: f64,
    /// The squared mean root of the magnitudes that are not zero, which a few huge values hardly move.
    pub(crate) typical: f64,
    pub(crate) not_finite: usize,
}

impl Activation {
    pub(crate) fn sampled(data: &TensorData) -> Result<Self> {
        // Two samples of 8 √n values share 64 positions or more, however the axes of one were moved.
        let count: usize = data.shape().iter().product();
        Self::new(data, count.div_ceil((8 * count.isqrt()).clamp(WHOLE, LARGEST_SAMPLE)).max(1))
    }

    pub(crate) fn whole(data: &TensorData) -> Result<Self> {
        Self::new(data, 1)
    }

    fn new(data: &TensorData, stride: usize) -> Result<Self> {
        let floats = Tensor { allows_lossy_cast: true, ..data.clone().into() }.cast(DType::F32)?.read()?;
        let values = floats.as_slice::<f32>()?;
        let count = values.len();
        Ok(Self {
            dtype: data.dtype(),
            shape: data.shape().to_vec(),
            count,
            stride,
            sample: (0..count.div_ceil(stride)).map(|run| values[position(run, stride, count)]).collect(),
            statistics: Statistics::of(values),
        })
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.stride == 1
    }

    pub(crate) fn is_constant(&self) -> bool {
        self.count > 1 && self.statistics.min == self.statistics.max
    }

    /// The length of the last axis.
    pub(crate) fn width(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// The row-major position of a value of the sample.
    pub(crate) fn position(&self, index: usize) -> usize {
        position(index, self.stride, self.count)
    }

    /// The value at a row-major position, if the sample has it.
    pub(crate) fn at(&self, position: usize) -> Option<f64> {
        let index = position / self.stride;
        (self.position(index) == position).then(|| self.sample[index].into())
    }
}

/// Which value of a run is kept. A fixed one would fall in the same columns of every row. This is part of the format.
fn position(run: usize, stride: usize, count: usize) -> usize {
    if stride == 1 {
        return run;
    }
    // SplitMix64.
    let mut bits = (run as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    let start = run * stride;
    start + ((bits ^ (bits >> 31)) % stride.min(count - start) as u64) as usize
}

impl Statistics {
    fn of(values: &[f32]) -> Self {
        let (mut min, mut max) = (INFINITE, -INFINITE);
        let (mut sum, mut squares, mut roots) = (0.0, 0.0, 0.0);
        let (mut finite, mut nonzero) = (0, 0);
        for &value in values {
            let value = f64::from(value);
            if is_finite(value) {
                (min, max) = (min.min(value), max.max(value));
                sum += value;
                squares += value * value;
                roots += value.abs().sqrt();
                finite += 1;
                nonzero += usize::from(value != 0.0);
            }
        }
        let count = finite.max(1) as f64;
        Self {
            min,
            max,
            mean: sum / count,
            rms: (squares / count).sqrt(),
            typical: (roots / nonzero.max(1) as f64).powi(2),
            not_finite: values.len() - finite,
        }
    }

    /// At most about the error between two tensors that have these statistics, in whatever order their values are.
    pub(crate) fn distance(&self, other: &Self) -> f64 {
        if self.not_finite != other.not_finite {
            return 1.0;
        }
        squared_error(self.rms, other.rms, 0.0).sqrt()
    }

    /// Whether they could be of the same values in another order.
    pub(crate) fn are_alike(&self, other: &Self, tolerance: f64) -> bool {
        let pairs = [(self.min, other.min), (self.max, other.max), (self.mean, other.mean), (self.rms, other.rms)];
        pairs.iter().all(|&(a, b)| squared_error(a, b, self.typical).sqrt() <= tolerance / 4.0)
    }
}

fn is_finite(value: f64) -> bool {
    value.abs() < INFINITE
}

/// The error of one value is relative to its own size, or to the tensor's `typical` one if that is larger.
///
/// Language models have a few activations that are thousands of times the others. In a plain norm they hide any fault.
pub(crate) fn squared_error(a: f64, b: f64, typical: f64) -> f64 {
    if a == b {
        return 0.0;
    }
    if !is_finite(a) || !is_finite(b) {
        let are_one_infinity = a.min(b) >= INFINITE || a.max(b) <= -INFINITE;
        return if are_one_infinity && !a.is_nan() && !b.is_nan() { 0.0 } else { 1.0 };
    }
    (a - b) * (a - b) / ((a * a).max(b * b) + typical * typical)
}

/// The root mean square of the errors. It is about 1 for values that have nothing to do with each other.
pub(crate) fn error(pairs: impl Iterator<Item = (f64, f64)>, typical: f64) -> f64 {
    let (sum, count) = pairs.fold((0.0, 0.0), |(sum, count), (a, b)| (sum + squared_error(a, b, typical), count + 1.0));
    if count == 0.0 { 1.0 } else { (sum / count).sqrt() }
}
