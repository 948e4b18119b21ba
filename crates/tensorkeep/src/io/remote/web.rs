//! Files on a web server.

use std::sync::Arc;

use object_store::{
    ClientOptions,
    http::HttpBuilder,
    path::{Path, PathPart},
};
use url::Url;

use super::{client, object::Address};
use crate::{
    base::{Result, invalid},
    io::{Folder, Window},
};

const CREDENTIALS: &str = "use a signed link, or one that needs no sign-in";

/// A server can't be asked what a folder holds, so these are tried in turn, in the order that `transformers` has.
const USUAL_NAMES: [&str; 8] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors",
    "adapter_model.safetensors",
    ".metadata",
    "tensorkeep-step.json",
];

/// A folder on a server, or with an empty path, the one file at that URL.
#[derive(Clone)]
pub(crate) struct WebFolder(Address);

impl WebFolder {
    /// The URL's query, such as a signature, goes with every request.
    pub(crate) fn new(url: &str) -> Result<Self> {
        Self::with(url, client::options(), CREDENTIALS)
    }

    pub(super) fn with(url: &str, options: ClientOptions, credentials: &'static str) -> Result<Self> {
        let mut url = Url::parse(url).map_err(|error| invalid!("this is not a valid URL: {error}"))?;
        url.path_segments_mut().iter_mut().for_each(|segments| _ = segments.pop_if_empty());
        let store = HttpBuilder::new()
            .with_url(url.as_str())
            .with_client_options(options)
            .with_retry(client::retries())
            .build();
        let store = Arc::new(store.map_err(|error| client::translate(error, credentials))?);
        Ok(Self(Address { store, path: Path::default(), name: client::redact(url.as_str()), credentials }))
    }

    /// The URL of the folder that `url` is in, and whether `url` is itself a folder.
    pub(crate) fn parent_of(url: &str) -> Result<(String, bool)> {
        let mut url = Url::parse(url).map_err(|error| invalid!("this is not a valid URL: {error}"))?;
        let is_folder = url.path().ends_with('/');
        url.path_segments_mut().iter_mut().for_each(|segments| _ = segments.pop());
        Ok((url.into(), is_folder))
    }

    pub(super) fn named(self, name: String) -> Self {
        Self(Address { name, ..self.0 })
    }
}

/// The address of `path` below another. Its parts stay text: the client encodes each.
pub(super) fn below(address: &Address, path: &str) -> Result<Address> {
    let parts = path.split('/').filter(|part| !part.is_empty() && *part != ".").map(PathPart::parse);
    let parts = parts.collect::<Result<Vec<_>, _>>().map_err(|_| invalid!("`{path}` is not a valid path"))?;
    let name = if path.is_empty() { address.name.clone() } else { format!("{}/{path}", address.name) };
    Ok(Address { path: address.path.parts().chain(parts).collect(), name, ..address.clone() })
}

/// The first of the usual names that `folder` has.
pub(super) fn probe(folder: &dyn Folder) -> Result<Vec<String>> {
    let present = USUAL_NAMES.into_iter().find_map(|name| folder.open(name).map(|file| file.map(|_| name)).transpose());
    present.map(|name| name.map(String::from)).into_iter().collect()
}

impl Folder for WebFolder {
    fn list(&self) -> Result<Vec<String>> {
        probe(self)
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(Self(below(&self.0, name)?)))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        below(&self.0, path)?.open()
    }
}
