//! A tokenizer as a GGUF's metadata.

use tensorkeep_core::base::{Result, invalid, unsupported};

use super::{DEFAULT_TEMPLATE, Kind, Role, Scheme, Token, Tokenizer, patterns::Pattern};
use crate::metadata::{Entries, Metadata};

const MODEL: &str = "tokenizer.ggml.model";
const PATTERN: &str = "tokenizer.ggml.pre";
const TOKENS: &str = "tokenizer.ggml.tokens";
const KINDS: &str = "tokenizer.ggml.token_type";
const SCORES: &str = "tokenizer.ggml.scores";
const MERGES: &str = "tokenizer.ggml.merges";
const IS_NFC: &str = "tokenizer.ggml.normalizer.nfc";
const ADDS_SPACE: &str = "tokenizer.ggml.add_space_prefix";
const ADDS_BOS: &str = "tokenizer.ggml.add_bos_token";
const ADDS_EOS: &str = "tokenizer.ggml.add_eos_token";
const TEMPLATE: &str = "tokenizer.chat_template";
const TEMPLATE_NAMES: &str = "tokenizer.chat_templates";
/// llama.cpp's tokenizer looks for Phi-3 in it, so it is never taken from a folder's name.
const MODEL_NAME: &str = "general.name";
const ROLES: [(Role, &str); 6] = [
    (Role::Bos, "tokenizer.ggml.bos_token_id"),
    (Role::Eos, "tokenizer.ggml.eos_token_id"),
    (Role::Unk, "tokenizer.ggml.unknown_token_id"),
    (Role::Pad, "tokenizer.ggml.padding_token_id"),
    (Role::Eot, "tokenizer.ggml.eot_token_id"),
    (Role::Eom, "tokenizer.ggml.eom_token_id"),
];
/// llama.cpp's names for the two schemes.
const BYTE_LEVEL: &str = "gpt2";
const SENTENCEPIECE: &str = "llama";

impl Tokenizer {
    pub(crate) fn write(&self, metadata: &mut Metadata) {
        match &self.scheme {
            Scheme::ByteLevel { pattern, merges, is_nfc } => {
                metadata.put(MODEL, BYTE_LEVEL);
                metadata.put(PATTERN, pattern.names[0]);
                metadata.put(IS_NFC, *is_nfc);
                metadata.put_list(MERGES, merges.iter().map(String::as_str));
            }
            Scheme::SentencePiece { adds_space } => {
                metadata.put(MODEL, SENTENCEPIECE);
                metadata.put(PATTERN, "default");
                metadata.put(ADDS_SPACE, *adds_space);
                metadata.put_list(SCORES, self.tokens.iter().map(|token| token.score));
            }
        }
        metadata.put_list(TOKENS, self.tokens.iter().map(|token| token.text.as_str()));
        metadata.put_list(KINDS, self.tokens.iter().map(|token| token.kind as i32));
        for (role, key) in ROLES {
            if let Some(&id) = self.roles.get(&role) {
                metadata.put(key, id as u32);
            }
        }
        metadata.put(ADDS_BOS, self.adds_bos);
        metadata.put(ADDS_EOS, self.adds_eos);
        if self.strips_like_phi_3 {
            metadata.put(MODEL_NAME, "Phi-3");
        }

        for (name, template) in &self.templates {
            metadata.put(&template_key(name), template.as_str());
        }
        let names: Vec<&str> =
            self.templates.keys().map(String::as_str).filter(|&name| name != DEFAULT_TEMPLATE).collect();
        if !names.is_empty() {
            metadata.put_list(TEMPLATE_NAMES, names.into_iter());
        }
    }

    /// `None` if the file has none. `size` is the number of rows in the embedding.
    pub(crate) fn from_gguf(entries: Entries<'_>, size: usize) -> Result<Option<Self>> {
        // The second of each is whether llama.cpp starts a text with a token, where the file doesn't say.
        let (scheme, adds_bos) = match entries.get::<String>(MODEL)?.as_deref() {
            None | Some("none" | "no_vocab") => return Ok(None),
            Some(SENTENCEPIECE) => {
                (Scheme::SentencePiece { adds_space: entries.get(ADDS_SPACE)?.unwrap_or(true) }, true)
            }
            Some(BYTE_LEVEL) => {
                let name: String = entries.require(PATTERN)?;
                let pattern = Pattern::named(&name)
                    .ok_or_else(|| unsupported!("the pattern of its pre-tokenizer `{name}` is unknown"))?;
                // Qwen's have it, and older files don't say.
                let is_nfc = entries.get(IS_NFC)?.unwrap_or(name.contains("qwen"));
                (Scheme::ByteLevel { pattern, merges: entries.require(MERGES)?, is_nfc }, pattern.ignores_merges)
            }
            Some(other) => return Err(unsupported!("its kind of tokenizer, `{other}`, can't be converted")),
        };
        let mut tokenizer = Self::new(scheme, read_tokens(entries, size)?);
        if matches!(tokenizer.scheme, Scheme::SentencePiece { .. }) {
            tokenizer.roles.extend([Role::Unk, Role::Bos, Role::Eos].into_iter().zip(0..size));
        }
        for (role, key) in ROLES {
            if let Some(id) = entries.get(key)?.filter(|&id| id < size) {
                tokenizer.roles.insert(role, id);
            }
        }
        tokenizer.adds_bos = entries.get(ADDS_BOS)?.unwrap_or(adds_bos);
        tokenizer.adds_eos = entries.get(ADDS_EOS)?.unwrap_or(false);
        let model_name = entries.get::<String>(MODEL_NAME)?.unwrap_or_default().to_lowercase();
        tokenizer.strips_like_phi_3 = model_name.contains("phi-3") || model_name.contains("phi3");

        let names: Vec<String> = entries.get(TEMPLATE_NAMES)?.unwrap_or_default();
        for name in names.into_iter().chain([DEFAULT_TEMPLATE.into()]) {
            tokenizer.templates.extend(entries.get(&template_key(&name))?.map(|template| (name, template)));
        }
        Ok(Some(tokenizer))
    }
}

fn template_key(name: &str) -> String {
    if name == DEFAULT_TEMPLATE { TEMPLATE.into() } else { format!("{TEMPLATE}.{name}") }
}

fn read_tokens(entries: Entries<'_>, size: usize) -> Result<Vec<Token>> {
    let texts: Vec<String> = entries.require(TOKENS)?;
    let kinds: Vec<u64> = entries.get(KINDS)?.unwrap_or_else(|| vec![Kind::Normal as u64; texts.len()]);
    let scores: Vec<f32> = entries.get(SCORES)?.unwrap_or_else(|| vec![0.0; texts.len()]);
    if [texts.len(), kinds.len(), scores.len()] != [size; 3] {
        return Err(invalid!("its tokenizer must have a token, a kind and a score for each of {size} rows"));
    }
    let token = |((text, kind), score)| Token { text, kind: Kind::numbered(kind).unwrap_or(Kind::Unused), score };
    Ok(texts.into_iter().zip(kinds).zip(scores).map(token).collect())
}
