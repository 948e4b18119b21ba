//! S3's settings, from where AWS's own tools take them: variables first, and then a profile.

mod process;
mod profile;

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use tensorkeep_core::base::{Result, invalid};

use self::{process::CredentialProcess, profile::Profile};

const DEFAULT_REGION: &str = "us-east-1";

/// A builder with everything but the bucket. It always has a region.
pub(super) fn builder() -> Result<AmazonS3Builder> {
    let (mut builder, profile) = (AmazonS3Builder::from_env(), Profile::chosen()?);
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

/// A profile that has none leaves them to the machine's role.
fn with_credentials_of(profile: &Profile, builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    // A role comes first, since the keys beside it are only the means to assume it.
    if ["role_arn", "sso_session", "sso_start_url", "login_session"].iter().any(|key| profile.get(key).is_some()) {
        return Ok(builder.with_credentials(Arc::new(CredentialProcess::of_aws_cli(&profile.name)?)));
    }
    match (profile.get("aws_access_key_id"), profile.get("aws_secret_access_key"), profile.get("credential_process")) {
        (Some(id), Some(secret), _) => {
            let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
            Ok(profile.get("aws_session_token").into_iter().fold(builder, AmazonS3Builder::with_token))
        }
        (None, None, Some(command)) => Ok(builder.with_credentials(Arc::new(CredentialProcess::of_shell(command)?))),
        (None, None, None) => Ok(builder),
        _ => Err(invalid!(
            "the AWS profile `{}` needs both `aws_access_key_id` and `aws_secret_access_key`",
            profile.name
        )),
    }
}
