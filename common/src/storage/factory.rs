//! The one place where object stores are built.
//!
//! Left without credentials, every cloud client asks the instance metadata service. So missing
//! credentials are an error here, before any client exists, unless the user opted in.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::local::LocalFileSystem;
use object_store::{ClientOptions, CredentialProvider, ObjectStore, RetryConfig, StaticCredentialProvider};

use super::cloud::wrap;
use super::location::Root;
use super::vending::{Vended, Vending};
use super::{Location, StorageSettings};
use crate::aws::Aws;
use crate::{Error, Result};

/// Where a client gets the keys for each request.
#[derive(Clone)]
pub(super) enum Keys {
    Settings,
    Aws(Arc<Aws>),
    /// Those for this file, which are those for its whole prefix.
    Vended(Arc<Vending>, Location),
}

struct Own(Arc<Aws>);

struct Given<C>(Arc<Vending>, Location, PhantomData<C>);

impl Keys {
    fn vended<C: Vended>(&self) -> Option<Arc<dyn CredentialProvider<Credential = C>>> {
        let Self::Vended(vending, file) = self else { return None };
        Some(Arc::new(Given(vending.clone(), file.clone(), PhantomData)))
    }
}

impl fmt::Debug for Own {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("own keys")
    }
}

impl<C> fmt::Debug for Given<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("vended keys")
    }
}

#[async_trait]
impl CredentialProvider for Own {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        Ok(self.0.keys().await.map_err(wrap)?.value.clone())
    }
}

#[async_trait]
impl<C: Vended> CredentialProvider for Given<C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        self.0.keys(&self.1).await.map_err(wrap)
    }
}

/// HTTP clients by their options, so that stores with different keys share their connections.
#[derive(Clone, Debug, Default)]
pub(super) struct Connections(Arc<Mutex<Vec<(String, HttpClient)>>>);

impl HttpConnector for Connections {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let (name, mut known) =
            (format!("{options:?}"), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((_, client)) = known.iter().find(|(other, _)| *other == name) {
            return Ok(client.clone());
        }
        ReqwestConnector::default().connect(options).inspect(|client| known.push((name, client.clone())))
    }
}

