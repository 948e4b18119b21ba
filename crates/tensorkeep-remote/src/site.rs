//! Asking a web server for files, and remembering where it redirects to.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

use futures_util::{StreamExt, TryStreamExt};
use object_store::{
    ClientOptions,
    client::{HttpRequest, HttpRequestBody, HttpResponse},
};
use reqwest::{
    Method, StatusCode,
    header::{self, HeaderMap, HeaderValue},
};
use tensorkeep_core::base::{Result, invalid};
use url::{Origin, Url};

use super::{
    failure::{Failure, retrying, root_cause},
    fork::PerProcess,
    object::{Extent, Remote, Reply},
    runtime::query,
    settings,
    transport::{Answer, Transport},
};

/// One server, and the hosts that it redirects to.
pub(super) struct Site {
    transport: Transport,
    origin: Origin,
    /// Sent to `origin` alone.
    authorization: Option<HeaderValue>,
    /// What to check when access is denied.
    credentials: &'static str,
    links: PerProcess<Mutex<HashMap<Url, Link>>>,
}

/// Where a URL led when it was last followed. It is locked while it is followed, so that only one request does so.
type Link = Arc<tokio::sync::Mutex<Option<Arc<Url>>>>;

/// What the Hub says of a file when it resolves it.
#[derive(Clone)]
pub(super) struct Declared {
    pub(super) etag: Option<String>,
    pub(super) commit: Option<String>,
}

impl Site {
    pub(super) fn new(url: &Url, authorization: Option<HeaderValue>, credentials: &'static str) -> Arc<Self> {
        // Silence is limited, but not a whole request, which may be large.
        let timeout = settings::timeout();
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
        let transport = Transport::new(options.with_connect_timeout(timeout).with_read_timeout(timeout));
        Arc::new(Self { transport, origin: url.origin(), authorization, credentials, links: PerProcess::new() })
    }

    pub(super) fn file(self: &Arc<Self>, url: Url) -> WebFile {
        WebFile { site: self.clone(), url }
    }

    fn link(&self, url: &Url) -> Link {
        self.links.get().lock().unwrap_or_else(PoisonError::into_inner).entry(url.clone()).or_default().clone()
    }

    /// Asks with `HEAD`, as the Hub's own client does, since a mirror may leave these headers off a part of a file.
    pub(super) fn declared(self: &Arc<Self>, url: Url) -> Result<Declared> {
        let site = self.clone();
        query(async move { Ok(retrying(|| site.head(&url)).await?) })
    }

    async fn head(&self, url: &Url) -> Result<Declared, Failure> {
        let Answer { url: end, response, home_headers } = self.send(Method::HEAD, url, None).await?;
        // A host that it redirects to has ETags of its own, which are not the content's hash, and may refuse `HEAD`.
        let stayed = end.origin() == self.origin;
        if stayed
            && let Err(failure) = self.check(&response)
            && failure.is_passing
        {
            return Err(failure);
        }
        let own_etag = text(&home_headers, "etag").filter(|_| stayed && response.status().is_success());
        Ok(Declared {
            etag: text(&home_headers, "x-linked-etag").or(own_etag).map(String::from),
            commit: text(&home_headers, "x-repo-commit").map(String::from),
        })
    }

    async fn get(&self, url: &Url, range: Option<&Range<u64>>) -> Result<Answer, Failure> {
        let answer = self.send(Method::GET, url, range).await?;
        self.check(&answer.response)?;
        Ok(answer)
    }

    fn check(&self, response: &HttpResponse) -> Result<(), Failure> {
        if response.status().is_success() {
            return Ok(());
        }
        let (status, headers) = (response.status(), response.headers());
        // The Hub then refuses even a public model, and with the code for one that doesn't exist.
        if let Some(advice) = self.authorization.as_ref().and(token_advice(headers)) {
            return Err(Failure::refused(status, None, advice));
        }
        Err(Failure::refused(status, text(headers, "x-error-code"), self.credentials))
    }

    async fn send(&self, method: Method, url: &Url, range: Option<&Range<u64>>) -> Result<Answer, Failure> {
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = method;
        *request.uri_mut() = url.as_str().parse().map_err(|error| invalid!("this is not a valid URL: {error}"))?;
        let headers = request.headers_mut();
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if let Some(range) = range {
            let range = format!("bytes={}-{}", range.start, range.end - 1);
            headers.insert(header::RANGE, range.parse().expect("digits are valid in a header"));
        }
        if let Some(authorization) = &self.authorization
            && url.origin() == self.origin
        {
            headers.insert(header::AUTHORIZATION, authorization.clone());
        }
        self.transport.send(&request).await.map_err(|error| Failure::unanswered(&error))
    }
}

/// What to do, if the Hub says that the token itself is at fault.
fn token_advice(headers: &HeaderMap) -> Option<&'static str> {
    let message = text(headers, "x-error-message")?.to_lowercase();
    if message.contains("token") && message.contains("expired") {
        return Some("your Hugging Face token has expired; run `hf auth login --force`, or set a new `HF_TOKEN`");
    }
    message.contains("invalid credentials").then_some(
        "your Hugging Face token is invalid or has expired; run `hf auth login --force`, or set a new `HF_TOKEN`",
    )
}

/// The file at one URL.
pub(super) struct WebFile {
    site: Arc<Site>,
    url: Url,
}

impl Remote for WebFile {
    /// Goes straight to where the URL led before, and follows it afresh only when that link is refused, as a signed
    /// one is once it has expired. Each time that it is followed counts against a quota on the Hub.
    async fn get(&self, range: Option<Range<u64>>) -> Result<Reply, Failure> {
        let known = self.site.link(&self.url);
        let mut refused: Option<Arc<Url>> = None;
        loop {
            let mut link = known.lock().await;
            let is_refused = |target: &Arc<Url>| refused.as_ref().is_some_and(|old| Arc::ptr_eq(old, target));
            let Some(target) = link.clone().filter(|target| !is_refused(target)) else {
                let Answer { url, response, .. } = self.site.get(&self.url, range.as_ref()).await?;
                *link = Some(url.into());
                return Ok(reply(response));
            };
            drop(link);
            match self.site.get(&target, range.as_ref()).await {
                Err(failure) if failure.status.is_some() && !failure.is_passing && *target != self.url => {
                    refused = Some(target);
                }
                answer => return Ok(reply(answer?.response)),
            }
        }
    }
}

/// Only the headers that are needed are read, so the others may be as odd as they like.
fn reply(response: HttpResponse) -> Reply {
    let headers = response.headers();
    let extent = match response.status() {
        StatusCode::PARTIAL_CONTENT => content_range(headers).unwrap_or(Extent::Unclear),
        _ => Extent::Whole,
    };
    let version = headers.get(header::ETAG).or(headers.get(header::LAST_MODIFIED));
    let version = version.map(HeaderValue::as_bytes).unwrap_or_default();
    // A cache on the way may mark a tag as weak.
    let version = version.strip_prefix(b"W/").unwrap_or(version).to_vec();
    let body = response.into_body().bytes_stream().map_err(|error| Failure::broken(root_cause(&error))).boxed();
    Reply { extent, version, body }
}

/// Such as `bytes 0-99/1000`.
fn content_range(headers: &HeaderMap) -> Option<Extent> {
    let (range, size) = text(headers, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    Some(Extent::Part { range, size: size.parse().ok()? })
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
