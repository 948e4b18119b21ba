//! Rules as a TOML file. See docs/rules.md.

use std::{fs, path::Path};

use serde::{Deserialize, Deserializer, Serialize, de};
use tensorkeep_core::base::{Error, ErrorKind, Result, decode_text, unsupported};
use toml::Spanned;

use super::{
    apply::{check, in_rule},
    builder::Rules,
    rule::Rule,
};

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
        let folder = path.parent().unwrap_or(path);
        let rules = fs::read(path).map_err(Error::from).and_then(|bytes| Self::parse(&decode_text(&bytes), folder));
        rules.map_err(|error| error.in_file(Some(&path.to_string_lossy())))
    }

    /// Parses the text of a rules file, and opens the adapters that it names. An error gives the line.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::parse(text, Path::new(""))
    }

    fn parse(text: &str, folder: &Path) -> Result<Self> {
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
        let ready = rules.into_iter().map(|spanned| {
            let (line, mut rule) = (line(spanned.span().start), spanned.into_inner());
            prepare(&mut rule, folder).map_err(|error| in_rule(&error, &rule, Some(line))).map(|()| rule)
        });
        ready.collect::<Result<_>>().map(Self)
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

/// From a list of rules as a rules file has them, in any format of data. It opens the adapters that they name.
impl<'de> Deserialize<'de> for Rules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut rules = Vec::deserialize(deserializer)?;
        rules.iter_mut().try_for_each(|rule| prepare(rule, Path::new(""))).map_err(de::Error::custom)?;
        Ok(Self(rules))
    }
}

/// Checks a rule that came as data, and opens what it names. A relative path is taken from `folder`.
fn prepare(rule: &mut Rule, folder: &Path) -> Result<()> {
    check(rule)?;
    if let Rule::Lora(lora) = rule {
        lora.open_adapter(folder);
    }
    Ok(())
}
