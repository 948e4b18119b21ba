//! The adapter that best approximates the difference of two checkpoints.

use hashbrown::HashSet;
use serde_json::Map;
use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{
        Tensor,
        formulas::{Factorization, factorize, weighted_sum},
        read::same_bits,
    },
};
use tensorkeep_formats::adapters::{Factors, Layer, Placement, Update, Whole, as_peft};

use super::{
    base::{Base, is_top_head},
    files,
};
use crate::{
    checkpoint::Checkpoint,
    model::ties::is_token_embedding,
    rules::computed::{average::check_alike, tensors::Tensors},
};

/// What [`Checkpoint::extract`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Extraction {
    /// A PEFT adapter. Save it as a folder, which gets its `adapter_config.json`.
    pub adapter: Checkpoint,
    /// The weights that have factors in it.
    pub layers: Vec<ExtractedLayer>,
    /// The other tensors that differ, such as norms, biases and embeddings. It holds them whole, and so exactly.
    pub whole: Vec<String>,
}

/// How well an adapter's factors give the change to one weight.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ExtractedLayer {
    /// The name of the weight.
    pub name: String,
    /// The Frobenius norm of what the factors miss, over that of the change: 0 is exact, and 1 is none of it.
    pub error: f64,
}

impl Checkpoint {
    /// The LoRA adapter of `rank` that brings this base nearest to `tuned`, which has the same names and shapes.
    ///
    /// It reads both, and holds the change to one weight at a time. Tensors that are equal are left out.
    ///
    /// ```no_run
    /// # use tensorkeep::Checkpoint;
    /// let extracted = Checkpoint::open("base")?.extract(&Checkpoint::open("tuned")?, 16)?;
    /// for layer in &extracted.layers {
    ///     println!("{} misses {:.1}%", layer.name, 100.0 * layer.error);
    /// }
    /// extracted.adapter.save("adapter/")?;
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    pub fn extract(&self, tuned: &Self, rank: usize) -> Result<Extraction> {
        for side in [self, tuned] {
            check_alike(self, side).map_err(|error| side.blame(error))?;
        }
        // All layers have one rank, since few programs but PEFT read a `rank_pattern`.
        let shorter_side = |it: &Tensor| it.shape()[0].min(it.shape()[1..].iter().product());
        let rank = rank.min(self.tensors().iter().filter(|it| takes_factors(it)).map(shorter_side).max().unwrap_or(1));
        let tensors = Tensors::of(self);
        let base = Base::new(&tensors);
        let (mut layers, mut reports, mut others, mut fan_in_fan_out) = (Vec::new(), Vec::new(), Vec::new(), false);
        for old in self.tensors() {
            let new = tuned.tensor(old.name())?;
            let wide = if old.dtype() == new.dtype() { old.dtype() } else { DType::F64 };
            if same_bits(&old.clone().cast(wide)?, &new.clone().cast(wide)?)? {
                continue;
            }
            if !takes_factors(old) {
                others.push(new);
                continue;
            }
            let change = weighted_sum(&[(new.clone().cast(DType::F32)?, 1.0), (old.clone(), -1.0)])?.named(old.name());
            let Factorization { left, right, error } = factorize(&change, rank)?;
            let shape = [&right.shape()[..1], &old.shape()[1..]].concat();
            let mut factors = Factors { up: left.into(), down: Tensor::from(right).reshape(shape.into())? };
            if old.shape().len() == 2 && base.is_in_out(old)? {
                (factors, fan_in_fan_out) = (factors.transposed()?, true);
            }
            reports.push(ExtractedLayer { name: old.name().into(), error });
            layers.push(Layer::new(old.name(), Some(Update::LowRank(factors)), 1.0, Placement::Linear));
        }
        if layers.is_empty() {
            return Err(invalid!("no linear layer or convolution differs, so there is no adapter to extract"));
        }

        let adapted: HashSet<&str> = layers.iter().map(|layer| layer.key.as_str()).collect();
        let whole = |&tensor: &&Tensor| {
            let key = match tensor.name().rsplit_once('.') {
                Some((layer, leaf)) if adapted.contains(layer) => format!("{layer}.base_layer.{leaf}"),
                _ => tensor.name().into(),
            };
            Whole { name: tensor.name().into(), tensor: tensor.clone().named(key), is_copy: false }
        };
        let whole: Vec<_> = others.iter().map(whole).collect();
        let mut settings = Map::from_iter([("fan_in_fan_out".into(), fan_in_fan_out.into())]);
        if let Some(words) = layer_words(&adapted, self) {
            settings.insert("target_modules".into(), words.into());
        }
        let mut adapter = files::checkpoint_of(as_peft(&layers, &whole, settings)?)?;
        adapter.policy = tuned.policy;
        self.warnings().iter().chain(tuned.warnings()).for_each(|warning| adapter.warn(warning.clone()));
        Ok(Extraction { adapter, layers: reports, whole: whole.into_iter().map(|whole| whole.name).collect() })
    }
}

/// Whether it is the weight of a linear layer or a convolution. A table, or a head that may be tied to one, is not.
fn takes_factors(weight: &Tensor) -> bool {
    let word = weight.layer_word();
    let is_table = is_token_embedding(weight) || word == "wpe" || word.contains("emb") || word.ends_with("bias");
    // A convolution with one input may be depthwise, and PEFT's factors for that are not of its shape.
    let has_inputs = (2..=4).contains(&weight.shape().len()) && weight.shape()[1] > 1;
    let is_stack = weight.shape().len() == 3 && !weight.name().contains("conv");
    weight.name().ends_with(".weight")
        && weight.dtype().is_float()
        && has_inputs
        && !is_stack
        && !is_table
        && !is_top_head(weight.name())
}

/// The last words of the `adapted` paths, if they pick no other layer. Unlike paths, they outlast a library's renames.
fn layer_words<'a>(adapted: &HashSet<&'a str>, base: &Checkpoint) -> Option<Vec<&'a str>> {
    let mut words: Vec<&str> = adapted.iter().filter_map(|path| path.rsplit('.').next()).collect();
    words.sort_unstable();
    words.dedup();
    let is_picked = |path: &str| path.rsplit('.').next().is_some_and(|word| words.binary_search(&word).is_ok());
    let mut modules =
        base.tensors().iter().flat_map(|it| it.name().match_indices('.').map(|(end, _)| &it.name()[..end]));
    modules.all(|path| adapted.contains(path) || !is_picked(path)).then_some(words)
}
