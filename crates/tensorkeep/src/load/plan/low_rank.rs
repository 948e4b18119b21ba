//! LoRA's factors, along a route in either direction.
//!
//! Rules are written for whole weights, and a factor has only one of a weight's two axes. So the route carries each
//! weight's row and column numbers in place of its values, which shows where a parameter's inputs and outputs came from.

use std::path::Path;

use tensorkeep_core::{
    base::{DType, IndexMap, Result, invalid, unsupported},
    tensor::{Content, Storage, Tensor, TensorData},
};

use super::route::Route;
use crate::{
    checkpoint::Checkpoint,
    files::SaveOptions,
    load::{LayerKind, Orientation, Slot},
    rules::Unmerged,
};

/// What LoRA adds to a linear layer or an embedding: `scale` times the product of `a` and `b`.
#[derive(Clone, Debug)]
pub struct LowRank {
    /// `[inputs, rank]`. An embedding's inputs are its words.
    pub a: TensorData,
    /// `[rank, outputs]`.
    pub b: TensorData,
    /// LoRA's alpha, over the rank.
    pub scale: f64,
}

/// Where a parameter lies in the one weight of the original that it is made from.
struct Placement {
    /// For each of the parameter's inputs, which of the weight's it is.
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    /// Whether the weight is stored `[in, out]`.
    is_in_out: bool,
}

/// What each slot takes when every matrix holds its row numbers, and when it holds its column numbers.
struct Numbers([Vec<Option<Tensor>>; 2]);

impl Route<'_> {
    /// For each slot, what a PEFT `adapter` of the [original](Self::original) adds to it.
    pub fn import_lora(&self, adapter: &Checkpoint) -> Result<Vec<Option<LowRank>>> {
        let layers = Unmerged::read(adapter, &self.original).map_err(|error| adapter.blame(error))?;
        let mut unused: IndexMap<&str, &Unmerged> = layers.iter().map(|layer| (&*layer.weight, layer)).collect();
        let (by_weight, numbers) = (unused.clone(), Numbers::along(self)?);

        let mut factors = vec![None; self.slots.len()];
        for (place, slot) in self.slots.iter().enumerate() {
            let layer = self.sources(place).iter().find_map(|name| by_weight.get(name.as_str()));
            // An output layer may take an embedding's table, but not what the adapter adds to the embedding.
            let Some(layer) = layer.filter(|layer| layer.is_embedding == is_embedding(slot)) else { continue };
            let Placement { inputs, outputs, .. } = numbers.placement(self, place)?;
            let a = Matrix::read(layer.a.clone())?.transposed().rows_at(&inputs)?;
            let b = Matrix::read(layer.b.clone())?.rows_at(&outputs)?.transposed();
            factors[place] = Some(LowRank { a: a.into_data()?, b: b.into_data()?, scale: layer.scale });
            unused.swap_remove(&*layer.weight);
        }
        match unused.first() {
            Some((weight, _)) => {
                Err(invalid!("the adapter changes it, but no layer of the model takes it").at_tensor(weight))
            }
            None => Ok(factors),
        }
    }

    /// Saves each slot's `factors` in `folder`, as a PEFT adapter of the [original](Self::original).
    ///
    /// Parameters that are parts of one weight, as a query, key and value may be, become one layer of their total rank.
    /// The weights and the configuration appear together: the folder never has one with the other of an earlier save.
    #[cfg(feature = "save")]
    pub fn export_lora(&self, factors: &[Option<LowRank>], folder: impl AsRef<Path>) -> Result<()> {
        let numbers = Numbers::along(self)?;
        let mut parts_of: IndexMap<&str, Vec<Part<'_>>> = IndexMap::default();
        for (place, (slot, factors)) in self.slots.iter().zip(factors).enumerate() {
            let Some(factors) = factors else { continue };
            let placement = numbers.placement(self, place)?;
            parts_of.entry(&self.sources(place)[0]).or_default().push(Part { slot, placement, factors });
        }
        let tables: Vec<&String> = (0..self.slots.len())
            .filter(|&place| is_embedding(&self.slots[place]))
            .flat_map(|place| self.sources(place))
            .collect();

        let (mut layers, mut fan_in_fan_out) = (Vec::new(), false);
        for (&weight, parts) in &parts_of {
            let is_table = tables.iter().any(|&table| table == weight);
            if let Some(head) = parts.iter().find(|part| is_table && !is_embedding(part.slot)) {
                let problem =
                    unsupported!("it shares `{weight}` with an embedding, so the base has no name for its factors");
                return Err(problem.at_tensor(&head.slot.path));
            }
            fan_in_fan_out |= !is_table && parts[0].placement.is_in_out;
            layers.push(side_by_side(self.original.tensor(weight)?, parts)?);
        }
        SaveOptions::new().save_model(&Unmerged::adapter(&layers, fan_in_fan_out)?.into(), folder).map(drop)
    }
}

/// A parameter that has factors.
struct Part<'a> {
    slot: &'a Slot,
    placement: Placement,
    factors: &'a LowRank,
}

