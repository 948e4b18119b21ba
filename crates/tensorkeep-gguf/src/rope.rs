//! The frequencies of a rotary position encoding, which a GGUF has partly as metadata and partly as tensors.

use std::f64::consts::TAU;

use serde_json::{Map, Value as Json, json};
use tensorkeep_core::{
    base::{DType, Result, invalid, unsupported},
    tensor::{Tensor, TensorData},
};

use crate::{
    forms::before_cast,
    metadata::{Entries, Metadata, as_written},
    places::Pool,
    settings::{self, CONTEXT, HEAD_SIZE, Settings},
};

const BASE: &str = "rope_theta";
const LOCAL_BASE: &str = "rope_local_base_freq";
const SHARE: &str = "partial_rotary_factor";
const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";
const ATTENTION_FACTOR: &str = "attention_factor";
/// What both transformers and llama.cpp take where nothing is said.
const USUAL_BASE: f64 = 10_000.0;

/// Each of these has a divisor for each frequency.
const DIVISORS: &str = "rope_freqs.weight";
const LONG_AND_SHORT: [(&str, &str); 2] =
    [("long_factor", "rope_factors_long.weight"), ("short_factor", "rope_factors_short.weight")];

/// The rotary settings of a configuration, in either of its spellings.
struct Rope<'a> {
    settings: &'a Settings<'a>,
    own: Map<String, Json>,
}

impl<'a> Rope<'a> {
    /// Those of the layers with full attention.
    fn of(settings: &'a Settings<'a>) -> Self {
        let stated = settings.get("rope_parameters").map(|all| all.get("full_attention").unwrap_or(all));
        let levels = [stated, settings.get("rope_scaling")].into_iter().flatten().filter_map(Json::as_object);
        Self { settings, own: levels.flatten().map(|(key, value)| (key.clone(), value.clone())).collect() }
    }

    fn get(&self, key: &str) -> Option<&Json> {
        self.own.get(key).filter(|value| !value.is_null()).or_else(|| self.settings.get(key))
    }

    fn number(&self, key: &str) -> Result<f64> {
        settings::number(key, self.get(key))
    }

    fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        if self.get(key).is_some() { self.number(key) } else { Ok(default) }
    }

    fn kind(&self) -> Result<&str> {
        let named = ["rope_type", "type"].iter().find_map(|key| self.own.get(*key)?.as_str());
        let kind = match named.unwrap_or("default") {
            // It changes nothing within the model's context.
            "default" | "dynamic" => return Ok("default"),
            // Phi-3's first names for it.
            "su" | "yarn" if self.own.contains_key("long_factor") => "longrope",
            kind => kind,
        };
        if !self.settings.recipe.row.rope_types.iter().any(|known| known == kind) {
            return Err(self.settings.cannot_run(format_args!("the rotary scaling `{kind}`")));
        }
        Ok(kind)
    }

    /// How many rows of a head are rotated.
    fn rotated(&self) -> Result<usize> {
        let share = self.number_or(SHARE, 1.0)?;
        let rotated = (self.settings.count(HEAD_SIZE)? as f64 * share) as usize;
        let may_be_partial = self.settings.recipe.row.defaults.contains_key(SHARE);
        if share > 1.0 || (share < 1.0 && !may_be_partial) || rotated == 0 || !rotated.is_multiple_of(2) {
            return Err(self.settings.cannot_run(format_args!("{rotated} rotated rows in a head")));
        }
        Ok(rotated)
    }

    fn original_context(&self) -> Result<usize> {
        let stated = self.settings.get(ORIGINAL_CONTEXT).or(self.get(ORIGINAL_CONTEXT));
        settings::count(ORIGINAL_CONTEXT, stated.or(self.get(CONTEXT)))
    }

    /// By how much the context was stretched.
    fn factor(&self) -> Result<f64> {
        self.number_or("factor", self.number(CONTEXT)? / self.original_context()? as f64)
    }

    fn write_yarn(&self, metadata: &mut Metadata) -> Result<()> {
        for (key, usual) in [("beta_fast", json!(32.0)), ("beta_slow", json!(1.0)), ("truncate", json!(true))] {
            let is_usual = |value: &Json| *value == usual || (value.is_number() && value.as_f64() == usual.as_f64());
            if let Some(value) = self.get(key).filter(|value| !is_usual(value)) {
                return Err(self.settings.cannot_run(format_args!("YaRN's `{key}` set to {value}")));
            }
        }
        let factor = self.factor()?;
        let implied = match ["mscale", "mscale_all_dim"].map(|key| self.number(key).ok()) {
            [Some(scale), Some(of_all)] => yarn_scale(factor, scale) / yarn_scale(factor, of_all),
            _ => yarn_scale(factor, 1.0),
        };
        metadata.put_number("rope.scaling.factor", factor);
        metadata.put_count("rope.scaling.original_context_length", self.original_context()?)?;
        // llama.cpp multiplies this by YaRN's usual scale.
        let attention_factor = self.number_or(ATTENTION_FACTOR, implied)? / yarn_scale(factor, 1.0);
        metadata.put_number("rope.scaling.attn_factor", attention_factor);
        Ok(())
    }

    fn write_long(&self, metadata: &mut Metadata, pairs: usize) -> Result<Vec<Tensor>> {
        let (factor, original) = (self.factor()?.max(1.0), self.original_context()?);
        let implied = (1.0 + factor.ln() / (original as f64).ln()).sqrt();
        metadata.put_count("rope.scaling.original_context_length", original)?;
        metadata.put_number("rope.scaling.attn_factor", self.number_or(ATTENTION_FACTOR, implied)?);
        let tensor = |&(key, name): &(&str, &str)| {
            let list = self.get(key).and_then(Json::as_array).filter(|list| list.len() == pairs);
            let list = list.ok_or_else(|| invalid!("its `{key}` must be a list of {pairs} numbers"))?;
            vector(name, list.iter().map(|item| settings::number(key, Some(item))).collect::<Result<_>>()?)
        };
        LONG_AND_SHORT.iter().map(tensor).collect()
    }
}

