//! What a configuration says of a model's rotary attention, and which tensors that concerns.

use serde_json::Value as Json;
use tensorkeep_core::{
    base::{Rotary, RotaryOrder, RotaryRows},
    tensor::{Assurance, Tensor},
};
use tensorkeep_formats::{Contents, Value};

use super::{
    Architecture,
    config::{gguf_architecture, head_counts},
};

/// Whose names a file has. A configuration says nothing of a file with other names than its own library's.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Gguf,
    Meta,
    Transformers,
}

#[derive(Clone, Copy)]
enum Part {
    Queries,
    Keys,
    /// Queries, keys and values, end to end.
    Fused,
    /// The same, with each head's together.
    Interleaved,
    /// A norm of queries or of keys.
    Norm,
}

/// A layer whose outputs are rotated.
struct Layer<'a> {
    word: &'a str,
    naming: Naming,
    part: Part,
}

impl<'a> Layer<'a> {
    fn named(tensor: &'a str) -> Option<Self> {
        tensor.split('.').find_map(|segment| {
            let (naming, part) = match segment {
                "attn_q" => (Naming::Gguf, Part::Queries),
                "attn_k" => (Naming::Gguf, Part::Keys),
                "attn_qkv" => (Naming::Gguf, Part::Fused),
                "attn_q_norm" | "attn_k_norm" => (Naming::Gguf, Part::Norm),
                "wq" => (Naming::Meta, Part::Queries),
                "wk" => (Naming::Meta, Part::Keys),
                "q_proj" => (Naming::Transformers, Part::Queries),
                "k_proj" => (Naming::Transformers, Part::Keys),
                "qkv_proj" => (Naming::Transformers, Part::Fused),
                "query_key_value" => (Naming::Transformers, Part::Interleaved),
                "q_norm" | "k_norm" | "q_layernorm" | "k_layernorm" => (Naming::Transformers, Part::Norm),
                _ => return None,
            };
            Some(Self { word: segment, naming, part })
        })
    }
}

/// What a file says of its model's attention, which is known to be rotary.
pub(super) struct Attention {
    naming: Naming,
    order: Option<RotaryOrder>,
    heads: Option<usize>,
    key_heads: Option<usize>,
    head_size: Option<usize>,
    /// The rotated rows of a head, if not all.
    rotated: Option<usize>,
    /// What the names of the rotary layers contain, in a model that also sees or hears.
    tower: &'static str,
}

impl Attention {
    pub(super) fn from_gguf(values: &Value) -> Option<Self> {
        let architecture = gguf_architecture(values)?;
        let entry = |key: &str| values.get(&format!("{architecture}.{key}"));
        let number = |key: &str| entry(key)?.deserialize::<usize>().ok();
        let mut order = Architecture::of_gguf(architecture).and_then(|known| known.rotary);
        // The converter puts GLM's rows in halves for a model that also sees.
        if architecture == "glm4" && entry("rope.dimension_sections").is_some() {
            order = Some(RotaryOrder::Halves);
        }
        if order.is_none() && entry("rope.freq_base").is_none() && entry("rope.dimension_count").is_none() {
            return None;
        }
        let heads = number("attention.head_count");
        Some(Self {
            naming: Naming::Gguf,
            order,
            heads,
            key_heads: number("attention.head_count_kv").or(heads),
            head_size: number("attention.key_length").or_else(|| number("embedding_length")?.checked_div(heads?)),
            rotated: number("rope.dimension_count"),
            tower: "",
        })
    }

    pub(super) fn from_config(whole: &Json) -> Option<Self> {
        let (config, tower) = match whole.get("text_config") {
            Some(config) => (config, "language_model"),
            None => (whole, ""),
        };
        let number = |key: &str| usize::try_from(config[key].as_u64()?).ok();
        let architecture = Architecture::of_transformers(config["model_type"].as_str()?);
        let order = architecture.and_then(|known| known.rotary);
        let mentions_rotary = config.as_object()?.keys().any(|key| key.starts_with("rope_") || key.contains("rotary"));
        if (order.is_none() && !mentions_rotary) || config["alibi"] == true {
            return None;
        }

        let (heads, key_heads) = head_counts(config, architecture).unzip();
        let width = number("hidden_size").or(number("n_embd"));
        let head_size = number("head_dim").or_else(|| width?.checked_div(heads?));
        let share = config["rope_parameters"]["partial_rotary_factor"].as_f64();
        let share = share.or(config["partial_rotary_factor"].as_f64()).or(config["rotary_pct"].as_f64());
        let share = share.or(architecture.and_then(|known| known.rotated_share)).unwrap_or(1.0);
        let rotated = number("rotary_dim").or(head_size.map(|size| (size as f64 * share) as usize));
        Some(Self { naming: Naming::Transformers, order, heads, key_heads, head_size, rotated, tower })
    }

    /// From the `params.json` of Meta and Mistral, whose code always rotates neighbouring pairs.
    pub(super) fn from_params(params: &Json) -> Option<Self> {
        let number = |key: &str| usize::try_from(params[key].as_u64()?).ok();
        let heads = number("n_heads")?;
        Some(Self {
            naming: Naming::Meta,
            order: Some(RotaryOrder::Pairs),
            heads: Some(heads),
            key_heads: number("n_kv_heads").or(Some(heads)),
            head_size: number("head_dim").or_else(|| number("dim")?.checked_div(heads)),
            rotated: None,
            tower: "",
        })
    }

    /// Records the order of the rows on each tensor that makes queries or keys.
    pub(super) fn mark_rotary_rows(&self, contents: &mut Contents) {
        let mut found = Vec::new();
        for (place, tensor) in contents.tensors().iter().enumerate() {
            let layer = Layer::named(tensor.name()).filter(|layer| layer.naming == self.naming);
            if let Some(layer) = layer.filter(|_| tensor.name().contains(self.tower)) {
                found.push((place, layer.word.into(), self.rows(layer.part, tensor)));
            }
        }
        // Reordering only some would be as wrong as reordering none, so one misfit leaves all unknown.
        let all_fit = found.iter().all(|(.., rows)| rows.is_some());
        for (place, word, rows) in found {
            let layout = &mut contents.tensors_mut()[place].layout;
            layout.set_rotary(rows.filter(|_| all_fit).unwrap_or(RotaryRows::Unknown));
            layout.set_assurance(Assurance::WrittenAs(word));
        }
    }

    /// How the rows of `tensor` lie, if all is known, and it has plain values in the shape that it should.
    fn rows(&self, part: Part, tensor: &Tensor) -> Option<RotaryRows> {
        let (heads, key_heads, size) = (self.heads?, self.key_heads?, self.head_size?);
        let rotary = Rotary::new(self.order?, size).rotated(self.rotated.unwrap_or(size));
        let is_plain = matches!(tensor.name.rsplit('.').next(), Some("weight" | "bias")) && tensor.dtype.is_float();
        let rows = *tensor.shape.first().filter(|_| is_plain)?;
        let has_heads = |count: usize| count.checked_mul(size) == Some(rows);
        let rotary = match part {
            Part::Queries if has_heads(heads) => rotary,
            Part::Keys if has_heads(key_heads) => rotary,
            Part::Fused | Part::Interleaved if has_heads(heads.checked_add(key_heads.checked_mul(2)?)?) => {
                rotary.heads(heads + key_heads)
            }
            Part::Norm if tensor.shape.len() == 1 => rotary,
            _ => return None,
        };
        let known = if matches!(part, Part::Interleaved) { RotaryRows::Interleaved } else { RotaryRows::Known };
        rotary.fits(rows).then(|| known(rotary))
    }
}
