//! A change to one weight.

use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{
        Tensor,
        formulas::{add_product, weighted_sum, with_lengths},
    },
};

/// What an adapter does to one layer.
#[derive(Clone)]
pub struct Layer {
    /// What the names of its tensors in the adapter start with, less PEFT's prefix.
    pub key: String,
    /// The name of the weight, as the adapter knows it.
    pub weight: String,
    /// The start of that name which says what part of a pipeline it is in, such as `lora_unet_`. It may be empty.
    pub component: String,
    /// It is missing if only the bias changes.
    pub update: Option<Update>,
    pub scale: f64,
    pub placement: Placement,
    /// If the factors are those of several experts, packed as PEFT packs them, their number.
    pub experts: Option<usize>,
    /// What is added to the bias, and by what it is multiplied first.
    pub bias: Option<(Tensor, f64)>,
    pub magnitude: Option<Magnitude>,
}

/// What is added to a weight, before it is scaled. Each is `[out, in]`, and then a convolution's kernel.
#[derive(Clone)]
pub enum Update {
    LowRank(Factors),
    /// One pair for each matrix of a stack.
    Stack(Vec<Factors>),
    /// Any other, as a tensor that is computed as it is read.
    Dense(Tensor),
}

/// LoRA's B and A.
#[derive(Clone)]
pub struct Factors {
    /// `[out, rank]`.
    pub up: Tensor,
    /// `[rank, in]`, and then a convolution's kernel.
    pub down: Tensor,
}

/// Which way round the weight is.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// As the update is.
    AsGiven,
    /// `[in, out]`, with a row for each token.
    Embedding,
    /// The base has to show it.
    Linear,
    /// The same, but MLX names an embedding's factors as it does a linear layer's.
    LinearOrEmbedding,
}

/// DoRA's lengths, to which the weight is scaled once the update is added.
#[derive(Clone)]
pub enum Magnitude {
    /// PEFT's, with one for each output.
    OfOutputs(Tensor),
    /// MLX's, with one for each row.
    OfRows(Tensor),
    /// LyCORIS's `dora_scale`, whose shape shows the axis. A strength blends the result with the old weight.
    Shaped(Tensor),
}

impl Layer {
    /// One that adds `update` to `weight`, and does nothing else.
    pub fn new(weight: &str, update: Option<Update>, scale: f64, placement: Placement) -> Self {
        let key = weight.strip_suffix(".weight").unwrap_or(weight).into();
        let (weight, component) = (weight.into(), String::new());
        Self { key, weight, component, update, scale, placement, experts: None, bias: None, magnitude: None }
    }

    /// Whether the dots of its name were turned into underscores.
    pub fn is_flattened(&self) -> bool {
        self.component.ends_with('_')
    }

    /// Its factors, if it is plain LoRA and leaves the bias alone.
    pub fn plain_factors(&self) -> Option<&Factors> {
        match &self.update {
            Some(Update::LowRank(factors)) if self.magnitude.is_none() && self.bias.is_none() => Some(factors),
            _ => None,
        }
    }

    /// `weight` with this change, in `F32` or wider. `is_transposed` says that it is `[in, out]`.
    pub fn merged(&self, weight: &Tensor, is_transposed: bool, strength: f64) -> Result<Tensor> {
        let weight = widened(weight)?;
        let Some(update) = &self.update else { return Ok(weight) };
        let blends = matches!(self.magnitude, Some(Magnitude::Shaped(_))) && strength != 1.0;
        let sum = update.added_to(&weight, is_transposed, if blends { self.scale } else { self.scale * strength })?;
        let (axis, lengths) = match &self.magnitude {
            None => return Ok(sum),
            Some(Magnitude::OfRows(lengths)) => (0, lengths),
            Some(Magnitude::OfOutputs(lengths)) => (usize::from(is_transposed), lengths),
            Some(Magnitude::Shaped(lengths)) => {
                let is_of_inputs = matches!(lengths.shape(), [1, (2..), ..]);
                (usize::from(is_of_inputs != is_transposed), lengths)
            }
        };
        let scaled = with_lengths(sum, Some(axis), lengths.clone())?;
        if blends { weighted_sum(&[(weight, 1.0 - strength), (scaled, strength)]) } else { Ok(scaled) }
    }

    /// `bias` with this change, likewise.
    pub fn merged_bias(&self, bias: &Tensor, strength: f64) -> Result<Tensor> {
        let extra = self.bias.iter().map(|(extra, scale)| (extra.clone(), scale * strength));
        weighted_sum(&[(widened(bias)?, 1.0)].into_iter().chain(extra).collect::<Vec<_>>())
    }
}

