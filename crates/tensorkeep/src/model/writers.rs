//! What a file's writer is known to have done to its values, or may have, put on the tensors concerned.

use tensorkeep_core::{
    base::Result,
    tensor::{Assurance, AxisOrder, NormScale, Orientation, Tensor},
};
use tensorkeep_formats::{Contents, Value};

use super::{Config, Declared};
use crate::rules::Pattern;

/// Paddle's own name for each parameter, which starts with its layer's class.
const PADDLE_NAMES: &str = "StructuredToParameterName@@";

/// Where a model's norms multiply by one more than their weight, llama.cpp's converter adds the one.
pub(super) fn mark_norms(config: &Config, contents: &mut Contents) -> Result<()> {
    let scale = if config.declared == Declared::Gguf { NormScale::Weight } else { NormScale::OnePlusWeight };
    for glob in config.architecture.iter().flat_map(|known| &known.offset_norms) {
        let matcher = Pattern::glob(glob).compile()?;
        for norm in contents.tensors_mut().iter_mut().filter(|tensor| matcher.matches(tensor.name())) {
            norm.layout.set_norm(Some(scale));
            note_word(norm);
        }
    }
    Ok(())
}

/// That converter has code of its own for each architecture, so of one that the table lacks, nothing is known. Nor
/// does a load put back the heads that it has dealt out.
pub(super) fn mark_unknown_gguf(config: &Config, contents: &mut Contents) {
    if config.declared == Declared::Gguf && config.architecture.is_none_or(|known| known.deals_heads) {
        for tensor in contents.tensors_mut().iter_mut().filter(|tensor| tensor.name().contains("blk.")) {
            tensor.layout.set_may_be_converted();
            note_word(tensor);
        }
    }
}

/// Paddle has PyTorch's names, and linear weights that are `[in, out]`.
pub(super) fn mark_paddle(contents: &mut Contents) {
    let Some(Value::Map(names)) = contents.values.get(PADDLE_NAMES).cloned() else { return };
    for (name, own) in names {
        if matches!(own, Value::Text(own) if own.starts_with("linear_"))
            && let Some(weight) = contents.get_mut(&name).filter(|tensor| tensor.shape().len() == 2)
        {
            weight.layout.set_order(AxisOrder::Saved(Orientation::InOut));
        }
    }
}

fn note_word(tensor: &mut Tensor) {
    let word = tensor.layer_word().into();
    tensor.layout.set_assurance(Assurance::WrittenAs(word));
}
