//! Finding out, as a checkpoint is opened, what model it is.

use std::sync::Arc;

use serde_json::Value as Json;
use tensorkeep_core::{
    base::{Convention, DType, ErrorKind, Result},
    io::Folder,
    tensor::{Layout, Tensor},
};
use tensorkeep_formats::{
    Contents, Format,
    folder::{Family, UsualName},
};

use super::{
    Architecture, Config, Declared, Model,
    attention::Attention,
    library_files::{ADAPTER_CONFIG, CONFIG, META_CONFIG, QUANTIZERS_SETTINGS},
    side_files::{read_json, read_json_text},
    writers,
};

impl Model {
    /// Reads the files that describe `contents`, and gives its tensors the layouts that those declare.
    ///
    /// Each file may cost a request, so any but `config.json` is asked for only if the tensors suggest it.
    pub(crate) fn read(contents: &mut Contents) -> Result<Self> {
        let mut model = Self::default();
        if contents.format() == Some(Format::Gguf) {
            #[cfg(feature = "gguf")]
            tensorkeep_formats::apply_companions(contents)?;
            model.config = Some(Ok(Config::from_gguf(&contents.values).into()));
        } else if let Some(folder) = &contents.origin.folder {
            model.config = read_config(&**folder, contents.tensors()).transpose();
            if usual_family(contents) == Some(Family::Peft) || has_part(contents.tensors(), ".lora_") {
                model.adapter_config =
                    read_json_text(&**folder, ADAPTER_CONFIG).transpose().map(|json| json.map(Arc::from));
            }
        }
        if let Err(error) = model.needed_config()
            && matches!(error.kind(), ErrorKind::Cancelled)
        {
            return Err(error);
        }

        writers::mark_paddle(contents);
        // What a file of ours records is the truth after the rules that made it, whatever lies beside it.
        let is_recorded = |fact: fn(&Layout) -> bool| contents.tensors().iter().any(|tensor| fact(&tensor.layout));
        let has_rows = is_recorded(|layout| layout.rotary().is_some());
        let has_norms = is_recorded(|layout| layout.norm().is_some());
        if let Some(config) = model.config().filter(|_| contents.convention != Some(Convention::Burn)) {
            Architecture::check_table()?;
            writers::mark_unknown_gguf(config, contents);
            if let Some(attention) = config.attention.as_ref().filter(|_| !has_rows) {
                attention.mark_rotary_rows(contents);
            }
            if !has_norms {
                writers::mark_norms(config, contents)?;
            }
        }
        #[cfg(feature = "save")]
        if model.config().is_some_and(|config| are_described(contents, config)) {
            model.described = Some(contents.clone());
        }
        Ok(model)
    }

    /// The library that the weights are for, by the name of their file or else by their configuration.
    pub(crate) fn family(&self, contents: &Contents) -> Family {
        if let Some(family) = usual_family(contents) {
            family
        } else if matches!(self.adapter_config, Some(Ok(_))) && has_part(contents.tensors(), ".lora_") {
            Family::Peft
        } else if self.config().is_some_and(|config| config.declared == Declared::Diffusers) {
            Family::Diffusers
        } else {
            Family::Transformers
        }
    }

    /// Whether the files beside it are a model's, and not a program's own that happen to have such names.
    pub(crate) fn is_declared(&self) -> bool {
        let declared = self.config().map(|config| config.declared);
        matches!(declared, Some(Declared::Transformers | Declared::Diffusers))
            || matches!(self.adapter_config, Some(Ok(_)))
    }
}

/// Whether they are the weights that `from_pretrained` loads with `config`.
#[cfg(feature = "save")]
fn are_described(contents: &Contents, config: &Config) -> bool {
    let is_named = contents.origin.own_files.iter().any(|name| config.json[Config::WEIGHTS_KEY] == **name);
    (is_named || usual_family(contents).is_some_and(|family| family != Family::Peft))
        && !contents.origin.is_nested
        && super::names::foreign(contents.tensors(), config).is_none()
}

fn usual_family(contents: &Contents) -> Option<Family> {
    contents.origin.own_files.iter().find_map(|name| UsualName::parse(name)).map(|usual| usual.family)
}

fn has_part(tensors: &[Tensor], part: &str) -> bool {
    tensors.iter().any(|tensor| tensor.name().contains(part))
}

fn read_config(folder: &dyn Folder, tensors: &[Tensor]) -> Result<Option<Arc<Config>>> {
    let mut config = read_json(folder, CONFIG)?.map(Config::from_json);

    // Mistral publishes both files, and each describes the weights that have its own names.
    if has_part(tensors, ".attention.wq.")
        && let Some(params) = read_json::<Json>(folder, META_CONFIG)?
    {
        config.get_or_insert_default().attention = Attention::from_params(&params);
    }

    // GPTQ's own file may be alone in telling its two versions apart.
    let settings = config.as_ref().map(|config| &config.quantization).filter(|settings| !settings.is_empty());
    let may_have_more = settings.is_none_or(|settings| settings.get("quant_method").is_some_and(|name| name == "gptq"));
    if may_have_more && tensors.iter().any(may_be_codes) {
        for name in QUANTIZERS_SETTINGS {
            let Some(file) = read_json::<Json>(folder, name)? else { continue };
            let settings = &mut config.get_or_insert_default().quantization;
            for (key, value) in file.get("quantization").unwrap_or(&file).as_object().into_iter().flatten() {
                settings.entry(key).or_insert_with(|| value.clone());
            }
        }
    }
    Ok(config.map(Arc::new))
}

fn may_be_codes(tensor: &Tensor) -> bool {
    let dtype = tensor.dtype();
    let is_code = matches!(dtype, DType::I32 | DType::U32) || (dtype.bits() == 8 && dtype != DType::Bool);
    is_code
        && tensor.shape().len() > 1
        && ["weight", "_proj", "_blocks"].iter().any(|part| tensor.name().contains(part))
}
