//! MiniLM from the Hub, on Burn's own `TransformerEncoder`, with no rule written by hand.

mod support;

use burn::{
    module::Module,
    nn::{
        Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    tensor::{Device, Int, Tensor},
};
use tensorkeep::ModuleRecord;
use tensorkeep_burn::Weights;

const WIDTH: usize = 384;
const EPSILON: f64 = 1e-12;

#[derive(Module, Debug)]
struct MiniLm {
    embeddings: Embeddings,
    encoder: TransformerEncoder,
}

#[derive(Module, Debug)]
struct Embeddings {
    words: Embedding,
    positions: Embedding,
    token_types: Embedding,
    norm: LayerNorm,
}

impl MiniLm {
    fn new(device: &Device) -> Self {
        let embeddings = Embeddings {
            words: EmbeddingConfig::new(30_522, WIDTH).init(device),
            positions: EmbeddingConfig::new(512, WIDTH).init(device),
            token_types: EmbeddingConfig::new(2, WIDTH).init(device),
            norm: LayerNormConfig::new(WIDTH).with_epsilon(EPSILON).init(device),
        };
        let encoder = TransformerEncoderConfig::new(WIDTH, 1536, 12, 6).with_layer_norm_eps(EPSILON).init(device);
        Self { embeddings, encoder }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let Embeddings { words, positions, token_types, norm } = &self.embeddings;
        let places = Tensor::<1, Int>::arange(0..tokens.dims()[1] as i64, &tokens.device()).unsqueeze();
        let x = token_types.forward(tokens.zeros_like()) + positions.forward(places) + words.forward(tokens);
        self.encoder.forward(TransformerEncoderInput::new(norm.forward(x)))
    }
}

fn main() -> support::Result {
    let device = Device::default();
    let mut model = MiniLm::new(&device);
    let source = ModuleRecord::load("hf://sentence-transformers/all-MiniLM-L6-v2")?.infer_rules(true);
    println!("{}", model.load_weights_from(source)?);
    support::compare_with_pytorch("minilm", model.forward(support::tokens(8, &device)))
}
