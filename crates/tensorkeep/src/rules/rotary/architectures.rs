//! What a GGUF's metadata or a `config.json` says of a model's rotary rows.

use alloc::{format, vec::Vec};

use serde_json::Value as Json;

use crate::{
    base::{Convention, Rotary, RotaryOrder, RotaryRows},
    checkpoint::{Checkpoint, Value},
    tensor::Tensor,
};

/// Values of `general.architecture`, as llama.cpp's `llama_model_rope_type` sorts them.
const GGUF_PAIRS: &str = "arcee arctic baichuan chatglm cohere2 deci deepseek ernie4_5 glm4 granite granitemoe \
    internlm2 llama llama4 minicpm mistral3 olmo smollm3 xverse";
const GGUF_HALVES: &str = "bitnet dbrx exaone exaone4 falcon gemma gemma2 gemma3 gptneox nemotron olmo2 olmoe phi2 \
    phi3 phimoe qwen qwen2 qwen2moe qwen3 qwen3moe stablelm starcoder2";

/// Values of `model_type`, as transformers' code for each has it.
const TRANSFORMERS_PAIRS: &str = "cohere2 ernie4_5 glm glm4 gptj helium llama4_text";
const TRANSFORMERS_HALVES: &str = "arcee bitnet exaone4 gemma gemma2 gemma3_text gpt_oss granite granitemoe llama \
    ministral mistral mixtral nemotron olmo olmo2 olmo3 olmoe phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_moe smollm3 \
    stablelm starcoder2";

impl Checkpoint {
    /// Its tensors, with those marked that its file shows to have rotary rows. It may read a `config.json`.
    pub(crate) fn tensors_with_rotary_rows(&self) -> Vec<Tensor> {
        let mut tensors = self.tensors().to_vec();
        let is_as_in_file = self.changes.tensors.iter().all(|change| !change.renamed() && !change.reshaped);
        if is_as_in_file
            && self.convention != Some(Convention::Burn)
            && tensors.iter().all(|tensor| tensor.rotary.is_none())
        {
            self.mark_rotary_rows(tensors.iter_mut());
        }
        tensors
    }

    fn mark_rotary_rows<'a>(&self, tensors: impl Iterator<Item = &'a mut Tensor>) {
        let mut found: Vec<_> = tensors.filter_map(|tensor| Some((Layer::named(tensor.name())?, tensor))).collect();
        let Some((first, _)) = found.first() else { return };
        let naming = first.naming;
        let attention = match naming {
            Naming::Gguf => Attention::from_gguf(&self.values),
            // Without its neighbour the order is unknown, as it is for a file that has none.
            Naming::Transformers => {
                self.side_json("config.json").ok().flatten().and_then(|json| Attention::from_config(&json))
            }
        };
        let Some(attention) = attention else { return };
        found.retain(|(layer, tensor)| layer.naming == naming && tensor.name.contains(attention.tower));

        // Reordering only some would be as wrong as reordering none, so one misfit leaves all unknown.
        let fitted: Option<Vec<Rotary>> =
            found.iter().map(|(layer, tensor)| attention.rotary(layer.part, tensor)).collect();
        for (index, (_, tensor)) in found.iter_mut().enumerate() {
            let rows = fitted.as_ref().map_or(RotaryRows::Unknown, |all| RotaryRows::Known(all[index]));
            tensor.rotary = Some(rows.into());
        }
    }
}

/// Whose names a file has. A `config.json` says nothing of a file with other names, such as Meta's.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Gguf,
    Transformers,
}

#[derive(Clone, Copy)]
enum Part {
    Queries,
    Keys,
    /// Queries, keys and values, end to end.
    Fused,
    /// A norm of queries or of keys.
    Norm,
}

/// A layer whose outputs are rotated.
struct Layer {
    naming: Naming,
    part: Part,
}

