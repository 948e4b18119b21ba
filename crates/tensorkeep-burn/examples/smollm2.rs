//! SmolLM2 from the Hub, in a Llama that has Meta's field names and Burn's `SwiGlu` and `RotaryEncoding`, with no rule
//! written by hand. It then exports the model, and finds every tensor of the original again.
//!
//!     cargo run -p tensorkeep-burn --example smollm2 -- [FOLDER]
//!
//! With a folder, it saves the export there for transformers' `from_pretrained`.

mod llama;
mod support;

use burn::tensor::Device;
use llama::{Llama, SMOLLM2};
use tensorkeep::{Checkpoint, ModuleRecord};
use tensorkeep_burn::Weights;

fn main() -> support::Result {
    let device = Device::default();
    let mut model = Llama::new(&device);
    let original = Checkpoint::open(SMOLLM2)?;
    let source = ModuleRecord::from(&original).infer_rules(true);
    println!("{}", model.load_weights_from(&source)?);

    let hidden = model.forward(support::tokens(4, &device));
    support::compare_with_pytorch("smollm2", support::some_logits(hidden, &model.tok_embeddings))?;

    let exported = model.to_checkpoint_like(&source)?;
    assert!(exported.read_all()? == original.read_all()?);
    println!("the export has the original's {} tensors, bit for bit", exported.tensors().len());
    if let Some(folder) = std::env::args_os().nth(1) {
        exported.save(folder)?;
    }
    Ok(())
}
