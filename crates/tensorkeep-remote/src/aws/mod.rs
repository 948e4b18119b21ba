//! S3's settings, from where AWS's own tools take them: variables first, and then a profile.

mod process;
mod profile;

use std::{env, sync::Arc};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use tensorkeep_core::base::{Result, invalid};

use self::{process::CredentialProcess, profile::Profile};
use crate::settings::setting;

const DEFAULT_REGION: &str = "us-east-1";

/// A builder with everything but the bucket. It always has a region.
pub(super) fn builder() -> Result<AmazonS3Builder> {
    let (mut builder, profile) = (from_variables(), Profile::chosen()?);
    let has_any =
        |builder: &AmazonS3Builder, keys: &[Key]| keys.iter().any(|key| builder.get_config_value(key).is_some());
    if !has_any(&builder, &[Key::Region]) {
        builder = builder.with_region(profile.get("region").unwrap_or(DEFAULT_REGION));
    }
    if !has_any(&builder, &[Key::Endpoint, Key::S3Endpoint])
        && let Some(endpoint) = profile.endpoint()
    {
        builder = builder.with_endpoint(endpoint);
    }
    if has_any(&builder, &[Key::AccessKeyId, Key::SecretAccessKey, Key::WebIdentityTokenFile]) {
        return Ok(builder);
    }
    with_credentials_of(&profile, builder)
}

/// Like `AmazonS3Builder::from_env`, but a blank variable is not set, nor is a session token without its key.
fn from_variables() -> AmazonS3Builder {
    let mut builder = AmazonS3Builder::new();
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| name.starts_with("AWS_")) {
        if let (Ok(key), Some(value)) = (name.to_lowercase().parse(), setting(&[&name]))
            && (key != Key::Token || setting(&["AWS_ACCESS_KEY_ID"]).is_some())
        {
            builder = builder.with_config(key, value);
        }
    }
    builder
}

/// A profile that has none leaves them to the machine's role.
fn with_credentials_of(profile: &Profile, builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    // A role comes first, since the keys beside it are only the means to assume it.
    if ["role_arn", "sso_session", "sso_start_url", "login_session"].iter().any(|key| profile.get(key).is_some()) {
        return Ok(builder.with_credentials(Arc::new(CredentialProcess::of_aws_cli(&profile.name)?)));
    }
    if let Some(line) = profile.get("credential_process").filter(|_| !profile.has_saved_keys) {
        return Ok(builder.with_credentials(Arc::new(CredentialProcess::of_command_line(line)?)));
    }
    match (profile.get("aws_access_key_id"), profile.get("aws_secret_access_key")) {
        (Some(id), Some(secret)) => {
            let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
            Ok(profile.get("aws_session_token").into_iter().fold(builder, AmazonS3Builder::with_token))
        }
        (None, None) => Ok(builder),
        _ => Err(invalid!(
            "the AWS profile `{}` needs both `aws_access_key_id` and `aws_secret_access_key`",
            profile.name
        )),
    }
}
