//! Credentials that a program prints: a profile's `credential_process`, or the AWS CLI for roles and SSO.

use std::{
    fmt,
    process::{Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
};

use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};
use object_store::{CredentialProvider, aws::AwsCredential};
use serde::Deserialize;
use tensorkeep_core::base::{Error, Result, invalid};

/// How long before they expire they are asked for again.
const MARGIN: TimeDelta = TimeDelta::minutes(2);

pub(super) struct CredentialProcess {
    /// The program and its arguments.
    words: Vec<String>,
    /// What errors call it. The command line itself may hold a secret.
    title: String,
    latest: Mutex<Printed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Printed {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<DateTime<Utc>>,
}

impl CredentialProcess {
    pub(super) fn of_command_line(line: &str) -> Result<Self> {
        let title = "the AWS profile's `credential_process`";
        // On Windows a backslash is part of a path.
        let words = shlex::split(&if cfg!(windows) { line.replace('\\', r"\\") } else { line.into() });
        let words =
            words.filter(|words| !words.is_empty()).ok_or_else(|| invalid!("{title} is not a valid command"))?;
        Self::new(words, title.into())
    }

    pub(super) fn of_aws_cli(profile: &str) -> Result<Self> {
        let words = ["aws", "configure", "export-credentials", "--format=process", &format!("--profile={profile}")];
        Self::new(
            words.map(String::from).into(),
            format!("the AWS profile `{profile}` uses SSO or a role, and `aws configure export-credentials`"),
        )
    }

    /// It is run at once, so that a failure is an error of its own, and not that of a request.
    fn new(words: Vec<String>, title: String) -> Result<Self> {
        Ok(Self { latest: Mutex::new(run(&words, &title)?), words, title })
    }

    fn fresh(&self) -> Result<AwsCredential> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.expiration.is_some_and(|expiration| expiration < Utc::now() + MARGIN) {
            *latest = run(&self.words, &self.title)?;
        }
        let (key_id, secret_key) = (latest.access_key_id.clone(), latest.secret_access_key.clone());
        Ok(AwsCredential { key_id, secret_key, token: latest.session_token.clone() })
    }
}

/// The program keeps the terminal, to ask for a code or to say why it fails. What it prints is never shown.
fn run(words: &[String], title: &str) -> Result<Printed> {
    let output = Command::new(&words[0]).args(&words[1..]).stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| invalid!("{title} can't be run: {error}"))?;
    if !output.status.success() {
        return Err(invalid!("{title} failed ({})", output.status));
    }
    serde_json::from_slice(&output.stdout).map_err(|_| invalid!("{title} printed no credentials"))
}

#[async_trait]
impl CredentialProvider for CredentialProcess {
    type Credential = AwsCredential;

    /// It may block, but every other request would wait for the same credentials.
    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let failed = |error: Error| object_store::Error::Generic { store: "S3", source: error.into() };
        self.fresh().map(Arc::new).map_err(failed)
    }
}

impl fmt::Debug for CredentialProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CredentialProcess").finish_non_exhaustive()
    }
}
