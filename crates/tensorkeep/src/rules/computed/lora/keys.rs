//! What each of an adapter's tensors is, by its name.

use tensorkeep_core::{base::IndexMap, tensor::Tensor};

use crate::checkpoint::Checkpoint;

/// An adapter's tensors, under the paths that they have in the model.
#[derive(Default)]
pub(super) struct AdapterTensors<'a> {
    pub(super) layers: IndexMap<&'a str, Factors<'a>>,
    /// Whole tensors that take the place of the base's.
    pub(super) replacements: Vec<(String, &'a Tensor)>,
}

/// What an adapter has for one layer.
#[derive(Default)]
pub(super) struct Factors<'a> {
    pub(super) a: Option<&'a Tensor>,
    pub(super) b: Option<&'a Tensor>,
    pub(super) bias: Option<&'a Tensor>,
    /// DoRA's length for each output.
    pub(super) lengths: Option<&'a Tensor>,
    pub(super) is_embedding: bool,
}

impl<'a> AdapterTensors<'a> {
    pub(super) fn of(adapter: &'a Checkpoint) -> Self {
        let mut contents = Self::default();
        for tensor in adapter.tensors() {
            let name = tensor.name().strip_prefix("base_model.model.").unwrap_or(tensor.name());
            if !contents.add_factor(name, tensor) {
                contents.replacements.push((name.replace(".base_layer.", "."), tensor));
            }
        }
        contents
    }

    /// Returns whether the tensor is one that a LoRA layer has.
    fn add_factor(&mut self, name: &'a str, tensor: &'a Tensor) -> bool {
        let Some((layer, part)) = name.rsplit_once(".lora_") else { return false };
        let place: for<'f> fn(&'f mut Factors<'a>) -> &'f mut Option<&'a Tensor> = match part {
            "A.weight" | "embedding_A" => |factors| &mut factors.a,
            "B.weight" | "embedding_B" => |factors| &mut factors.b,
            "B.bias" => |factors| &mut factors.bias,
            "magnitude_vector" | "magnitude_vector.weight" => |factors| &mut factors.lengths,
            _ => return false,
        };
        let factors = self.layers.entry(layer).or_default();
        factors.is_embedding |= part.starts_with("embedding");
        // A second tensor for one place counts as a stranger, which no base has.
        place(factors).replace(tensor).is_none()
    }
}