/// One layer for all the `parts` of a weight. Each has its own share of the rank, which is zero outside its place.
fn side_by_side(weight: &Tensor, parts: &[Part<'_>]) -> Result<Unmerged> {
    let input_axis = usize::from(!parts[0].placement.is_in_out);
    let (inputs, outputs) = (weight.axis_len(input_axis)?, weight.axis_len(1 - input_axis)?);
    let scale = parts.iter().map(|part| part.factors.scale).find(|&scale| scale != 0.0).unwrap_or(1.0);
    let (mut a_parts, mut b_parts) = (Vec::new(), Vec::new());
    for Part { slot, placement, factors } in parts {
        let a = Matrix::read(factors.a.clone().into())?;
        let mut b = Matrix::read(factors.b.clone().into())?.transposed();
        if (a.rows(), b.rows(), a.columns) != (placement.inputs.len(), placement.outputs.len(), b.columns) {
            return Err(invalid!("its factors don't have its shape").at_tensor(&slot.path));
        }
        b.values.iter_mut().for_each(|value| *value *= (factors.scale / scale) as f32);
        a_parts.push(a.spread(&placement.inputs, inputs).transposed().into_data()?.into());
        b_parts.push(b.spread(&placement.outputs, outputs).into_data()?.into());
    }
    let (a, b) = (Tensor::join(&a_parts, 0)?, Tensor::join(&b_parts, 1)?);
    Ok(Unmerged { weight: weight.name().into(), a, b, scale, is_embedding: is_embedding(parts[0].slot) })
}

fn is_embedding(slot: &Slot) -> bool {
    slot.layer == LayerKind::Embedding
}

impl Numbers {
    fn along(route: &Route<'_>) -> Result<Self> {
        let numbered = |axis: usize| route.carry(|weight| numbered_along(weight.shape(), axis));
        Ok(Self([numbered(0)?, numbered(1)?]))
    }

    fn placement(&self, route: &Route<'_>, place: usize) -> Result<Placement> {
        let slot = &route.slots[place];
        let refusal = || {
            unsupported!(
                "LoRA factors can be mapped only for a linear layer or an embedding that comes from a single matrix"
            )
            .at_tensor(&slot.path)
        };
        let input_axis = match slot.orientation {
            Some(Orientation::OutIn) => 1,
            Some(Orientation::InOut) => 0,
            None if is_embedding(slot) => 0,
            None => return Err(refusal()),
        };
        let ([source], Some(rows), Some(columns)) = (route.sources(place), &self.0[0][place], &self.0[1][place]) else {
            return Err(refusal());
        };
        if route.original.tensor(source)?.shape().len() != 2 || rows.shape() != slot.shape {
            return Err(refusal());
        }

        // Along the parameter's inputs only one of the two numbers may change, and along its outputs only the other.
        let line = |numbers: &Tensor, axis: usize| -> Result<Vec<usize>> {
            let line = numbers.slice(1 - axis, 0..1)?.read()?.into_vec::<u64>()?;
            Ok(line.into_iter().map(|number| number as usize).collect())
        };
        let is_constant = |line: Vec<usize>| line.iter().all(|&number| number == line[0]);
        for (is_in_out, of_inputs, of_outputs) in [(false, columns, rows), (true, rows, columns)] {
            if is_constant(line(of_outputs, input_axis)?) && is_constant(line(of_inputs, 1 - input_axis)?) {
                let (inputs, outputs) = (line(of_inputs, input_axis)?, line(of_outputs, 1 - input_axis)?);
                return Ok(Placement { inputs, outputs, is_in_out });
            }
        }
        Err(refusal())
    }
}

/// A matrix whose values are their own indexes along `axis`. It stores one line of them.
fn numbered_along(shape: &[usize], axis: usize) -> Option<Tensor> {
    let &[_, _] = shape else { return None };
    let line = TensorData::from_vec((0..shape[axis] as u64).collect(), [shape[axis]]).ok()?;
    let mut strides = [0; 2];
    strides[axis] = DType::U64.width() as u64;
    Tensor::view(Storage::new(Content::Memory(line)), DType::U64, shape.into(), 0, strides.into()).ok()
}

/// A factor, which is small enough to rearrange in memory. It has at least one value.
struct Matrix {
    values: Vec<f32>,
    columns: usize,
}

impl Matrix {
    fn read(tensor: Tensor) -> Result<Self> {
        let &[(1..), columns @ (1..)] = tensor.shape() else {
            return Err(invalid!("a factor must be a matrix, and one is {:?}", tensor.shape()));
        };
        Ok(Self { values: tensor.cast(DType::F32)?.read()?.into_vec()?, columns })
    }

    fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    fn transposed(&self) -> Self {
        let column = |column| self.values[column..].iter().step_by(self.columns).copied();
        Self { values: (0..self.columns).flat_map(column).collect(), columns: self.rows() }
    }

    fn rows_at(&self, places: &[usize]) -> Result<Self> {
        let rows: Option<Vec<&[f32]>> =
            places.iter().map(|&place| self.values.chunks(self.columns).nth(place)).collect();
        let rows = rows.ok_or_else(|| invalid!("a factor's inputs and outputs are not those of its layer"))?;
        Ok(Self { values: rows.concat(), columns: self.columns })
    }

    /// Its rows at these `places` among `count` rows of zeros.
    fn spread(&self, places: &[usize], count: usize) -> Self {
        let mut values = vec![0.0; count * self.columns];
        for (row, &place) in self.values.chunks(self.columns).zip(places) {
            values[place * self.columns..][..self.columns].copy_from_slice(row);
        }
        Self { values, columns: self.columns }
    }

    fn into_data(self) -> Result<TensorData> {
        let shape = [self.rows(), self.columns];
        TensorData::from_vec(self.values, shape)
    }
}
