//! Which of the files in a model's folder its libraries read. Only those are published with it.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use serde_json::Value as Json;
use tensorkeep_core::{base::Result, io::Folder};
use tensorkeep_formats::folder::{PIPELINE_INDEX, UsualName};

use super::side_files::read_json;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const TEMPLATES: &str = "additional_chat_templates";
pub(super) const META_CONFIG: &str = "params.json";
pub(crate) const QUANTIZERS_SETTINGS: [&str; 4] =
    ["quantize_config.json", "quant_config.json", "hf_quant_config.json", "quantization_config.json"];
/// Without its one of these, a library loads nothing from a folder.
pub(crate) const ENTRY_POINTS: [&str; 4] = [CONFIG, ADAPTER_CONFIG, META_CONFIG, PIPELINE_INDEX];

/// The settings that can name Python code of the model's own.
const MAY_NAME_CODE: [&str; 5] =
    [CONFIG, TOKENIZER_CONFIG, "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"];
/// Of transformers, diffusers, sentence-transformers, OpenCLIP and ModelScope.
const OTHER_SETTINGS: [&str; 12] = [
    "audio_tokenizer_config.json",
    "config_sentence_transformers.json",
    "configuration.json",
    "feature_extractor_config.json",
    "generation_config.json",
    "image_processor_config.json",
    "modules.json",
    "open_clip_config.json",
    "router_config.json",
    "scheduler_config.json",
    "speaker_embeddings_path.json",
    "alphabet.json",
];
/// Of the modules of sentence-transformers that don't call theirs `config.json`.
const MODULE_SETTINGS: [&str; 5] = [
    "cnn_config.json",
    "lstm_config.json",
    "phrasetokenizer_config.json",
    "whitespacetokenizer_config.json",
    "wordembedding_config.json",
];
const COMMON_TOKENIZER_FILES: [&str; 12] = [
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "merges.txt",
    "normalizer.json",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spiece.model",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
];
/// The others that transformers' tokenizers name in their `VOCAB_FILES_NAMES`, and Mistral's.
static OTHER_TOKENIZER_FILES: LazyLock<Regex> = LazyLock::new(|| {
    let json = r"(entity_vocab|target_vocab|vocab-(src|tgt)|word_(shape|pronunciation)|emoji|byte_maps|tekken)\.json";
    let others = r"bpe\.codes|dict\.txt|prophetnet\.tokenizer|(source|target)\.spm|[\w.-]+\.tiktoken";
    let models = r"[\w.-]*(spm|spm_char|sentencepiece|tiktoken|tokenizer|bpe)\.model|tokenizer\.model\.v\w+";
    regex(&format!("^(tokenizer_config\\.json|{json}|{others}|{models})$"))
});
static DOCUMENTS: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)^(readme|model_?card|(model[-_])?licen[cs]e([-_.][\w-]+)?|copying|notice|use_policy)(\.(md|txt|rst))?$")
});
static RELATIVE_IMPORT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^\s*(?:from\s+\.\s+import\s+([\w, ]+)|(?:from|import)\s+\.(\w+))"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// The names to ask for in a folder that can't be listed.
pub(crate) fn well_known() -> impl Iterator<Item = &'static str> {
    let settings = [ADAPTER_CONFIG, META_CONFIG, "generation_config.json"];
    MAY_NAME_CODE.into_iter().chain(settings).chain(COMMON_TOKENIZER_FILES)
}

pub(crate) fn is_tokenizer_file(name: &str) -> bool {
    COMMON_TOKENIZER_FILES.contains(&name) || OTHER_TOKENIZER_FILES.is_match(name)
}

/// The paths of the named chat templates in `folder`. A web server's folder can't be listed, and shows none.
pub(crate) fn further_templates(folder: &dyn Folder) -> Result<Vec<String>> {
    if !folder.subfolders().unwrap_or_default().iter().any(|name| name == TEMPLATES) {
        return Ok(Vec::new());
    }
    let paths = folder.child(TEMPLATES)?.list()?.into_iter().map(|name| format!("{TEMPLATES}/{name}"));
    Ok(paths.filter(|path| is_chat_template(path)).collect())
}

pub(crate) fn is_chat_template(path: &str) -> bool {
    ["chat_template.jinja", "chat_template.json"].contains(&path)
        || (path.split_once('/').is_some_and(|(folder, _)| folder == TEMPLATES) && path.ends_with(".jinja"))
}

/// Whether it is one of the files that hold a tokenizer's tokens, and not one that only adds to those.
pub(crate) fn is_vocabulary(name: &str) -> bool {
    let adds = [TOKENIZER_CONFIG, "added_tokens.json", "special_tokens_map.json"].contains(&name);
    is_tokenizer_file(name) && !is_chat_template(name) && !adds
}

