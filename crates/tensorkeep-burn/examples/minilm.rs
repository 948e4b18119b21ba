//! MiniLM from the Hub, on Burn's own `TransformerEncoder`. A first load fails and asks what it can't work out; the
//! second has the answer, and infers the rest.

mod support;

use burn::{
    module::Module,
    nn::{
        Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    tensor::{Device, Int, Tensor},
};
use tensorkeep::{Checkpoint, ModuleRecord, Rules};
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
    let checkpoint = Checkpoint::open("hf://sentence-transformers/all-MiniLM-L6-v2")?;
    let refusal = model.load_weights_from(&checkpoint).err().ok_or("the load should have needed rules")?;
    println!("{refusal}\n");

    // Each layer has two norms of one shape. The one that follows attention is Burn's first.
    let answer = Rules::new().rename(r"layer\.(\d+)\.attention\.output\.LayerNorm", "layers.$1.norm_1");
    let report = model.load_weights_from(ModuleRecord::from(checkpoint.apply(&answer)?).infer_rules(true))?;
    println!("{report}");

    let tokens = Tensor::<1, Int>::arange(0..8, &device) * 997 + 2000;
    support::compare_with_pytorch("minilm", model.forward(tokens.unsqueeze()))
}
