//! One remote file as a source, wherever it is kept.

use std::{io::Write, ops::Range, sync::Arc};

use bytes::Bytes;
use futures_util::{TryStreamExt, stream::BoxStream};
use reqwest::StatusCode;
use tensorkeep_core::{
    base::{Error, ErrorKind, Result},
    io::{FileSource, Window},
};

use super::{
    failure::{Failure, retrying},
    prefetch::{Fetch, Prefetched},
    runtime::{Task, query},
};

/// The first request brings the size and version, and with luck the whole index.
const FIRST_READ: u64 = 64 << 10;

/// A file that can be asked for.
pub(super) trait Remote: Send + Sync + 'static {
    /// Asks once for a range, or for the whole file.
    fn get(&self, range: Option<Range<u64>>) -> impl Future<Output = Result<Reply, Failure>> + Send;
}

pub(super) struct Reply {
    pub(super) extent: Extent,
    /// Anything that changes when the file does, such as an ETag.
    pub(super) version: Vec<u8>,
    pub(super) body: BoxStream<'static, Result<Bytes, Failure>>,
}

/// What part of a file a reply holds.
#[derive(PartialEq)]
pub(super) enum Extent {
    /// This range of a file of this size.
    Part { range: Range<u64>, size: u64 },
    /// All of it, whatever was asked for.
    Whole,
    /// Some of it, but the server doesn't say how much there is.
    Unclear,
}

/// Opens the file, or gives `None` if there is none. `name` is what errors call it.
pub(super) fn open(remote: impl Remote, name: String) -> Result<Option<Window>> {
    let (remote, file_name) = (Arc::new(remote), name.clone());
    match query(async move { Ok(retrying(|| first_read(&remote, &file_name)).await?) }) {
        Ok(file) => Ok(Some(file)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound) => Ok(None),
        Err(error) => Err(error.in_file(Some(&name))),
    }
}

async fn first_read<R: Remote>(remote: &Arc<R>, name: &str) -> Result<Window, Failure> {
    let reply = match remote.get(Some(0..FIRST_READ)).await {
        // An empty file has no range to give.
        Err(failure) if failure.status == Some(StatusCode::RANGE_NOT_SATISFIABLE) => remote.get(None).await?,
        Ok(Reply { extent: Extent::Unclear, .. }) => remote.get(None).await?,
        reply => reply?,
    };
    match reply.extent {
        Extent::Whole => download(reply, name).await,
        Extent::Part { ref range, size } if *range == (0..size.min(FIRST_READ)) => {
            let object = Object { remote: remote.clone(), size, version: reply.version.clone() };
            let head = collect(reply, size.min(FIRST_READ)).await?;
            Ok(Window::new(Prefetched::new(name.into(), size, head, object)))
        }
        _ => Err(wrong_range()),
    }
}

/// The whole file, in a temporary one.
async fn download(mut reply: Reply, name: &str) -> Result<Window, Failure> {
    let mut file = tempfile::tempfile().map_err(Error::from)?;
    while let Some(bytes) = reply.body.try_next().await? {
        file.write_all(&bytes).map_err(Error::from)?;
    }
    Ok(Window::new(FileSource::held(file, name.into())?))
}

/// The body of a reply, which must have this length.
async fn collect(mut reply: Reply, len: u64) -> Result<Bytes, Failure> {
    let len = len as usize;
    let mut body = Vec::with_capacity(len);
    while body.len() <= len
        && let Some(bytes) = reply.body.try_next().await?
    {
        body.extend_from_slice(&bytes);
    }
    if body.len() != len {
        return Err(Failure::broken("the reply has the wrong length"));
    }
    Ok(body.into())
}

fn wrong_range() -> Failure {
    Error::from(ErrorKind::Network("the server sent the wrong range".into())).into()
}

/// A file, as it was when it was opened.
struct Object<R> {
    remote: Arc<R>,
    size: u64,
    version: Vec<u8>,
}

impl<R: Remote> Object<R> {
    async fn read(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        let changed = || Failure::from(Error::from(ErrorKind::Changed));
        let reply = self.remote.get(Some(range.clone())).await.map_err(|failure| match failure.status {
            Some(StatusCode::NOT_FOUND | StatusCode::RANGE_NOT_SATISFIABLE) => changed(),
            _ => failure,
        })?;
        let is_resized = matches!(reply.extent, Extent::Part { size, .. } if size != self.size);
        if is_resized || reply.version != self.version {
            return Err(changed());
        }
        let len = range.end - range.start;
        if reply.extent != (Extent::Part { range, size: self.size }) {
            return Err(wrong_range());
        }
        collect(reply, len).await
    }
}

impl<R: Remote> Fetch for Object<R> {
    fn fetch(self: Arc<Self>, range: Range<u64>) -> Task<Bytes> {
        Task::spawn(async move { Ok(retrying(|| self.read(range.clone())).await?) })
    }
}
