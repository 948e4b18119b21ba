//! Loads a PEFT adapter of SmolLM2 into Burn's LoRA layers, trains them for a step, and exports the result.
//!
//!     cargo run -p tensorkeep-burn --example lora -- ADAPTER FOLDER
//!
//! `FOLDER` gets the tuned `adapter/`, the `merged/` model, and some logits from before and after the step.

mod llama;
mod support;

use std::path::PathBuf;

use burn::{
    module::Module,
    optim::{GradientsParams, SgdConfig},
    tensor::Device,
};
use llama::{Llama, SMOLLM2};
use tensorkeep::{Checkpoint, DType, ModuleRecord, Rules, TensorData};
use tensorkeep_burn::Weights;

fn main() -> support::Result {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [adapter, folder] = &arguments[..] else { return Err("usage: lora ADAPTER FOLDER".into()) };
    let device = Device::default().autodiff();
    let mut model = Llama::new(&device);
    // An export has its source's types, and 16 bits would round a small step away.
    let base = ModuleRecord::from(Checkpoint::open(SMOLLM2)?.apply(&Rules::new().cast(DType::F32))?).infer_rules(true);
    println!("{}", model.load_weights_from(&base)?);
    model.load_adapter(&Checkpoint::open(adapter)?, &base)?;

    let logits =
        |model: &Llama| support::some_logits(model.forward(support::tokens(4, &device)), &model.tok_embeddings);
    let before = logits(&model);
    let gradients = GradientsParams::from_grads(before.clone().square().mean().backward(), &model);
    model = SgdConfig::new().init().step(1e-3, model, gradients);
    let after = logits(&model);

    model.export_adapter(&base, folder.join("adapter"))?;
    model.materialize().to_checkpoint_like(&base)?.save(folder.join("merged/"))?;
    let mut outputs = Checkpoint::new();
    for (name, logits) in [("before", before), ("after", after)] {
        outputs.insert(name, TensorData::from_vec(logits.to_data().iter::<f32>().collect(), logits.dims())?)?;
    }
    outputs.save(folder.join("logits.safetensors"))?;
    Ok(())
}
