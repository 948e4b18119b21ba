//! Whisper tiny from the Hub, on Burn's own `TransformerEncoder` and `TransformerDecoder`, with no rule written by hand.

mod support;

use burn::{
    module::Module,
    nn::{
        Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, PaddingConfig1d,
        attention::generate_autoregressive_mask,
        conv::{Conv1d, Conv1dConfig},
        transformer::{
            TransformerDecoder, TransformerDecoderConfig, TransformerDecoderInput, TransformerEncoder,
            TransformerEncoderConfig, TransformerEncoderInput,
        },
    },
    tensor::{Device, Int, Tensor, activation::gelu},
};
use tensorkeep::ModuleRecord;
use tensorkeep_burn::Weights;

const BANDS: usize = 80;
const FRAMES: usize = 16;
const WIDTH: usize = 384;

#[derive(Module, Debug)]
struct Whisper {
    encoder: AudioEncoder,
    decoder: TextDecoder,
}

#[derive(Module, Debug)]
struct AudioEncoder {
    conv1: Conv1d,
    conv2: Conv1d,
    positions: Embedding,
    transformer: TransformerEncoder,
    norm: LayerNorm,
}

#[derive(Module, Debug)]
struct TextDecoder {
    tokens: Embedding,
    positions: Embedding,
    transformer: TransformerDecoder,
    norm: LayerNorm,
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
        self.norm.forward(self.transformer.forward(TransformerEncoderInput::new(x + positions)))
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
        let x = self.tokens.forward(tokens) + support::first_rows(&self.positions, len);
        self.norm.forward(self.transformer.forward(TransformerDecoderInput::new(x, audio).target_mask_attn(future)))
    }
}

fn main() -> support::Result {
    let device = Device::default();
    let mut model = Whisper { encoder: AudioEncoder::new(&device), decoder: TextDecoder::new(&device) };
    println!("{}", model.load_weights_from(ModuleRecord::load("hf://openai/whisper-tiny")?.infer_rules(true))?);

    let levels = Tensor::<1, Int>::arange(0..(BANDS * FRAMES) as i64, &device) * 37 % 101;
    let audio = model.encoder.forward((levels.float() / 50 - 1).reshape([1, BANDS, FRAMES]));
    let hidden = model.decoder.forward(support::tokens(4, &device), audio);
    support::compare_with_pytorch("whisper", support::some_logits(hidden, &model.decoder.tokens))
}
