//! Runs the sample PyTorch model on `ndarray`, and compares its predictions with PyTorch's.
//!
//!     cargo run --example spirals --features ndarray

use std::{error::Error, fs};

use ndarray::{Array1, Array2, arr1};
use serde::Deserialize;
use tensorkeep::{Checkpoint, DType, Module, Param, Rules};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");

#[derive(Module)]
#[module(kind = Linear)]
struct Linear {
    weight: Param<Array2<f32>>,
    bias: Param<Array1<f32>>,
}

#[derive(Module)]
struct Mlp {
    layers: Vec<Linear>,
}

impl Mlp {
    fn new(widths: &[usize]) -> Self {
        let layer = |&[inputs, outputs]: &[usize; 2]| Linear {
            weight: Param::uninitialized(DType::F32, [outputs, inputs], move || Array2::zeros([outputs, inputs])),
            bias: Param::uninitialized(DType::F32, [outputs], move || Array1::zeros(outputs)),
        };
        Self { layers: widths.array_windows().map(layer).collect() }
    }

    fn forward(&self, input: Array1<f32>) -> Array1<f32> {
        self.layers.iter().enumerate().fold(input, |x, (depth, layer)| {
            let x = if depth == 0 { x } else { x.mapv(|value| value.max(0.0)) };
            layer.weight.val().dot(&x) + layer.bias.val()
        })
    }
}

#[derive(Deserialize)]
struct Prediction {
    input: Vec<f32>,
    logits: Vec<f32>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let checkpoint = Checkpoint::open(format!("{SAMPLES}/spirals.pt"))?;
    let widths: Vec<usize> = checkpoint.value("config.widths")?.deserialize()?;
    let mut model = Mlp::new(&widths);
    let report = model.load_from(checkpoint.apply(&Rules::new().subtree("state_dict"))?)?;
    println!("{report}");

    let predictions = fs::read_to_string(format!("{SAMPLES}/spirals.predictions.json"))?;
    for Prediction { input, logits } in serde_json::from_str::<Vec<_>>(&predictions)? {
        let ours = model.forward(arr1(&input));
        println!("{input:6.2?} gives {ours:8.4}; PyTorch gave {logits:8.4?}");
        assert!((ours - arr1(&logits)).iter().all(|error| error.abs() < 1e-4));
    }
    Ok(())
}

#[test]
fn predictions_match_pytorch() {
    main().unwrap();
}
