//! Loads the bytes that a page has fetched into a model, on wasm32. `spirals.mjs` is the other side.
//!
//! It exports plain functions, so that building it takes nothing but cargo. With wasm-bindgen, `Mlp::load` is the same.
#![allow(unsafe_code, reason = "exported names are unsafe attributes")]

use std::cell::RefCell;

use tensorkeep::{Checkpoint, DType, Module, Param, RecordError, Rules, TensorData};

#[derive(Module)]
#[module(kind = Linear)]
struct Linear {
    weight: Param<TensorData>,
    bias: Param<TensorData>,
}

#[derive(Module)]
struct Mlp {
    layers: Vec<Linear>,
}

impl Mlp {
    fn load(fetched: Vec<u8>) -> Result<Self, RecordError> {
        let checkpoint = Checkpoint::from_bytes(fetched)?;
        let widths: Vec<usize> = checkpoint.value("config.widths")?.deserialize()?;
        let lazy = |shape: &[usize]| Param::uninitialized(DType::F32, shape, || unreachable!("a load sets it first"));
        let layer =
            |&[inputs, outputs]: &[usize; 2]| Linear { weight: lazy(&[outputs, inputs]), bias: lazy(&[outputs]) };
        let mut model = Self { layers: widths.array_windows().map(layer).collect() };
        let report = model.load_from(checkpoint.apply(&Rules::new().subtree("state_dict"))?)?;
        if let Some(warning) = report.warnings.first() {
            return Err(tensorkeep::Error::custom(warning.to_string()).into());
        }
        Ok(model)
    }

    fn forward(&self, mut x: Vec<f32>) -> tensorkeep::Result<Vec<f32>> {
        for (depth, Linear { weight, bias }) in self.layers.iter().enumerate() {
            if depth > 0 {
                x.iter_mut().for_each(|value| *value = value.max(0.0));
            }
            let rows = weight.val().as_slice::<f32>()?.chunks(x.len());
            let products = rows.map(|row| row.iter().zip(&x).map(|(weight, x)| weight * x).sum::<f32>());
            x = products.zip(bias.val().as_slice::<f32>()?).map(|(product, bias)| product + bias).collect();
        }
        Ok(x)
    }
}

thread_local! {
    /// What passes between the page and the model: the file on the way in, and an error's text on the way out.
    static BYTES: RefCell<Vec<u8>> = RefCell::default();
    static MODEL: RefCell<Option<Mlp>> = RefCell::default();
}

/// Gives the shared bytes this length, and returns where they are.
#[unsafe(no_mangle)]
pub extern "C" fn bytes(len: usize) -> *mut u8 {
    BYTES.with_borrow_mut(|bytes| {
        bytes.resize(len, 0);
        bytes.as_mut_ptr()
    })
}

/// Loads the model from the shared bytes. Returns 0, or the length of the error's text that they then hold.
#[unsafe(no_mangle)]
pub extern "C" fn load() -> usize {
    match Mlp::load(BYTES.take()) {
        Ok(model) => MODEL.set(Some(model)),
        Err(error) => BYTES.set(error.to_string().into_bytes()),
    }
    BYTES.with_borrow(Vec::len)
}

/// The model's logit for a class at a point, or NaN if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn logit(x: f32, y: f32, class: usize) -> f32 {
    MODEL.with_borrow(|model| model.as_ref()?.forward(vec![x, y]).ok()?.get(class).copied()).unwrap_or(f32::NAN)
}
