//! Mixtral with each kind of expert weight stacked in one parameter, where the original numbers its experts.

use burn::{
    module::{Module, Param},
    nn::{Embedding, EmbeddingConfig, Linear, RmsNorm, RmsNormConfig, RotaryEncoding, RotaryEncodingConfig},
    tensor::{
        Int, Tensor,
        activation::{silu, softmax},
    },
};
use tensorkeep::{ModuleRecord, RotaryOrder};
use tensorkeep_burn::Weights;

use super::{HEAD_SIZE, HIDDEN, LAYERS, Original, WIDTH, WORDS, attend, heads, unbiased, zeros};
use crate::support::{cpu, refusal};

const EXPERTS: usize = 3;
const CHOSEN: usize = 2;

#[derive(Module, Debug)]
struct Mixtral {
    tokens: Embedding,
    blocks: Vec<Block>,
    final_norm: RmsNorm,
    head: Linear,
}

#[derive(Module, Debug)]
struct Block {
    attention_norm: RmsNorm,
    attention: Attention,
    moe_norm: RmsNorm,
    moe: Mixture,
}

#[derive(Module, Debug)]
struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
}

#[derive(Module, Debug)]
struct Mixture {
    router: Linear,
    experts: Experts,
}

/// Each is `[experts, out, in]`.
#[derive(Module, Debug)]
struct Experts {
    gate: Param<Tensor<3>>,
    up: Param<Tensor<3>>,
    down: Param<Tensor<3>>,
}

impl Mixtral {
    fn new() -> Self {
        let norm = || RmsNormConfig::new(WIDTH).init(&cpu());
        let block = |_| Block {
            attention_norm: norm(),
            attention: Attention {
                query: unbiased(WIDTH, WIDTH),
                key: unbiased(WIDTH, HEAD_SIZE),
                value: unbiased(WIDTH, HEAD_SIZE),
                output: unbiased(WIDTH, WIDTH),
            },
            moe_norm: norm(),
            moe: Mixture {
                router: unbiased(WIDTH, EXPERTS),
                experts: Experts {
                    gate: zeros([EXPERTS, HIDDEN, WIDTH]),
                    up: zeros([EXPERTS, HIDDEN, WIDTH]),
                    down: zeros([EXPERTS, WIDTH, HIDDEN]),
                },
            },
        };
        Self {
            tokens: EmbeddingConfig::new(WORDS, WIDTH).init(&cpu()),
            blocks: (0..LAYERS).map(block).collect(),
            final_norm: norm(),
            head: unbiased(WIDTH, WORDS),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>, rotate: impl Fn(Tensor<4>) -> Tensor<4>) -> Tensor<3> {
        let mut x = self.tokens.forward(tokens);
        for Block { attention_norm, attention, moe_norm, moe } in &self.blocks {
            let project = |layer: &Linear| heads(layer.forward(attention_norm.forward(x.clone())));
            let (queries, keys) = (rotate(project(&attention.query)), rotate(project(&attention.key)));
            x = x.clone() + attention.output.forward(attend(queries, keys, project(&attention.value), None));
            x = x.clone() + moe.forward(moe_norm.forward(x));
        }
        self.head.forward(self.final_norm.forward(x))
    }
}

impl Mixture {
    /// For a batch of one. Every expert runs, and those that are not chosen get no share.
    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let scores = self.router.forward(x.clone());
        let least = scores.clone().topk(CHOSEN, 2).min_dim(2).repeat_dim(2, EXPERTS);
        let shares = softmax(scores.clone().mask_fill(scores.lower(least), f32::NEG_INFINITY), 2);

        let Experts { gate, up, down } = &self.experts;
        let hidden = silu(x.clone().matmul(gate.val().transpose())) * x.matmul(up.val().transpose());
        (hidden.matmul(down.val().transpose()) * shares.swap_dims(0, 2)).sum_dim(0)
    }
}

fn rope() -> RotaryEncoding {
    RotaryEncodingConfig::new(16, HEAD_SIZE).with_theta(1e6).init(&cpu())
}

#[derive(Module, Debug)]
struct WithRope {
    decoder: Mixtral,
    rope: RotaryEncoding,
}

#[test]
fn loads_and_exports() {
    let original = Original::new("mixtral");
    let forward = |model: &WithRope| model.decoder.forward(original.tokens(), |heads| model.rope.forward(heads));
    original.assert_port(|| WithRope { decoder: Mixtral::new(), rope: rope() }, forward);
}

#[test]
fn a_model_with_no_rotary_encoding_among_its_fields_declares_its_order() {
    let undeclared = ModuleRecord::from(Original::new("mixtral").checkpoint()).infer_rules(true);
    let report = refusal(Mixtral::new().load_weights_from(undeclared));
    assert!(report.to_string().contains("which order does the model use"), "{report}");

    let in_pairs = Original { name: "mixtral", options: |record| record.infer_rules(true).rotary(RotaryOrder::Pairs) };
    in_pairs.assert_port(Mixtral::new, |model| model.forward(in_pairs.tokens(), |heads| rope().forward(heads)));

    let in_halves = Original { options: |record| record.infer_rules(true).rotary(RotaryOrder::Halves), ..in_pairs };
    let turn_halves = |heads: Tensor<4>| rope().forward(Tensor::stack::<5>(heads.chunk(2, 3), 4).flatten::<4>(3, 4));
    in_halves.assert_port(Mixtral::new, |model| model.forward(in_halves.tokens(), turn_halves));
}
