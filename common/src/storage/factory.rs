//! The one place where object stores are built.
//!
//! Left without credentials, every cloud client asks the instance metadata service. So missing
//! credentials are an error here, before any client exists, unless the user opted in.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::local::LocalFileSystem;
use object_store::{ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};

use super::StorageSettings;
use super::location::Root;
use crate::{Error, Result};

pub(super) fn build(root: &Root, settings: &StorageSettings) -> Result<Arc<dyn ObjectStore>> {
    match root {
        Root::Local => Ok(Arc::new(LocalFileSystem::new())),
        Root::S3 { bucket } => s3(bucket, settings),
        Root::Gcs { bucket } => gcs(bucket, settings),
        Root::Azure { container, account } => azure(container, account.as_deref(), settings),
    }
}

fn retries() -> RetryConfig {
    RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(90), ..RetryConfig::default() }
}

fn client(endpoint: Option<&str>) -> ClientOptions {
    ClientOptions::new()
        .with_allow_http(endpoint.is_some_and(|endpoint| endpoint.starts_with("http:")))
        .with_timeout(Duration::from_secs(120))
}

fn require_opt_in(settings: &StorageSettings, store: &str, how: &str) -> Result<()> {
    if settings.flag("instance-credentials")? {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "no credentials for {store}; set {how}, or pass `--storage-property instance-credentials=true` \
         to use this machine's own identity"
    )))
}

fn built(store: object_store::Result<impl ObjectStore>) -> Result<Arc<dyn ObjectStore>> {
    match store {
        Ok(store) => Ok(Arc::new(store)),
        Err(cause) => Err(Error::invalid(format!("the storage settings are unusable: {cause}"))),
    }
}

fn s3(bucket: &str, settings: &StorageSettings) -> Result<Arc<dyn ObjectStore>> {
    let endpoint = settings.endpoint("s3.endpoint")?;
    let virtual_hosted = settings.flag("s3.force-virtual-addressing")?;
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(settings.header_value("s3.region")?.unwrap_or("us-east-1"))
        .with_virtual_hosted_style_request(virtual_hosted)
        .with_client_options(client(endpoint))
        .with_retry(retries());
    if let Some(endpoint) = endpoint {
        let separator = if virtual_hosted { format!("://{bucket}.") } else { "://".to_owned() };
        builder = builder.with_endpoint(endpoint.replacen("://", &separator, 1));
    }
    match (settings.header_value("s3.access-key-id")?, settings.get("s3.secret-access-key")) {
        (Some(id), Some(secret)) => builder = builder.with_access_key_id(id).with_secret_access_key(secret),
        _ => require_opt_in(
            settings,
            &format!("s3://{bucket}"),
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `s3.access-key-id` and `s3.secret-access-key`",
        )?,
    }
    if let Some(token) = settings.header_value("s3.session-token")? {
        builder = builder.with_token(token);
    }
    built(builder.build())
}

fn gcs(bucket: &str, settings: &StorageSettings) -> Result<Arc<dyn ObjectStore>> {
    let endpoint = settings.endpoint("gcs.service.host")?;
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(bucket)
        .with_client_options(client(endpoint))
        .with_retry(retries());
    if let Some(endpoint) = endpoint {
        builder = builder.with_base_url(endpoint);
    }
    if let Some(token) = settings.header_value("gcs.oauth2.token")? {
        let credential = GcpCredential { bearer: token.to_owned() };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    } else if let Some(path) = settings.get("gcs.service-account-path") {
        builder = builder.with_application_credentials(path);
    } else {
        let how = "GOOGLE_APPLICATION_CREDENTIALS, `gcs.service-account-path` or `gcs.oauth2.token`";
        require_opt_in(settings, &format!("gs://{bucket}"), how)?;
    }
    built(builder.build())
}

fn azure(container: &str, account: Option<&str>, settings: &StorageSettings) -> Result<Arc<dyn ObjectStore>> {
    let account = account.or(settings.get("adls.account-name")).ok_or_else(|| {
        Error::invalid(format!(
            "no storage account for the Azure container {container}; set `adls.account-name`"
        ))
    })?;
    let endpoint = settings.endpoint("adls.endpoint")?;
    let mut builder = MicrosoftAzureBuilder::new()
        .with_account(account)
        .with_container_name(container)
        .with_client_options(client(endpoint))
        .with_retry(retries());
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint.to_owned());
    }
    let principal = ["adls.client-id", "adls.client-secret", "adls.tenant-id"].map(|key| settings.get(key));
    if let Some(key) = settings.get("adls.account-key") {
        builder = builder.with_access_key(key);
    } else if let Some(token) = settings.get("adls.sas-token") {
        builder = builder.with_config(AzureConfigKey::SasKey, token);
    } else if let [Some(client), Some(secret), Some(tenant)] = principal {
        builder = builder.with_client_secret_authorization(client, secret, tenant);
    } else {
        let how = "`adls.account-key`, `adls.sas-token`, or `adls.client-id`, `adls.client-secret` and `adls.tenant-id`";
        require_opt_in(settings, &format!("the Azure account {account}"), how)?;
    }
    built(builder.build())
}

#[cfg(test)]
mod tests {
    use super::super::Location;
    use super::*;

    /// Builds a client, which opens no connection.
    fn try_build(url: &str, pairs: &[(&str, &str)]) -> Result<String> {
        let properties = pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
        let settings = StorageSettings::resolve(&properties, |_| None);
        build(&Location::parse(url)?.root, &settings).map(|store| store.to_string())
    }

    #[test]
    fn no_client_is_built_without_credentials() {
        for url in ["s3://b/k", "gs://b/k", "abfss://c@a.dfs.core.windows.net/k"] {
            let half = [("s3.access-key-id", "id"), ("adls.client-id", "id")];
            let message = try_build(url, &half).unwrap_err().to_string();
            assert!(
                message.starts_with("no credentials for") && message.contains("instance-credentials"),
                "{message}"
            );
        }
    }

    #[test]
    fn each_cloud_is_built_from_its_keys() {
        let here = "http://127.0.0.1:9";
        let s3 = [("s3.endpoint", here), ("s3.access-key-id", "id"), ("s3.secret-access-key", "secret")];
        assert!(try_build("s3a://b/k", &s3).unwrap().starts_with("AmazonS3"));
        let gcs = [("gcs.service.host", here), ("gcs.oauth2.token", "token")];
        assert!(try_build("gs://b/k", &gcs).unwrap().starts_with("GoogleCloudStorage"));
        let azure = [("adls.endpoint", here), ("adls.account-key", "a2V5")];
        assert!(
            try_build("abfss://c@a.dfs.core.windows.net/k", &azure).unwrap().starts_with("MicrosoftAzure")
        );
    }

    #[test]
    fn values_that_cannot_be_sent_are_refused_without_being_shown() {
        let error = try_build("s3://b/k", &[("s3.endpoint", "localhost:9000")]).unwrap_err();
        assert!(error.to_string().contains("`s3.endpoint` is not a URL"));
        let error = try_build("s3://b/k", &[("s3.access-key-id", "se\ncret")]).unwrap_err();
        assert!(!error.to_string().contains("cret"), "{error}");
    }
}
