//! One profile of `~/.aws/config` and `~/.aws/credentials`.

use std::{collections::HashMap, env, fs};

use configparser::ini::Ini;
use tensorkeep_core::base::{Error, Result, decode_text, invalid};

use crate::settings::{path, setting};

type Section = HashMap<String, Option<String>>;

pub(super) struct Profile {
    pub(super) name: String,
    /// Whether its keys are in the credentials file. Those in the config file come after a `credential_process`.
    pub(super) has_saved_keys: bool,
    settings: Section,
    /// The section that its `services` names.
    services: Section,
}

impl Profile {
    /// The one that `AWS_PROFILE` names, which has to exist, or else `default`, which doesn't.
    pub(super) fn chosen() -> Result<Self> {
        let asked_for = setting(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let name = asked_for.clone().unwrap_or("default".into());
        let mut config = sections("AWS_CONFIG_FILE", "config")?;
        let mut credentials = sections("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;

        let unprefixed = config.remove("default").filter(|_| name == "default");
        let has_saved_keys =
            credentials.get(&name).is_some_and(|section| value(section, "aws_access_key_id").is_some());
        // The later ones win.
        let found = [unprefixed, config.remove(&format!("profile {name}")), credentials.remove(&name)];
        if asked_for.is_some() && found.iter().all(Option::is_none) {
            return Err(invalid!("the AWS profile `{name}` is in neither `~/.aws/config` nor `~/.aws/credentials`"));
        }
        let settings: Section = found.into_iter().flatten().flatten().collect();
        let services = value(&settings, "services").and_then(|name| config.remove(&format!("services {name}")));
        Ok(Self { name, has_saved_keys, settings, services: services.unwrap_or_default() })
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        value(&self.settings, key)
    }

    /// That of S3 alone, or else that of all services.
    pub(super) fn endpoint(&self) -> Option<&str> {
        let mut nested =
            value(&self.services, "s3").unwrap_or_default().lines().filter_map(|line| line.split_once('='));
        let of_s3 = nested.find(|(key, _)| key.trim() == "endpoint_url").map(|(_, url)| url.trim());
        of_s3.or(self.get("endpoint_url"))
    }
}

fn value<'a>(section: &'a Section, key: &str) -> Option<&'a str> {
    section.get(key)?.as_deref().filter(|value| !value.is_empty())
}

/// Those of the file that `variable` names, or else of `~/.aws/NAME`.
fn sections(variable: &str, name: &str) -> Result<HashMap<String, Section>> {
    let file = path(&[variable]).unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".aws").join(name));
    if !file.is_file() {
        return Ok(HashMap::new());
    }
    let bytes = fs::read(&file).map_err(|error| Error::from(error).in_file(file.to_str()))?;
    let mut parser = Ini::new_cs();
    parser.set_multiline(true);
    // A command or a URL may have a `#` or a `;`.
    parser.set_inline_comment_symbols(Some(&[]));
    let parsed = parser.read(decode_text(&bytes).into());
    let sections = parsed.map_err(|reason| invalid!("this AWS file can't be read: {reason}").in_file(file.to_str()))?;
    let with_lowercase_keys =
        |section: Section| section.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect();
    Ok(sections.into_iter().map(|(name, section)| (name, with_lowercase_keys(section))).collect())
}
