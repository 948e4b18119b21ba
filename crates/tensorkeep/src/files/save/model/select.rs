//! Which of the files beside a model's weights belong to the model.

use std::path::Path;

use super::{ADAPTER_CONFIG, CONFIG};
use crate::{
    base::Result,
    checkpoint::{Checkpoint, SideFiles},
    files::model::is_weights,
    formats::folder::{Family, UsualName},
    io::{Folder, stays_inside},
};

/// One of these makes a folder a model's, and not just somewhere that a checkpoint was put.
const SIGNS: [&str; 5] = [CONFIG, ADAPTER_CONFIG, "params.json", "tokenizer_config.json", "tokenizer.json"];
/// With the signs, all that is taken from a folder that may hold anything, or that can't be listed.
const WELL_KNOWN: &str = "added_tokens.json chat_template.jinja chat_template.json generation_config.json merges.txt \
                          normalizer.json preprocessor_config.json processor_config.json sentencepiece.bpe.model \
                          special_tokens_map.json spiece.model tokenizer.model vocab.json vocab.txt";
const TRAINING_STATE: [&str; 6] =
    ["trainer_state.json", "tensorkeep-step.json", "latest", "zero_to_fp32.py", "training_args.json", "args.json"];
const QUANTIZERS_SETTINGS: [&str; 4] =
    ["quantize_config.json", "quant_config.json", "quantization_config.json", "hf_quant_config.json"];
/// The subfolders that `transformers` reads.
const SUBFOLDERS: [&str; 2] = ["additional_chat_templates", "language_model"];

/// Paths in the folder that the weights came from. A subfolder that is left behind ends with `/`.
#[derive(Default)]
pub(super) struct Selection {
    pub(super) carried: Vec<String>,
    pub(super) left_behind: Vec<String>,
}

/// The library that the weights are for, by the name of their file or else by what lies beside it.
pub(in crate::files::save) fn family(weights: &Checkpoint) -> Family {
    if let Some(usual) = weights.origin.own_files.iter().find_map(|name| UsualName::parse(name)) {
        return usual.family;
    }
    let has = |file, key: &str| weights.side_files().is_some_and(|source| has_key(source, file, key));
    let is_lora = weights.tensors().iter().any(|tensor| tensor.name().contains(".lora_A."));
    if is_lora && has(ADAPTER_CONFIG, "peft_type") {
        Family::Peft
    } else if has(CONFIG, "_diffusers_version") {
        Family::Diffusers
    } else {
        Family::Transformers
    }
}

impl Selection {
    /// Sorts what lies beside `weights`, in `source`.
    pub(super) fn beside(weights: &Checkpoint, source: &SideFiles, family: Family) -> Result<Self> {
        let own_files = &weights.origin.own_files;
        // A signed link or a key to one object gives no right to list, and a web server has no way to.
        let listed = source.folder().list().unwrap_or_default();
        let is_own_file = |opened: &String| own_files.iter().any(|name| Path::new(opened).ends_with(name));
        let opened_folder = weights.origin.file.as_ref().is_some_and(|opened| !is_own_file(opened));
        let has_usual_name = own_files.iter().any(|name| UsualName::parse(name).is_some());
        // A program's own folder can have a `model.safetensors` and a `config.json` too.
        let is_whole_folder = opened_folder || (has_usual_name && has_models_config(source));

        let mut selection = if is_whole_folder && listed.iter().any(|name| SIGNS.contains(&name.as_str())) {
            Self::of_folder(source.folder(), listed, &module_folders(source))?
        } else {
            Self::well_known(source)
        };
        let own_files: hashbrown::HashSet<&String> = own_files.iter().collect();
        selection.carried.retain(|path| !own_files.contains(path));
        selection.left_behind.retain(|path| !own_files.contains(path));

        // Beside a whole model, this would send `from_pretrained` looking for an adapter.
        if family != Family::Peft {
            selection.leave(&[ADAPTER_CONFIG]);
        }
        if weights.origin.outdated.quantization {
            selection.leave(&QUANTIZERS_SETTINGS);
        }
        Ok(selection)
    }

    /// Takes the `listed` files of `folder` but for weights and training state, and the `wanted` subfolders whole.
    pub(super) fn of_folder(folder: &dyn Folder, listed: Vec<String>, wanted: &[String]) -> Result<Self> {
        let mut selection = Self::default();
        for name in listed.into_iter().filter(|name| is_visible(name)) {
            if is_weights(&name) || TRAINING_STATE.contains(&name.as_str()) || name.starts_with("events.out.") {
                selection.left_behind.push(name);
            } else {
                selection.carried.push(name);
            }
        }
        for name in folder.subfolders()?.into_iter().filter(|name| is_visible(name) && name != "__pycache__") {
            if wanted.contains(&name) || SUBFOLDERS.contains(&name.as_str()) {
                let inside = folder.child(&name)?.list()?.into_iter().filter(|file| is_visible(file));
                selection.carried.extend(inside.map(|file| format!("{name}/{file}")));
            } else {
                selection.left_behind.push(name + "/");
            }
        }
        selection.carried.sort();
        selection.left_behind.sort();
        Ok(selection)
    }

    /// Asks for files by name, provided that a model's configuration is there.
    fn well_known(source: &SideFiles) -> Self {
        let mut selection = Self::default();
        if has_models_config(source) {
            for name in SIGNS.into_iter().chain(WELL_KNOWN.split(' ')) {
                if matches!(source.open(name), Ok(Some(_))) {
                    selection.carried.push(name.into());
                }
            }
        }
        selection.carried.sort();
        selection
    }

    fn leave(&mut self, names: &[&str]) {
        self.left_behind.extend(self.carried.extract_if(.., |path| names.contains(&path.as_str())));
    }
}

fn has_models_config(source: &SideFiles) -> bool {
    let keys = ["model_type", "architectures", "architecture", "torch_dtype", "_class_name"];
    keys.into_iter().any(|key| has_key(source, CONFIG, key)) || has_key(source, ADAPTER_CONFIG, "peft_type")
}

fn has_key(source: &SideFiles, file: &str, key: &str) -> bool {
    source.json(file).ok().flatten().is_some_and(|json| json.get(key).is_some())
}

/// Hidden files are a tool's own, such as git's, and may hold secrets.
fn is_visible(name: &str) -> bool {
    !name.starts_with('.') && stays_inside(name)
}

/// The subfolders of a sentence-transformers model, such as `1_Pooling`.
fn module_folders(source: &SideFiles) -> Vec<String> {
    let modules = source.json("modules.json").ok().flatten().unwrap_or_default();
    let paths = modules.as_array().into_iter().flatten().filter_map(|module| module["path"].as_str());
    paths.map(String::from).collect()
}
