//! A model as llama.cpp has it, and the way back: what `tensorkeep-gguf` needs to know of a checkpoint.

use std::sync::Arc;

use tensorkeep_core::{
    base::{DType, Result, Warning, invalid, unsupported},
    io::{Folder, MemoryFolder},
};
use tensorkeep_formats::{Contents, Format};
use tensorkeep_gguf::{GgufFile, GgufModel, Meanings, TOKENIZER_FILES, Tables, TransformersModel, describes_model};

use super::{
    SaveOptions, Saved,
    folder::{config, selection::Bounds},
};
use crate::{
    checkpoint::Checkpoint,
    model::{
        Architecture,
        library_files::{CONFIG, further_templates},
        side_files::parse_file,
    },
    rules::{Cast, Pattern, Rules},
};

/// The GGUF of `checkpoint`. What there is to tell of it goes to `saved`.
pub(super) fn plan(options: &SaveOptions, checkpoint: &Checkpoint, saved: &mut Saved) -> Result<GgufFile> {
    if options.keep_structure {
        return Err(unsupported!("the structure of a GGUF can't be kept; convert it instead"));
    }
    let model = if checkpoint.format() == Some(Format::Gguf) {
        GgufModel::from_gguf(&tables(), &checkpoint.contents)
    } else {
        from_transformers(options, checkpoint, saved)
    };
    let file = model.and_then(|model| GgufFile::new(model, options.quantization));
    let file = file.map_err(|error| checkpoint.blame(error))?;
    saved.warnings.extend_from_slice(&file.warnings);
    Ok(file)
}

fn from_transformers(options: &SaveOptions, checkpoint: &Checkpoint, saved: &mut Saved) -> Result<GgufModel> {
    let has_config = checkpoint.model.needed_config()?.is_some_and(|config| config.json.is_object());
    let Some(folder) = checkpoint.contents.origin.folder.as_deref().filter(|_| has_config) else {
        return Err(invalid!("a GGUF needs the model's config, and there is no `{CONFIG}` beside the weights"));
    };
    if checkpoint.metadata().keys().any(|key| key != "format") {
        saved.warn(Warning::MetadataLost);
    }
    let values = if options.values == Some(true) { checkpoint.values() } else { &checkpoint.own_values() };
    if options.values != Some(false) && !values.is_empty() {
        saved.warn(Warning::ValuesLost);
    }

    let mut rules = Rules::new().dequantize();
    if options.quantization.is_some() {
        // A merged weight is then rounded only to its final type, even if its rows move first.
        rules = rules.cast(Cast::to(DType::F32).floats_only());
    }
    let dequantized = checkpoint.apply(&rules)?;
    let updated = config::updated(folder.require(CONFIG)?, &dequantized, false)?;
    // Every tensor is checked against the settings anyway. That can't show whether moved layers have kept their types.
    if updated.moves_layers || !updated.followed.is_empty() {
        saved.warnings.extend(updated.mismatch);
    }
    saved.config_keys = updated.followed;
    let (config, files) = (parse_file(&updated.content)?, tokenizer_files(checkpoint, folder)?);
    GgufModel::from_transformers(
        &tables(),
        &config,
        dequantized.tensors(),
        checkpoint.model.ties_missing_head(),
        &files,
    )
}

/// Those of the model, or of an adapter that was merged into it.
fn tokenizer_files(checkpoint: &Checkpoint, own: &dyn Folder) -> Result<MemoryFolder> {
    let sources = checkpoint.side_file_sources()?;
    let mut paths = Vec::from(TOKENIZER_FILES.map(String::from));
    for folder in sources.adapters.iter().map(|adapter| adapter.folder).chain([own]) {
        paths.extend(further_templates(folder)?);
    }
    let mut files = MemoryFolder::new();
    for path in paths {
        let folder = sources.adapter_for(&path).map_or(own, |adapter| adapter.folder);
        // Any text passes for a template, so a link could have a private file published.
        if path.ends_with(".jinja") && Bounds::of(folder).is_some_and(|bounds| bounds.leads_out(&path)) {
            return Err(invalid!("its `{path}` is a link that leads out of its folder; put a copy in its place"));
        }
        files.extend(folder.open(&path)?.map(|file| (path, file)));
    }
    Ok(files)
}

/// If `checkpoint` is a GGUF's model, the same as transformers has it, and what there is to tell of that.
pub(super) fn as_transformers(checkpoint: &Checkpoint) -> Result<Option<(Checkpoint, Vec<Warning>)>> {
    if !describes_model(&checkpoint.contents) {
        return Ok(None);
    }
    let model =
        TransformersModel::from_gguf(&tables(), &checkpoint.contents).map_err(|error| checkpoint.blame(error))?;
    checkpoint.policy.check(&model.warnings)?;

    let mut contents = Contents::new();
    model.tensors.into_iter().try_for_each(|tensor| contents.push(tensor))?;
    contents.convention = checkpoint.convention();
    contents.metadata = checkpoint.metadata().clone();
    contents.origin.file.clone_from(&checkpoint.contents.origin.file);
    contents.origin.warnings = checkpoint.warnings().into();
    contents.origin.folder = Some(Arc::new(model.files));
    let mut converted = Checkpoint::opened(contents)?;
    converted.policy = checkpoint.policy;
    Ok(Some((converted, model.warnings)))
}

fn tables() -> Tables<'static> {
    Tables { sections: Architecture::conversions(), meanings }
}

fn meanings(model_type: &str, architecture: &str) -> Result<Meanings> {
    let Some((transformers, gguf)) = Architecture::of_transformers(model_type).zip(Architecture::of_gguf(architecture))
    else {
        return Err(invalid!("the table of architectures needs rows for both `{model_type}` and `{architecture}`"));
    };
    let norms = gguf.offset_norms.iter().map(|glob| Pattern::glob(glob).compile()).collect::<Result<Vec<_>>>()?;
    Ok(Meanings {
        rotary_in_transformers: transformers.rotary,
        rotary_in_gguf: gguf.rotary,
        has_offset: Box::new(move |name| norms.iter().any(|norm| norm.matches(name))),
        negative_exp: gguf.negative_exp.clone(),
        layer_period: transformers.layer_period.map_or(1, usize::from),
    })
}
