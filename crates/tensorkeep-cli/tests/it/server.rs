//! An HTTP server on loopback that serves ranges of files from memory, logs its requests and injects faults.

#[path = "../../src/tls.rs"]
pub(crate) mod tls;

use std::{
    collections::{HashMap, VecDeque},
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

/// What goes wrong with one request.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    Status(u16),
    /// A status, header lines that each end with CRLF, and a body.
    Reply(u16, &'static str, &'static str),
    Reset,
    ShortBody,
    Silence,
    /// Silence for longer than any test lasts.
    Stall,
    /// The same, unless the request is for the start of a file.
    StallAfterStart,
    IgnoreRange,
    IgnoreRangeAndEndEarly,
    Redirect(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) target: String,
    pub(crate) authorization: Option<String>,
    /// Its first line and all its headers.
    pub(crate) head: String,
    pub(crate) bytes: usize,
}

#[derive(Default)]
pub(crate) struct State {
    /// Each path's content and ETag.
    files: HashMap<String, (Arc<Vec<u8>>, usize)>,
    versions: usize,
    /// One for each of the next requests.
    pub(crate) faults: VecDeque<Fault>,
    pub(crate) always: Option<Fault>,
    /// Paths that redirect, and where to.
    pub(crate) redirects: HashMap<String, String>,
    /// Header lines for every reply.
    pub(crate) headers: &'static str,
    pub(crate) delay: Duration,
    pub(crate) log: Vec<Request>,
    waiting: usize,
    /// The most requests that have waited out the delay together.
    pub(crate) most_at_once: usize,
}

pub(crate) struct Server {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub(crate) fn start() -> Self {
        tls::install_provider();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = server.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || while serve(&stream, &state).unwrap_or(false) {});
            }
        });
        server
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Returns the file's URL.
    pub(crate) fn put(&self, path: &str, bytes: Vec<u8>) -> String {
        let mut state = self.state();
        state.versions += 1;
        let version = state.versions;
        state.files.insert(format!("/{path}"), (bytes.into(), version));
        format!("{}/{path}", self.url)
    }

    /// What was asked for since the last call.
    pub(crate) fn targets(&self) -> Vec<String> {
        self.state().log.drain(..).map(|request| request.target).collect()
    }

    /// The requests and the bytes served since the last call.
    pub(crate) fn traffic(&self) -> (usize, usize) {
        let log = std::mem::take(&mut self.state().log);
        (log.len(), log.iter().map(|request| request.bytes).sum())
    }
}

/// Answers one request, and returns whether the connection stays open.
fn serve(mut stream: &TcpStream, shared: &Mutex<State>) -> io::Result<bool> {
    stream.set_nodelay(true)?;
    let lines: Vec<String> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(target) = lines.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(false) };
    let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));

    let mut state = shared.lock().unwrap();
    let (fault, delay) = (state.faults.pop_front().or(state.always.clone()), state.delay);
    let file = state.files.get(target.split('?').next().unwrap()).cloned();
    let (content, version) = file.clone().unwrap_or_default();
    let range = header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
    let range =
        range.map(|(first, last)| first.parse().unwrap()..content.len().min(last.parse::<usize>().unwrap() + 1));
    let is_for_start = range.as_ref().is_none_or(|range| range.start == 0);
    let redirect = state.redirects.get(target);
    let (status, extra, body) = match (&fault, range) {
        (Some(Fault::Reply(status, headers, body)), _) => (*status, headers.to_string(), body.as_bytes()),
        (Some(Fault::Status(status)), _) => (*status, String::new(), &[][..]),
        (Some(Fault::Redirect(to)), _) => (302, format!("location: {to}{target}\r\n"), &[][..]),
        _ if let Some(to) = redirect => (302, format!("location: {to}\r\n"), &[][..]),
        _ if file.is_none() => (404, String::new(), &[][..]),
        (Some(Fault::IgnoreRange | Fault::IgnoreRangeAndEndEarly), _) | (_, None) => (200, String::new(), &content[..]),
        (_, Some(range)) if range.is_empty() => (416, String::new(), &[][..]),
        (_, Some(range)) => (
            206,
            format!("content-range: bytes {}-{}/{}\r\n", range.start, range.end - 1, content.len()),
            &content[range],
        ),
    };
    let (len, is_head) = (body.len(), lines[0].starts_with("HEAD "));
    let body = if is_head { &[] } else { body };
    state.log.push(Request {
        target: target.into(),
        authorization: header("authorization").map(String::from),
        head: lines.join("\n"),
        bytes: body.len(),
    });
    let extra = extra + state.headers;
    state.waiting += 1;
    state.most_at_once = state.most_at_once.max(state.waiting);
    drop(state);

    thread::sleep(match fault {
        Some(Fault::Silence) => Duration::from_secs(3),
        Some(Fault::StallAfterStart) if is_for_start => delay,
        Some(Fault::Stall | Fault::StallAfterStart) => Duration::from_secs(3600),
        _ => delay,
    });
    shared.lock().unwrap().waiting -= 1;
    if matches!(fault, Some(Fault::Reset | Fault::Silence)) {
        return Ok(false);
    }
    let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {len}\r\netag: \"{version}\"\r\n{extra}\r\n");
    let is_short = matches!(fault, Some(Fault::ShortBody | Fault::IgnoreRangeAndEndEarly));
    stream.write_all(head.as_bytes())?;
    stream.write_all(&body[..if is_short { body.len() / 2 } else { body.len() }])?;
    Ok(!is_short)
}
