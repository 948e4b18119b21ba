//! Telling a piece of a checkpoint from a whole one.

use alloc::{collections::BTreeMap, string::String, vec::Vec};

use serde::Deserialize;

use super::Format;
use crate::checkpoint::{Checkpoint, Value, Warning};

/// The metadata in which a rank's safetensors file says where its tensors lie in the whole ones.
pub(crate) const SHARDING_INFO: &str = "DCP_SHARDING_INFO";

/// What that has for each tensor.
#[derive(Deserialize)]
pub(crate) struct SavedPlace {
    pub(crate) saved_offsets: Vec<usize>,
}

/// Warns if what the caller opened is only a piece, or has arrays that are not among its tensors.
///
/// It is not for the files that a folder's reader opens and joins.
pub(crate) fn warn_of_piece(checkpoint: &mut Checkpoint) {
    let piece =
        [split_gguf, one_rank, one_shard, unjoined_shard, model_parallel].iter().find_map(|sign| sign(checkpoint));
    for warning in piece.into_iter().chain(raw_arrays(checkpoint)) {
        checkpoint.warn(warning);
    }
}

/// Whether each rank holds only a share of a tensor of this Python class.
pub(crate) fn is_distributed_class(class: &str) -> bool {
    class.starts_with("torch.distributed.") && (class.ends_with(".DTensor") || class.ends_with(".ShardedTensor"))
}

/// llama.cpp's `gguf-split` gives every part these three keys.
fn split_gguf(checkpoint: &Checkpoint) -> Option<Warning> {
    if checkpoint.format() != Some(Format::Gguf) {
        return None;
    }
    let count = number_at(checkpoint, "split.count")?;
    let has_every_tensor = number_at(checkpoint, "split.tensors.count") == Some(checkpoint.tensors().len() as u64);
    if count < 2 || has_every_tensor {
        return None;
    }
    Some(Warning::SplitPart { number: number_at(checkpoint, "split.no")?.saturating_add(1), count })
}

fn one_rank(checkpoint: &Checkpoint) -> Option<Warning> {
    let has = |path| checkpoint.values().get(path).is_some();
    let of = match checkpoint.format()? {
        Format::Safetensors if is_unconsolidated(checkpoint) => "an unconsolidated distributed checkpoint",
        Format::PyTorchZip | Format::PyTorchLegacy | Format::Pickle => {
            // In stage 3, the model states have an empty tensor in place of each parameter.
            let lacks_parameters = || checkpoint.tensors().iter().any(|tensor| tensor.shape() == [0]);
            if checkpoint.python_classes().iter().any(|class| is_distributed_class(class)) {
                "a model of distributed tensors"
            } else if has("optimizer_state_dict.partition_count") || (has("param_shapes") && lacks_parameters()) {
                "a DeepSpeed ZeRO checkpoint"
            } else if file_name(checkpoint).ends_with(".distcp") {
                "a distributed checkpoint"
            } else {
                return None;
            }
        }
        _ => return None,
    };
    Some(Warning::OneRank { of })
}

/// A single process writes this metadata too, with every tensor at the origin, and names its files otherwise.
fn is_unconsolidated(checkpoint: &Checkpoint) -> bool {
    let Some(places) = checkpoint.metadata().get(SHARDING_INFO) else { return false };
    let places: BTreeMap<String, SavedPlace> = serde_json::from_str(places).unwrap_or_default();
    let mut offsets = places.values().flat_map(|place| &place.saved_offsets);
    file_name(checkpoint).starts_with("shard-") || offsets.any(|&offset| offset > 0)
}

fn one_shard(checkpoint: &Checkpoint) -> Option<Warning> {
    if !matches!(checkpoint.format()?, Format::Safetensors | Format::PyTorchZip | Format::PyTorchLegacy) {
        return None;
    }
    shard_numbers(checkpoint).map(|(number, count)| Warning::OneShard { number, count })
}

/// transformers numbers TensorFlow's and Flax's shards as it does PyTorch's. Keras has `model_00000.weights.h5`.
fn unjoined_shard(checkpoint: &Checkpoint) -> Option<Warning> {
    let keras_number = file_name(checkpoint).strip_suffix(".weights.h5").and_then(|stem| stem.rsplit_once('_'));
    let is_keras_shard =
        keras_number.is_some_and(|(_, digits)| digits.len() == 5 && digits.bytes().all(|byte| byte.is_ascii_digit()));
    let is_shard = shard_numbers(checkpoint).is_some() || (is_keras_shard && has_keras_index(checkpoint));
    (is_shard && matches!(checkpoint.format()?, Format::Hdf5 | Format::Flax)).then_some(Warning::UnjoinedShard)
}

/// Without the index, the number in a name could as well be a training step.
#[cfg_attr(not(feature = "std"), expect(unused_variables))]
fn has_keras_index(checkpoint: &Checkpoint) -> bool {
    #[cfg(feature = "std")]
    if let (Some(files), Some((stem, _))) = (checkpoint.side_files(), file_name(checkpoint).rsplit_once('_')) {
        return matches!(files.open(&format!("{stem}.weights.json")), Ok(Some(_)));
    }
    false
}

/// Only its name, such as `model-00001-of-00003.safetensors`, shows a shard for what it is.
fn shard_numbers(checkpoint: &Checkpoint) -> Option<(u64, u64)> {
    let (before, after) = file_name(checkpoint).rsplit_once("-of-")?;
    let number = before.rsplit_once('-')?.1.parse().ok()?;
    let count = after.split_once('.')?.0.parse().ok()?;
    (count > 1 && number <= count).then_some((number, count))
}

/// DeepSpeed and Megatron note how many files the model's layers and matrices are divided among.
fn model_parallel(checkpoint: &Checkpoint) -> Option<Warning> {
    let is_rank_file = checkpoint.origin.file.as_ref()?.contains("mp_rank_");
    let degrees = ["mp_world_size", "args.tensor_model_parallel_size", "args.pipeline_model_parallel_size"];
    let is_divided = is_rank_file && degrees.iter().any(|path| number_at(checkpoint, path) > Some(1));
    (is_divided || is_llama_part(checkpoint)).then_some(Warning::ModelParallel)
}

/// Meta's own Llama files are `consolidated.00.pth` and so on, one for each rank of tensor parallelism.
fn is_llama_part(checkpoint: &Checkpoint) -> bool {
    let number = file_name(checkpoint).strip_prefix("consolidated.").and_then(|rest| rest.strip_suffix(".pth"));
    match number.and_then(|number| number.parse::<u32>().ok()) {
        #[cfg(feature = "std")]
        Some(0) => {
            checkpoint.side_files().is_some_and(|files| matches!(files.open("consolidated.01.pth"), Ok(Some(_))))
        }
        number => number > Some(0),
    }
}

fn raw_arrays(checkpoint: &Checkpoint) -> Option<Warning> {
    let mut arrays = checkpoint.values().arrays();
    arrays.retain(|(_, array)| array.raw_array().is_some());
    let count = arrays.len();
    arrays.into_iter().next().map(|(first, _)| Warning::ArraysAmongValues { first, count })
}

fn number_at(checkpoint: &Checkpoint, path: &str) -> Option<u64> {
    match checkpoint.values().get(path)? {
        Value::Int(number) => u64::try_from(*number).ok(),
        _ => None,
    }
}

fn file_name(checkpoint: &Checkpoint) -> &str {
    checkpoint.origin.file.as_deref().and_then(|path| path.rsplit(['/', '\\']).next()).unwrap_or_default()
}
