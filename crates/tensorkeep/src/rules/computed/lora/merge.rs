//! Adding an adapter's products to the base's weights.

use tensorkeep_core::{
    base::{Error, IndexMap, Result, invalid},
    tensor::{
        Tensor,
        formulas::{add_product, weighted_sum, with_lengths},
    },
};

use super::{
    base::Base,
    config::Config,
    keys::{AdapterTensors, Factors},
};
use crate::{
    checkpoint::Checkpoint,
    model::ties::CAUSAL_HEAD,
    rules::computed::tensors::{Made, Tensors},
};

#[derive(Default)]
pub(in crate::rules) struct Merged {
    pub(in crate::rules) made: Vec<Made>,
    /// Whether the head and the token embedding were one tensor, and now differ.
    pub(in crate::rules) unties: bool,
}

pub(super) fn merge(tensors: &Tensors<'_>, adapter: &Checkpoint, strength: f64) -> Result<Merged> {
    let config = Config::of(adapter).map_err(|error| adapter.blame(error))?;
    let base = Base::new(tensors);
    let tied = base.embedding_behind_head()?;
    let hidden_head = tied.as_ref().map(|(table, _)| (*table).clone().named(CAUSAL_HEAD));
    let mut merger = Merger { base, config, strength, hidden_head, changed: IndexMap::default() };

    let AdapterTensors { layers, replacements } = AdapterTensors::of(adapter);
    if layers.is_empty() {
        return Err(adapter.blame(invalid!("it has no tensors named as PEFT names LoRA's factors")));
    }
    for (name, tensor) in replacements {
        merger.replace(&name, tensor)?;
    }
    let mut merged_into = hashbrown::HashSet::new();
    for (layer, factors) in &layers {
        let weight = merger.merge_layer(layer, factors).map_err(|error| error.at_tensor(layer))?;
        if !merged_into.insert(weight.clone()) {
            return Err(invalid!("two of the adapter's layers would both go into `{weight}`"));
        }
    }

    let Merger { mut changed, hidden_head, .. } = merger;
    let is_changed = |tensor: &Tensor| changed.contains_key(tensor.name());
    let mut unties = tensors.get(CAUSAL_HEAD).is_some_and(|head| {
        let mut others =
            tensors.all.iter().filter(|other| other.name() != CAUSAL_HEAD && other.shape() == head.shape());
        others.any(|other| is_changed(other) || is_changed(head))
    });
    if let (Some((table, can_part)), Some(head)) = (tied, hidden_head)
        && (is_changed(table) || is_changed(&head))
    {
        can_part?;
        changed.entry(CAUSAL_HEAD.into()).or_insert(head);
        unties = true;
    }
    let made = changed.into_iter().map(|(name, values)| Made::new(&name, values, tensors.get(&name).as_slice()));
    Ok(Merged { made: made.collect(), unties })
}

struct Merger<'a> {
    base: Base<'a>,
    config: Config,
    strength: f64,
    /// The head, if the base doesn't store it apart from the token embedding.
    hidden_head: Option<Tensor>,
    /// The new values so far, under the base's names.
    changed: IndexMap<String, Tensor>,
}

impl Merger<'_> {
    /// The base's tensor that the adapter knows as `name`, with any change made so far.
    fn current(&self, name: &str) -> Option<Tensor> {
        let original = self.base.find(name).or(self.hidden_head.as_ref().filter(|_| name == CAUSAL_HEAD));
        let own_name = original.map_or(name, Tensor::name);
        self.changed.get(own_name).or(original).map(|tensor| tensor.clone().named(own_name))
    }

    fn replace(&mut self, name: &str, replacement: &Tensor) -> Result<()> {
        let Some(old) = self.current(name) else {
            // A classifier's head is new.
            if !self.config.holds_whole(name) {
                return Err(no_base(name).at_tensor(replacement.name()));
            }
            self.changed.insert(name.into(), replacement.clone());
            return Ok(());
        };
        // A table may have gained tokens, and a head classes.
        if old.shape().get(1..) != replacement.shape().get(1..) {
            let misfit = invalid!("it is {:?}, but the base's is {:?}", replacement.shape(), old.shape());
            return Err(misfit.at_tensor(replacement.name()));
        }
        self.changed.insert(old.name().into(), replacement.clone().cast(old.dtype())?);
        Ok(())
    }

    /// Returns the name of the weight that it went into.
    fn merge_layer(&mut self, layer: &str, factors: &Factors<'_>) -> Result<String> {
        let (Some(a), Some(b)) = (factors.a, factors.b) else {
            return Err(invalid!("the adapter lacks one of this layer's two factors"));
        };
        let weight = self.current(&format!("{layer}.weight")).ok_or_else(|| no_base(&format!("{layer}.weight")))?;
        if !weight.dtype().is_float() || weight.dtype().bits() < 16 {
            return Err(invalid!(
                "the base's weight is {}, which a sum can't be stored in; cast it first",
                weight.dtype()
            ));
        }
        // A convolution's factors have its kernel's axes too.
        let (a, b) = (as_matrix(a)?, as_matrix(b)?);
        let (outputs, rank, inputs) = (b.shape()[0], a.shape()[0], a.shape()[1]);
        let scale = self.strength * self.config.scale(layer, rank)?;

        let is_turned = match *weight.shape() {
            _ if factors.is_embedding => true,
            [rows, columns] if rows == columns => self.base.is_square_turned(&weight, self.config.fan_in_fan_out)?,
            [rows, columns] => [rows, columns] == [inputs, outputs],
            _ => false,
        };
        let (left, right) = if is_turned { (a.permute(&[1, 0])?, b.permute(&[1, 0])?) } else { (b, a) };
        let mut merged = add_product(weight.clone(), scale as f32, left, right)?;
        if let Some(lengths) = factors.lengths {
            merged = with_lengths(merged, Some(usize::from(is_turned)), lengths.clone())?;
        }
        self.changed.insert(weight.name().into(), merged.cast(weight.dtype())?);

        if let Some(extra) = factors.bias {
            let bias = self.current(&format!("{layer}.bias")).ok_or_else(|| no_base(&format!("{layer}.bias")))?;
            self.changed.insert(bias.name().into(), weighted_sum(&[(bias.clone(), 1.0), (extra.clone(), scale)])?);
        }
        Ok(weight.name().into())
    }
}

fn as_matrix(factor: &Tensor) -> Result<Tensor> {
    match factor.shape() {
        [rows, others @ ..] if !others.is_empty() => factor.clone().reshape([*rows, others.iter().product()].into()),
        shape => Err(invalid!("it is {shape:?}, but a factor must be a matrix").at_tensor(factor.name())),
    }
}

fn no_base(name: &str) -> Error {
    invalid!("the base has no `{name}`; check that the adapter was trained on this model")
}
