//! A tokenizer as the files of a model's folder.

use std::collections::{BTreeMap, HashSet};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};
use tensorkeep_core::{
    base::{Result, Warning, decode_text, invalid, unsupported},
    io::{MemoryFolder, Window},
};

use super::{
    AddedToken, DEFAULT_TEMPLATE, END_MARKERS, Kind, Role, SPACE, Scheme, Token, Tokenizer, UNSTRIPPED_IN_PHI_3, json,
    sentencepiece,
};
use crate::{
    model::json_file,
    settings::{CONTEXT, Settings, VOCABULARY},
};

const TOKENIZER: &str = "tokenizer.json";
const CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens.json";
const SENTENCEPIECE: &str = "tokenizer.model";
const PROCESSORS_TEMPLATE: &str = "chat_template.json";
const GENERATION_CONFIG: &str = "generation_config.json";
const TEMPLATE: &str = "chat_template.jinja";
/// The files that are read, beside those in `additional_chat_templates`.
pub const TOKENIZER_FILES: [&str; 8] =
    [TOKENIZER, SENTENCEPIECE, CONFIG, SPECIAL_TOKENS, ADDED_TOKENS, GENERATION_CONFIG, TEMPLATE, PROCESSORS_TEMPLATE];
const MORE_TEMPLATES: &str = "additional_chat_templates";
/// The largest published tokenizers take 35 MB, for a quarter of a million tokens.
const LARGEST_FILE: u64 = 256 << 20;
const MOST_TOKENS: usize = 1 << 22;
/// The Gemma 3 models that don't see have this token too, and no row for it.
const IMAGE_PLACEHOLDER: &str = "<image_soft_token>";

/// What `read` makes of the file at `path`, if there is one.
fn with_file<T>(folder: &MemoryFolder, path: &str, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
    let Some(file) = folder.get(path) else { return Ok(None) };
    let bytes = match file.len() {
        0..=LARGEST_FILE => file.to_vec(),
        _ => Err(unsupported!("it is too large for a tokenizer, at over {} MiB", LARGEST_FILE >> 20)),
    };
    bytes.and_then(|bytes| read(&bytes)).map(Some).map_err(|error| error.in_file(file.name().or(Some(path))))
}

fn json_or_default<T: DeserializeOwned + Default>(folder: &MemoryFolder, path: &str) -> Result<T> {
    Ok(with_file(folder, path, |bytes| json::parse(&decode_text(bytes)))?.unwrap_or_default())
}

/// A token is named by its text, or by an object that has it.
fn content(token: &Json) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// One id, or a list of them.
fn ids(json: Option<&Json>) -> Vec<usize> {
    let items = json.map_or(&[][..], |json| json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice));
    items.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

impl Tokenizer {
    /// It has a token for each row of the model's embedding.
    pub(crate) fn from_folder(
        folder: &MemoryFolder,
        settings: &Settings<'_>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let size = settings.count(VOCABULARY)?;
        if size > MOST_TOKENS {
            return Err(unsupported!("its vocabulary of {size} tokens is larger than the maximum, {MOST_TOKENS}"));
        }
        let mut config: Map<String, Json> = json_or_default(folder, SPECIAL_TOKENS)?;
        config.extend(json_or_default::<Map<_, _>>(folder, CONFIG)?.into_iter().filter(|(_, value)| !value.is_null()));
        let config = Json::Object(config);

        let (mut tokenizer, mut added) = Self::read_vocabulary(folder, &config, size)?;
        let listed: HashSet<usize> = added.iter().map(|token| token.id).collect();
        for (id, entry) in config["added_tokens_decoder"].as_object().into_iter().flatten() {
            let token = id.parse().ok().zip(serde_json::from_value::<AddedToken>(entry.clone()).ok());
            let (id, token) = token.ok_or_else(|| invalid!("its `{CONFIG}` has a bad added token, `{id}`"))?;
            if !listed.contains(&id) {
                added.push(AddedToken { id, ..token });
            }
        }
        tokenizer.add(&added, warnings);
        tokenizer.assign_roles(&config, settings, &json_or_default(folder, GENERATION_CONFIG)?);
        tokenizer.templates = read_templates(folder, &config)?;

        if let Scheme::SentencePiece { adds_space } = &mut tokenizer.scheme {
            // This class builds its steps anew, whatever the file says.
            if config["tokenizer_class"].as_str().is_some_and(|class| class.starts_with("LlamaTokenizer")) {
                *adds_space = config["add_prefix_space"].as_bool().unwrap_or(*adds_space);
            }
            let adds_space = *adds_space;
            tokenizer.unmark_spaces(adds_space);
        }
        let mut seen = HashSet::new();
        match tokenizer.tokens.iter().find(|token| !seen.insert(&token.text)) {
            Some(token) => Err(invalid!("its tokenizer has the token `{}` under two ids", token.text)),
            None => Ok(tokenizer),
        }
    }

