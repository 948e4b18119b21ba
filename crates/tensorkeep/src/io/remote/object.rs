//! One remote object as a source.

use std::{io::Write, ops::Range, sync::Arc};

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::{GetOptions, ObjectMeta, ObjectStore, path::Path};

use super::{
    client::{self, FIRST_BACKOFF, RETRIES},
    prefetch::{Fetch, Prefetched},
    runtime::{Task, run},
};
use crate::{
    base::{Error, ErrorKind, Result},
    io::{FileSource, Window},
};

/// The first request brings the size and version, and with luck the whole index.
const FIRST_READ: u64 = 64 << 10;

/// Where an object is.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    pub(super) name: String,
    pub(super) credentials: &'static str,
}

impl Address {
    /// `None` if there is no such object.
    pub(super) fn open(self) -> Result<Option<Window>> {
        let name = self.name.clone();
        match run(self.first_read()) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound) => Ok(None),
            opened => opened.map(Some).map_err(|error| error.in_file(Some(&name))),
        }
    }

    async fn first_read(self) -> Result<Window> {
        match self.get(0..FIRST_READ).await {
            Ok((meta, head)) => {
                Ok(Window::new(Prefetched::new(self.name.clone(), meta.size, head, Object { address: self, meta })))
            }
            // The server ignores ranges, or has none to give of an empty file.
            Err(error)
                if matches!(error, object_store::Error::NotSupported { .. })
                    || error.to_string().contains("416 Range") =>
            {
                self.download().await
            }
            Err(error) => Err(self.translate(error)),
        }
    }

    /// The crate retries a request, but not always a body that ends early.
    async fn get(&self, range: Range<u64>) -> object_store::Result<(ObjectMeta, Bytes)> {
        let mut attempts = 0;
        loop {
            let reply = self.store.get_opts(&self.path, GetOptions::new().with_range(Some(range.clone()))).await?;
            let (meta, len) = (reply.meta.clone(), reply.range.end - reply.range.start);
            let error = match reply.bytes().await {
                Ok(bytes) if bytes.len() as u64 == len => return Ok((meta, bytes)),
                Ok(_) => {
                    object_store::Error::Generic { store: "HTTP", source: "the reply has the wrong length".into() }
                }
                Err(error) => error,
            };
            attempts += 1;
            if attempts > RETRIES / 2 {
                return Err(error);
            }
            tokio::time::sleep(FIRST_BACKOFF * (1 << attempts)).await;
        }
    }

    /// The whole object, in a temporary file.
    async fn download(&self) -> Result<Window> {
        let reply =
            self.store.get_opts(&self.path, GetOptions::default()).await.map_err(|error| self.translate(error))?;
        let (size, mut body, mut file) = (reply.meta.size, reply.into_stream(), tempfile::tempfile()?);
        while let Some(bytes) = body.try_next().await.map_err(|error| self.translate(error))? {
            file.write_all(&bytes)?;
        }
        let file = Window::new(FileSource::held(file, self.name.clone())?);
        if file.len() == size {
            Ok(file)
        } else {
            Err(ErrorKind::Network("the reply has the wrong length".into()).into())
        }
    }

    fn translate(&self, error: object_store::Error) -> Error {
        client::translate(error, self.credentials)
    }
}

#[derive(Clone)]
struct Object {
    address: Address,
    /// As it was when opened.
    meta: ObjectMeta,
}

impl Fetch for Object {
    fn fetch(&self, range: Range<u64>) -> Task<Bytes> {
        let Self { address, meta: opened } = self.clone();
        Task::spawn(async move {
            let (meta, bytes) = address.get(range).await.map_err(|error| match error {
                object_store::Error::NotFound { .. } => ErrorKind::Changed.into(),
                error => address.translate(error),
            })?;
            let is_same = (meta.size, &meta.e_tag, &meta.version) == (opened.size, &opened.e_tag, &opened.version)
                && (meta.e_tag.is_some() || meta.last_modified == opened.last_modified);
            if is_same { Ok(bytes) } else { Err(ErrorKind::Changed.into()) }
        })
    }
}
