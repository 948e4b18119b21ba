//! DistilGPT2 from the Hub, on Burn's own `TransformerEncoder`, with no rule written by hand. Its attention is fused,
//! and its linear weights are [in, out] although PyTorch saved them.

mod support;

use burn::{
    module::Module,
    nn::{
        Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig,
        activation::ActivationConfig,
        attention::generate_autoregressive_mask,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    tensor::{Device, Int, Tensor},
};
use tensorkeep::ModuleRecord;
use tensorkeep_burn::Weights;

const WIDTH: usize = 768;

#[derive(Module, Debug)]
struct Gpt {
    token_embedding: Embedding,
    position_embedding: Embedding,
    transformer: TransformerEncoder,
    final_norm: LayerNorm,
}

impl Gpt {
    fn new(device: &Device) -> Self {
        let transformer = TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, 12, 6)
            .with_norm_first(true)
            .with_activation(ActivationConfig::GeluApproximate);
        Self {
            token_embedding: EmbeddingConfig::new(50_257, WIDTH).init(device),
            position_embedding: EmbeddingConfig::new(1024, WIDTH).init(device),
            transformer: transformer.init(device),
            final_norm: LayerNormConfig::new(WIDTH).init(device),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let ([batch, len], device) = (tokens.dims(), tokens.device());
        let x = self.token_embedding.forward(tokens) + support::first_rows(&self.position_embedding, len);
        let input = TransformerEncoderInput::new(x).mask_attn(generate_autoregressive_mask(batch, len, &device));
        self.final_norm.forward(self.transformer.forward(input))
    }
}

fn main() -> support::Result {
    let device = Device::default();
    let mut model = Gpt::new(&device);
    println!("{}", model.load_weights_from(ModuleRecord::load("hf://distilbert/distilgpt2")?.infer_rules(true))?);

    let hidden = model.forward(support::tokens(4, &device));
    support::compare_with_pytorch("distilgpt2", support::some_logits(hidden, &model.token_embedding))
}
