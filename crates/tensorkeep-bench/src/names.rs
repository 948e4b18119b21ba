//! Models of 10,000 tensors under two sets of names, for inference to match.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use tensorkeep::{Checkpoint, DType, Tensor, TensorData};

pub(crate) struct Pair {
    stored: String,
    pub(crate) wanted: String,
    shape: Vec<usize>,
}

/// 625 transformer blocks of 16 tensors, in which every layer has another name.
pub(crate) fn renamed() -> Vec<Pair> {
    const LAYERS: [(&str, &str, &[usize]); 8] = [
        ("attention.self.query", "mha.query", &[4, 4]),
        ("attention.self.key", "mha.key", &[4, 4]),
        ("attention.self.value", "mha.value", &[4, 4]),
        ("attention.output.dense", "mha.output", &[4, 4]),
        ("attention.LayerNorm", "attention_norm", &[4]),
        ("intermediate.dense", "ffn.up", &[16, 4]),
        ("output.dense", "ffn.down", &[4, 16]),
        ("output.LayerNorm", "output_norm", &[4]),
    ];
    let layer = |block, (stored, wanted, shape): (&str, &str, &[usize])| {
        [("weight", shape), ("bias", &shape[..1])].map(|(leaf, shape)| Pair {
            stored: format!("module.encoder.layer.{block}.{stored}.{leaf}"),
            wanted: format!("blocks.{block}.{wanted}.{leaf}"),
            shape: shape.into(),
        })
    };
    (0..625).flat_map(|block| LAYERS.into_iter().flat_map(move |names| layer(block, names))).collect()
}

/// Names of random words, which share only one word with their partners. Each shape belongs to a hundred tensors.
pub(crate) fn irregular() -> Vec<Pair> {
    let pair = |index: usize| {
        let [shared, a, b, c, d] = [0, 1, 2, 3, 4].map(|place| word(index, place));
        Pair {
            stored: format!("{a}.{shared}_{b}.weight"),
            wanted: format!("{c}_{shared}.{d}.weight"),
            shape: vec![1 + index % 10, 11 + index / 10 % 10],
        }
    };
    (0..10_000).map(pair).collect()
}

fn word(index: usize, place: usize) -> String {
    let mut hasher = DefaultHasher::new();
    (index, place).hash(&mut hasher);
    hasher.finish().to_le_bytes().iter().map(|byte| char::from(b'a' + byte % 26)).collect()
}

/// Each tensor is filled with its position, so that a wrong match shows.
pub(crate) fn source(pairs: &[Pair]) -> Result<Checkpoint> {
    let mut checkpoint = Checkpoint::new();
    for (position, Pair { stored, shape, .. }) in pairs.iter().enumerate() {
        checkpoint.insert(stored, TensorData::from_vec(vec![position as f32; shape.iter().product()], shape)?)?;
    }
    Ok(checkpoint)
}

pub(crate) fn target(pairs: &[Pair]) -> Result<Checkpoint> {
    let mut checkpoint = Checkpoint::new();
    for Pair { wanted, shape, .. } in pairs {
        checkpoint.insert(wanted, Tensor::placeholder(DType::F32, shape)?)?;
    }
    Ok(checkpoint)
}
