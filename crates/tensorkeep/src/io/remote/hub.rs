//! A model repository on the Hugging Face Hub, with the settings and the cache of its Python client.

use std::{env, fs, path::PathBuf};

use object_store::{HeaderMap, HeaderValue};
use serde::Deserialize;

use super::{
    client::{self, setting},
    web::{self, WebFolder},
};
use crate::{
    base::{Error, Result, invalid},
    io::{Folder, LocalFolder, Window, stays_inside},
};

const CREDENTIALS: &str = "check the repository's name; if it is private or gated, accept its terms and set `HF_TOKEN` or run `hf auth login`";

/// The description of a revision lists its files, so it can be large, but not this large.
const LARGEST_REPLY: u64 = 256 << 20;

/// A folder of one revision of a repository.
pub(crate) struct Repository {
    /// None when offline.
    online: Option<Box<dyn Folder>>,
    /// Where the cache keeps this revision's files, if it has any.
    cached: Option<PathBuf>,
}

impl Repository {
    /// The root of the repository in `owner/repo[@revision][/path]`, and the path.
    pub(crate) fn open(place: &str) -> Result<(Self, &str)> {
        let mut parts = place.splitn(3, '/');
        let (owner, repo, path) =
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let (repo, revision) = repo.split_once('@').unwrap_or((repo, "main"));
        let revision = revision.replace("%2F", "/");
        let is_name =
            |name: &str| stays_inside(name) && name.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
        if ![owner, repo, &revision].into_iter().all(is_name)
            || !(path.is_empty() || stays_inside(path.trim_end_matches('/')))
        {
            return Err(invalid!("a place on the Hub is hf://owner/repo[@revision][/path]"));
        }

        let endpoint = setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let server = |path: String| {
            WebFolder::with(&format!("{}/{path}", endpoint.trim_end_matches('/')), options()?, CREDENTIALS)
        };
        let is_offline =
            setting("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
        let cache = cache_folder().join(format!("models--{owner}--{repo}"));
        let in_url = revision.replace('/', "%2F");

        // A branch may have moved on since it was cached, and one checkpoint's files must come from one commit.
        let ask = || commit(&server(format!("api/models/{owner}/{repo}/revision/{in_url}")).ok()?);
        let remembered =
            || fs::read_to_string(cache.join("refs").join(&revision)).ok().map(|commit| commit.trim().to_owned());
        let commit =
            (!is_offline).then(ask).flatten().or_else(remembered).filter(|commit| is_name(commit)).unwrap_or(in_url);

        let online = (!is_offline).then(|| server(format!("{owner}/{repo}/resolve/{commit}"))).transpose()?;
        let online = online.map(|folder| {
            Box::new(folder.named(format!("hf://{}", &place[..place.len() - path.len()].trim_end_matches('/')))) as _
        });
        let cached = Some(cache.join("snapshots").join(commit)).filter(|snapshot| snapshot.is_dir());
        if online.is_none() && cached.is_none() {
            return Err(Error::custom("it is not in the Hub's cache, and `HF_HUB_OFFLINE` is set"));
        }
        Ok((Self { online, cached }, path.trim_end_matches('/')))
    }
}

fn commit(api: &WebFolder) -> Option<String> {
    #[derive(Deserialize)]
    struct Revision {
        sha: String,
    }
    let json = api.open("").ok()?.filter(|reply| reply.len() <= LARGEST_REPLY)?.to_vec().ok()?;
    serde_json::from_slice::<Revision>(&json).ok().map(|revision| revision.sha)
}

fn home() -> PathBuf {
    let caches =
        setting("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
    setting("HF_HOME").map_or(caches.join("huggingface"), PathBuf::from)
}

fn cache_folder() -> PathBuf {
    setting("HF_HUB_CACHE").map_or_else(|| home().join("hub"), PathBuf::from)
}

/// The client drops the token when a redirect leaves the host, and never prints a sensitive header.
fn options() -> Result<object_store::ClientOptions> {
    let saved =
        || fs::read_to_string(setting("HF_TOKEN_PATH").map_or_else(|| home().join("token"), PathBuf::from)).ok();
    let mut headers = HeaderMap::new();
    if let Some(token) = setting("HF_TOKEN").or_else(saved).filter(|token| !token.trim().is_empty()) {
        let value = HeaderValue::from_str(&format!("Bearer {}", token.trim()));
        let mut value = value.map_err(|_| invalid!("the Hugging Face token has characters that no token has"))?;
        value.set_sensitive(true);
        headers.insert("authorization", value);
    }
    Ok(client::options().with_default_headers(headers))
}

impl Folder for Repository {
    fn list(&self) -> Result<Vec<String>> {
        web::probe(self)
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        let online = self.online.as_ref().map(|online| online.child(name)).transpose()?;
        Ok(Box::new(Self { online, cached: self.cached.as_ref().map(|cached| cached.join(name)) }))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        match (self.cached.as_ref().filter(|cached| cached.join(path).is_file()), &self.online) {
            (Some(cached), _) => LocalFolder::new(cached)?.open(path),
            (None, Some(online)) => online.open(path),
            (None, None) => Ok(None),
        }
    }
}
