//! Whisper tiny, on Burn's own `TransformerEncoder` and `TransformerDecoder`.

use burn::{
    module::Module,
    nn::{
        Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, PaddingConfig1d,
        attention::generate_autoregressive_mask,
        conv::{Conv1d, Conv1dConfig},
        transformer::{
            TransformerDecoder, TransformerDecoderConfig, TransformerDecoderInput, TransformerEncoder,
            TransformerEncoderConfig,
        },
    },
    tensor::{Device, Int, Tensor, activation::gelu},
};
use tensorkeep_burn::trace::Tap;

use crate::support;

pub(crate) const WHISPER_TINY: &str = "hf://openai/whisper-tiny";

pub(crate) const BANDS: usize = 80;
const WIDTH: usize = 384;

#[derive(Module, Debug)]
pub(crate) struct Whisper {
    pub(crate) encoder: AudioEncoder,
    pub(crate) decoder: TextDecoder,
}

#[derive(Module, Debug)]
pub(crate) struct AudioEncoder {
    pub(crate) conv1: Conv1d,
    pub(crate) conv2: Conv1d,
    pub(crate) positions: Embedding,
    pub(crate) transformer: TransformerEncoder,
    pub(crate) norm: LayerNorm,
}

#[derive(Module, Debug)]
pub(crate) struct TextDecoder {
    pub(crate) tokens: Embedding,
    pub(crate) positions: Embedding,
    pub(crate) transformer: TransformerDecoder,
    pub(crate) norm: LayerNorm,
}

impl Whisper {
    pub(crate) fn new(device: &Device) -> Self {
        Self { encoder: AudioEncoder::new(device), decoder: TextDecoder::new(device) }
    }

    /// The last hidden states. The table of tokens turns them into logits.
    pub(crate) fn forward(&self, spectrum: Tensor<3>, tokens: Tensor<2, Int>) -> Tensor<3> {
        self.decoder.forward(tokens, self.encoder.forward(spectrum))
    }
}

impl AudioEncoder {
    fn new(device: &Device) -> Self {
        let conv = |inputs| Conv1dConfig::new(inputs, WIDTH, 3).with_padding(PaddingConfig1d::Explicit(1, 1));
        let mut transformer = TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, 6, 4).with_norm_first(true).init(device);
        // Whisper's keys have no bias.
        for layer in &mut transformer.layers {
            layer.mha.key.bias = None;
        }
        Self {
            conv1: conv(BANDS).init(device),
            conv2: conv(WIDTH).with_stride(2).init(device),
            positions: EmbeddingConfig::new(1500, WIDTH).init(device),
            transformer,
            norm: LayerNormConfig::new(WIDTH).init(device),
        }
    }

    fn forward(&self, spectrum: Tensor<3>) -> Tensor<3> {
        let x = gelu(self.conv2.forward(gelu(self.conv1.forward(spectrum)))).transpose();
        let positions = support::first_rows(&self.positions, x.dims()[1]);
        let mut x = x + positions;
        for (number, layer) in self.transformer.layers.iter().enumerate() {
            x = x.through(format_args!("encoder.{number}"), |x| layer.forward(x, None, None));
        }
        self.norm.forward(x).tap("encoder.norm")
    }
}

impl TextDecoder {
    fn new(device: &Device) -> Self {
        let mut transformer = TransformerDecoderConfig::new(WIDTH, 4 * WIDTH, 6, 4).with_norm_first(true).init(device);
        for layer in &mut transformer.layers {
            layer.self_attn.key.bias = None;
            layer.cross_attn.key.bias = None;
        }
        Self {
            tokens: EmbeddingConfig::new(51_865, WIDTH).init(device),
            positions: EmbeddingConfig::new(448, WIDTH).init(device),
            transformer,
            norm: LayerNormConfig::new(WIDTH).init(device),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>, audio: Tensor<3>) -> Tensor<3> {
        let [batch, len] = tokens.dims();
        let future = generate_autoregressive_mask(batch, len, &tokens.device());
        let mut x = self.tokens.forward(tokens) + support::first_rows(&self.positions, len);
        for (number, layer) in self.transformer.layers.iter().enumerate() {
            // Only a whole decoder hands its output back, so each layer runs as one.
            let alone = TransformerDecoder { layers: vec![layer.clone()], ..self.transformer.clone() };
            let input = |x| TransformerDecoderInput::new(x, audio.clone()).target_mask_attn(future.clone());
            x = x.through(format_args!("decoder.{number}"), |x| alone.forward(input(x)));
        }
        self.norm.forward(x)
    }
}