    /// `tokenizer.json` comes first, as it does for transformers.
    fn read_vocabulary(folder: &MemoryFolder, config: &Json, size: usize) -> Result<(Self, Vec<AddedToken>)> {
        if let Some(found) = with_file(folder, TOKENIZER, |bytes| json::read(&decode_text(bytes), size))? {
            return Ok(found);
        }
        let Some(mut tokenizer) = with_file(folder, SENTENCEPIECE, |bytes| sentencepiece::read(bytes, size))? else {
            return Err(invalid!(
                "a GGUF needs the model's tokenizer, and there is no `{TOKENIZER}` or `{SENTENCEPIECE}` beside the \
                 weights; save the tokenizer there"
            ));
        };
        tokenizer.adds_bos = config["add_bos_token"] != false;
        tokenizer.adds_eos = config["add_eos_token"] == true;
        // The configuration has the same with more detail, if it has any.
        let mut added: BTreeMap<String, usize> = json_or_default(folder, ADDED_TOKENS)?;
        added.retain(|_, id| config["added_tokens_decoder"].get(id.to_string()).is_none());
        Ok((
            tokenizer,
            added.into_iter().map(|(content, id)| AddedToken { id, content, ..Default::default() }).collect(),
        ))
    }

    fn add(&mut self, added: &[AddedToken], warnings: &mut Vec<Warning>) {
        for AddedToken { id, content, special, .. } in added {
            let Some(token) = self.tokens.get_mut(*id) else { continue };
            let is_control = *special || (content.starts_with("<|") && content.ends_with("|>"));
            token.kind = if is_control { Kind::Control } else { Kind::UserDefined };
            token.text.clone_from(content);
        }
        let has = |text: &str| added.iter().any(|token| token.content == text && token.id < self.tokens.len());
        self.strips_like_phi_3 = UNSTRIPPED_IN_PHI_3.into_iter().chain(["</s>"]).all(has)
            && added.iter().all(|token| token.rstrip != UNSTRIPPED_IN_PHI_3.contains(&token.content.as_str()));

        let is_lost = |token: &AddedToken| token.id >= self.tokens.len() && token.content != IMAGE_PLACEHOLDER;
        let strips =
            |token: &AddedToken| token.lstrip || token.single_word || (token.rstrip && !self.strips_like_phi_3);
        let first_and_count = |concerns: &dyn Fn(&AddedToken) -> bool| {
            let mut concerned = added.iter().filter(|token| concerns(token));
            concerned.next().map(|first| (first.content.clone(), 1 + concerned.count()))
        };
        if let Some((first, count)) = first_and_count(&is_lost) {
            warnings.push(Warning::TokensWithoutRows { first, count });
        }
        if let Some((first, count)) = first_and_count(&strips) {
            warnings.push(Warning::StrippingTokens { first, count });
        }
    }

    fn assign_roles(&mut self, config: &Json, settings: &Settings<'_>, generation: &Json) {
        let size = self.tokens.len();
        let ids_of = |json| ids(json).into_iter().filter(|&id| id < size);
        let mut named = HashSet::new();
        for (role, name) in Role::NAMED {
            let text = content(&config[format!("{name}_token")]);
            named.extend(text);
            let by_text = text.and_then(|text| self.id_of(text));
            // A token that is put around every text keeps its role.
            let is_settled = (role == Role::Bos && self.adds_bos) || (role == Role::Eos && self.adds_eos);
            let known = self.roles.get(&role).copied();
            let by_model = ids_of(settings.get(&format!("{name}_token_id"))).next();
            if let Some(id) = known.filter(|_| is_settled).or(by_text).or(known).or(by_model) {
                self.roles.insert(role, id);
            }
        }
        // transformers cuts these out of a text, though they are not listed as added.
        for key in ["additional_special_tokens", "extra_special_tokens"] {
            named.extend(config[key].as_array().into_iter().flatten().filter_map(content));
        }
        for token in self.tokens.iter_mut().filter(|token| named.contains(token.text.as_str())) {
            token.kind = Kind::Control;
        }
        if let (Scheme::SentencePiece { .. }, Some(&id)) = (&self.scheme, self.roles.get(&Role::Unk))
            && self.tokens[id].kind == Kind::Control
        {
            self.tokens[id].kind = Kind::Unknown;
        }

        // Without an end, llama.cpp would take a fixed id for it.
        let marker = || END_MARKERS.iter().find_map(|text| self.id_of(text));
        let Some(eos) = self.roles.get(&Role::Eos).copied().or_else(marker) else { return };
        self.roles.insert(Role::Eos, eos);
        let mut other_ends: Vec<usize> = ids_of(generation.get("eos_token_id")).collect();
        other_ends.retain(|&id| id != eos && self.tokens[id].kind.is_added());
        other_ends.retain(|&id| !END_MARKERS.contains(&self.tokens[id].text.as_str()));
        self.roles.extend([Role::Eot, Role::Eom].into_iter().zip(other_ends));
    }

