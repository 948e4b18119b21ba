//! An object or a prefix in a bucket.

use std::{ops::Range, sync::Arc};

use futures_util::{StreamExt, TryStreamExt};
use object_store::{
    GetOptions, ObjectStore,
    path::{Path, PathPart},
};
use tensorkeep_core::base::{Error, Result, invalid};

use super::{
    failure::{Failure, root_cause},
    object::{Extent, Remote, Reply},
};

#[derive(Clone)]
pub(super) struct Address {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    /// What errors call it.
    pub(super) name: String,
    /// Where this kind of store takes its credentials from.
    pub(super) credentials: &'static str,
}

impl Address {
    /// The address of `path` below this one. Its parts stay text: the client encodes each.
    pub(super) fn below(&self, path: &str) -> Result<Self> {
        let parts = path.split('/').filter(|part| !part.is_empty() && *part != ".").map(PathPart::parse);
        let parts = parts.collect::<Result<Vec<_>, _>>().map_err(|_| invalid!("`{path}` is not a valid path"))?;
        let name = if path.is_empty() { self.name.clone() } else { format!("{}/{path}", self.name) };
        Ok(Self { path: self.path.parts().chain(parts).collect(), name, ..self.clone() })
    }

    pub(super) fn translate(&self, error: object_store::Error) -> Error {
        Failure::of_bucket(&error, self.credentials).error
    }
}

impl Remote for Address {
    async fn get(&self, range: Option<Range<u64>>) -> Result<Reply, Failure> {
        let is_whole = range.is_none();
        let reply = self.store.get_opts(&self.path, GetOptions::new().with_range(range)).await;
        let reply = reply.map_err(|error| Failure::of_bucket(&error, self.credentials))?;

        let meta = &reply.meta;
        let extent =
            if is_whole { Extent::Whole } else { Extent::Part { range: reply.range.clone(), size: meta.size } };
        let tag = meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.to_string());
        let version = format!("{tag} {}", meta.version.as_deref().unwrap_or_default()).into();
        let body = reply.into_stream().map_err(|error| Failure::broken(root_cause(&error))).boxed();
        Ok(Reply { extent, version, body })
    }
}