fn yarn_scale(factor: f64, scale: f64) -> f64 {
    0.1 * scale * factor.max(1.0).ln() + 1.0
}

/// Llama 3's scaling, which keeps short waves, stretches long ones by `factor`, and blends the two between.
struct Llama3 {
    factor: f64,
    low: f64,
    high: f64,
    original_context: usize,
}

impl Llama3 {
    fn divisors(&self, base: f64, pairs: usize) -> Vec<f64> {
        let divisor = |pair: usize| {
            let turns = self.original_context as f64 / (TAU * base.powf(pair as f64 / pairs as f64));
            let kept = ((turns - self.low) / (self.high - self.low)).clamp(0.0, 1.0);
            1.0 / ((1.0 - kept) / self.factor + kept)
        };
        (0..pairs).map(divisor).collect()
    }
}

fn vector(name: &str, values: Vec<f64>) -> Result<Tensor> {
    let len = values.len();
    Tensor::from(TensorData::from_vec(values, [len])?).named(name).cast(DType::F32)
}

/// Adds the rotary settings to `metadata`, and returns the tensors that hold the rest.
pub(crate) fn write(settings: &Settings<'_>, metadata: &mut Metadata) -> Result<Vec<Tensor>> {
    let (rope, row) = (Rope::of(settings), settings.recipe.row);
    let (base, pairs) = (rope.number_or(BASE, USUAL_BASE)?, rope.rotated()? / 2);
    metadata.put_number("rope.freq_base", base);
    metadata.put_count("rope.dimension_count", 2 * pairs)?;
    if row.defaults.contains_key(LOCAL_BASE) {
        let local = settings.get("rope_parameters").map_or(&Json::Null, |all| &all["sliding_attention"]);
        if local["rope_type"].as_str().is_some_and(|kind| kind != "default") {
            return Err(settings.cannot_run("a rotary scaling of its sliding layers"));
        }
        let base = settings::number(LOCAL_BASE, local.get(BASE).or(settings.get(LOCAL_BASE)))?;
        metadata.put_number("rope.freq_base_swa", base);
    }
    if row.has_rope_sections {
        // Text has one position for all three sections. Under an uneven split llama.cpp leaves some pairs unrotated.
        let sections = [pairs.div_ceil(3), (pairs + 1) / 3, pairs / 3, 0].map(|len| len as i32);
        metadata.put_list(&metadata.own("rope.dimension_sections"), sections.into_iter());
    }

    let kind = rope.kind()?;
    if !matches!(kind, "default" | "llama3") {
        metadata.put(&metadata.own("rope.scaling.type"), kind);
    }
    match kind {
        "default" => {}
        "linear" => metadata.put_number("rope.scaling.factor", rope.number("factor")?),
        "yarn" => rope.write_yarn(metadata)?,
        "longrope" => return rope.write_long(metadata, pairs),
        "llama3" => {
            let (low, high) = (rope.number("low_freq_factor")?, rope.number("high_freq_factor")?);
            let scaling =
                Llama3 { factor: rope.number("factor")?, low, high, original_context: rope.original_context()? };
            return Ok(vec![vector(DIVISORS, scaling.divisors(base, pairs))?]);
        }
        _ => return Err(unsupported!("the rotary scaling `{kind}` is unknown")),
    }
    Ok(Vec::new())
}

