//! A whole model on either side, made from the other.

use serde_json::Value as Json;
use tensorkeep_core::{
    base::{DType, Limits, Result, Warning, invalid, unsupported},
    io::{MemoryFolder, Window},
    tensor::{Tensor, read::same_bits},
};
use tensorkeep_formats::{Contents, Format};

use crate::{
    forms::Crossing,
    layers,
    metadata::{ARCHITECTURE, Entries, Metadata},
    places::{EMBEDDING, HEAD, Place, Pool, Side},
    quantization::{Traits, layer_of},
    rope,
    settings::{EXPERTS, HEADS, KEY_HEADS, LAYERS, Settings, VOCABULARY},
    table::{Recipe, Tables},
    tokenizer::Tokenizer,
};

/// The parts of a model that see, or that draft further tokens. llama.cpp makes the same text without them.
const APART: [&str; 4] = ["vision_tower.", "multi_modal_projector.", "visual.", "mtp."];
/// These keys tell how a GGUF is stored, and so don't hold for another that is made of it.
const OF_THE_FILE: [&str; 6] =
    [ARCHITECTURE, "general.alignment", "general.file_type", "general.quantization_version", "quantize.", "split."];

/// Whether `contents` are a GGUF's, with a model's settings and still under its own names.
pub fn describes_model(contents: &Contents) -> bool {
    let has_layers = |entries: Entries<'_>| !matches!(entries.own::<u32>("block_count"), Ok(None));
    contents.format() == Some(Format::Gguf)
        && contents.tensors().iter().any(|tensor| tensor.name() == EMBEDDING || layer_of(tensor.name()).is_some())
        && Entries::new(&contents.values).is_ok_and(has_layers)
}

/// A model as llama.cpp has it, with its tensors still as floats.
pub struct GgufModel {
    pub(crate) metadata: Metadata,
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) traits: Traits,
    pub(crate) warnings: Vec<Warning>,
}

impl GgufModel {
    /// `files` are those of the tokenizer. `ties_head` says whether a head that `tensors` lack is the embedding.
    pub fn from_transformers(
        tables: &Tables<'_>,
        config: &Json,
        tensors: &[Tensor],
        ties_head: bool,
        files: &MemoryFolder,
    ) -> Result<Self> {
        let recipe = &Recipe::for_config(tables, config)?;
        let mut settings = Settings::from_config(recipe, config)?;
        settings.check_runs_alike()?;
        let mut warnings = Vec::new();
        let mut pool = Pool::new(tensors, Side::Transformers);
        let places = Place::all(&settings, has_own_head(&settings, &mut pool, ties_head)?)?;
        let found = pool.fill(&places, recipe)?;
        pool.check_rest(|name| APART.iter().any(|start| name.starts_with(start)), &mut warnings)?;

        let mut metadata = Metadata::new(recipe.architecture);
        metadata.put("general.type", "model");
        let mut tensors = rope::write(&settings, &mut metadata)?;
        settings.write(&mut metadata, &mut warnings)?;
        Tokenizer::from_folder(files, &settings, &mut warnings)?.write(&mut metadata);
        tensors.extend(cross(&Crossing { to: Side::Gguf, settings: &settings }, &places, &found)?);
        Ok(Self { metadata, tensors, traits: traits(&settings)?, warnings })
    }

    /// The same model as another GGUF's, with all its metadata.
    pub fn from_gguf(tables: &Tables<'_>, contents: &Contents) -> Result<Self> {
        let recipe = &Recipe::for_gguf(tables, Entries::new(&contents.values)?)?;
        let opened = Opened::new(recipe, contents)?;
        let mut metadata = Metadata::new(recipe.architecture);
        for (key, value) in opened.entries.all() {
            if !OF_THE_FILE.iter().any(|start| key.starts_with(start)) {
                metadata.copy(key, value)?;
            }
        }
        let tensors = contents.tensors().to_vec();
        Ok(Self { metadata, tensors, traits: traits(&opened.settings)?, warnings: Vec::new() })
    }
}

/// A head that is stored beside the embedding is kept even if it is said to be tied, as transformers keeps one that
/// differs.
fn has_own_head(settings: &Settings<'_>, pool: &mut Pool<'_>, ties_head: bool) -> Result<bool> {
    let (Some(head), Some(embedding)) = (pool.take("lm_head.weight"), pool.get("embed_tokens.weight")) else {
        return Ok(!ties_head);
    };
    if head == embedding {
        return Ok(false);
    }
    if settings.recipe.row.always_tied && !same_bits(head, embedding)? {
        return Err(settings.cannot_run("an untied output head"));
    }
    Ok(!settings.recipe.row.always_tied)
}