/// With all the digits that an earlier merge gave it.
fn widened(tensor: &Tensor) -> Result<Tensor> {
    match tensor.dtype() {
        DType::F64 => Ok(tensor.clone()),
        dtype if dtype.is_float() => tensor.clone().unrounded(DType::F32),
        dtype => Err(invalid!("the base's `{}` is {dtype}, and not a float tensor", tensor.name())),
    }
}

impl Update {
    /// That of the weight which it is for, if that is `[out, in]`.
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::LowRank(factors) => factors.shape(),
            Self::Stack(each) => [vec![each.len()], each.first().map(Factors::shape).unwrap_or_default()].concat(),
            Self::Dense(tensor) => tensor.shape().into(),
        }
    }

    fn added_to(&self, weight: &Tensor, is_transposed: bool, scale: f64) -> Result<Tensor> {
        let misfit = || invalid!("an update of {:?} can't be added to {:?}", self.shape(), weight.shape());
        match self {
            Self::LowRank(factors) => {
                let Factors { up, down } = if is_transposed { factors.transposed()? } else { factors.clone() };
                add_product(weight.clone(), scale as f32, up, as_matrix(&down)?)
            }
            Self::Stack(each) if weight.shape() == self.shape() => {
                let merge = |(index, Factors { up, down }): (usize, &Factors)| {
                    let sum = add_product(item(weight, index)?, scale as f32, up.clone(), down.clone())?;
                    sum.reshape([&[1], &weight.shape()[1..]].concat().into())
                };
                Tensor::join(&each.iter().enumerate().map(merge).collect::<Result<Vec<_>>>()?, 0)
            }
            Self::Stack(_) => Err(misfit()),
            Self::Dense(update) => {
                let update = if is_transposed { as_matrix(update)?.permute(&[1, 0])? } else { update.clone() };
                if update.shape().first() != weight.shape().first() {
                    return Err(misfit());
                }
                let update = update.reshape(weight.shape.clone()).map_err(|_| misfit())?;
                weighted_sum(&[(weight.clone(), 1.0), (update, scale)])
            }
        }
    }
}

impl Factors {
    /// Checks that they have one rank. A convolution's `up` may come with axes of length 1.
    pub fn new(up: &Tensor, down: &Tensor) -> Result<Self> {
        let up = as_matrix(up)?;
        if as_matrix(down)?.shape()[0] != up.shape()[1] || up.element_count() == 0 || down.element_count() == 0 {
            return Err(invalid!("its factors, {:?} and {:?}, can't be multiplied", up.shape(), down.shape()));
        }
        Ok(Self { up, down: down.clone() })
    }

    /// Those of each matrix of two stacks, `[count, out, rank]` and `[count, rank, in]`.
    pub fn of_each(up: &Tensor, down: &Tensor) -> Result<Vec<Self>> {
        match (up.shape(), down.shape()) {
            (&[count, _, _], &[down_count, _, _]) if count == down_count => {
                (0..count).map(|index| Self::new(&item(up, index)?, &item(down, index)?)).collect()
            }
            (up, down) => Err(invalid!("its factors, {up:?} and {down:?}, are for different numbers of experts")),
        }
    }

    pub fn rank(&self) -> usize {
        self.down.shape()[0]
    }

    /// That of their product.
    pub fn shape(&self) -> Vec<usize> {
        [&self.up.shape()[..1], &self.down.shape()[1..]].concat()
    }

    /// Those of the transposed product.
    pub fn transposed(&self) -> Result<Self> {
        Ok(Self { up: as_matrix(&self.down)?.permute(&[1, 0])?, down: self.up.clone().permute(&[1, 0])? })
    }
}

/// With all of its axes but the first as its columns.
pub(super) fn as_matrix(factor: &Tensor) -> Result<Tensor> {
    match factor.shape() {
        [_, _] => Ok(factor.clone()),
        [rows, others @ ..] if !others.is_empty() => factor.clone().reshape([*rows, others.iter().product()].into()),
        shape => Err(invalid!("it is {shape:?}, but a factor must be a matrix").at_tensor(factor.name())),
    }
}

fn item(stack: &Tensor, index: usize) -> Result<Tensor> {
    stack.slice(0, index..index + 1)?.reshape(stack.shape()[1..].into())
}