    /// llama.cpp looks for a user-defined token in the raw text, and prints it as it is, so it must have plain spaces.
    /// It is better made by merging, where it has a merge or where llama.cpp would add a space after it.
    fn unmark_spaces(&mut self, adds_space: bool) {
        let is_marked = |token: &&mut Token| token.kind == Kind::UserDefined && token.text.contains(SPACE);
        for token in self.tokens.iter_mut().filter(is_marked) {
            if token.score > Token::NO_SCORE && (token.score.is_sign_negative() || adds_space) {
                token.kind = Kind::Normal;
            } else {
                token.text = token.text.replace(SPACE, " ");
            }
        }
    }

    /// The ids that start, pad and end what the model generates.
    pub(crate) fn generation_config(&self) -> Map<String, Json> {
        let by_role = [Role::Eos, Role::Eot, Role::Eom].into_iter().filter_map(|role| self.roles.get(&role).copied());
        let markers = END_MARKERS.iter().filter_map(|text| self.id_of(text));
        let mut ends: Vec<usize> = by_role.chain(markers.filter(|&id| self.tokens[id].kind.is_added())).collect();
        let mut seen = HashSet::new();
        ends.retain(|&id| seen.insert(id));
        let ends = if ends.len() > 1 { json!(ends) } else { json!(ends.first()) };
        let [bos, pad] = [Role::Bos, Role::Pad].map(|role| json!(self.roles.get(&role)));
        Map::from_iter([("bos_token_id".into(), bos), ("eos_token_id".into(), ends), ("pad_token_id".into(), pad)])
    }

    pub(crate) fn add_files(&self, files: &mut MemoryFolder, settings: &Settings<'_>) -> Result<()> {
        // This class takes `tokenizer.json` as it is.
        let mut config = json!({
            "tokenizer_class": "PreTrainedTokenizerFast",
            "clean_up_tokenization_spaces": false,
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": settings.count(CONTEXT)?,
        });
        for (role, name) in Role::NAMED {
            // Naming a token would have it cut out of every text.
            let is_added = self.roles.get(&role).is_some_and(|&id| self.tokens[id].kind.is_added());
            config[format!("{name}_token")] = json!(self.text_of(role).filter(|_| is_added));
        }
        match self.templates.get(DEFAULT_TEMPLATE) {
            Some(only) if self.templates.len() == 1 => {
                drop(files.insert(TEMPLATE.into(), Window::memory(only.clone())))
            }
            _ if self.templates.is_empty() => {}
            _ => {
                let entry = |(name, template)| json!({"name": name, "template": template});
                config["chat_template"] = self.templates.iter().map(entry).collect();
            }
        }
        files.insert(CONFIG.into(), json_file(&config));
        files.insert(GENERATION_CONFIG.into(), json_file(&self.generation_config().into()));
        files.insert(TOKENIZER.into(), Window::memory(self.to_json()?));
        Ok(())
    }
}

/// Files of their own hold before the configuration, and that before a processor's file.
fn read_templates(folder: &MemoryFolder, config: &Json) -> Result<BTreeMap<String, String>> {
    let mut templates = BTreeMap::new();
    for path in folder.keys() {
        let further = path.strip_prefix(MORE_TEMPLATES).and_then(|rest| rest.strip_prefix('/')?.strip_suffix(".jinja"));
        if let Some(name) = further.or((path == TEMPLATE).then_some(DEFAULT_TEMPLATE)) {
            templates.extend(with_file(folder, path, |bytes| Ok((name.into(), decode_text(bytes).into_owned())))?);
        }
    }
    if !templates.is_empty() {
        return Ok(templates);
    }
    let stated = match config.get("chat_template") {
        Some(stated) => stated.clone(),
        None => json_or_default::<Json>(folder, PROCESSORS_TEMPLATE)?.get("chat_template").cloned().unwrap_or_default(),
    };
    let named = |entry: &Json| Some((entry["name"].as_str()?.into(), entry["template"].as_str()?.into()));
    templates.extend(stated.as_array().into_iter().flatten().filter_map(named));
    templates.extend(stated.as_str().map(|only| (DEFAULT_TEMPLATE.into(), only.into())));
    Ok(templates)
}
