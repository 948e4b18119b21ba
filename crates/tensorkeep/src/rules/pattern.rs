//! Choosing tensors by name.

use alloc::{
    format,
    string::{String, ToString},
    sync::Arc,
};
use core::fmt;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tensorkeep_core::base::{Error, Result, invalid};

/// A test of a tensor's name. A plain string converts to a [glob](Self::glob).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pattern(Spelling);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "a glob in quotes, { regex = '…' } or { exact = \"…\" }")]
enum Spelling {
    Glob(String),
    Regex {
        regex: String,
    },
    Exact {
        exact: String,
    },
    #[serde(skip)]
    Predicate(Predicate),
}

#[derive(Clone)]
pub(crate) struct Predicate(Arc<dyn Fn(&str) -> bool + Send + Sync>);

impl Pattern {
    /// Matches whole names: `*` is any text, dots included, `?` is one character, and `{a,b}` is either.
    pub fn glob(glob: impl Into<String>) -> Self {
        Self(Spelling::Glob(glob.into()))
    }

    /// Matches anywhere in a name, in the syntax of the `regex` crate.
    pub fn regex(regex: impl Into<String>) -> Self {
        Self(Spelling::Regex { regex: regex.into() })
    }

    /// Matches this name alone.
    pub fn exact(name: impl Into<String>) -> Self {
        Self(Spelling::Exact { exact: name.into() })
    }

    /// Matches the names that `accepts` accepts. It can't be written to a rules file.
    pub fn predicate(accepts: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self(Spelling::Predicate(Predicate(Arc::new(accepts))))
    }

    pub(crate) fn compile(&self) -> Result<Matcher> {
        Ok(match &self.0 {
            Spelling::Glob(glob) => Matcher::Regex(compile_regex(&glob_to_regex(glob)?)?),
            Spelling::Regex { regex } => Matcher::Regex(compile_regex(regex)?),
            Spelling::Exact { exact } => Matcher::Exact(exact.clone()),
            Spelling::Predicate(predicate) => Matcher::Predicate(predicate.clone()),
        })
    }
}

impl From<&str> for Pattern {
    fn from(glob: &str) -> Self {
        Self::glob(glob)
    }
}

impl From<String> for Pattern {
    fn from(glob: String) -> Self {
        Self::glob(glob)
    }
}

/// As Rust code.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Spelling::Glob(glob) => write!(f, "{glob:?}"),
            Spelling::Regex { regex } => write!(f, "Pattern::regex({})", Literal(regex)),
            Spelling::Exact { exact } => write!(f, "Pattern::exact({exact:?})"),
            Spelling::Predicate(_) => f.write_str("Pattern::predicate(…)"),
        }
    }
}

impl PartialEq for Predicate {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

/// A Rust string literal, raw if that spares its backslashes.
pub(super) struct Literal<'a>(pub(super) &'a str);

impl fmt::Display for Literal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.contains('\\') && self.0.chars().all(|c| c.is_ascii_graphic() && c != '"') {
            true => write!(f, "r\"{}\"", self.0),
            false => write!(f, "{:?}", self.0),
        }
    }
}

pub(crate) enum Matcher {
    Regex(Regex),
    Exact(String),
    Predicate(Predicate),
}

impl Matcher {
    pub(crate) fn matches(&self, name: &str) -> bool {
        match self {
            Self::Regex(regex) => regex.is_match(name),
            Self::Exact(exact) => exact == name,
            Self::Predicate(predicate) => predicate.0(name),
        }
    }
}

pub(super) fn compile_regex(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| {
        // The lines before the last draw the pattern again.
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        invalid!("`{pattern}` is not a valid regex: {cause}")
    })
}

fn glob_to_regex(glob: &str) -> Result<String, Error> {
    let (mut regex, mut open) = (String::new(), 0usize);
    for c in glob.chars() {
        match c {
            '*' => regex += ".*",
            '?' => regex += ".",
            '{' => (regex, open) = (regex + "(?:", open + 1),
            '}' if open > 0 => (regex, open) = (regex + ")", open - 1),
            ',' if open > 0 => regex += "|",
            _ => regex += &regex::escape(c.encode_utf8(&mut [0; 4])),
        }
    }
    match open {
        0 => Ok(format!("(?s)^{regex}$")),
        _ => Err(invalid!("the glob `{glob}` has a `{{` without its `}}`")),
    }
}