/// Whether it says how images or sound are prepared for the model, or how it generates.
pub(crate) fn is_input_setting(name: &str) -> bool {
    is_library_file(name) && (name.ends_with("processor_config.json") || name == "generation_config.json")
}

/// Whether a library reads a file of this name in a model's folder.
pub(crate) fn is_library_file(name: &str) -> bool {
    let lists: [&[&str]; 4] = [&ENTRY_POINTS, &MAY_NAME_CODE, &OTHER_SETTINGS, &QUANTIZERS_SETTINGS];
    let is_of_sentences = name.starts_with("sentence_") && name.ends_with("_config.json");
    lists.iter().any(|list| list.contains(&name)) || is_tokenizer_file(name) || is_of_sentences
}

/// Whether it is a model card or a licence.
pub(crate) fn is_document(name: &str) -> bool {
    DOCUMENTS.is_match(name)
}

/// Whether transformers reads a subfolder of this name. A processor keeps a second tokenizer in `qformer_tokenizer`.
pub(crate) fn is_library_subfolder(name: &str) -> bool {
    [TEMPLATES, "custom_generate", "language_model", "speaker_embeddings"].contains(&name)
        || name.split('_').any(|word| ["tokenizer", "processor", "extractor"].contains(&word))
}

/// Whether a library reads the file `name` in a `subfolder` that it reads. A module may have weights of its own.
pub(crate) fn is_library_file_in(subfolder: &str, name: &str) -> bool {
    match subfolder.rsplit('/').next().unwrap_or_default() {
        TEMPLATES => name.ends_with(".jinja"),
        "custom_generate" => ["generate.py", "requirements.txt"].contains(&name),
        "language_model" => {
            ["attrs.json", "unigrams.txt"].contains(&name)
                || [".arpa", ".bin", ".binary"].iter().any(|end| name.ends_with(end))
        }
        _ if subfolder.starts_with("speaker_embeddings") => name.ends_with("_prompt.npy"),
        _ => is_library_file(name) || MODULE_SETTINGS.contains(&name) || UsualName::parse(name).is_some(),
    }
}

/// The paths in `folder` of the modules of sentence-transformers, such as `1_Pooling`. A router has modules of its own.
pub(crate) fn module_folders(folder: &dyn Folder, listed: &[String]) -> Vec<String> {
    let read = |name: &str| if listed.iter().any(|own| own == name) { json_or_null(folder, name) } else { Json::Null };
    let modules = read("modules.json");
    let paths = modules.as_array().into_iter().flatten().filter_map(|module| module["path"].as_str());
    let mut paths: Vec<String> = paths.map(String::from).collect();
    for router in ["router_config.json", CONFIG].map(read) {
        let modules = router["types"].as_object().filter(|_| router["structure"].is_object());
        paths.extend(modules.into_iter().flatten().map(|(path, _)| path.clone()));
    }
    paths
}

/// Those of the `listed` files that are the model's own Python code: the modules that its settings name or that are
/// among `also_named`, and all that those import.
pub(crate) fn custom_code(folder: &dyn Folder, listed: &[String], also_named: &[String]) -> Result<BTreeSet<String>> {
    let mut code = BTreeSet::new();
    if !listed.iter().any(|name| name.ends_with(".py")) {
        return Ok(code);
    }
    let mut references = Vec::new();
    for name in MAY_NAME_CODE {
        let settings = json_or_null(folder, name);
        texts_in(&settings["auto_map"], &mut references);
        texts_in(&settings["custom_pipelines"], &mut references);
    }
    texts_in(&json_or_null(folder, "modules.json"), &mut references);

    // A reference is `module.Class`.
    let named = references.iter().filter_map(|reference| reference.split_once('.')).map(|(module, _)| module.into());
    let mut modules: Vec<String> = named.chain(also_named.iter().cloned()).collect();
    while let Some(module) = modules.pop() {
        let name = format!("{module}.py");
        if !listed.contains(&name) || !code.insert(name.clone()) {
            continue;
        }
        let Some(file) = folder.open(&name)? else { continue };
        for import in RELATIVE_IMPORT.captures_iter(&String::from_utf8_lossy(&file.to_vec()?)) {
            let (_, [names]) = import.extract();
            modules.extend(names.split([',', ' ']).map(String::from));
        }
    }
    Ok(code)
}

/// Each text in `json`, at any depth.
pub(crate) fn texts_in(json: &Json, found: &mut Vec<String>) {
    match json {
        Json::String(text) => found.push(text.clone()),
        Json::Array(items) => items.iter().for_each(|item| texts_in(item, found)),
        Json::Object(entries) => entries.values().for_each(|value| texts_in(value, found)),
        _ => {}
    }
}

/// A file that can't be read names nothing.
fn json_or_null(folder: &dyn Folder, name: &str) -> Json {
    read_json(folder, name).ok().flatten().unwrap_or_default()
}
