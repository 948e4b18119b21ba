//! Our transport in place of `object_store`'s own, which would send a session token wherever it is redirected.

use std::time::SystemTime;

use async_trait::async_trait;
use object_store::{
    ClientOptions,
    client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService},
};
use reqwest::header::{HeaderMap, HeaderValue, LAST_MODIFIED};

use super::transport::Transport;

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Transport::new(options.clone())))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut response = self.send(&request).await?.response;
        mend(response.headers_mut());
        Ok(response)
    }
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