impl Layer {
    fn named(tensor: &str) -> Option<Self> {
        tensor.split('.').find_map(|segment| {
            let (naming, part) = match segment {
                "attn_q" => (Naming::Gguf, Part::Queries),
                "attn_k" => (Naming::Gguf, Part::Keys),
                "attn_qkv" => (Naming::Gguf, Part::Fused),
                "attn_q_norm" | "attn_k_norm" => (Naming::Gguf, Part::Norm),
                "q_proj" => (Naming::Transformers, Part::Queries),
                "k_proj" => (Naming::Transformers, Part::Keys),
                "qkv_proj" => (Naming::Transformers, Part::Fused),
                "q_norm" | "k_norm" | "q_layernorm" | "k_layernorm" => (Naming::Transformers, Part::Norm),
                _ => return None,
            };
            Some(Self { naming, part })
        })
    }
}

/// What a file says of its model's attention, which is known to be rotary.
struct Attention {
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
    fn from_gguf(values: &Value) -> Option<Self> {
        let Value::Text(architecture) = values.get("general.architecture")? else { return None };
        let entry = |key: &str| values.get(&format!("{architecture}.{key}"));
        let number = |key: &str| entry(key)?.deserialize::<usize>().ok();
        let order = order_of(architecture, GGUF_PAIRS, GGUF_HALVES);
        if order.is_none() && entry("rope.freq_base").is_none() && entry("rope.dimension_count").is_none() {
            return None;
        }
        let heads = number("attention.head_count");
        Some(Self {
            order,
            heads,
            key_heads: number("attention.head_count_kv").or(heads),
            head_size: number("attention.key_length").or_else(|| number("embedding_length")?.checked_div(heads?)),
            rotated: number("rope.dimension_count"),
            tower: "",
        })
    }

    fn from_config(whole: &Json) -> Option<Self> {
        let (config, tower) = match whole.get("text_config") {
            Some(config) => (config, "language_model"),
            None => (whole, ""),
        };
        let number = |key: &str| usize::try_from(config[key].as_u64()?).ok();
        let model_type = config["model_type"].as_str()?;
        let order = order_of(model_type, TRANSFORMERS_PAIRS, TRANSFORMERS_HALVES);
        let mentions_rotary = config.as_object()?.keys().any(|key| key.starts_with("rope_") || key.contains("rotary"));
        if order.is_none() && !mentions_rotary {
            return None;
        }

        let heads = number("num_attention_heads").or(number("n_head"));
        let width = number("hidden_size").or(number("n_embd"));
        let head_size = number("head_dim").or_else(|| width?.checked_div(heads?));
        let share = config["rope_parameters"]["partial_rotary_factor"].as_f64();
        let share = share.or(config["partial_rotary_factor"].as_f64()).unwrap_or(match model_type {
            "glm" | "glm4" | "nemotron" | "phi" => 0.5,
            "stablelm" => 0.25,
            _ => 1.0,
        });
        let rotated = number("rotary_dim").or(head_size.map(|size| (size as f64 * share) as usize));
        Some(Self { order, heads, key_heads: number("num_key_value_heads").or(heads), head_size, rotated, tower })
    }

    /// How the rows of `tensor` lie, if all is known, and it has plain values in the shape that it should.
    fn rotary(&self, part: Part, tensor: &Tensor) -> Option<Rotary> {
        let (heads, key_heads, size) = (self.heads?, self.key_heads?, self.head_size?);
        let rotary = Rotary::new(self.order?, size).rotated(self.rotated.unwrap_or(size));
        let is_plain = matches!(tensor.name.rsplit('.').next(), Some("weight" | "bias")) && tensor.dtype.is_float();
        let rows = *tensor.shape.first().filter(|_| is_plain)?;
        let has_heads = |count: usize| count.checked_mul(size) == Some(rows);
        let rotary = match part {
            Part::Queries if has_heads(heads) => rotary,
            Part::Keys if has_heads(key_heads) => rotary,
            Part::Fused if has_heads(heads.checked_add(key_heads.checked_mul(2)?)?) => rotary.heads(heads + key_heads),
            Part::Norm if tensor.shape.len() == 1 => rotary,
            _ => return None,
        };
        Some(rotary).filter(|rotary| rotary.fits(rows))
    }
}

fn order_of(architecture: &str, pairs: &str, halves: &str) -> Option<RotaryOrder> {
    let lists = |names: &str| names.split(' ').any(|name| name == architecture);
    if lists(pairs) {
        Some(RotaryOrder::Pairs)
    } else if lists(halves) {
        Some(RotaryOrder::Halves)
    } else {
        None
    }
}
