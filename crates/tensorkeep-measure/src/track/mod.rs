//! One tensor over a series of checkpoints: `follow` measures it, and `jumps` says what stands out.

mod follow;
mod jumps;

use tensorkeep_core::{base::DType, tensor::Tensor};

pub use self::{follow::follow, jumps::judge};

/// What a tensor is for, in the order in which changes are worth hearing of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Purpose {
    /// A parameter or a buffer of the model.
    Weight,
    /// An optimizer's state, such as a moment.
    Optimizer,
    /// A step counter, or the state of a scheduler or a random generator. It is meant to change.
    Counter,
}

/// A tensor in one checkpoint of a series. Norms are Euclidean, and of the finite values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Point {
    /// Its norm.
    pub norm: f64,
    /// The norm of its difference from the checkpoint before, if that has it in the same shape.
    pub change: Option<f64>,
    /// How many values are NaN.
    pub nans: u64,
    /// How many are infinite.
    pub infinities: u64,
}

/// One tensor over a series.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorTrack {
    /// Its name.
    pub name: String,
    /// Its place in the checkpoints' own order of tensors.
    pub place: usize,
    /// Its type where it first appears.
    pub dtype: DType,
    /// Its shape there.
    pub shape: Vec<usize>,
    /// What it is for.
    pub purpose: Purpose,
    /// For an optimizer's state, the name of its parameter, where the file settles it.
    pub parameter: Option<String>,
    /// One for each input. It is `None` where the tensor is absent, or has no real values.
    pub points: Vec<Option<Point>>,
    /// The first input with a NaN in it, or with more infinities than the one before.
    pub not_finite_since: Option<usize>,
    /// The input at which its largest jump began. A jump is a change of at least 4 times its usual size.
    pub jumped_at: Option<usize>,
    /// Its largest change, as a multiple of its usual one.
    pub jump: f64,
}

impl TensorTrack {
    /// Its norm at each input.
    pub fn norms(&self) -> Vec<Option<f64>> {
        (0..self.points.len()).map(|input| self.norm(input)).collect()
    }

    /// Its relative change at each input.
    pub fn relative_changes(&self) -> Vec<Option<f64>> {
        (0..self.points.len()).map(|input| self.relative_change(input)).collect()
    }

    /// How many NaNs it has at each input.
    pub fn nans(&self) -> Vec<Option<u64>> {
        self.points.iter().map(|point| point.map(|point| point.nans)).collect()
    }

    /// How many infinities it has at each input.
    pub fn infinities(&self) -> Vec<Option<u64>> {
        self.points.iter().map(|point| point.map(|point| point.infinities)).collect()
    }

    #[doc(hidden)]
    pub fn new(tensor: &Tensor, place: usize, purpose: Purpose, inputs: usize) -> Self {
        Self {
            name: tensor.name().into(),
            place,
            dtype: tensor.dtype,
            shape: tensor.shape().into(),
            purpose,
            parameter: None,
            points: vec![None; inputs],
            not_finite_since: None,
            jumped_at: None,
            jump: 0.0,
        }
    }

    /// The input at which it first went wrong, by a jump or by values that are not finite.
    pub fn since(&self) -> Option<usize> {
        self.jumped_at.into_iter().chain(self.not_finite_since).min()
    }

    /// The change at an input, as a fraction of the norm at the one before. From all zeros it is infinite.
    pub fn relative_change(&self, input: usize) -> Option<f64> {
        let (change, before) = (self.change(input)?, self.norm(input.checked_sub(1)?)?);
        Some(if change == 0.0 { 0.0 } else { change / before })
    }

    /// The norm at an input.
    pub fn norm(&self, input: usize) -> Option<f64> {
        Some(self.points.get(input)?.as_ref()?.norm)
    }

    fn change(&self, input: usize) -> Option<f64> {
        self.points.get(input)?.as_ref()?.change
    }
}
