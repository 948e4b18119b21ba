//! The mean of several checkpoints.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Quoted, Remedy, Result, fold, invalid},
    tensor::{Tensor, formulas::weighted_sum},
};

use super::lora;
use crate::checkpoint::Checkpoint;

/// Lines of differences that an error lists.
const MOST_LISTED: usize = 12;

impl Checkpoint {
    /// The mean of checkpoints that have the same names and shapes. Nothing is read until the result is.
    ///
    /// Each tensor is summed in `f64`, and has the type that it has in the first checkpoint. Integers and booleans,
    /// which are counters and masks, come from the first, as do the metadata and, for a save that asks, the values.
    ///
    /// The mean of LoRA adapters is the adapter whose update is the mean of theirs. Its rank is the sum of their ranks.
    ///
    /// ```no_run
    /// # use tensorkeep::Checkpoint;
    /// let epochs = [Checkpoint::open("epoch-8.pt")?, Checkpoint::open("epoch-9.pt")?];
    /// Checkpoint::average(&epochs)?.save("mean.safetensors")?;
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    pub fn average(checkpoints: &[Self]) -> Result<Self> {
        Self::weighted_average(checkpoints, &vec![1.0; checkpoints.len()])
    }

    /// Like [`average`](Self::average), with a weight for each checkpoint.
    ///
    /// The weights are divided by their sum if that is positive. Otherwise they count as they are, so that `[1.0, -1.0]`
    /// gives a difference: a task vector.
    pub fn weighted_average(checkpoints: &[Self], weights: &[f64]) -> Result<Self> {
        let first = checkpoints.first().ok_or_else(|| invalid!("there is nothing to average"))?;
        let shares = shares(weights, checkpoints.len())?;
        let mut mean = if lora::are_adapters(checkpoints)? {
            lora::mean(checkpoints, &shares)?
        } else {
            first.mean_of(checkpoints, &shares)?
        };
        for warning in checkpoints.iter().flat_map(Self::warnings) {
            mean.warn(warning.clone());
        }
        Ok(mean)
    }

    /// It is the first of `checkpoints`.
    fn mean_of(&self, checkpoints: &[Self], shares: &[f64]) -> Result<Self> {
        for checkpoint in checkpoints {
            check_alike(self, checkpoint).map_err(|error| checkpoint.blame(error))?;
        }

        let mut mean = self.emptied();
        // An error must not blame the first file for a fault in another.
        mean.contents.origin.file = None;
        // Nor is the mean a training checkpoint, whose structure a save would keep.
        mean.contents.origin.pickle = None;
        let mut already_made: HashMap<_, Tensor> = HashMap::new();
        for tensor in self.tensors() {
            if !has_mean(tensor) {
                mean.push(tensor.clone())?;
                continue;
            }
            let terms = checkpoints.iter().map(|each| each.tensor(tensor.name())).collect::<Result<Vec<_>>>()?;
            let weighted: Vec<_> = terms.iter().map(|&term| term.clone()).zip(shares.iter().copied()).collect();
            let mut sum = weighted_sum(&weighted)?;
            // Names that are tied in every checkpoint stay tied.
            if let Some(identities) = terms.iter().map(|term| term.exact_identity()).collect::<Option<Vec<_>>>() {
                sum = already_made.entry(identities).or_insert(sum).clone();
            }
            sum.describe_as(tensor);
            mean.push(sum.named(tensor.name.clone()))?;
        }
        Ok(mean)
    }
}

fn has_mean(tensor: &Tensor) -> bool {
    tensor.dtype().is_float() || tensor.dtype().is_complex()
}

fn shares(weights: &[f64], count: usize) -> Result<Vec<f64>> {
    if weights.len() != count {
        return Err(invalid!("there are {count} checkpoints, but {} weights", weights.len()));
    }
    let (total, size): (f64, f64) = (weights.iter().sum(), weights.iter().map(|weight| weight.abs()).sum());
    if !size.is_normal() {
        return Err(invalid!("the weights must be finite, and not all zero"));
    }
    // Decimal weights that cancel leave a trace.
    let divisor = if total > size * 1e-9 { total } else { 1.0 };
    Ok(weights.iter().map(|weight| weight / divisor).collect())
}

pub(super) fn check_alike(first: &Checkpoint, other: &Checkpoint) -> Result<()> {
    if let Some(layer) = other.quantized_layers().first() {
        let refusal = invalid!("it is quantized ({}), and codes can't be averaged", layer.scheme);
        let refusal = if layer.is_known { refusal.with_remedy(Remedy::Dequantize) } else { refusal };
        return Err(refusal.at_tensor(&layer.weight));
    }
    if let Some(scale) = other.stray_scales().first() {
        return Err(invalid!("it is quantized, and scales can't be averaged").at_tensor(scale));
    }
    if let (Some(wanted), Some(found)) = (first.convention(), other.convention())
        && wanted != found
    {
        return Err(invalid!("it has {found}'s layouts, and the first checkpoint has {wanted}'s"));
    }

    let mut differences = Vec::new();
    for wanted in first.tensors() {
        let difference = match other.get(wanted.name()) {
            None => " is missing".into(),
            Some(found) if found.shape() != wanted.shape() => {
                format!(" is {:?}, not {:?}", found.shape(), wanted.shape())
            }
            Some(found) if has_mean(found) != has_mean(wanted) => {
                format!(" is {}, not {}", found.dtype(), wanted.dtype())
            }
            Some(_) => continue,
        };
        differences.push((wanted.name(), difference));
    }
    for extra in other.tensors().iter().filter(|tensor| !first.contains(tensor.name())) {
        differences.push((extra.name(), " is extra".into()));
    }
    if differences.is_empty() {
        return Ok(());
    }
    let lines = fold(differences);
    let (listed, rest) = lines.split_at(lines.len().min(MOST_LISTED));
    let listed: Vec<_> = listed.iter().map(|line| &line.text).collect();
    let more = match rest.iter().map(|line| line.count).sum() {
        0usize => String::new(),
        count => format!(", and {count} more"),
    };
    Err(invalid!("its tensors differ from the first checkpoint's: {}{more}", Quoted(&listed)))
}
