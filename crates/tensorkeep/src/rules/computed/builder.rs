//! Writing the computing rules in Rust.

use tensorkeep_core::base::Result;

use super::{lora::Lora, quantized::Stated};
use crate::{
    checkpoint::Checkpoint,
    rules::{Pattern, Rules, rule::Rule},
};

impl Rules {
    /// Replaces each quantized layer's codes and scales by one float weight, in the type of the model's other weights.
    ///
    /// It reads FP8, compressed-tensors, NVFP4, MXFP4, GPTQ, AWQ, bitsandbytes and MLX, with the settings in the
    /// `config.json` beside the checkpoint. An unknown scheme, a missing part, and a setting that is needed and missing
    /// are errors. Applying it reads the few bytes in which some schemes keep a layer's shape.
    ///
    /// ```no_run
    /// # use tensorkeep::{Checkpoint, Rules};
    /// let model = Checkpoint::open("model-awq")?.apply(&Rules::new().dequantize())?;
    /// model.save("model.safetensors")?;
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    pub fn dequantize(self) -> Self {
        self.with(Rule::Dequantize(Stated::default()))
    }

    /// Like [`dequantize`](Self::dequantize), with settings of your own. Fails unless they are a JSON object.
    ///
    /// The keys are those of a `quantization_config`, which they replace; `dtype` for the type of the weights; and
    /// `conv1d` for whether the model has GPT-2's layers.
    pub fn dequantize_with(self, settings: &str) -> Result<Self> {
        Ok(self.with(Rule::Dequantize(Stated::from_json(settings)?)))
    }

    /// Merges a LoRA, DoRA, LoHa or LoKr adapter of PEFT, diffusers, kohya, ComfyUI or MLX into the weights.
    ///
    /// They are rounded once: to their own types, or to that of a later [`cast`](Self::cast).
    ///
    /// A quantized base is dequantized first. An adapter's tensor that finds no weight is an error.
    ///
    /// ```no_run
    /// # use tensorkeep::{Checkpoint, Rules};
    /// let adapter = Checkpoint::open("adapter")?;
    /// Checkpoint::open("base")?.apply(&Rules::new().lora(&adapter))?.save("merged.safetensors")?;
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    pub fn lora(self, adapter: &Checkpoint) -> Self {
        self.lora_at(adapter, 1.0)
    }

    /// Like [`lora`](Self::lora), with the adapter's products multiplied by `strength`.
    pub fn lora_at(self, adapter: &Checkpoint, strength: f64) -> Self {
        self.lora_through(adapter, strength, Self::new())
    }

    /// Like [`lora_at`](Self::lora_at), for an adapter that was trained on the same model under other names.
    ///
    /// `rules` make that model of the base, as those of [`Checkpoint::fit`] do. The result has the base's own names.
    pub fn lora_through(self, adapter: &Checkpoint, strength: f64, rules: Self) -> Self {
        self.with(Rule::Lora(Lora::new(adapter, strength, rules)))
    }

    /// Adds a constant to the float tensors that match, as a plain norm needs for Gemma's weights.
    ///
    /// Like the next three, it gives `F32` for any narrower type, which would lose digits.
    #[allow(clippy::should_implement_trait, reason = "each method has the name of its rule")]
    pub fn add(self, pattern: impl Into<Pattern>, value: f64) -> Self {
        self.with(Rule::Add { matching: pattern.into(), value })
    }

    /// Multiplies the float tensors that match by a constant.
    pub fn scale(self, pattern: impl Into<Pattern>, by: f64) -> Self {
        self.with(Rule::Scale { matching: pattern.into(), by })
    }

    /// Takes `log(-x)` of each value, which gives Mamba's `A_log` from the `A` that a GGUF stores.
    pub fn log_negative(self, pattern: impl Into<Pattern>) -> Self {
        self.with(Rule::LogNegative(pattern.into()))
    }

    /// Takes `-exp(x)` of each value, which undoes [`log_negative`](Self::log_negative).
    pub fn negative_exp(self, pattern: impl Into<Pattern>) -> Self {
        self.with(Rule::NegativeExp(pattern.into()))
    }

    /// Folds PyTorch's weight and spectral normalization, in either of their spellings, into plain weights.
    pub fn weight_norm(self) -> Self {
        self.with(Rule::WeightNorm {})
    }
}