pub(super) async fn build(
    root: &Root,
    settings: &StorageSettings,
    keys: &Keys,
    connections: &Connections,
) -> Result<Arc<dyn ObjectStore>> {
    let connections = connections.clone();
    match root {
        Root::Local => Ok(Arc::new(LocalFileSystem::new())),
        Root::S3 { bucket } => {
            built(s3(bucket, settings, keys).await?.with_http_connector(connections).build())
        }
        Root::Gcs { bucket } => built(gcs(bucket, settings, keys)?.with_http_connector(connections).build()),
        Root::Azure { container, account } => built(
            azure(container, account.as_deref(), settings, keys)?.with_http_connector(connections).build(),
        ),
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
    if settings.may_ask_instance()? {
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

async fn s3(bucket: &str, settings: &StorageSettings, keys: &Keys) -> Result<AmazonS3Builder> {
    let (aws, mut settings) = (Aws::of(settings.identity()?), settings.clone());
    for (key, from_profile) in [("s3.region", aws.region().await), ("s3.endpoint", aws.endpoint("s3").await)]
    {
        if let Some(value) = from_profile {
            settings.0.entry(key.to_owned()).or_insert(value);
        }
    }
    let endpoint = settings.endpoint("s3.endpoint")?;
    let virtual_hosted = settings.flag("s3.force-virtual-addressing")?;
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(settings.header_value("s3.region")?.unwrap_or("us-east-1"))
        .with_virtual_hosted_style_request(virtual_hosted)
        .with_client_options(client(endpoint))
        .with_credentials(keys.vended().unwrap_or_else(|| Arc::new(Own(aws))))
        .with_retry(retries());
    if let Some(endpoint) = endpoint {
        let separator = if virtual_hosted { format!("://{bucket}.") } else { "://".to_owned() };
        builder = builder.with_endpoint(endpoint.replacen("://", &separator, 1));
    }
    encrypted(builder, &settings)
}

fn encrypted(builder: AmazonS3Builder, settings: &StorageSettings) -> Result<AmazonS3Builder> {
    let kind = settings.get("s3.sse.type").map(|kind| kind.trim().to_ascii_lowercase());
    let option = |name: &str| name.parse::<AmazonS3ConfigKey>().map_err(Error::invalid);
    match (kind.as_deref(), settings.header_value("s3.sse.key")?.filter(|key| !key.is_empty())) {
        (None | Some("none"), None) => Ok(builder),
        (Some("s3"), None) => Ok(builder.with_config(option("aws_server_side_encryption")?, "AES256")),
        (Some("kms"), Some(key)) => Ok(builder.with_sse_kms_encryption(key)),
        (Some("dsse-kms"), Some(key)) => Ok(builder.with_dsse_kms_encryption(key)),
        (Some("kms" | "dsse-kms"), None) => Err(Error::usage(
            "`s3.sse.type` asks for KMS; set `s3.sse.key` to the key's ARN, or to alias/aws/s3 for Amazon's own",
        )),
        (None | Some("none" | "s3"), Some(_)) => {
            Err(Error::usage("`s3.sse.key` is set; set `s3.sse.type` to kms too"))
        }
        (Some(other), _) => Err(Error::usage(format!(
            "`s3.sse.type` is `{other}`; Sinter supports none, s3, kms and dsse-kms"
        ))),
    }
}

fn gcs(bucket: &str, settings: &StorageSettings, keys: &Keys) -> Result<GoogleCloudStorageBuilder> {
    let endpoint = settings.endpoint("gcs.service.host")?;
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(bucket)
        .with_client_options(client(endpoint))
        .with_retry(retries());
    if let Some(endpoint) = endpoint {
        builder = builder.with_base_url(endpoint);
    }
    if let Some(vended) = keys.vended() {
        builder = builder.with_credentials(vended);
    } else if let Some(token) = settings.header_value("gcs.oauth2.token")? {
        let credential = GcpCredential { bearer: token.to_owned() };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    } else if let Some(path) = settings.get("gcs.service-account-path") {
        builder = builder.with_application_credentials(path);
    } else {
        let how = "GOOGLE_APPLICATION_CREDENTIALS, `gcs.service-account-path` or `gcs.oauth2.token`";
        require_opt_in(settings, &format!("gs://{bucket}"), how)?;
    }
    Ok(builder)
}

fn azure(
    container: &str,
    account: Option<&str>,
    settings: &StorageSettings,
    keys: &Keys,
) -> Result<MicrosoftAzureBuilder> {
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
    if let Some(vended) = keys.vended() {
        builder = builder.with_credentials(vended);
    } else if let Some(key) = settings.get("adls.account-key") {
        builder = builder.with_access_key(key);
    } else if let Some(token) = settings.get("adls.sas-token") {
        builder = builder.with_config(AzureConfigKey::SasKey, token);
    } else if let [Some(client), Some(secret), Some(tenant)] = principal {
        builder = builder.with_client_secret_authorization(client, secret, tenant);
    } else {
        let how = "`adls.account-key`, `adls.sas-token`, or `adls.client-id`, `adls.client-secret` and `adls.tenant-id`";
        require_opt_in(settings, &format!("the Azure account {account}"), how)?;
    }
    Ok(builder)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a client, which opens no connection.
    #[tokio::main]
    async fn try_build(url: &str, pairs: &[(&str, &str)]) -> Result<String> {
        let properties = pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
        let settings = StorageSettings::resolve(&properties, |_| None);
        let store =
            build(&Location::parse(url)?.root, &settings, &Keys::Settings, &Connections::default()).await;
        store.map(|store| store.to_string())
    }

    #[test]
    fn no_client_is_built_without_credentials() {
        for url in ["gs://b/k", "abfss://c@a.dfs.core.windows.net/k"] {
            let half = [("adls.client-id", "id")];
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
        let error = try_build("s3://b/k", &[("s3.region", "se\ncret")]).unwrap_err();
        assert!(!error.to_string().contains("cret"), "{error}");
    }
}
