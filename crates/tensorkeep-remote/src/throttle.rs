//! How long a server asks its client to wait.

use std::time::{Duration, SystemTime};

use reqwest::{
    StatusCode,
    header::{DATE, HeaderMap, RETRY_AFTER},
};

/// The wait that a reply asks for before the request is made again, if it does.
pub(super) fn requested_wait(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if status != StatusCode::TOO_MANY_REQUESTS && !status.is_server_error() {
        return None;
    }
    retry_after(headers).max(quota_reset(headers))
}

/// `Retry-After` holds seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let then = httpdate::parse_http_date(value).ok()?;
    // The date is by the server's clock, which may not agree with ours.
    let servers_now = headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    Some(then.duration_since(servers_now.unwrap_or_else(SystemTime::now)).unwrap_or_default())
}

/// `RateLimit` lists quotas such as `"resolvers";r=0;t=55`: the requests that remain, and the seconds to the reset.
fn quota_reset(headers: &HeaderMap) -> Option<Duration> {
    let lines = headers.get_all("ratelimit").iter().filter_map(|line| line.to_str().ok());
    let spent = lines.flat_map(|line| line.split(',')).filter(|quota| parameter(quota, "r") == Some(0));
    let seconds = spent.filter_map(|quota| parameter(quota, "t")).max()?;
    // The server may have rounded down.
    Some(Duration::from_secs(seconds.saturating_add(1)))
}

fn parameter(quota: &str, name: &str) -> Option<u64> {
    let mut parameters = quota.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, value) = parameters.find(|(key, _)| key.trim() == name)?;
    value.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(status: u16, headers: &[(&str, &str)]) -> Option<u64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        requested_wait(StatusCode::from_u16(status).unwrap(), &headers).map(|wait| wait.as_secs())
    }

    #[test]
    fn each_way_of_asking_for_a_wait_is_understood() {
        assert_eq!(seconds(429, &[("retry-after", "5")]), Some(5));
        let dated = [("date", "Sun, 06 Nov 1994 08:49:37 GMT"), ("retry-after", "Sun, 06 Nov 1994 08:50:07 GMT")];
        assert_eq!(seconds(503, &dated), Some(30));
        assert_eq!(seconds(503, &dated[1..]), Some(0));
        assert_eq!(seconds(429, &[("ratelimit", r#""api";r=7;t=200, "resolvers"; r=0; t=55"#)]), Some(56));
        assert_eq!(seconds(429, &[("ratelimit", r#""api";r=0;t=1"#), ("retry-after", "9")]), Some(9));
    }

    #[test]
    fn other_replies_ask_for_none() {
        assert_eq!(seconds(429, &[("retry-after", "soon"), ("ratelimit", r#""api";r=7;t=200"#)]), None);
        assert_eq!(seconds(206, &[("ratelimit", r#""api";r=0;t=55"#)]), None);
    }
}
