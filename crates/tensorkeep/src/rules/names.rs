//! Making new names from old ones.

use alloc::{
    borrow::Cow,
    collections::BTreeSet,
    string::{String, ToString},
    vec::Vec,
};

use hashbrown::HashMap;
use regex::Regex;
use tensorkeep_core::base::{Result, invalid, parse_index};

use super::pattern::{Matcher, compile_regex};

/// A regex, and what replaces its matches.
pub(super) struct Rewrite<'a> {
    regex: Regex,
    replacement: &'a str,
}

impl<'a> Rewrite<'a> {
    pub(super) fn new(pattern: &str, replacement: &'a str) -> Result<Self> {
        let regex = compile_regex(pattern)?;
        // Python and sed spell a group so, and here it would go into the name as it stands.
        if replacement
            .split('\\')
            .skip(1)
            .any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()) || rest.starts_with("g<"))
        {
            return Err(invalid!("in a replacement, a group is written `${{1}}`, with no backslash"));
        }
        // The `regex` crate puts nothing for an unknown group, and reads `$1_x` as the group `1_x`.
        for reference in replacement.split("$$").flat_map(|text| text.split('$').skip(1)) {
            let reference = reference.trim_start_matches('{');
            let group = reference.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
            let is_known = match group.parse::<usize>() {
                Ok(number) => number < regex.captures_len(),
                Err(_) => group.is_empty() || regex.capture_names().any(|name| name == Some(group)),
            };
            if !is_known {
                return Err(invalid!("`{pattern}` has no group `{group}`; to put text after group 1, write `${{1}}`"));
            }
        }
        Ok(Self { regex, replacement })
    }

    /// The new name, if the regex matches.
    pub(super) fn apply(&self, name: &str) -> Option<String> {
        self.regex.is_match(name).then(|| self.regex.replace_all(name, self.replacement)).map(Cow::into_owned)
    }
}

/// Each name with the gaps in its indexes closed, or `None` if it has no index in a list whose path `lists` matches.
pub(super) fn renumbered(names: &[&str], lists: &Matcher) -> Vec<Option<String>> {
    let mut indexes: HashMap<&str, BTreeSet<u64>> = HashMap::new();
    for (list, part) in names.iter().flat_map(|name| parts(name)) {
        if let Some(index) = parse_index(part) {
            indexes.entry(list).or_default().insert(index);
        }
    }
    let matching = indexes.into_iter().filter(|(list, _)| lists.matches(list));
    let indexes: HashMap<&str, Vec<u64>> = matching.map(|(list, indexes)| (list, Vec::from_iter(indexes))).collect();

    let position = |list, part| indexes.get(list)?.binary_search(&parse_index(part)?).ok();
    let renumber = |name| {
        let new = parts(name).map(|(list, part)| position(list, part).map_or(part.into(), |index| index.to_string()));
        parts(name).any(|(list, part)| position(list, part).is_some()).then(|| new.collect::<Vec<_>>().join("."))
    };
    names.iter().copied().map(renumber).collect()
}

/// Each part of a dotted name, with the path before it.
fn parts(name: &str) -> impl Iterator<Item = (&str, &str)> {
    name.split('.').scan(0usize, |start, part| {
        let before = &name[..start.saturating_sub(1)];
        *start += part.len() + 1;
        Some((before, part))
    })
}
