//! DINOv2 on Burn's `MultiHeadAttention`, with bare parameters for its tokens and its layer scales.

use burn::{
    module::{Module, Param},
    nn::{
        LayerNorm, LayerNormConfig, Linear,
        attention::{MhaInput, MultiHeadAttention, MultiHeadAttentionConfig},
        conv::{Conv2d, Conv2dConfig},
    },
    tensor::{Tensor, activation::gelu},
};

use super::{HEAD_SIZE, LAYERS, Original, WIDTH, linear, zeros};
use crate::support::cpu;

const PATCH: usize = 4;
const PATCHES: usize = 4;

#[derive(Module, Debug)]
struct Dino {
    patches: Conv2d,
    class_token: Param<Tensor<3>>,
    /// Only training uses it.
    mask_token: Param<Tensor<2>>,
    positions: Param<Tensor<3>>,
    blocks: Vec<Block>,
    final_norm: LayerNorm,
}

#[derive(Module, Debug)]
struct Block {
    attention_norm: LayerNorm,
    attention: MultiHeadAttention,
    attention_scale: Param<Tensor<1>>,
    ffn_norm: LayerNorm,
    ffn: FeedForward,
    ffn_scale: Param<Tensor<1>>,
}

#[derive(Module, Debug)]
struct FeedForward {
    up: Linear,
    down: Linear,
}

impl Dino {
    fn new() -> Self {
        let norm = || LayerNormConfig::new(WIDTH).with_epsilon(1e-6).init(&cpu());
        let block = |_| Block {
            attention_norm: norm(),
            attention: MultiHeadAttentionConfig::new(WIDTH, WIDTH / HEAD_SIZE).init(&cpu()),
            attention_scale: zeros([WIDTH]),
            ffn_norm: norm(),
            ffn: FeedForward { up: linear(WIDTH, 2 * WIDTH), down: linear(2 * WIDTH, WIDTH) },
            ffn_scale: zeros([WIDTH]),
        };
        Self {
            patches: Conv2dConfig::new([3, WIDTH], [PATCH, PATCH]).with_stride([PATCH, PATCH]).init(&cpu()),
            class_token: zeros([1, 1, WIDTH]),
            mask_token: zeros([1, WIDTH]),
            positions: zeros([1, 1 + PATCHES, WIDTH]),
            blocks: (0..LAYERS).map(block).collect(),
            final_norm: norm(),
        }
    }

    fn forward(&self, image: Tensor<4>) -> Tensor<3> {
        let patches = self.patches.forward(image).flatten::<3>(2, 3).swap_dims(1, 2);
        let mut x = Tensor::cat(vec![self.class_token.val(), patches], 1) + self.positions.val();
        for Block { attention_norm, attention, attention_scale, ffn_norm, ffn, ffn_scale } in &self.blocks {
            let attended = attention.forward(MhaInput::self_attn(attention_norm.forward(x.clone()))).context;
            x = x + attended * attention_scale.val().unsqueeze();
            x = x.clone() + ffn.down.forward(gelu(ffn.up.forward(ffn_norm.forward(x)))) * ffn_scale.val().unsqueeze();
        }
        self.final_norm.forward(x)
    }
}

#[test]
fn loads_and_exports() {
    let original = Original::new("dinov2");
    original.assert_port(Dino::new, |model| model.forward(original.input()));
}
