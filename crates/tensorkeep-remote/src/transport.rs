//! Sending one request: following its redirects without leaking a credential, and waiting when the server asks.

use std::{fmt, time::Duration};

use object_store::{
    ClientConfigKey as Key, ClientOptions,
    client::{HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse},
};
use reqwest::{
    Certificate, Method, NoProxy, Proxy, StatusCode,
    header::{self, HeaderMap},
    redirect,
};
use url::Url;

use super::{
    failure::{RETRIES, backoff, root_cause},
    fork::PerProcess,
    throttle::requested_wait,
};

const MOST_REDIRECTS: usize = 10;
/// Twice the period of the Hub's quota.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// The only headers that go to another scheme, host or port than the one that a request was made for. Each store has
/// its own headers for credentials, so it is the harmless ones that are listed.
const HARMLESS_HEADERS: [header::HeaderName; 6] = [
    header::ACCEPT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    header::RANGE,
];

pub(super) struct Transport {
    options: ClientOptions,
    client: PerProcess<reqwest::Result<HttpClient>>,
}

/// A reply, and the URL that gave it after any redirects.
pub(super) struct Answer {
    pub(super) url: Url,
    pub(super) response: HttpResponse,
    /// Those of the last reply from the host that was asked, which may have been a redirect.
    pub(super) home_headers: HeaderMap,
}

impl Transport {
    pub(super) fn new(options: ClientOptions) -> Self {
        Self { options, client: PerProcess::new() }
    }

    fn client(&self) -> Result<&HttpClient, HttpError> {
        let client = self.client.get_or_init(|| connect(&self.options));
        client.as_ref().map_err(|error| final_error(root_cause(error)))
    }

    /// Sends a request, and sends it again whenever the server says how long to wait first.
    pub(super) async fn send(&self, request: &HttpRequest) -> Result<Answer, HttpError> {
        let mut retries = 0;
        loop {
            let answer = self.follow(request).await?;
            let status = answer.response.status();
            let Some(wait) = requested_wait(status, answer.response.headers()) else { return Ok(answer) };
            drop(answer);
            if wait > LONGEST_WAIT || retries == RETRIES {
                let seconds = wait.as_secs();
                return Err(final_error(format!("the server answers {status}, and says to try again in {seconds} s")));
            }
            tokio::time::sleep(wait.max(backoff(retries))).await;
            retries += 1;
        }
    }

    async fn follow(&self, request: &HttpRequest) -> Result<Answer, HttpError> {
        let mut url = Url::parse(&request.uri().to_string()).map_err(final_error)?;
        let home = url.origin();
        let mut home_headers = HeaderMap::new();
        for _ in 0..=MOST_REDIRECTS {
            let mut hop = request.clone();
            *hop.uri_mut() = url.as_str().parse().map_err(final_error)?;
            if url.origin() != home {
                let harmless = request.headers().iter().filter(|(name, _)| HARMLESS_HEADERS.contains(name));
                *hop.headers_mut() = harmless.map(|(name, value)| (name.clone(), value.clone())).collect();
            }
            let response = self.client()?.execute(hop).await?;
            if url.origin() == home {
                home_headers = response.headers().clone();
            }
            let Some(next) = redirection(request.method(), &url, &response) else {
                return Ok(Answer { url, response, home_headers });
            };
            // A POST that asks for a token has a credential in its body.
            if request.method() == Method::POST && next.origin() != home {
                return Err(final_error("the server redirected a request that may hold a credential to another host"));
            }
            url = next;
        }
        Err(final_error("the server redirects too many times"))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

fn connect(options: &ClientOptions) -> reqwest::Result<HttpClient> {
    let text = |key| options.get_config_value(&key);
    let is_on = |key| text(key).is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "true" | "yes"));
    let duration = |key| humantime::parse_duration(&text(key)?).ok();
    let mut builder = reqwest::Client::builder()
        .redirect(redirect::Policy::none())
        .user_agent(text(Key::UserAgent).unwrap_or(concat!("tensorkeep/", env!("CARGO_PKG_VERSION")).into()))
        .https_only(!is_on(Key::AllowHttp))
        .tls_danger_accept_invalid_certs(is_on(Key::AllowInvalidCertificates))
        // Ranges count the stored bytes, and another crate could turn these features on.
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate();
    // HTTP/2 would squeeze all the concurrent requests through one connection.
    builder = if is_on(Key::Http2Only) { builder.http2_prior_knowledge() } else { builder.http1_only() };
    if let Some(limit) = duration(Key::ConnectTimeout) {
        builder = builder.connect_timeout(limit);
    }
    if let Some(limit) = duration(Key::ReadTimeout) {
        builder = builder.read_timeout(limit);
    }
    if let Some(limit) = duration(Key::Timeout) {
        builder = builder.timeout(limit);
    }
    if let Some(url) = text(Key::ProxyUrl) {
        let excluded = text(Key::ProxyExcludes).and_then(|hosts| NoProxy::from_string(&hosts));
        builder = builder.proxy(Proxy::all(url)?.no_proxy(excluded));
    }
    if let Some(pem) = text(Key::ProxyCaCertificate) {
        builder = builder.tls_certs_merge([Certificate::from_pem(pem.as_bytes())?]);
    }
    Ok(HttpClient::new(builder.build()?))
}

/// Where a reply says to make the same request instead.
fn redirection(method: &Method, from: &Url, response: &HttpResponse) -> Option<Url> {
    let is_followed = match response.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => true,
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND | StatusCode::SEE_OTHER => method.is_safe(),
        _ => false,
    };
    if !is_followed {
        return None;
    }
    let location = String::from_utf8_lossy(response.headers().get(header::LOCATION)?.as_bytes());
    from.join(&location).ok().filter(|next| matches!(next.scheme(), "http" | "https"))
}

/// An error that nobody retries.
fn final_error(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> HttpError {
    HttpError::new_boxed(HttpErrorKind::Unknown, cause.into())
}
