//! A mixture that stores its experts singly, and PEFT's adapter of them, which has them fused.

use std::{fs, path::Path};

use anyhow::Result;
use tensorkeep::{Checkpoint, DType};

use crate::input::random;

// With a table of tokens of 64 MiB, these are 1 GiB of f32.
const LAYERS: usize = 2;
const EXPERTS: usize = 32;
const WIDTH: usize = 2048;
const INNER: usize = 640;
const TOKENS: usize = 8192;
const RANK: usize = 16;

pub(crate) fn model() -> Result<Checkpoint> {
    let (up, down) = (random([INNER, WIDTH], DType::F32)?, random([WIDTH, INNER], DType::F32)?);
    let mut model = Checkpoint::new();
    model.insert("model.embed_tokens.weight", random([TOKENS, WIDTH], DType::F32)?)?;
    for layer in 0..LAYERS {
        for expert in 0..EXPERTS {
            for (name, matrix) in [("down", &down), ("gate", &up), ("up", &up)] {
                let name = format!("model.layers.{layer}.mlp.experts.{expert}.{name}_proj.weight");
                model.insert(&name, matrix.clone())?;
            }
        }
    }
    Ok(model)
}

pub(crate) fn adapter(path: &Path) -> Result<()> {
    let parameters = r#"["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]"#;
    let config =
        format!(r#"{{"peft_type": "LORA", "r": {RANK}, "lora_alpha": 32, "target_parameters": {parameters}}}"#);
    fs::write(path.with_file_name("adapter_config.json"), config)?;
    let mut adapter = Checkpoint::new();
    for layer in 0..LAYERS {
        for (wrapper, outputs, inputs) in [("experts.base_layer", 2 * INNER, WIDTH), ("experts", WIDTH, INNER)] {
            let key = format!("base_model.model.model.layers.{layer}.mlp.{wrapper}");
            adapter.insert(&format!("{key}.lora_A.weight"), random([EXPERTS * RANK, inputs], DType::F32)?)?;
            adapter.insert(&format!("{key}.lora_B.weight"), random([outputs, EXPERTS * RANK], DType::F32)?)?;
        }
    }
    adapter.save(path)?;
    Ok(())
}
