//! A `VarBuilder` that reads each tensor when the model asks for it.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use candle_core::{
    DType, Device, Shape, Tensor,
    quantized::{QTensor, ggml_file::qtensor_from_ggml, gguf_file::Content},
};
use candle_nn::{Init, VarBuilder, var_builder::SimpleBackend};
use tensorkeep::{Checkpoint, Convention, Error, Remedy, text::Escaped};

use crate::{
    quantized::{self, GgufData},
    tensors,
};

/// A checkpoint that a candle model takes its tensors from. To use rules, apply them to the checkpoint first.
///
/// It gives tensors by name and checks no more than their shapes. Prefer a [`Loader`](crate::Loader) where one will do.
#[derive(Clone, Debug)]
pub struct Weights {
    checkpoint: Arc<Checkpoint>,
    /// The tensors that are a quantized layer's codes, each with the name of its scheme.
    codes: Arc<HashMap<String, &'static str>>,
    asked: Arc<Mutex<HashSet<String>>>,
    /// How the download of a model on the Hub went, which comes before the first read.
    prepared: Arc<OnceLock<tensorkeep::Result<()>>>,
}

impl Weights {
    /// Opens a checkpoint of any format. Only its index is read.
    pub fn open(path: impl AsRef<Path>) -> tensorkeep::Result<Self> {
        Checkpoint::open(path).map(Self::from)
    }

    /// A builder whose tensors are cast to `dtype` as they are read, straight into the memory that candle keeps.
    pub fn var_builder(&self, dtype: DType, device: &Device) -> VarBuilder<'static> {
        VarBuilder::from_backend(Box::new(Backend(self.clone())), dtype, device.clone())
    }

    /// A tensor in the blocks that a GGUF has it in.
    ///
    /// It is dequantized to `F32` if candle lacks its block type, or a rule has changed its values.
    pub fn qtensor(&self, name: &str, device: &Device) -> tensorkeep::Result<QTensor> {
        let tensor = self.checked(name, None)?;
        let (kind, stored) = quantized::stored_form(tensor)?;
        // candle reads the blocks in place, which needs them aligned.
        let mut words = vec![0u32; stored.byte_len().div_ceil(4).try_into().map_err(Error::custom)?];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..stored.byte_len() as usize];
        stored.read_into(bytes)?;
        self.asked().insert(name.into());
        qtensor_from_ggml(kind, bytes, tensor.shape().into(), device).map_err(Error::custom)
    }

    /// What the `from_gguf` of candle-transformers' quantized models takes: an index, and a reader of its tensors.
    ///
    /// The tensors are as [`qtensor`](Self::qtensor) gives them, but don't count as asked for.
    pub fn gguf(&self) -> tensorkeep::Result<(Content, GgufData)> {
        self.checkpoint.tensors().iter().try_for_each(|tensor| self.checked(tensor.name(), None).map(drop))?;
        quantized::as_gguf(&self.checkpoint)
    }

    /// The tensors that no builder has been asked for. Once the model is built, these are the ones that it ignores.
    pub fn unused(&self) -> Vec<&str> {
        let asked = self.asked();
        self.checkpoint.tensors().iter().map(tensorkeep::Tensor::name).filter(|name| !asked.contains(*name)).collect()
    }

    fn asked(&self) -> MutexGuard<'_, HashSet<String>> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The tensor, ready to read, if candle can compute with it as `dtype`, or else as floats of some type.
    fn checked(&self, name: &str, dtype: Option<DType>) -> tensorkeep::Result<&tensorkeep::Tensor> {
        let tensor = self.checkpoint.tensor(name)?;
        // A model that scales the codes itself asks for them as they are.
        let wants_codes =
            dtype.is_some_and(|dtype| dtype.is_int() || tensors::to_candle(tensor.dtype()) == Some(dtype));
        if let Some(scheme) = self.codes.get(name).filter(|_| !wants_codes) {
            let cure = Remedy::Dequantize;
            return Err(misfit(
                name,
                &format!("holds {scheme} codes, which are not usable without their scales; {cure}"),
            ));
        }
        if self.checkpoint.convention() == Some(Convention::Burn) && tensor.shape().len() == 2 {
            return Err(misfit(name, BURN_LAYOUT));
        }
        self.prepared.get_or_init(|| self.checkpoint.prepare_load()).clone()?;
        Ok(tensor)
    }

    fn read(&self, name: &str, shape: Option<&[usize]>, dtype: DType, device: &Device) -> tensorkeep::Result<Tensor> {
        let tensor = self.checked(name, Some(dtype))?;
        if let Some(shape) = shape.filter(|&shape| shape != tensor.shape()) {
            return Err(misfit(name, &format!("is {:?}, but the model wants {shape:?}", tensor.shape())));
        }
        self.asked().insert(name.into());
        tensors::into_tensor(tensor.clone().cast(tensors::from_candle(dtype)?)?.read()?, device)
    }
}

fn misfit(name: &str, problem: &str) -> Error {
    Error::custom(format!("tensor `{}` {problem}", Escaped(name)))
}

/// candle's layers don't say what they are, so a square weight would load the wrong way round.
const BURN_LAYOUT: &str = "is laid out for Burn; save the model with `export_weights`, or transpose its linear \
                                      weights with rules and end them with `convention(\"*\", Convention::PyTorch)`";

pub(crate) fn refuse_burn_layout(checkpoint: &Checkpoint) -> tensorkeep::Result<()> {
    if checkpoint.convention() == Some(Convention::Burn) {
        return Err(Error::custom(format!("the checkpoint {BURN_LAYOUT}")));
    }
    Ok(())
}

impl From<Checkpoint> for Weights {
    fn from(checkpoint: Checkpoint) -> Self {
        let layers = checkpoint.quantized_layers().into_iter();
        let codes = layers.filter_map(|layer| Some((layer.parts.into_iter().next()?, layer.scheme))).collect();
        Self { checkpoint: checkpoint.into(), codes: Arc::new(codes), asked: Arc::default(), prepared: Arc::default() }
    }
}

struct Backend(Weights);

impl SimpleBackend for Backend {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, device: &Device) -> candle_core::Result<Tensor> {
        self.0.read(name, Some(shape.dims()), dtype, device).map_err(candle_core::Error::wrap)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> candle_core::Result<Tensor> {
        self.0.read(name, None, dtype, device).map_err(candle_core::Error::wrap)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.0.checkpoint.contains(name)
    }
}
