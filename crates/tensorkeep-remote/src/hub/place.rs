//! The spellings of a place on the Hub, which are those of its Python client.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;
use tensorkeep_core::{
    base::{Result, invalid},
    io::stays_inside,
};
use url::Url;

pub(super) const MODELS: &str = "models";
pub(super) const BUCKETS: &str = "buckets";
const KINDS: [&str; 5] = [MODELS, "datasets", "spaces", "kernels", BUCKETS];

/// A file or a folder in a repository.
#[derive(Debug)]
pub(crate) struct HubPlace {
    /// One of `KINDS`.
    pub(super) kind: &'static str,
    pub(super) owner: String,
    pub(super) repo: String,
    /// A branch, tag or commit.
    pub(super) revision: String,
    /// Empty for the root.
    pub(super) path: String,
    /// What errors call the root.
    pub(super) name: String,
}

impl HubPlace {
    /// From `[kind/]owner/repo[@revision][/path]`.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let place = Self::split(text.trim_end_matches('/')).filter(Self::is_valid);
        place.ok_or_else(|| invalid!("a Hub URL is hf://owner/repo[@revision][/path]"))
    }

    /// The place that a page of the Hub's site shows: a repository, or a folder or file in its viewer.
    pub(crate) fn of_page(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.domain(), Some("huggingface.co" | "hf.co")))?;
        let (kind, rest) = split_kind(url.path().trim_matches('/'));
        let text = match rest.splitn(4, '/').collect::<Vec<_>>()[..] {
            [owner, repo] => format!("{kind}/{owner}/{repo}"),
            [owner, repo, "blob" | "tree", rest] => {
                let parts: Vec<_> = rest.split('/').map(|part| decoded(part).replace('/', "%2F")).collect();
                let mark = if kind == BUCKETS { '/' } else { '@' };
                format!("{kind}/{owner}/{repo}{mark}{}", parts.join("/"))
            }
            _ => return None,
        };
        Self::parse(&text).ok()
    }

    fn split(text: &str) -> Option<Self> {
        // Only the refs of pull requests and conversions may hold a plain `/`.
        static PARTS: LazyLock<Regex> = LazyLock::new(|| {
            let revision = r"refs/pr/\d+|refs/convert/[\w.-]+|[^/]+";
            let parts = format!(r"^(?<owner>[\w.-]+)/(?<repo>[\w.-]+)(?:@(?<revision>{revision}))?(?:/(?<path>.+))?$");
            Regex::new(&parts).expect("the pattern is valid")
        });
        let (kind, rest) = split_kind(text);
        let parts = PARTS.captures(rest)?;
        let part = |name| parts.name(name).map(|part| part.as_str());
        if kind == BUCKETS && part("revision").is_some() {
            return None;
        }
        let path = part("path").unwrap_or_default();
        Some(Self {
            kind,
            owner: part("owner")?.into(),
            repo: part("repo")?.into(),
            revision: decoded(part("revision").unwrap_or("main")),
            path: path.into(),
            name: format!("hf://{}", text.strip_suffix(path)?.trim_end_matches('/')),
        })
    }

    /// Each part goes into a path in the cache.
    fn is_valid(&self) -> bool {
        [&self.owner, &self.repo, &self.revision].into_iter().all(|name| stays_inside(name))
            && (self.path.is_empty() || stays_inside(&self.path))
    }
}

fn split_kind(text: &str) -> (&'static str, &str) {
    let (first, rest) = text.split_once('/').unwrap_or_default();
    match KINDS.into_iter().find(|&kind| kind == first) {
        Some(kind) => (kind, rest),
        None => (MODELS, text),
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::HubPlace;

    #[test]
    fn a_page_of_the_hubs_site_is_the_place_that_it_shows() {
        let shown = |url| {
            let HubPlace { kind, owner, repo, revision, path, .. } = HubPlace::of_page(url)?;
            Some([kind, &owner, &repo, &revision, &path].join("|"))
        };
        assert_eq!(shown("https://huggingface.co/o/r").unwrap(), "models|o|r|main|");
        assert_eq!(shown("https://hf.co/o/r/tree/a%2Fb/unet/").unwrap(), "models|o|r|a/b|unet");
        let file = "https://huggingface.co/datasets/o/r/blob/refs/pr/3/a%20b.pt?download=true";
        assert_eq!(shown(file).unwrap(), "datasets|o|r|refs/pr/3|a b.pt");
        assert_eq!(shown("https://huggingface.co/o/r/resolve/main/a.pt"), None);
        assert_eq!(shown("https://huggingface.co.example/o/r"), None);
    }
}
