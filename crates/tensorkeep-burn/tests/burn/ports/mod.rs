//! Models of transformers, written again with Burn's layers and other names, and loaded with no rule written by hand.
//!
//! `scripts/burn_references/ports.py` saves the originals, and their outputs.

mod dinov2;
mod gemma3;
mod gpt_neox;
mod mixtral;
mod proving;
mod wav2vec2;

use std::path::PathBuf;

use burn::{
    module::{Module, ModuleMapper, Param},
    nn::{Linear, LinearConfig},
    tensor::{Int, Tensor, TensorData, activation::softmax},
};
use tensorkeep::{Checkpoint, Convention, ModuleRecord};
use tensorkeep_burn::Weights;

use crate::support::{contents, cpu};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/ports");

const WORDS: usize = 11;
const WIDTH: usize = 16;
const HIDDEN: usize = 24;
const LAYERS: usize = 2;
const HEAD_SIZE: usize = 8;

/// One of the original models.
struct Original {
    name: &'static str,
    /// Sets the options of a load.
    options: fn(ModuleRecord) -> ModuleRecord,
}

impl Original {
    fn new(name: &'static str) -> Self {
        Self { name, options: |record| record.infer_rules(true) }
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint::open(format!("{FIXTURES}/{}", self.name)).unwrap()
    }

    fn sample<T: tensorkeep::Element + burn::tensor::Element>(&self, part: &str) -> TensorData {
        let samples = Checkpoint::open(format!("{FIXTURES}/samples.pt")).unwrap();
        let data = samples.tensor(&format!("{}.{part}", self.name)).unwrap().read().unwrap();
        TensorData::new(data.to_vec::<T>().unwrap(), data.shape().to_vec())
    }

    fn tokens(&self) -> Tensor<2, Int> {
        Tensor::from_data(self.sample::<i64>("input"), &cpu())
    }

    fn input<const D: usize>(&self) -> Tensor<D> {
        Tensor::from_data(self.sample::<f32>("input"), &cpu())
    }

    #[track_caller]
    fn assert_output(&self, output: Tensor<3>) {
        let difference = largest_difference(output, Tensor::from_data(self.sample::<f32>("output"), &cpu()));
        println!("{} differs from transformers by {difference:.1e}", self.name);
        assert!(difference < 1e-3);
    }

    /// Expects the original's output from the loaded model, its bits from an export, and training to survive one.
    #[track_caller]
    fn assert_port<M: Module>(&self, new: impl Fn() -> M, forward: impl Fn(&M) -> Tensor<3>) {
        let source = &(self.options)(self.checkpoint().into());
        let model = loaded(new(), source);
        self.assert_output(forward(&model));
        assert_eq!(contents(&model.to_checkpoint_like(source).unwrap()), contents(&self.checkpoint()));

        let tuned = model.map(&mut Tune);
        let export = tuned.to_checkpoint_like(source).unwrap();
        let reloaded = loaded(new(), &(self.options)(ModuleRecord::from(&export)));
        assert_same_but_for_rounding(&reloaded, &tuned);
        self.save_for_transformers(&export, forward(&reloaded));
    }

    /// `scripts/interop_checks/burn.py` loads this folder, and expects the same `output`.
    fn save_for_transformers(&self, export: &Checkpoint, output: Tensor<3>) {
        let Some(folder) = std::env::var_os("PORTS_EXPORT_FOLDER").map(PathBuf::from) else { return };
        export.save(format!("{}/", folder.join(self.name).display())).unwrap();
        let values = output.to_data().iter::<f32>().collect();
        let mut sample = Checkpoint::new();
        sample.insert("output", tensorkeep::TensorData::from_vec(values, output.dims()).unwrap()).unwrap();
        sample.save(folder.join(self.name).with_extension("pt")).unwrap();
    }
}

/// Stands in for training.
struct Tune;

impl ModuleMapper for Tune {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|tensor| tensor.clone() + (tensor * 50).sin() * 0.1)
    }
}

/// An export has the original's types, of which `BF16` is the coarsest.
#[track_caller]
fn assert_same_but_for_rounding(ours: &impl Module, theirs: &impl Module) {
    let (ours, theirs) =
        (ours.to_checkpoint(Convention::Burn).unwrap(), theirs.to_checkpoint(Convention::Burn).unwrap());
    let values = |tensor: &tensorkeep::Tensor| tensor.read().unwrap().into_vec::<f32>().unwrap();
    for (ours, theirs) in ours.tensors().iter().zip(theirs.tensors()) {
        let is_close = values(ours).into_iter().zip(values(theirs)).all(|(a, b)| (a - b).abs() < 0.01);
        assert!(is_close, "{}", ours.name());
    }
}

#[track_caller]
fn loaded<M: Module>(mut model: M, source: &ModuleRecord) -> M {
    let report = model.load_weights_from(source).unwrap();
    println!("{report}");
    assert_eq!(report.warnings, []);
    model
}

fn largest_difference(ours: Tensor<3>, theirs: Tensor<3>) -> f32 {
    assert_eq!(ours.dims(), theirs.dims());
    assert!(!ours.clone().is_nan().any().into_scalar::<bool>());
    (ours - theirs).abs().max().into_scalar()
}

fn linear(inputs: usize, outputs: usize) -> Linear {
    LinearConfig::new(inputs, outputs).init(&cpu())
}

fn unbiased(inputs: usize, outputs: usize) -> Linear {
    LinearConfig::new(inputs, outputs).with_bias(false).init(&cpu())
}

fn zeros<const D: usize>(shape: [usize; D]) -> Param<Tensor<D>> {
    Param::from_tensor(Tensor::zeros(shape, &cpu()))
}

/// From `[batch, len, heads * HEAD_SIZE]` to `[batch, heads, len, HEAD_SIZE]`.
fn heads(x: Tensor<3>) -> Tensor<4> {
    let [batch, len, width] = x.dims();
    x.reshape([batch, len, width / HEAD_SIZE, HEAD_SIZE]).swap_dims(1, 2)
}

/// Causal attention, in which queries may share keys, and each sees the last `window` positions or else all.
fn attend(queries: Tensor<4>, keys: Tensor<4>, values: Tensor<4>, window: Option<usize>) -> Tensor<3> {
    let [batch, count, len, _] = queries.dims();
    let shared = |heads: Tensor<4>| {
        let times = count / heads.dims()[1];
        heads.unsqueeze_dim::<5>(2).repeat_dim(2, times).reshape([batch, count, len, HEAD_SIZE])
    };
    let penalty = |place: usize| {
        let (query, key) = (place / len, place % len);
        if key <= query && query - key < window.unwrap_or(len) { 0.0 } else { f32::NEG_INFINITY }
    };
    let mask = Tensor::<4>::from_data(TensorData::new((0..len * len).map(penalty).collect(), [1, 1, len, len]), &cpu());
    let scores = queries.matmul(shared(keys).transpose()) / (HEAD_SIZE as f32).sqrt() + mask;
    softmax(scores, 3).matmul(shared(values)).swap_dims(1, 2).reshape([batch, len, count * HEAD_SIZE])
}
