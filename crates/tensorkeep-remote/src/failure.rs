//! Requests that fail: whether to try again, and what to say without giving away a secret.

use std::{iter, sync::LazyLock, time::Duration};

use object_store::client::{HttpError, HttpErrorKind};
use regex::Regex;
use reqwest::StatusCode;
use tensorkeep_core::base::{Error, ErrorKind};

pub(super) const RETRIES: u32 = 6;

/// How long to wait after so many earlier retries.
pub(super) fn backoff(retries: u32) -> Duration {
    Duration::from_millis(100) * 2u32.pow(retries)
}

/// Why one attempt at a request failed.
pub(super) struct Failure {
    pub(super) error: Error,
    /// Whether another attempt could succeed.
    pub(super) is_passing: bool,
    /// The status of the server's reply, if that is what was wrong.
    pub(super) status: Option<StatusCode>,
}

impl Failure {
    /// A reply that is no success. `credentials` says where this kind of place takes them from.
    pub(super) fn refused(status: StatusCode, code: Option<&str>, credentials: &'static str) -> Self {
        let kind = match status.as_u16() {
            404 => ErrorKind::NotFound,
            status @ (401 | 403) => ErrorKind::Denied { status, credentials },
            _ => ErrorKind::Network(format!("the server answered with status {status}")),
        };
        // The rest of a reply could echo anything that the server was sent, so one plain word is all that is kept.
        let is_word = |code: &&str| code.len() <= 64 && code.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'.');
        let error = Error::from(kind).with_server_code(code.filter(is_word));
        let is_passing = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        Self { error, is_passing, status: Some(status) }
    }

    /// A request that got no reply.
    pub(super) fn unanswered(error: &HttpError) -> Self {
        Self { is_passing: error.kind() != HttpErrorKind::Unknown, ..Self::broken(root_cause(error)) }
    }

    /// A reply that didn't arrive whole.
    pub(super) fn broken(reason: impl Into<String>) -> Self {
        Self { error: ErrorKind::Network(reason.into()).into(), is_passing: true, status: None }
    }

    /// An error of `object_store`, which has made its own retries.
    pub(super) fn of_bucket(error: &object_store::Error, credentials: &'static str) -> Self {
        // The crate gives a reply's status and body only as part of its message.
        static STATUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"status code: (\d{3})"));
        static CODE: LazyLock<Regex> = LazyLock::new(|| pattern(r"<Code>([^<]+)</Code>"));
        let message = error.to_string();
        let captured = |regex: &Regex| Some(regex.captures(&message)?.get(1)?.as_str());

        let code = captured(&CODE);
        let status = match error {
            object_store::Error::NotFound { .. } => Some(StatusCode::NOT_FOUND),
            _ => captured(&STATUS).and_then(|status| status.parse().ok()),
        };
        let failure = match (status, code) {
            (Some(status), _) => Self::refused(status, code, credentials),
            // S3 starts its reply to the end of an upload before it knows how that goes.
            (None, Some(_)) => Self::refused(StatusCode::INTERNAL_SERVER_ERROR, code, credentials),
            (None, None) => {
                let (message, cause) = (redact(&message), root_cause(error));
                Self::broken(if message.contains(&cause) { message } else { format!("{message}: {cause}") })
            }
        };
        Self { is_passing: false, ..failure }
    }
}

/// Any other error is final.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, is_passing: false, status: None }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// Makes attempts until one succeeds, one fails for good, or the retries run out.
pub(super) async fn retrying<T, F>(attempt: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    for retries in 0..RETRIES {
        match attempt().await {
            Err(failure) if failure.is_passing => {}
            outcome => return outcome,
        }
        tokio::time::sleep(backoff(retries)).await;
    }
    attempt().await
}

/// The innermost cause, which is the one that says what happened.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    redact(&innermost.to_string())
}

/// The text with every URL's query and password taken out, since a signed link carries its secret there.
pub(super) fn redact(text: &str) -> String {
    static SECRETS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(https?://)(?:[^/\s@]*@)?([^\s?]*)(?:\?\S*)?"));
    SECRETS.replace_all(text, "$1$2").into()
}

fn pattern(regex: &str) -> Regex {
    Regex::new(regex).expect("the pattern is valid")
}
