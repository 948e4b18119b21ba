//! Our transport in place of `object_store`'s own, which would send a session token wherever it is redirected.

use std::{
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use async_trait::async_trait;
use object_store::{
    ClientOptions,
    client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService},
};
use reqwest::{
    StatusCode,
    header::{HeaderMap, HeaderValue, LAST_MODIFIED},
};

use super::transport::{Answer, Transport};

#[derive(Clone, Debug, Default)]
pub(super) struct Connector {
    region: Arc<OnceLock<String>>,
}

impl Connector {
    /// Where the bucket is, if S3 has said so in a redirect or a refusal.
    pub(super) fn region(&self) -> Option<&str> {
        self.region.get().map(String::as_str)
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service { transport: Transport::new(options.clone()), region: self.region.clone() }))
    }
}

#[derive(Debug)]
struct Service {
    transport: Transport,
    region: Arc<OnceLock<String>>,
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Answer { mut response, home_headers, .. } = self.transport.send(&request).await?;
        let is_answered = response.status().is_success() || response.status() == StatusCode::NOT_FOUND;
        if let Some(region) = stated_region(&home_headers).filter(|_| !is_answered) {
            self.region.get_or_init(|| region.into());
        }
        mend(response.headers_mut());
        Ok(response)
    }
}

/// It becomes part of a host's name, so it has to be one plain word.
fn stated_region(headers: &HeaderMap) -> Option<&str> {
    let region = headers.get("x-amz-bucket-region")?.to_str().ok()?;
    (!region.is_empty() && region.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')).then_some(region)
}

/// `object_store` fails a read for any header that it can't parse, though we need few of them.
fn mend(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        if value.to_str().is_err() {
            *value = plain(&value.as_bytes().escape_ascii().to_string());
        }
    }
    if let Some(value) = headers.get_mut(LAST_MODIFIED) {
        let date = value.to_str().ok().and_then(|date| httpdate::parse_http_date(date).ok());
        *value = plain(&httpdate::fmt_http_date(date.unwrap_or(SystemTime::UNIX_EPOCH)));
    }
}

fn plain(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).expect("printable ASCII is valid in a header")
}
