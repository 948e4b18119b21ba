//! Gemma 3 on Burn's `RmsNorm`, which doesn't add 1 to its weight as Gemma's does, and on `RotaryEncoding`.

use burn::{
    module::Module,
    nn::{Embedding, EmbeddingConfig, Linear, RmsNorm, RmsNormConfig, RotaryEncoding, RotaryEncodingConfig},
    tensor::{Int, Tensor, activation::gelu_approximate},
};
use tensorkeep::Rules;
use tensorkeep_burn::Weights;

use super::{HEAD_SIZE, HIDDEN, LAYERS, Original, WIDTH, WORDS, attend, heads, unbiased, zeros};
use crate::support::cpu;

const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
const WINDOW: usize = 3;

#[derive(Module, Debug)]
struct Gemma {
    tokens: Embedding,
    blocks: Vec<Block>,
    final_norm: RmsNorm,
    local_rope: RotaryEncoding,
    global_rope: RotaryEncoding,
}

#[derive(Module, Debug)]
struct Block {
    pre_attention_norm: RmsNorm,
    attention: Attention,
    post_attention_norm: RmsNorm,
    pre_ffn_norm: RmsNorm,
    ffn: FeedForward,
    post_ffn_norm: RmsNorm,
}

#[derive(Module, Debug)]
struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    query_norm: RmsNorm,
    key_norm: RmsNorm,
}

#[derive(Module, Debug)]
struct FeedForward {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Gemma {
    fn new() -> Self {
        let norm = |width| RmsNormConfig::new(width).with_epsilon(1e-6).init(&cpu());
        let rope = |theta| RotaryEncodingConfig::new(16, HEAD_SIZE).with_theta(theta).init(&cpu());
        let block = |_| Block {
            pre_attention_norm: norm(WIDTH),
            attention: Attention {
                query: unbiased(WIDTH, HEADS * HEAD_SIZE),
                key: unbiased(WIDTH, KEY_HEADS * HEAD_SIZE),
                value: unbiased(WIDTH, KEY_HEADS * HEAD_SIZE),
                output: unbiased(HEADS * HEAD_SIZE, WIDTH),
                query_norm: norm(HEAD_SIZE),
                key_norm: norm(HEAD_SIZE),
            },
            post_attention_norm: norm(WIDTH),
            pre_ffn_norm: norm(WIDTH),
            ffn: FeedForward {
                gate: unbiased(WIDTH, HIDDEN),
                up: unbiased(WIDTH, HIDDEN),
                down: unbiased(HIDDEN, WIDTH),
            },
            post_ffn_norm: norm(WIDTH),
        };
        Self {
            tokens: EmbeddingConfig::new(WORDS, WIDTH).init(&cpu()),
            blocks: (0..LAYERS).map(block).collect(),
            final_norm: norm(WIDTH),
            local_rope: rope(1e4),
            global_rope: rope(1e6),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let mut x = self.tokens.forward(tokens) * (WIDTH as f32).sqrt();
        let reaches = [(&self.local_rope, Some(WINDOW)), (&self.global_rope, None)];
        for (block, (rope, window)) in self.blocks.iter().zip(reaches) {
            let attended = block.attention.forward(block.pre_attention_norm.forward(x.clone()), rope, window);
            x = x + block.post_attention_norm.forward(attended);
            x = x.clone() + block.post_ffn_norm.forward(block.ffn.forward(block.pre_ffn_norm.forward(x)));
        }
        self.final_norm.forward(x).matmul(self.tokens.weight.val().transpose().unsqueeze())
    }
}

impl Attention {
    fn forward(&self, x: Tensor<3>, rope: &RotaryEncoding, window: Option<usize>) -> Tensor<3> {
        let queries = rope.forward(self.query_norm.forward(heads(self.query.forward(x.clone()))));
        let keys = rope.forward(self.key_norm.forward(heads(self.key.forward(x.clone()))));
        self.output.forward(attend(queries, keys, heads(self.value.forward(x)), window))
    }
}

impl FeedForward {
    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        self.down.forward(gelu_approximate(self.gate.forward(x.clone())) * self.up.forward(x))
    }
}

#[test]
fn loads_and_exports() {
    let original = Original::new("gemma3");
    original.assert_port(Gemma::new, |model| model.forward(original.tokens()));
}

mod own {
    use burn::{
        module::{Module, Param},
        tensor::Tensor,
    };

    /// It has the name of Burn's, and might add 1 to its weight.
    #[derive(Module, Debug)]
    pub(super) struct RmsNorm {
        pub(super) weight: Param<Tensor<1>>,
    }
}

#[derive(Module, Debug)]
struct WithOwnNorm {
    norm: own::RmsNorm,
}

#[test]
fn a_norm_of_the_users_own_is_not_taken_for_a_plain_one() {
    let stored = Original::new("gemma3").checkpoint().apply(&Rules::new().subtree("model").keep("norm.*")).unwrap();
    let model = WithOwnNorm { norm: own::RmsNorm { weight: zeros([WIDTH]) } };
    assert!(model.check_weights(&stored).unwrap().is_ok());
}
