//! MiniLM from the Hub, on Burn's own `TransformerEncoder`. A first load fails and asks what it can't work out; the
//! second has the answers, and infers the rest.

mod support;

use burn::{
    module::Module,
    nn::{
        Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    tensor::{Device, Int, Tensor},
};
use tensorkeep::{ModuleRecord, Rules};
use tensorkeep_burn::Weights;

const WIDTH: usize = 384;
const EPSILON: f64 = 1e-12;

#[derive(Module, Debug)]
struct MiniLm {
    words: Embedding,
    positions: Embedding,
    token_types: Embedding,
    norm: LayerNorm,
    encoder: TransformerEncoder,
}

impl MiniLm {
    fn new(device: &Device) -> Self {
        Self {
            words: EmbeddingConfig::new(30_522, WIDTH).init(device),
            positions: EmbeddingConfig::new(512, WIDTH).init(device),
            token_types: EmbeddingConfig::new(2, WIDTH).init(device),
            norm: LayerNormConfig::new(WIDTH).with_epsilon(EPSILON).init(device),
            encoder: TransformerEncoderConfig::new(WIDTH, 1536, 12, 6).with_layer_norm_eps(EPSILON).init(device),
        }
    }

    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let positions = Tensor::<1, Int>::arange(0..tokens.dims()[1] as i64, &tokens.device()).unsqueeze();
        let x = self.token_types.forward(tokens.zeros_like()) + self.positions.forward(positions);
        self.encoder.forward(TransformerEncoderInput::new(self.norm.forward(x + self.words.forward(tokens))))
    }
}

fn main() -> support::Result {
    let device = Device::default();
    let mut model = MiniLm::new(&device);
    let checkpoint = support::from_hub("sentence-transformers/all-MiniLM-L6-v2")?;
    let refusal = model.load_weights_from(&checkpoint).err().ok_or("the load should have needed rules")?;
    println!("{refusal}\n");

    let answers = Rules::new().rename(r"\.attention\.output\.LayerNorm\.", ".norm_1.");
    let report = model.load_weights_from(ModuleRecord::from(checkpoint.apply(&answers)?).infer_rules(true))?;
    println!("{report}");

    let tokens = Tensor::<1, Int>::arange(0..8, &device) * 997 + 2000;
    support::compare_with_pytorch("minilm", model.forward(tokens.unsqueeze()))
}
