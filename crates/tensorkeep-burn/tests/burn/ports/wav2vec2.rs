//! wav2vec2 on Burn's `TransformerEncoder`, with a plain convolution where the original has one under weight norm.

use burn::{
    module::{Module, Param},
    nn::{
        GroupNorm, GroupNormConfig, LayerNorm, LayerNormConfig, Linear, PaddingConfig1d,
        conv::{Conv1d, Conv1dConfig},
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    tensor::{Tensor, activation::gelu},
};

use super::{HEAD_SIZE, HIDDEN, LAYERS, Original, WIDTH, WORDS, linear, zeros};
use crate::support::cpu;

const CHANNELS: usize = 8;

#[derive(Module, Debug)]
struct Wav2Vec {
    features: Vec<Stage>,
    projection: Projection,
    /// Only training uses it.
    mask_embedding: Param<Tensor<1>>,
    position_conv: Conv1d,
    encoder_norm: LayerNorm,
    encoder: TransformerEncoder,
    head: Linear,
}

#[derive(Module, Debug)]
struct Stage {
    conv: Conv1d,
    norm: Option<GroupNorm>,
}

#[derive(Module, Debug)]
struct Projection {
    norm: LayerNorm,
    linear: Linear,
}

impl Wav2Vec {
    fn new() -> Self {
        let stage = |inputs, kernel, stride| Stage {
            conv: Conv1dConfig::new(inputs, CHANNELS, kernel).with_stride(stride).with_bias(false).init(&cpu()),
            norm: (inputs == 1).then(|| GroupNormConfig::new(CHANNELS, CHANNELS).init(&cpu())),
        };
        let norm = |width| LayerNormConfig::new(width).init(&cpu());
        let position_conv = Conv1dConfig::new(WIDTH, WIDTH, 4).with_padding(PaddingConfig1d::Explicit(2, 1));
        Self {
            features: vec![stage(1, 6, 3), stage(CHANNELS, 3, 2), stage(CHANNELS, 3, 2)],
            projection: Projection { norm: norm(CHANNELS), linear: linear(CHANNELS, WIDTH) },
            mask_embedding: zeros([WIDTH]),
            position_conv: position_conv.with_groups(2).init(&cpu()),
            encoder_norm: norm(WIDTH),
            encoder: TransformerEncoderConfig::new(WIDTH, HIDDEN, WIDTH / HEAD_SIZE, LAYERS).init(&cpu()),
            head: linear(WIDTH, WORDS),
        }
    }

    fn forward(&self, sound: Tensor<2>) -> Tensor<3> {
        let mut x = sound.unsqueeze_dim(1);
        for Stage { conv, norm } in &self.features {
            x = conv.forward(x);
            if let Some(norm) = norm {
                x = norm.forward(x);
            }
            x = gelu(x);
        }
        let x = self.projection.linear.forward(self.projection.norm.forward(x.swap_dims(1, 2)));
        let x = x.clone() + gelu(self.position_conv.forward(x.swap_dims(1, 2))).swap_dims(1, 2);
        self.head.forward(self.encoder.forward(TransformerEncoderInput::new(self.encoder_norm.forward(x))))
    }
}

#[test]
fn loads_and_exports() {
    let original = Original::new("wav2vec2");
    original.assert_port(Wav2Vec::new, |model| model.forward(original.input()));
}
