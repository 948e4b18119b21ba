//! SmolLM2 in a model whose names say nothing, loaded by running it beside a trace of the original.
//!
//!     scripts/python -m burn_references.traces FOLDER
//!     cargo run -p tensorkeep-burn --example nameless -- FOLDER/smollm2.safetensors

mod llama;
mod support;

use std::time::Instant;

use burn::{
    module::Module,
    nn::{Embedding, EmbeddingConfig, Linear, RmsNorm, RmsNormConfig, RotaryEncoding},
    tensor::{Device, Int, Tensor, activation::silu},
};
use llama::{HIDDEN, KEY_WIDTH, LAYERS, SMOLLM2, WIDTH, WORDS};
use tensorkeep::ModuleRecord;
use tensorkeep_burn::{
    Weights,
    trace::{self, Tap},
};

#[derive(Module, Debug)]
struct Nameless {
    first: Embedding,
    blocks: Vec<Block>,
    last: RmsNorm,
}

#[derive(Module, Debug)]
struct Block {
    a: RmsNorm,
    b: RmsNorm,
    red: Linear,
    green: Linear,
    blue: Linear,
    white: Linear,
    left: Linear,
    right: Linear,
    middle: Linear,
}

impl Nameless {
    fn new(device: &Device) -> Self {
        let linear = |inputs, outputs| llama::linear(inputs, outputs, device);
        let norm = || RmsNormConfig::new(WIDTH).init(device);
        let block = |_| Block {
            a: norm(),
            b: norm(),
            red: linear(WIDTH, WIDTH),
            green: linear(WIDTH, KEY_WIDTH),
            blue: linear(WIDTH, KEY_WIDTH),
            white: linear(WIDTH, WIDTH),
            left: linear(WIDTH, HIDDEN),
            right: linear(WIDTH, HIDDEN),
            middle: linear(HIDDEN, WIDTH),
        };
        let first = EmbeddingConfig::new(WORDS, WIDTH).init(device);
        Self { first, blocks: (0..LAYERS).map(block).collect(), last: norm() }
    }

    /// The rotary encoding is no field, so that its order is in doubt too.
    fn forward(&self, tokens: Tensor<2, Int>, rope: &RotaryEncoding) -> Tensor<3> {
        let mut x = self.first.forward(tokens);
        for (number, block) in self.blocks.iter().enumerate() {
            x = x.through(format_args!("blocks.{number}"), |x| block.forward(x, rope));
        }
        self.last.forward(x)
    }
}

impl Block {
    fn forward(&self, x: Tensor<3>, rope: &RotaryEncoding) -> Tensor<3> {
        let normed = self.b.forward(x.clone()).tap("b");
        let projected = [&self.red, &self.blue, &self.green].map(|layer| layer.forward(normed.clone()));
        let x = x + self.white.forward(llama::attend(projected, rope)).tap("white");
        let normed = self.a.forward(x.clone());
        x + self.middle.forward(silu(self.right.forward(normed.clone())) * self.left.forward(normed))
    }
}

fn main() -> support::Result {
    let device = Device::default();
    let reference = tensorkeep::trace::open(std::env::args_os().nth(1).ok_or("give the trace of SmolLM2")?)?;
    let (tokens, rope) = (trace::input(&reference, "0", &device)?, llama::rope(&device));
    let run = |model: &Nameless| model.forward(tokens.clone(), &rope);
    let (mut model, source) = (Nameless::new(&device), ModuleRecord::load(SMOLLM2)?);

    let start = Instant::now();
    println!("{}", model.load_checked(source, &reference, run)?);
    let loading = start.elapsed();
    run(&model).into_data();
    let passes = loading.div_duration_f64(start.elapsed() - loading);
    println!("the load took {loading:.1?}, as long as {passes:.0} forward passes");
    Ok(())
}
