//! The variables and folders of the Hub's Python client.

use std::{env, path::PathBuf, time::Duration};

use reqwest::header::HeaderValue;
use tensorkeep_core::base::{Result, decode_text, invalid};
use url::Url;

use crate::{
    settings::{path, seconds, setting},
    web::parse_url,
};

pub(super) fn endpoint() -> Result<Url> {
    let endpoint = setting(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co".into());
    parse_url(endpoint.trim_end_matches('/')).map_err(|error| invalid!("check `HF_ENDPOINT`: {error}"))
}

pub(super) fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

pub(super) fn allows_symlinks() -> bool {
    !is_on(&["HF_HUB_DISABLE_SYMLINKS"])
}

/// How long to wait for the Hub when the cache could do instead.
pub(super) fn patience() -> Duration {
    seconds(&["HF_HUB_ETAG_TIMEOUT"]).unwrap_or(Duration::from_secs(10))
}

pub(super) fn cache() -> PathBuf {
    path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| home().join("hub"))
}

/// The header that carries the user's token.
pub(super) fn authorization() -> Result<Option<HeaderValue>> {
    if is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
        return Ok(None);
    }
    let token_file = || path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home().join("token"));
    let saved = || std::fs::read(token_file()).ok().map(|bytes| decode_text(&bytes).into_owned());
    let token = setting(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(saved).unwrap_or_default();
    if token.trim().is_empty() {
        return Ok(None);
    }
    let header = HeaderValue::from_str(&format!("Bearer {}", token.trim()));
    let mut header = header.map_err(|_| invalid!("the Hugging Face token contains invalid characters"))?;
    header.set_sensitive(true);
    Ok(Some(header))
}

fn home() -> PathBuf {
    let caches = || path(&["XDG_CACHE_HOME"]).unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
    path(&["HF_HOME"]).unwrap_or_else(|| caches().join("huggingface"))
}

fn is_on(names: &[&str]) -> bool {
    setting(names).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}
