//! GPT-NeoX with separate query, key and value layers, which the original fuses head by head, and on `RotaryEncoding`.

use burn::{
    module::Module,
    nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, RotaryEncoding, RotaryEncodingConfig},
    tensor::{Int, Tensor, activation::gelu},
};
use tensorkeep_burn::trace::Tap;

use super::{HEAD_SIZE, HIDDEN, LAYERS, Original, WIDTH, WORDS, attend, heads, linear, unbiased};
use crate::support::cpu;

/// The rows of each head that are rotated.
const ROTATED: usize = HEAD_SIZE / 2;

#[derive(Module, Debug)]
pub(super) struct NeoX {
    tokens: Embedding,
    pub(super) blocks: Vec<Block>,
    final_norm: LayerNorm,
    head: Linear,
    rope: RotaryEncoding,
}

#[derive(Module, Debug)]
pub(super) struct Block {
    attention_norm: LayerNorm,
    attention: Attention,
    ffn_norm: LayerNorm,
    pub(super) ffn: FeedForward,
}

#[derive(Module, Debug)]
struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
}

#[derive(Module, Debug)]
pub(super) struct FeedForward {
    up: Linear,
    pub(super) down: Linear,
}

impl NeoX {
    pub(super) fn new() -> Self {
        let norm = || LayerNormConfig::new(WIDTH).init(&cpu());
        let square = || linear(WIDTH, WIDTH);
        let block = |_| Block {
            attention_norm: norm(),
            attention: Attention { query: square(), key: square(), value: square(), output: square() },
            ffn_norm: norm(),
            ffn: FeedForward { up: linear(WIDTH, HIDDEN), down: linear(HIDDEN, WIDTH) },
        };
        Self {
            tokens: EmbeddingConfig::new(WORDS, WIDTH).init(&cpu()),
            blocks: (0..LAYERS).map(block).collect(),
            final_norm: norm(),
            head: unbiased(WIDTH, WORDS),
            rope: RotaryEncodingConfig::new(16, ROTATED).init(&cpu()),
        }
    }

    pub(super) fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let mut x = self.tokens.forward(tokens);
        for (number, Block { attention_norm, attention, ffn_norm, ffn }) in self.blocks.iter().enumerate() {
            x = x.through(format_args!("blocks.{number}"), |x| {
                let attended = attention.forward(attention_norm.forward(x.clone()), &self.rope).tap("attention");
                let normed = ffn_norm.forward(x.clone());
                x + attended + normed.through("ffn", |normed| ffn.down.forward(gelu(ffn.up.forward(normed))))
            });
        }
        self.head.forward(self.final_norm.forward(x))
    }
}

impl Attention {
    fn forward(&self, x: Tensor<3>, rope: &RotaryEncoding) -> Tensor<3> {
        let project = |layer: &Linear| heads(layer.forward(x.clone()));
        let rotate = |heads: Tensor<4>| {
            let rotated = rope.forward(heads.clone().narrow(3, 0, ROTATED));
            Tensor::cat(vec![rotated, heads.narrow(3, ROTATED, HEAD_SIZE - ROTATED)], 3)
        };
        let (queries, keys) = (rotate(project(&self.query)), rotate(project(&self.key)));
        self.output.forward(attend(queries, keys, project(&self.value), None))
    }
}

#[test]
fn loads_and_exports() {
    let original = Original::new("gpt_neox");
    original.assert_port(NeoX::new, |model| model.forward(original.tokens()));
}
