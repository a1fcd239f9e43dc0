//! Where `object_store` finds other credentials than the services' own tools do.

use std::env;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};

use super::address::Address;
use super::client::Failure;
use super::warnings::{Kind, RemoteWarnings};

/// Variables with which Amazon's tools choose keys from a file. `object_store` reads no such file.
const PROFILE_VARIABLES: [&str; 3] = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SHARED_CREDENTIALS_FILE"];

/// Whether `object_store` takes a variable's value for true.
fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&value.to_ascii_lowercase().as_str()))
}

/// Warns of a profile that is passed over, and honours `AWS_EC2_METADATA_DISABLED`.
pub(super) fn check_amazon(address: &Address, warnings: &RemoteWarnings) -> Result<(), Failure> {
    use AmazonS3ConfigKey as Key;
    let builder = AmazonS3Builder::from_env();
    let has = |key: &Key| builder.get_config_value(key).is_some();
    // Amazon's tools, too, prefer keys in the environment to a profile.
    if has(&Key::AccessKeyId) || is_on(builder.get_config_value(&Key::SkipSignature)) {
        return Ok(());
    }
    let is_set = |name: &&str| env::var_os(name).is_some_and(|value| !value.is_empty());
    if let Some(variable) = PROFILE_VARIABLES.into_iter().find(is_set) {
        let message = format!(
            "{address}: {variable} is not read, so the role of this instance or container is used, if it has one; \
             export the profile's keys with eval \"$(aws configure export-credentials --format env)\""
        );
        warnings.give(Kind::ProfileIgnored, message);
    }
    let has_role = has(&Key::ContainerCredentialsRelativeUri)
        || [Key::WebIdentityTokenFile, Key::RoleArn].iter().all(has)
        || [Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile].iter().all(has);
    if !has_role
        && env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"))
    {
        return Err(Failure::Other(format!("found no credentials; {}", address.access_hint())));
    }
    Ok(())
}

/// A builder that is set up from the environment.
pub(super) fn google_builder() -> GoogleCloudStorageBuilder {
    let builder = GoogleCloudStorageBuilder::from_env();
    // Without a token it reads the default credentials even for a public bucket, and fails on kinds that it does
    // not know. This token is never sent.
    let is_public = is_on(builder.get_config_value(&GoogleConfigKey::SkipSignature));
    if is_public { builder.with_bearer_token("") } else { builder }
}

/// The advice for `cause`, if that is a failure to understand a file of Google's credentials.
pub(super) fn google_hint(cause: &str) -> Option<&'static str> {
    cause.contains("Unable to decode service account file").then_some(
        "only a service account's key or a user's login can be used, and federated (external_account) and \
         impersonated credentials are not supported; set GOOGLE_APPLICATION_CREDENTIALS to a key file, \
         GOOGLE_BEARER_TOKEN to an access token, or GOOGLE_SKIP_SIGNATURE=true for a public bucket",
    )
}
