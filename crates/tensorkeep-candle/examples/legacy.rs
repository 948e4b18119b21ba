//! Runs the sample model in candle from a legacy PyTorch file, and compares its predictions with PyTorch's.
//!
//!     cargo run -p tensorkeep-candle --example legacy

use std::{error::Error, fs};

use candle_core::{DType, Device, Module, Tensor};
use serde::Deserialize;
use tensorkeep::{Checkpoint, Rules};
use tensorkeep_candle::Loader;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");

#[derive(Deserialize)]
struct Prediction {
    input: Vec<f32>,
    logits: Vec<f32>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = format!("{SAMPLES}/spirals-legacy.pt");
    let refusal = candle_core::pickle::read_all(&path).expect_err("candle reads only zip files").to_string();
    println!("candle's own reader says: {}", refusal.lines().next().unwrap_or_default());

    let checkpoint = Checkpoint::open(&path)?;
    let widths: Vec<usize> = checkpoint.value("config.widths")?.deserialize()?;
    let loader = Loader::new(checkpoint.apply(&Rules::new().subtree("state_dict"))?);
    let (model, report) = loader.build(DType::F32, &Device::Cpu, |builder| {
        let mut model = candle_nn::seq();
        for (depth, &[inputs, outputs]) in widths.array_windows().enumerate() {
            model = if depth == 0 { model } else { model.add_fn(Tensor::relu) };
            model = model.add(candle_nn::linear(inputs, outputs, builder.pp("layers").pp(depth))?);
        }
        Ok(model)
    })?;
    println!("{report}");

    let predictions = fs::read_to_string(format!("{SAMPLES}/spirals.predictions.json"))?;
    for Prediction { input, logits } in serde_json::from_str::<Vec<_>>(&predictions)? {
        let ours =
            model.forward(&Tensor::new(&input[..], &Device::Cpu)?.unsqueeze(0)?)?.flatten_all()?.to_vec1::<f32>()?;
        println!("{input:6.2?} gives {ours:8.4?}; PyTorch gave {logits:8.4?}");
        assert!(ours.iter().zip(&logits).all(|(ours, theirs)| (ours - theirs).abs() < 1e-4));
    }
    Ok(())
}

#[test]
fn predictions_match_pytorch() {
    main().unwrap();
}
