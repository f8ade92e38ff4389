//! Storage settings under their Iceberg names, and the variables that stand in for them.

use crate::{Error, Properties, Result};

/// Each key, with the other keys and then the environment variables that it is read from.
const KEYS: &[(&str, &[&str], &[&str])] = &[
    ("instance-credentials", &[], &["SINTER_INSTANCE_CREDENTIALS"]),
    ("s3.access-key-id", &["client.access-key-id"], &["AWS_ACCESS_KEY_ID"]),
    ("s3.secret-access-key", &["client.secret-access-key"], &["AWS_SECRET_ACCESS_KEY"]),
    ("s3.session-token", &["client.session-token"], &["AWS_SESSION_TOKEN"]),
    ("s3.region", &["client.region"], &["AWS_REGION", "AWS_DEFAULT_REGION"]),
    ("s3.endpoint", &[], &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]),
    ("s3.force-virtual-addressing", &[], &[]),
    ("gcs.service-account-path", &[], &["GOOGLE_APPLICATION_CREDENTIALS"]),
    ("gcs.oauth2.token", &[], &[]),
    ("gcs.service.host", &[], &[]),
    ("adls.account-name", &[], &["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"]),
    ("adls.account-key", &[], &["AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"]),
    ("adls.sas-token", &[], &["AZURE_STORAGE_SAS_TOKEN"]),
    ("adls.tenant-id", &[], &["AZURE_TENANT_ID"]),
    ("adls.client-id", &[], &["AZURE_CLIENT_ID"]),
    ("adls.client-secret", &[], &["AZURE_CLIENT_SECRET"]),
    ("adls.endpoint", &[], &[]),
];

/// The parts of one AWS credential, which must come from one source.
const AWS_KEY_PARTS: [&str; 3] = ["s3.access-key-id", "s3.secret-access-key", "s3.session-token"];

/// Endpoints and credentials of the stores. It has no `Debug`, because it holds secrets.
#[derive(Clone, Default)]
pub struct StorageSettings(Properties);

impl StorageSettings {
    /// Every key that [`StorageSettings::resolve`] reads.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        KEYS.iter().flat_map(|(key, aliases, _)| std::iter::once(key).chain(*aliases).copied())
    }

    /// Takes the storage keys from `properties`, and those that it lacks from `environment`.
    pub fn resolve(properties: &Properties, environment: impl Fn(&str) -> Option<String>) -> Self {
        let mut settings = Properties::new();
        for (key, aliases, _) in KEYS {
            if let Some(value) = std::iter::once(key).chain(*aliases).find_map(|key| properties.get(*key)) {
                settings.insert((*key).to_owned(), value.clone());
            }
        }
        let has_aws_key = settings.contains_key(AWS_KEY_PARTS[0]);
        for (key, _, variables) in
            KEYS.iter().filter(|(key, ..)| !(has_aws_key && AWS_KEY_PARTS.contains(key)))
        {
            if let Some(value) =
                variables.iter().filter_map(|name| environment(name)).find(|value| !value.is_empty())
            {
                settings.entry((*key).to_owned()).or_insert(value);
            }
        }
        Self(settings)
    }

    /// Adds `own` to `base`. If it has an AWS key, no part of another one is left.
    pub fn overlay(base: &mut Properties, own: &Properties) {
        let parts = KEYS.iter().filter(|(key, ..)| AWS_KEY_PARTS.contains(key));
        let parts: Vec<_> =
            parts.flat_map(|(key, aliases, _)| std::iter::once(key).chain(*aliases)).collect();
        if parts.iter().any(|part| own.contains_key(**part)) {
            base.retain(|key, _| !parts.contains(&&&key[..]));
        }
        base.extend(own.clone());
    }

    /// The value of a key of [`StorageSettings::keys`].
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn flag(&self, key: &str) -> Result<bool> {
        Ok(crate::flag(&self.0, key).map_err(Error::usage)?.unwrap_or(false))
    }

    /// A value that goes into an HTTP header. Clients panic on one that cannot.
    pub fn header_value(&self, key: &str) -> Result<Option<&str>> {
        match self.get(key).map(str::trim) {
            Some(value) if !value.bytes().all(|byte| byte.is_ascii_graphic()) => Err(Error::usage(format!(
                "`{key}` holds a space or another character that it cannot contain"
            ))),
            value => Ok(value),
        }
    }

    pub(super) fn endpoint(&self, key: &str) -> Result<Option<&str>> {
        let Some(endpoint) = self.header_value(key)? else { return Ok(None) };
        match url::Url::parse(endpoint) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Some(endpoint.trim_end_matches('/'))),
            _ => Err(Error::usage(format!("`{key}` is not a URL; write it like https://host:port"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configured_key_is_not_mixed_with_a_token_from_the_environment() {
        let properties = Properties::from([("client.access-key-id".to_owned(), "configured".to_owned())]);
        let settings = StorageSettings::resolve(&properties, |name| Some(name.to_owned()));
        assert_eq!(settings.get("s3.access-key-id"), Some("configured"));
        assert_eq!(settings.get("s3.session-token"), None);
        assert_eq!(settings.get("s3.region"), Some("AWS_REGION"));
    }
}
