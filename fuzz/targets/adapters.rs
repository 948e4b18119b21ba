//! Adapters in every dialect, with parts of any shape, merged and averaged.
#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use tensorkeep::{Checkpoint, Rules, TensorData};
use tensorkeep_fuzz::exercise;

#[derive(Arbitrary, Debug)]
struct Input {
    prefix: u8,
    parts: Vec<Part>,
    /// PEFT's settings, as diffusers stores them.
    settings: Option<String>,
}

#[derive(Arbitrary, Debug)]
struct Part {
    layer: u8,
    ending: u8,
    shape: [Option<u8>; 4],
    value: f32,
}

const PREFIXES: [&str; 5] = ["", "base_model.model.", "transformer.", "diffusion_model.", "lora_unet_"];
const LAYERS: [&str; 8] =
    ["attn.to_q", "attn.to_k", "attn.qkv", "conv", "embed_tokens", "norm", "mlp.experts", "mlp.experts.base_layer"];
const ENDINGS: &str = "lora_A.weight lora_B.weight lora_B.bias lora_embedding_A lora_embedding_B lora_magnitude_vector \
    lora_down.weight lora_up.weight lora_mid.weight alpha dora_scale diff diff_b lora_a lora_b m weight \
    hada_w1_a hada_w1_b hada_t1 hada_w2_a hada_w2_b hada_t2 \
    lokr_w1 lokr_w1_a lokr_w1_b lokr_w2 lokr_w2_a lokr_w2_b lokr_t2";
/// Those of the base's axes, and their factors.
const LENGTHS: [usize; 8] = [4, 2, 1, 3, 6, 12, 36, 0];

static BASE: LazyLock<Checkpoint> = LazyLock::new(|| {
    let shapes: [(_, &[usize]); 9] = [
        ("attn.to_q.weight", &[4, 4]),
        ("attn.to_q.bias", &[4]),
        ("attn.to_k.weight", &[4, 4]),
        ("attn.to_v.weight", &[4, 4]),
        ("conv.weight", &[6, 4, 3, 3]),
        ("embed_tokens.weight", &[6, 4]),
        ("norm.weight", &[4]),
        ("mlp.experts.gate_up_proj", &[2, 6, 4]),
        ("mlp.experts.down_proj", &[2, 4, 3]),
    ];
    let mut base = Checkpoint::new();
    for (name, shape) in shapes {
        base.insert(name, filled(0.5, shape).unwrap()).unwrap();
    }
    base
});

fn filled(value: f32, shape: &[usize]) -> Option<TensorData> {
    const MOST_ELEMENTS: usize = 1 << 10;
    let count = Some(shape.iter().product()).filter(|&count| count <= MOST_ELEMENTS)?;
    TensorData::from_vec(vec![value; count], shape).ok()
}

fn pick<T: Copy>(choices: &[T], number: u8) -> T {
    choices[usize::from(number) % choices.len()]
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let prefix = pick(&PREFIXES, input.prefix);
    let endings: Vec<_> = ENDINGS.split_whitespace().collect();
    let mut adapter = Checkpoint::new();
    for part in input.parts.into_iter().take(16) {
        let layer = pick(&LAYERS, part.layer).replace('.', if prefix.ends_with('_') { "_" } else { "." });
        let shape: Vec<_> = part.shape.into_iter().flatten().map(|length| pick(&LENGTHS, length)).collect();
        if let Some(data) = filled(part.value, &shape) {
            // A name may come twice.
            adapter.insert(&format!("{prefix}{layer}.{}", pick(&endings, part.ending)), data).ok();
        }
    }
    adapter.metadata_mut().extend(input.settings.map(|json| ("lora_adapter_metadata".into(), json)));
    exercise(BASE.apply(&Rules::new().lora(&adapter)));
    exercise(Checkpoint::average(&[adapter.clone(), adapter]));
});
