//! Plain LoRA as tensors and settings.

use serde_json::{Map, Value};
use tensorkeep_core::{
    base::{Convention, Result, invalid},
    tensor::{Tensor, TensorData},
};

use super::{Factors, Layer, METADATA_KEY, PEFT_PREFIX, Placement, Update, Whole, keys::unprefixed};
use crate::Contents;

/// An adapter that is ready to be saved.
pub struct Written {
    pub contents: Contents,
    /// Its `adapter_config.json`, if its dialect has one.
    pub config: Option<String>,
}

/// The adapter as PEFT has it. Ranks and alphas are added to `settings`, and the layers' paths if it names none.
///
/// The metadata has the settings too, as diffusers keeps them, so that the weights are of use as a lone file.
pub fn as_peft(layers: &[Layer], whole: &[Whole], mut settings: Map<String, Value>) -> Result<Written> {
    let mut contents = empty();
    let (mut ranks, mut alphas, mut usual) = (Map::new(), Map::new(), None);
    for layer in layers {
        let ends = match layer.placement {
            Placement::Embedding => ["lora_embedding_A", "lora_embedding_B", "lora_embedding_B.bias"],
            _ => ["lora_A.weight", "lora_B.weight", "lora_B.bias"],
        };
        let rank = push(&mut contents, &format!("{PEFT_PREFIX}{}", layer.key), ends, layer)?;
        let rank = rank / layer.experts.unwrap_or(1);
        let alpha = layer.scale * rank as f64;
        // PEFT may add a pattern of its own for experts, as it loads them.
        if *usual.get_or_insert((rank, alpha)) != (rank, alpha) || layer.experts.is_some() {
            let path = regex::escape(layer.weight.strip_suffix(".weight").unwrap_or(&layer.weight));
            let is_parameter = settings.get("target_parameters").is_some_and(|names| names[0].is_string());
            let pattern = if is_parameter { format!(r"^{path}(\.weight)?") } else { format!("^{path}") };
            ranks.insert(pattern.clone(), rank.into());
            alphas.insert(pattern, alpha.into());
        }
    }
    for Whole { tensor, .. } in whole {
        contents.push(tensor.clone().named(format!("{PEFT_PREFIX}{}", unprefixed(tensor))))?;
    }

    let (rank, alpha) = usual.ok_or_else(|| invalid!("an adapter needs at least one layer"))?;
    settings.entry("target_modules").or_insert_with(|| layers.iter().map(|layer| layer.key.as_str()).collect());
    settings.remove("use_rslora");
    let numbers = [("r", rank.into()), ("lora_alpha", alpha.into()), ("peft_type", Value::from("LORA"))];
    let patterns = [("rank_pattern", ranks.into()), ("alpha_pattern", alphas.into())];
    settings.extend(numbers.into_iter().chain(patterns).map(|(key, value)| (key.into(), value)));
    let settings = Value::Object(settings);
    contents.metadata.insert(METADATA_KEY.into(), settings.to_string());
    Ok(Written { contents, config: Some(format!("{settings:#}\n")) })
}

/// The adapter as diffusers has it, or with flattened names as kohya does. Each layer's scale must be 1.
pub(super) fn as_lone_file(layers: &[Layer]) -> Result<Written> {
    let mut contents = empty();
    for layer in layers {
        let path = layer.weight.strip_suffix(".weight").unwrap_or(&layer.weight);
        if layer.is_flattened() {
            let rank = push(&mut contents, path, ["lora_down.weight", "lora_up.weight", "diff_b"], layer)?;
            contents.push(Tensor::from(TensorData::from_vec(vec![rank as f32], [])?).named(format!("{path}.alpha")))?;
        } else {
            push(&mut contents, path, ["lora_A.weight", "lora_B.weight", "lora_B.bias"], layer)?;
        }
    }
    Ok(Written { contents, config: None })
}

fn empty() -> Contents {
    let mut contents = Contents::new();
    contents.convention = Some(Convention::PyTorch);
    contents
}

/// Adds a layer's two factors and its bias, under names with these `ends`, and returns their rank.
fn push(contents: &mut Contents, start: &str, ends: [&str; 3], layer: &Layer) -> Result<usize> {
    let Some(Update::LowRank(Factors { up, down })) = &layer.update else {
        return Err(invalid!("only plain LoRA can be written").at_tensor(&layer.key));
    };
    // A convolution's `up` is a kernel of one point.
    let mut shape = up.shape().to_vec();
    shape.resize(down.shape().len(), 1);
    let tensors = [down.clone(), up.clone().reshape(shape.into())?].into_iter();
    for (tensor, end) in tensors.chain(layer.bias.iter().map(|(bias, _)| bias.clone())).zip(ends) {
        contents.push(tensor.named(format!("{start}.{end}")))?;
    }
    Ok(down.shape()[0])
}