/// Sets the rotary settings of a GGUF, in the spelling that every version of transformers reads.
pub(crate) fn read(settings: &mut Settings<'_>, entries: Entries<'_>, pool: &mut Pool<'_>) -> Result<()> {
    let row = settings.recipe.row;
    let base = entries.own_number("rope.freq_base")?.unwrap_or(USUAL_BASE);
    settings.set(BASE, base);
    if row.defaults.contains_key(LOCAL_BASE) {
        settings.set(LOCAL_BASE, entries.own_number("rope.freq_base_swa")?.unwrap_or(USUAL_BASE));
    }
    let head_size = settings.count(HEAD_SIZE)?;
    let rotated = entries.own("rope.dimension_count")?.unwrap_or(head_size);
    if rotated != head_size || row.defaults.contains_key(SHARE) {
        // It is multiplied by the head's size and then rounded down.
        let share = rotated as f64 / head_size as f64;
        settings.set(SHARE, if (share * head_size as f64) < rotated as f64 { share.next_up() } else { share });
    }
    let pairs = Rope::of(settings).rotated()? / 2;

    let mut scaling = read_scaling(settings, entries, pool, base, pairs)?;
    if let Some(sections) = entries.own::<Vec<i64>>("rope.dimension_sections")? {
        scaling["mrope_section"] = json!(sections[..sections.len().min(3)]);
        scaling["mrope_interleaved"] = json!(true);
    }
    if let Some(original) = scaling.get(ORIGINAL_CONTEXT).filter(|_| row.defaults.contains_key(ORIGINAL_CONTEXT)) {
        settings.set(ORIGINAL_CONTEXT, original.clone());
    }
    if scaling != json!({"rope_type": "default"}) {
        settings.set("rope_scaling", scaling);
    }
    Rope::of(settings).kind().map(drop)
}

fn read_scaling(
    settings: &Settings<'_>,
    entries: Entries<'_>,
    pool: &mut Pool<'_>,
    base: f64,
    pairs: usize,
) -> Result<Json> {
    let context = settings.count(CONTEXT)?;
    let original = entries.own("rope.scaling.original_context_length")?.unwrap_or(context);
    let attention_factor = entries.own_number("rope.scaling.attn_factor")?.unwrap_or(1.0);
    let mut take = |name: &str| pool.take(name).map(|tensor| read_vector(tensor, pairs)).transpose();
    let long_rope = |long: &[f64], short: &[f64]| {
        json!({
            "rope_type": "longrope", "long_factor": long, "short_factor": short,
            "factor": context as f64 / original as f64, ORIGINAL_CONTEXT: original, ATTENTION_FACTOR: attention_factor,
        })
    };

    if let Some(divisors) = take(DIVISORS)? {
        // The file keeps only the outcome. Other settings than Meta's have an exact stand-in.
        let metas = Llama3 { factor: divisors[pairs - 1], low: 1.0, high: 4.0, original_context: 8192 };
        if metas.divisors(base, pairs).iter().zip(&divisors).any(|(made, read)| (made / read - 1.0).abs() > 1e-4) {
            return Ok(long_rope(&divisors, &divisors));
        }
        return Ok(json!({
            "rope_type": "llama3", "factor": metas.factor, "low_freq_factor": metas.low,
            "high_freq_factor": metas.high, ORIGINAL_CONTEXT: metas.original_context,
        }));
    }
    match LONG_AND_SHORT.map(|(_, name)| take(name)) {
        [Ok(Some(long)), Ok(Some(short))] => return Ok(long_rope(&long, &short)),
        [Ok(None), Ok(None)] => {}
        [Err(error), _] | [_, Err(error)] => return Err(error),
        _ => return Err(invalid!("it has only one of its long and short rotary factors")),
    }

    let factor = entries.own_number("rope.scaling.factor")?.or(entries.own_number("rope.scale_linear")?);
    let kind = entries.own::<String>("rope.scaling.type")?;
    Ok(match (kind.as_deref().unwrap_or("linear"), factor.filter(|&factor| factor != 0.0 && factor != 1.0)) {
        ("none", _) | (_, None) => json!({"rope_type": "default"}),
        ("yarn", Some(factor)) => json!({
            "rope_type": "yarn", "factor": factor, ORIGINAL_CONTEXT: original,
            ATTENTION_FACTOR: attention_factor * yarn_scale(factor, 1.0),
        }),
        (kind, Some(factor)) => json!({"rope_type": kind, "factor": factor}),
    })
}

fn read_vector(tensor: &Tensor, len: usize) -> Result<Vec<f64>> {
    if tensor.shape() != [len] {
        return Err(invalid!("it must have a number for each of {len} frequencies").at_tensor(tensor.name()));
    }
    Ok(before_cast(tensor).cast(DType::F32)?.read()?.into_vec()?.into_iter().map(as_written).collect())
}