fn traits(settings: &Settings<'_>) -> Result<Traits> {
    let has_eight_experts = EXPERTS.iter().any(|key| settings.count(key).is_ok_and(|count| count == 8));
    let could_be_70b = match settings.recipe.architecture {
        "llama" => settings.count(HEADS)? != settings.count(KEY_HEADS)?,
        architecture => architecture == "qwen2",
    };
    Ok(Traits { has_eight_experts, is_70b: could_be_70b && settings.count(LAYERS)? == 80 })
}

fn cross(crossing: &Crossing<'_>, places: &[Place<'_>], found: &[Tensor]) -> Result<Vec<Tensor>> {
    let count = places.iter().map(|place| place.count_on(crossing.to)).fold(0, usize::saturating_add);
    if count as u64 > Limits::default().tensors {
        return Err(unsupported!("its experts would be {count} tensors, which is more than a checkpoint may have"));
    }
    let mut tensors = Vec::new();
    for (place, tensor) in places.iter().zip(found) {
        tensors.extend(crossing.take(place, tensor)?);
    }
    Ok(tensors)
}

/// A GGUF whose tensors are known to be those that its settings call for.
struct Opened<'a> {
    entries: Entries<'a>,
    settings: Settings<'a>,
    places: Vec<Place<'a>>,
    found: Vec<Tensor>,
    warnings: Vec<Warning>,
}

impl<'a> Opened<'a> {
    fn new(recipe: &'a Recipe<'a>, contents: &'a Contents) -> Result<Self> {
        let entries = Entries::new(&contents.values)?;
        let embedding = contents.get(EMBEDDING).ok_or_else(|| invalid!("it lacks `{EMBEDDING}`"))?;
        let has_tensor = |name: &str| contents.contains(&format!("blk.0.{name}"));
        let mut settings = Settings::from_gguf(recipe, entries, embedding.axis_len(0)?, has_tensor)?;
        layers::read(&mut settings, entries)?;
        settings.set("tie_word_embeddings", !contents.contains(HEAD));

        let mut pool = Pool::new(contents.tensors(), Side::Gguf);
        let places = Place::all(&settings, contents.contains(HEAD))?;
        let found = pool.fill(&places, recipe)?;
        rope::read(&mut settings, entries, &mut pool)?;
        let drafting = settings.count(LAYERS)?..entries.own("block_count")?.unwrap_or(0);
        let mut warnings = Vec::new();
        pool.check_rest(|name| layer_of(name).is_some_and(|layer| drafting.contains(&layer)), &mut warnings)?;
        Ok(Self { entries, settings, places, found, warnings })
    }
}

/// A model as transformers has it.
pub struct TransformersModel {
    pub tensors: Vec<Tensor>,
    /// Its configuration and its tokenizer.
    pub files: MemoryFolder,
    pub warnings: Vec<Warning>,
}

impl TransformersModel {
    pub fn from_gguf(tables: &Tables<'_>, contents: &Contents) -> Result<Self> {
        let recipe = &Recipe::for_gguf(tables, Entries::new(&contents.values)?)?;
        let Opened { entries, mut settings, places, found, warnings } = Opened::new(recipe, contents)?;
        let tensors = cross(&Crossing { to: Side::Transformers, settings: &settings }, &places, &found)?;

        let mut files = MemoryFolder::new();
        // A class has ids of its own for these, which may lie outside this vocabulary.
        ["bos", "eos", "pad"].iter().for_each(|role| settings.set(&format!("{role}_token_id"), Json::Null));
        if let Some(tokenizer) = Tokenizer::from_gguf(entries, settings.count(VOCABULARY)?)? {
            settings.values.extend(tokenizer.generation_config());
            tokenizer.add_files(&mut files, &settings)?;
        }
        settings.set("model_type", recipe.model_type);
        settings.set("architectures", vec![recipe.row.class.as_str()]);
        for key in ["dtype", "torch_dtype"] {
            settings.set(key, type_name(&found));
        }
        files.insert("config.json".into(), json_file(&settings.values.into()));
        Ok(Self { tensors, files, warnings })
    }
}

/// That of the largest tensor, as PyTorch spells it.
fn type_name(tensors: &[Tensor]) -> &'static str {
    match tensors.iter().max_by_key(|tensor| tensor.element_count()).map(Tensor::dtype) {
        Some(DType::F16) => "float16",
        Some(DType::BF16) => "bfloat16",
        _ => "float32",
    }
}

pub(crate) fn json_file(json: &Json) -> Window {
    Window::memory(format!("{json:#}\n"))
}
