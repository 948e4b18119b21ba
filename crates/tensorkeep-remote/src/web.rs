//! A folder on a web server.

use std::sync::Arc;

use tensorkeep_core::{
    base::{ErrorKind, Result, invalid},
    io::{Folder, Window, location::Found},
};
use url::Url;

use super::{
    failure::redact,
    object,
    site::{Declared, Site},
};

const CREDENTIALS: &str = "use a signed link, or one that needs no sign-in";

/// What transformers, diffusers, PEFT, PyTorch and we call a folder's checkpoint, the preferred names first.
pub(super) const USUAL_NAMES: [&str; 12] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "adapter_model.safetensors",
    ".metadata",
    "tensorkeep-step.json",
    "diffusion_pytorch_model.bin",
    "diffusion_pytorch_model.bin.index.json",
    "adapter_model.bin",
];

pub(crate) struct WebFolder {
    site: Arc<Site>,
    /// Its query, such as a signature, goes with every request.
    url: Url,
    /// What errors call it.
    name: String,
}

impl WebFolder {
    pub(super) fn new(site: Arc<Site>, url: Url, name: String) -> Self {
        Self { site, url, name }
    }

    /// The file at `url`, or the folder if it ends with `/`.
    pub(crate) fn find(url: &str) -> Result<Found> {
        let url = parse_url(url)?;
        let site = Site::new(&url, None, CREDENTIALS);
        let mut parent = url.clone();
        parent.path_segments_mut().expect("a web URL has a path").pop();
        let name = redact(parent.as_str()).trim_end_matches('/').into();
        let folder = Self::new(site.clone(), parent, name);
        if url.path().ends_with('/') {
            return Ok(Found::Folder(Box::new(folder)));
        }
        let name = redact(url.as_str());
        let file = object::open(site.file(url), name)?.ok_or(ErrorKind::NotFound)?;
        Ok(Found::File(file, Box::new(folder)))
    }

    pub(super) fn declared(&self, path: &str) -> Result<Declared> {
        self.site.declared(self.below(path)?.url)
    }

    fn below(&self, path: &str) -> Result<Self> {
        let parts = path.split('/').filter(|part| !part.is_empty() && *part != ".");
        if parts.clone().any(|part| part == "..") {
            return Err(invalid!("`{path}` is not a valid path"));
        }
        let name = if path.is_empty() { self.name.clone() } else { format!("{}/{path}", self.name) };
        Ok(Self::new(self.site.clone(), extended(&self.url, parts), name))
    }
}

/// An `http` or `https` URL, without the parts that are never sent.
pub(super) fn parse_url(text: &str) -> Result<Url> {
    let mut url = Url::parse(text).map_err(|error| invalid!("this is not a valid URL: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(invalid!("`{}` is not an http:// or https:// URL", redact(text)));
    }
    url.set_fragment(None);
    url.set_password(None).and(url.set_username("")).expect("a web URL has a host");
    Ok(url)
}

/// The URL with more parts to its path. Each stays text, even if it holds `/`, `?` or `%`.
pub(super) fn extended<'a>(url: &Url, parts: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    url.path_segments_mut().expect("a web URL has a path").pop_if_empty().extend(parts);
    url
}

/// The first of the usual names that `folder` has, for a folder that can't be asked what it holds.
pub(super) fn probe(folder: &dyn Folder) -> Result<Vec<String>> {
    for name in USUAL_NAMES {
        if folder.open(name)?.is_some() {
            return Ok(vec![name.into()]);
        }
    }
    Ok(Vec::new())
}

impl Folder for WebFolder {
    fn list(&self) -> Result<Vec<String>> {
        probe(self)
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(self.below(name)?))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        let Self { site, url, name } = self.below(path)?;
        object::open(site.file(url), name)
    }
}
