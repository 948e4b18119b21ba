//! The Hub's URLs, and its description of a revision.

use std::sync::Arc;

use futures_util::TryStreamExt;
use reqwest::StatusCode;
use serde::Deserialize;
use tensorkeep_core::{
    base::{ErrorKind, Result},
    io::stays_inside,
};
use url::Url;

use super::{
    place::{BUCKETS, HubPlace, MODELS},
    settings,
};
use crate::{
    failure::{Failure, retrying},
    object::Remote,
    runtime::query,
    site::{Site, WebFile},
    web::{WebFolder, extended},
};

const CREDENTIALS: &str = "check the repository's name; if it is private or gated, accept its terms and set `HF_TOKEN` \
                           or run `hf auth login`";

/// The description of a revision lists its files, so it can be large, but not this large.
const LARGEST_REPLY: usize = 256 << 20;

/// One repository on the Hub.
pub(super) struct Api<'a> {
    site: Arc<Site>,
    endpoint: Url,
    place: &'a HubPlace,
}

/// What the Hub says of a revision.
#[derive(Clone)]
pub(super) enum Description {
    /// The commit that it is at, and that commit's files, unless the Hub leaves them out.
    Commit { commit: String, paths: Vec<String> },
    /// The repository has no such revision.
    NoSuchRevision,
    /// It gives no description, as a mirror that serves only files doesn't. This says what it gave instead.
    Withheld(String),
}

impl<'a> Api<'a> {
    pub(super) fn new(place: &'a HubPlace) -> Result<Self> {
        let endpoint = settings::endpoint()?;
        Ok(Self { site: Site::new(&endpoint, settings::authorization()?, CREDENTIALS), endpoint, place })
    }

    /// The root of a revision's files.
    pub(super) fn files(&self, revision: &str) -> WebFolder {
        let HubPlace { kind, owner, repo, name, .. } = self.place;
        let parts: &[&str] = match *kind {
            MODELS => &[owner, repo, "resolve", revision],
            BUCKETS => &[kind, owner, repo, "resolve"],
            _ => &[kind, owner, repo, "resolve", revision],
        };
        WebFolder::new(self.site.clone(), extended(&self.endpoint, parts.iter().copied()), name.clone())
    }

    /// Describes the revision, with the usual retries. It is an error only if the Hub can't be reached.
    pub(super) fn describe(&self) -> Result<Description> {
        let file = self.description();
        query(async move { interpret(retrying(|| fetch(&file)).await) })
    }

    /// Like [`describe`](Self::describe), with one short attempt.
    pub(super) fn describe_at_once(&self) -> Result<Description> {
        let (file, patience) = (self.description(), settings::patience());
        query(async move {
            match tokio::time::timeout(patience, fetch(&file)).await {
                Ok(reply) => interpret(reply),
                Err(_) => Err(ErrorKind::Network(format!("no response within {} s", patience.as_secs())).into()),
            }
        })
    }

    fn description(&self) -> WebFile {
        let HubPlace { kind, owner, repo, revision, .. } = self.place;
        self.site.file(extended(&self.endpoint, ["api", kind, owner, repo, "revision", revision]))
    }
}

async fn fetch(file: &WebFile) -> Result<Vec<u8>, Failure> {
    let mut reply = file.get(None).await?;
    let mut json = Vec::new();
    while json.len() <= LARGEST_REPLY
        && let Some(bytes) = reply.body.try_next().await?
    {
        json.extend_from_slice(&bytes);
    }
    Ok(json)
}

fn interpret(reply: Result<Vec<u8>, Failure>) -> Result<Description> {
    #[derive(Deserialize)]
    struct Revision {
        sha: String,
        siblings: Option<Vec<Sibling>>,
    }
    #[derive(Deserialize)]
    struct Sibling {
        rfilename: String,
    }

    let json = match reply {
        Ok(json) => json,
        Err(Failure { status: Some(StatusCode::NOT_FOUND), error, .. })
            if error.server_code() == Some("RevisionNotFound") =>
        {
            return Ok(Description::NoSuchRevision);
        }
        Err(Failure { status: Some(StatusCode::UNAUTHORIZED), error, .. }) => {
            return Ok(Description::Withheld(error.to_string()));
        }
        Err(Failure { status: Some(status), .. }) => return Ok(Description::Withheld(format!("it answered {status}"))),
        Err(failure) => return Err(failure.error),
    };
    let Ok(Revision { sha, siblings }) = serde_json::from_slice(&json) else {
        return Ok(Description::Withheld("its answer describes no revision".into()));
    };
    // These become paths on disk when a model's files are copied.
    let paths = siblings.into_iter().flatten().map(|sibling| sibling.rfilename).filter(|path| stays_inside(path));
    Ok(Description::Commit { commit: sha, paths: paths.collect() })
}
