//! What all clients share: time-outs, retries, and errors that hold no secrets.

use std::{env, error::Error as _, sync::LazyLock, time::Duration};

use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use regex::Regex;

use crate::base::{Error, ErrorKind};

pub(super) const RETRIES: usize = 6;
pub(super) const FIRST_BACKOFF: Duration = Duration::from_millis(100);

/// A variable's value, unless it is unset or blank.
pub(super) fn setting(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// How long a connection may stay silent. There is no limit on a whole request, which may be large.
pub(super) fn timeout() -> Duration {
    let seconds =
        ["TENSORKEEP_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"].into_iter().find_map(|name| setting(name)?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(30))
}

pub(super) fn options() -> ClientOptions {
    let options =
        ClientOptions::new().with_timeout_disabled().with_connect_timeout(timeout()).with_read_timeout(timeout());
    options.with_allow_http(true)
}

pub(super) fn retries() -> RetryConfig {
    let backoff = BackoffConfig { init_backoff: FIRST_BACKOFF, max_backoff: Duration::from_secs(10), base: 3.0 };
    RetryConfig { backoff, max_retries: RETRIES, ..RetryConfig::default() }
}

/// The text with every URL's query and password taken out, since a signed link carries its secret there.
pub(super) fn redact(text: &str) -> String {
    static SECRETS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(https?://)(?:[^/\s@]*@)?([^\s?]*)(?:\?\S*)?").expect("the pattern is valid"));
    SECRETS.replace_all(text, "$1$2").into()
}

/// `credentials` says where this kind of place takes them from.
pub(super) fn translate(error: object_store::Error, credentials: &'static str) -> Error {
    use object_store::Error::*;
    match error {
        NotFound { .. } => ErrorKind::NotFound,
        Unauthenticated { .. } => ErrorKind::Denied { status: 401, credentials },
        PermissionDenied { .. } => ErrorKind::Denied { status: 403, credentials },
        other => {
            // A server's reply follows its status, and could echo anything that it was sent.
            let text = redact(&other.to_string());
            let (head, status) = text
                .split_once("status code: ")
                .map_or((&*text, None), |(head, reply)| (head, reply.split(':').next()));
            let root = std::iter::successors(other.source(), |&cause| cause.source())
                .last()
                .map(|cause| redact(&cause.to_string()));
            match (status, root) {
                (Some(status), _) if status.starts_with("401") => ErrorKind::Denied { status: 401, credentials },
                (Some(status), _) if status.starts_with("403") => ErrorKind::Denied { status: 403, credentials },
                (Some(status), _) => ErrorKind::Network(format!("{head}status {status}")),
                (None, Some(root)) if !head.contains(&root) => ErrorKind::Network(format!("{head}: {root}")),
                (None, _) => ErrorKind::Network(head.into()),
            }
        }
    }
    .into()
}
