//! Rules as a TOML file. See docs/rules.md.

use std::path::Path;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{apply::check, builder::Rules, rule::Rule};
use crate::base::{Error, ErrorKind, Result, read_text, unsupported};

const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    rules: Vec<Spanned<Rule>>,
}

impl Rules {
    /// Reads a rules file. An error gives the line. An adapter's relative path is taken from the file's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let rules = read_text(path).map_err(Error::from).and_then(|text| Self::from_toml(&text));
        let mut rules = rules.map_err(|error| error.in_file(Some(&path.to_string_lossy())))?;
        for rule in &mut rules.0 {
            if let (Rule::Lora(lora), Some(folder)) = (rule, path.parent()) {
                lora.find_adapter_from(folder);
            }
        }
        Ok(rules)
    }

    /// Parses the text of a rules file. An error gives the line.
    pub fn from_toml(text: &str) -> Result<Self> {
        let line = |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let fault = |offset, problem: String| Error::from(ErrorKind::Rule { line: Some(line(offset)), problem });
        let parse_fault =
            |error: toml::de::Error| fault(error.span().map_or(0, |span| span.start), error.message().into());

        // The version comes first, since a newer file's rules may be unknown here.
        match toml::from_str::<Versioned>(text).map_err(parse_fault)?.version {
            None => return Err(fault(0, format!("a rules file must start with `version = {VERSION}`"))),
            Some(version) if *version.get_ref() != VERSION => {
                return Err(fault(
                    version.span().start,
                    format!("this tensorkeep reads only version {VERSION} of rules files"),
                ));
            }
            Some(_) => {}
        }
        let rules = toml::from_str::<File>(text).map_err(parse_fault)?.rules;
        rules.iter().try_for_each(|rule| check(rule.get_ref(), line(rule.span().start)))?;
        Ok(Self(rules.into_iter().map(Spanned::into_inner).collect()))
    }

    /// The text of a rules file, with a line for each rule. Fails if a pattern is a predicate.
    pub fn to_toml(&self) -> Result<String> {
        let mut text = format!("version = {VERSION}\nrules = [\n");
        for rule in &self.0 {
            text += "    ";
            let written = rule.serialize(toml::ser::ValueSerializer::new(&mut text));
            written.map_err(|_| unsupported!("the rule `{rule}` can't be written to a file"))?;
            text += ",\n";
        }
        Ok(text + "]\n")
    }
}
