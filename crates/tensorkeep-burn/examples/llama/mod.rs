//! A Llama of SmolLM2's size, with Meta's field names and Burn's `SwiGlu` and `RotaryEncoding`.

use burn::{
    module::Module,
    nn::{
        Embedding, EmbeddingConfig, Linear, LinearConfig, RmsNorm, RmsNormConfig, RotaryEncoding, RotaryEncodingConfig,
        SwiGlu, SwiGluConfig, attention::generate_autoregressive_mask,
    },
    tensor::{Device, Int, Tensor, activation::softmax},
};

pub(crate) const SMOLLM2: &str = "hf://HuggingFaceTB/SmolLM2-135M-Instruct";

const WORDS: usize = 49_152;
const LAYERS: usize = 30;
const WIDTH: usize = 576;
const HIDDEN: usize = 1536;
const HEADS: usize = 9;
const KEY_HEADS: usize = 3;
const HEAD_SIZE: usize = WIDTH / HEADS;

#[derive(Module, Debug)]
pub(crate) struct Llama {
    pub(crate) tok_embeddings: Embedding,
    layers: Vec<Block>,
    norm: RmsNorm,
    rope: RotaryEncoding,
}

#[derive(Module, Debug)]
struct Block {
    attention: Attention,
    attention_norm: RmsNorm,
    feed_forward: FeedForward,
    ffn_norm: RmsNorm,
}

#[derive(Module, Debug)]
struct Attention {
    wq: Linear,
    wk: Linear,
    wv: Linear,
    wo: Linear,
}

#[derive(Module, Debug)]
struct FeedForward {
    swiglu: SwiGlu,
    w2: Linear,
}

impl Llama {
    pub(crate) fn new(device: &Device) -> Self {
        let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).with_bias(false).init(device);
        let norm = || RmsNormConfig::new(WIDTH).init(device);
        let block = |_| Block {
            attention: Attention {
                wq: linear(WIDTH, WIDTH),
                wk: linear(WIDTH, KEY_HEADS * HEAD_SIZE),
                wv: linear(WIDTH, KEY_HEADS * HEAD_SIZE),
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
            rope: RotaryEncodingConfig::new(128, HEAD_SIZE).with_theta(100_000.0).init(device),
        }
    }

    /// The last hidden states. The embedding's table turns them into logits.
    pub(crate) fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let mut x = self.tok_embeddings.forward(tokens);
        for Block { attention, attention_norm, feed_forward, ffn_norm } in &self.layers {
            x = x.clone() + attention.forward(attention_norm.forward(x), &self.rope);
            x = x.clone() + feed_forward.w2.forward(feed_forward.swiglu.forward(ffn_norm.forward(x)));
        }
        self.norm.forward(x)
    }
}

impl Attention {
    fn forward(&self, x: Tensor<3>, rope: &RotaryEncoding) -> Tensor<3> {
        let [batch, len, _] = x.dims();
        let heads =
            |layer: &Linear, count| layer.forward(x.clone()).reshape([batch, len, count, HEAD_SIZE]).swap_dims(1, 2);
        let shared = |heads: Tensor<4>| {
            heads.unsqueeze_dim::<5>(2).repeat_dim(2, HEADS / KEY_HEADS).reshape([batch, HEADS, len, HEAD_SIZE])
        };
        let queries = rope.forward(heads(&self.wq, HEADS));
        let keys = shared(rope.forward(heads(&self.wk, KEY_HEADS)));
        let values = shared(heads(&self.wv, KEY_HEADS));

        let future = generate_autoregressive_mask(batch, len, &x.device()).unsqueeze_dim::<4>(1);
        let scores = queries.matmul(keys.transpose()) / (HEAD_SIZE as f32).sqrt();
        let context = softmax(scores.mask_fill(future, f32::NEG_INFINITY), 3).matmul(values);
        self.wo.forward(context.swap_dims(1, 2).reshape([batch, len, WIDTH]))
    }
}
