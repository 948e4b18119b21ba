//! One page that opens from disk and makes no request. Python's pages are made here too.
//!
//! Each subject gives rows, the most notable first. `roles` keeps as many as the page has room for, and the script in
//! `assets` draws them.

mod checkpoint;
mod compare;
mod data;
mod diff;
mod roles;
mod track;

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use sha2::{Digest, Sha256};
use tensorkeep::{
    Error, Result,
    text::{Escaped, display_name},
};

pub use self::data::Page;
use crate::{progress, terminal};

/// How every page starts, and so how one is told from a file that must not be replaced.
const START: &str = "<!doctype html>\n<!-- A tensorkeep page -->\n";
const SCRIPTS: [&str; 5] = [
    include_str!("assets/common.js"),
    include_str!("assets/tree.js"),
    include_str!("assets/grid.js"),
    include_str!("assets/plots.js"),
    include_str!("assets/main.js"),
];

impl Page {
    /// The whole document. Its policy lets only its own script and style run, and nothing be fetched.
    pub fn html(&self) -> String {
        // A browser hashes text with its line ends made plain, and Git may have changed them.
        let [script, style] = [&SCRIPTS.concat(), include_str!("assets/page.css")].map(|text| text.replace('\r', ""));
        let [script_hash, style_hash] = [&script, &style].map(|text| BASE64.encode(Sha256::digest(text)));
        // Without `<`, no name can end the element that holds it.
        let data = serde_json::to_string(self).expect("its keys are all text").replace('<', "\\u003c");
        let body = include_str!("assets/body.html");
        format!(
            "{START}<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; base-uri 'none'; \
             form-action 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>tensorkeep</title>\n<style>{style}</style>\n{body}\
             <script type=\"application/json\" id=\"data\">{data}</script>\n<script>{script}</script>\n</html>\n"
        )
    }
}

/// Writes a page's document. It replaces an earlier page, and no other file.
pub fn save(html: &str, path: &Path) -> Result<()> {
    check_replaceable(path)?;
    fs::write(path, html).map_err(|error| blame(path, error.into()))
}

/// In `track --html step-*.pt`, the first checkpoint takes the page's place.
fn check_replaceable(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    if path.is_file() {
        let read = File::open(path).and_then(|file| file.take(START.len() as u64).read_to_end(&mut start));
        read.map_err(|error| blame(path, error.into()))?;
    }
    if START.as_bytes().starts_with(&start) {
        return Ok(());
    }
    Err(blame(path, Error::custom("it exists, and tensorkeep didn't write it; choose another name for the page")))
}

fn blame(path: &Path, error: Error) -> Error {
    error.in_file(Some(&display_name(path)))
}

#[derive(clap::Args)]
pub(crate) struct Html {
    /// Write a self-contained HTML report, with a grid of layers and plots of each tensor
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Html {
    pub(crate) fn is_wanted(&self) -> bool {
        self.html.is_some()
    }

    /// For a refusal that comes before the reading.
    pub(crate) fn check(&self) -> Result<()> {
        self.html.as_deref().map_or(Ok(()), check_replaceable)
    }

    pub(crate) fn write(&self, draw: impl FnOnce() -> Result<Page>) -> Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        save(&progress::during("drawing", draw)?.html(), path)?;
        terminal::say(format_args!("wrote {}", Escaped(display_name(path))));
        Ok(())
    }
}
