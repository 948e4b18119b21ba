//! A Llama of SmolLM2's size, with Meta's field names and Burn's `SwiGlu` and `RotaryEncoding`.
#![allow(dead_code, reason = "no example uses all of it")]

use burn::{
    module::Module,
    nn::{
        Embedding, EmbeddingConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig, RotaryEncoding, RotaryEncodingConfig,
        SwiGlu, SwiGluConfig, attention::generate_autoregressive_mask,
    },
    tensor::{Device, Int, Tensor, activation::softmax},
};
use tensorkeep_burn::trace::Tap;

pub(crate) const SMOLLM2: &str = "hf://HuggingFaceTB/SmolLM2-135M-Instruct";

pub(crate) const WORDS: usize = 49_152;
pub(crate) const LAYERS: usize = 30;
pub(crate) const WIDTH: usize = 576;
pub(crate) const HIDDEN: usize = 1536;
const HEADS: usize = 9;
const KEY_HEADS: usize = 3;
const HEAD_SIZE: usize = WIDTH / HEADS;
pub(crate) const KEY_WIDTH: usize = KEY_HEADS * HEAD_SIZE;

#[derive(Module, Debug)]
pub(crate) struct Llama {
    pub(crate) tok_embeddings: Embedding,
    pub(crate) layers: Vec<Block>,
    pub(crate) norm: RmsNorm,
    pub(crate) rope: RotaryEncoding,
}

#[derive(Module, Debug)]
pub(crate) struct Block {
    pub(crate) attention: Attention,
    pub(crate) attention_norm: RmsNorm,
    pub(crate) feed_forward: FeedForward,
    pub(crate) ffn_norm: RmsNorm,
}

#[derive(Module, Debug)]
pub(crate) struct Attention {
    pub(crate) wq: Linear,
    pub(crate) wk: Linear,
    pub(crate) wv: Linear,
    pub(crate) wo: Linear,
}

#[derive(Module, Debug)]
pub(crate) struct FeedForward {
    pub(crate) swiglu: SwiGlu,
    pub(crate) w2: Linear,
}

impl Llama {
    pub(crate) fn new(device: &Device) -> Self {
        let linear = |inputs, outputs| linear(inputs, outputs, device);
        let norm = || RmsNormConfig::new(WIDTH).init(device);
        let block = |_| Block {
            attention: Attention {
                wq: linear(WIDTH, WIDTH),
                wk: linear(WIDTH, KEY_WIDTH),
                wv: linear(WIDTH, KEY_WIDTH),
                wo: linear(WIDTH, WIDTH),
            },
            attention_norm: norm(),
            feed_forward: FeedForward {
                swiglu: SwiGluConfig::new(WIDTH, HIDDEN).init(device),
                w2: linear(HIDDEN, WIDTH),
            },
            ffn_norm: norm(),
        };
        Self {
            tok_embeddings: EmbeddingConfig::new(WORDS, WIDTH).init(device),
            layers: (0..LAYERS).map(block).collect(),
            norm: norm(),
            rope: rope(device),
        }
    }

    /// The last hidden states. The embedding's table turns them into logits.
    pub(crate) fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let mut x = self.tok_embeddings.forward(tokens);
        for (number, block) in self.layers.iter().enumerate() {
            x = x.through(format_args!("layers.{number}"), |x| block.forward(x, &self.rope));
        }
        self.norm.forward(x)
    }
}

impl Block {
    fn forward(&self, x: Tensor<3>, rope: &RotaryEncoding) -> Tensor<3> {
        let Self { attention, attention_norm, feed_forward, ffn_norm } = self;
        let normed = attention_norm.forward(x.clone()).tap("attention_norm");
        let projected = [&attention.wq, &attention.wk, &attention.wv].map(|layer| layer.forward(normed.clone()));
        let x = x + attention.wo.forward(attend(projected, rope).tap("attention"));
        let normed = ffn_norm.forward(x.clone()).tap("ffn_norm");
        x + feed_forward.w2.forward(feed_forward.swiglu.forward(normed).tap("swiglu"))
    }
}

pub(crate) fn linear(inputs: usize, outputs: usize, device: &Device) -> Linear {
    LinearConfig::new(inputs, outputs).with_bias(false).init(device)
}

pub(crate) fn rope(device: &Device) -> RotaryEncoding {
    RotaryEncodingConfig::new(128, HEAD_SIZE).with_theta(100_000.0).init(device)
}

pub(crate) fn attend([queries, keys, values]: [Tensor<3>; 3], rope: &RotaryEncoding) -> Tensor<3> {
    let [batch, len, _] = queries.dims();
    let heads = |x: Tensor<3>, count| x.reshape([batch, len, count, HEAD_SIZE]).swap_dims(1, 2);
    let shared = |heads: Tensor<4>| {
        heads.unsqueeze_dim::<5>(2).repeat_dim(2, HEADS / KEY_HEADS).reshape([batch, HEADS, len, HEAD_SIZE])
    };
    let future = generate_autoregressive_mask(batch, len, &queries.device()).unsqueeze_dim::<4>(1);
    let queries = rope.forward(heads(queries, HEADS));
    let keys = shared(rope.forward(heads(keys, KEY_HEADS)));
    let values = shared(heads(values, KEY_HEADS));

    let scores = queries.matmul(keys.transpose()) / (HEAD_SIZE as f32).sqrt();
    let context = softmax(scores.mask_fill(future, f32::NEG_INFINITY), 3).matmul(values);
    context.swap_dims(1, 2).reshape([batch, len, WIDTH])
}
