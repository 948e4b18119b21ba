//! Telling a piece of a checkpoint from a whole one.

use alloc::{collections::BTreeMap, format, string::String, vec::Vec};

use serde::Deserialize;
use tensorkeep_core::base::Warning;

use super::Format;
use crate::{Contents, Value};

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
pub fn warn_of_piece(checkpoint: &mut Contents) {
    let piece =
        [split_gguf, one_rank, one_shard, unjoined_shard, model_parallel].iter().find_map(|sign| sign(checkpoint));
    for warning in piece.into_iter().chain(raw_arrays(checkpoint)) {
        checkpoint.warn(warning);
    }
}

/// The attribute in which a `DeviceMesh` lists its ranks has had two names.
#[cfg(feature = "pytorch")]
pub(crate) const MESH_RANK_LISTS: [&str; 2] = ["_flatten_rank_map", "_flatten_mesh_list"];

/// Whether each rank holds only a share of a tensor of this Python class.
pub(crate) fn is_distributed_class(class: &str) -> bool {
    class.starts_with("torch.distributed.") && (class.ends_with(".DTensor") || class.ends_with(".ShardedTensor"))
}

/// llama.cpp's `gguf-split` gives every part these three keys.
fn split_gguf(checkpoint: &Contents) -> Option<Warning> {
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

fn one_rank(checkpoint: &Contents) -> Option<Warning> {
    let has = |path| checkpoint.values.get(path).is_some();
    let of = match checkpoint.format()? {
        Format::Safetensors if is_unconsolidated(checkpoint) => "an unconsolidated distributed checkpoint",
        Format::PyTorchZip | Format::PyTorchLegacy | Format::Pickle => {
            // In stage 3, the model states have an empty tensor in place of each parameter.
            let lacks_parameters = || checkpoint.tensors().iter().any(|tensor| tensor.shape() == [0]);
            if checkpoint.origin.python_classes.iter().any(|class| is_distributed_class(class)) {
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
fn is_unconsolidated(checkpoint: &Contents) -> bool {
    let Some(places) = checkpoint.metadata.get(SHARDING_INFO) else { return false };
    let places: BTreeMap<String, SavedPlace> = serde_json::from_str(places).unwrap_or_default();
    let mut offsets = places.values().flat_map(|place| &place.saved_offsets);
    file_name(checkpoint).starts_with("shard-") || offsets.any(|&offset| offset > 0)
}

fn one_shard(checkpoint: &Contents) -> Option<Warning> {
    if !matches!(checkpoint.format()?, Format::Safetensors | Format::PyTorchZip | Format::PyTorchLegacy) {
        return None;
    }
    shard_numbers(checkpoint).map(|(number, count)| Warning::OneShard { number, count })
}

/// transformers numbers TensorFlow's and Flax's shards as it does PyTorch's. Keras has `model_00000.weights.h5`.
fn unjoined_shard(checkpoint: &Contents) -> Option<Warning> {
    let keras_number = file_name(checkpoint).strip_suffix(".weights.h5").and_then(|stem| stem.rsplit_once('_'));
    let is_keras_shard =
        keras_number.is_some_and(|(_, digits)| digits.len() == 5 && digits.bytes().all(|byte| byte.is_ascii_digit()));
    let is_shard = shard_numbers(checkpoint).is_some() || (is_keras_shard && has_keras_index(checkpoint));
    (is_shard && matches!(checkpoint.format()?, Format::Hdf5 | Format::Flax)).then_some(Warning::UnjoinedShard)
}

/// Without the index, the number in a name could as well be a training step.
fn has_keras_index(checkpoint: &Contents) -> bool {
    let stem = file_name(checkpoint).rsplit_once('_').map(|(stem, _)| stem);
    stem.is_some_and(|stem| has_neighbour(checkpoint, &format!("{stem}.weights.json")))
}

#[cfg_attr(not(feature = "std"), expect(unused_variables))]
fn has_neighbour(checkpoint: &Contents, name: &str) -> bool {
    #[cfg(feature = "std")]
    if let Some(folder) = &checkpoint.origin.folder {
        return matches!(folder.open(name), Ok(Some(_)));
    }
    false
}

/// Only its name, such as `model-00001-of-00003.safetensors`, shows a shard for what it is.
fn shard_numbers(checkpoint: &Contents) -> Option<(u64, u64)> {
    let (before, after) = file_name(checkpoint).rsplit_once("-of-")?;
    let number = before.rsplit_once('-')?.1.parse().ok()?;
    let count = after.split_once('.')?.0.parse().ok()?;
    (count > 1 && number <= count).then_some((number, count))
}

fn model_parallel(checkpoint: &Contents) -> Option<Warning> {
    let is_piece = states_model_parallelism(checkpoint) || is_named_as_part(checkpoint) || is_flattened(checkpoint);
    is_piece.then_some(Warning::ModelParallel)
}

/// DeepSpeed and Megatron note how many files the model's layers and matrices are divided among.
fn states_model_parallelism(checkpoint: &Contents) -> bool {
    let degrees = ["mp_world_size", "args.tensor_model_parallel_size", "args.pipeline_model_parallel_size"];
    let is_rank_file = checkpoint.origin.file.as_ref().is_some_and(|file| file.contains("mp_rank_"));
    is_rank_file && degrees.iter().any(|path| number_at(checkpoint, path) > Some(1))
}

/// Whether its name has the number of a part, and that is not the first or has a second beside it.
fn is_named_as_part(checkpoint: &Contents) -> bool {
    /// What comes before the number for Meta, metaseq, Megatron and NeMo, and DeepSpeed's pipelines.
    const BEFORE_NUMBER: [&str; 6] = ["consolidated.", "model_part-", "mp_rank_", "tp_rank_", "pp_rank_", "-model_"];
    let name = file_name(checkpoint);
    let parent = checkpoint.origin.file.as_deref().and_then(|path| path.rsplit(['/', '\\']).nth(1)).unwrap_or_default();
    let is_later_rank = |folder: &str| folder.contains("p_rank_") && folder.contains(|c| matches!(c, '1'..='9'));

    let names_a_part = |marker: &str| {
        let Some((start, rest)) = name.split_once(marker) else { return false };
        let end = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = rest.len() - end.len();
        match rest[..digits].parse::<u32>() {
            _ if marker == "-model_" && !end.starts_with("-model_states") => false,
            Ok(0) => has_neighbour(checkpoint, &format!("{start}{marker}{:0digits$}{end}", 1)),
            number => number.is_ok(),
        }
    };
    is_later_rank(parent) || BEFORE_NUMBER.into_iter().any(names_a_part)
}

/// FSDP and FairScale save a rank's share of many parameters as one vector.
fn is_flattened(checkpoint: &Contents) -> bool {
    let is_flat = |leaf: &str| leaf.trim_start_matches('_').starts_with("flat_param");
    let mut vectors = checkpoint.tensors().iter().filter(|tensor| tensor.shape.len() == 1);
    vectors.any(|tensor| tensor.name().rsplit('.').next().is_some_and(is_flat))
}

fn raw_arrays(checkpoint: &Contents) -> Option<Warning> {
    let mut arrays = checkpoint.values.arrays();
    arrays.retain(|(_, array)| array.raw_array().is_some());
    let count = arrays.len();
    arrays.into_iter().next().map(|(first, _)| Warning::ArraysAmongValues { first, count })
}

fn number_at(checkpoint: &Contents, path: &str) -> Option<u64> {
    match checkpoint.values.get(path)? {
        Value::Int(number) => u64::try_from(*number).ok(),
        _ => None,
    }
}

/// That of the file, or of the one file that its folder opened as.
fn file_name(checkpoint: &Contents) -> &str {
    #[cfg(feature = "std")]
    if let [only] = &checkpoint.origin.own_files[..] {
        return only;
    }
    checkpoint.origin.file.as_deref().and_then(|path| path.rsplit(['/', '\\']).next()).unwrap_or_default()
}
