//! Authentication to a REST catalog: a bearer token, OAuth2 client credentials, and SigV4.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::Request;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use sinter_common::aws::{self, Aws, Identity};
use sinter_common::storage::StorageSettings;
use sinter_common::{Error, Properties, Result, flag, secrets};
use tokio::sync::{Mutex, OnceCell};
use url::Url;

use super::endpoint;
use crate::iceberg::catalog::http::{Unanswered, exchange};

/// A token is replaced when this share of its life has passed.
const REFRESH_AT: f64 = 0.9;

pub(super) struct Auth {
    token: Mutex<Option<Token>>,
    oauth: Option<OAuth>,
    signer: Option<Signer>,
}

struct Token {
    header: HeaderValue,
    refresh_at: Option<Instant>,
}

struct OAuth {
    url: Url,
    form: Vec<(&'static str, String)>,
}

struct Signer {
    aws: Arc<Aws>,
    service: String,
    region: OnceCell<String>,
}

impl Token {
    fn new(token: &str, refresh_at: Option<Instant>) -> Result<Self> {
        secrets::remember_for_now(token);
        let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
        let mut header = header
            .map_err(|_| Error::usage("the catalog's token holds a character that it cannot contain"))?;
        header.set_sensitive(true);
        Ok(Self { header, refresh_at })
    }
}

impl Auth {
    pub(super) fn new(uri: &str, properties: &Properties, storage: &StorageSettings) -> Result<Self> {
        properties.get("token").into_iter().for_each(|token| secrets::remember(token));
        let is_signed = flag(properties, "rest.sigv4-enabled").map_err(Error::usage)? == Some(true);
        Ok(Self {
            token: Mutex::new(properties.get("token").map(|token| Token::new(token, None)).transpose()?),
            oauth: properties
                .get("credential")
                .map(|credential| OAuth::new(uri, credential, properties))
                .transpose()?,
            signer: is_signed.then(|| Signer::new(properties, storage)).transpose()?,
        })
    }

    /// Returns the serial of the keys that signed it, if any did.
    pub(super) async fn authorize(
        &self,
        http: &reqwest::Client,
        request: &mut Request,
    ) -> Result<Option<u64>> {
        let mut token = self.token.lock().await;
        let is_fresh =
            token.as_ref().is_some_and(|token| token.refresh_at.is_none_or(|time| Instant::now() < time));
        if let (false, Some(oauth)) = (is_fresh, &self.oauth) {
            *token = Some(oauth.fetch(http).await?);
        }
        if let Some(token) = &*token {
            // A signature needs the usual header for itself.
            let name = if self.signer.is_some() { "original-authorization" } else { AUTHORIZATION.as_str() };
            request.headers_mut().insert(name, token.header.clone());
        }
        match &self.signer {
            Some(signer) => signer.sign(request).await.map(Some),
            None => Ok(None),
        }
    }

    /// Says whether there are other keys than those that the catalog refused.
    pub(super) async fn renew_keys(&self, refused: Option<u64>) -> Result<bool> {
        match self.signer.as_ref().zip(refused) {
            Some((signer, refused)) => signer.aws.renew(refused).await,
            None => Ok(false),
        }
    }

    /// Drops a token that the catalog refused, and says whether a new one can be had.
    pub(super) async fn forget_token(&self) -> bool {
        if self.oauth.is_some() {
            *self.token.lock().await = None;
        }
        self.oauth.is_some()
    }
}

impl OAuth {
    fn new(uri: &str, credential: &str, properties: &Properties) -> Result<Self> {
        let url = match properties.get("oauth2-server-uri") {
            Some(url) => {
                Url::parse(url).map_err(|_| Error::usage("the catalog's `oauth2-server-uri` is not a URL"))?
            }
            None => endpoint(uri, ["oauth", "tokens"])?,
        };
        let (id, secret) =
            credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        secrets::remember(secret);
        let property = |key| properties.get(key).map(String::as_str);
        let fields = [
            ("grant_type", Some("client_credentials")),
            ("client_id", id),
            ("client_secret", Some(secret)),
            ("scope", property("scope").or(Some("catalog"))),
            ("audience", property("audience")),
            ("resource", property("resource")),
        ];
        Ok(Self {
            url,
            form: fields
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?.trim().to_owned())))
                .collect(),
        })
    }

    async fn fetch(&self, http: &reqwest::Client) -> Result<Token> {
        let asked_at = Instant::now();
        let request = http
            .post(self.url.clone())
            .form(&self.form)
            .build()
            .map_err(|cause| Error::usage(cause.without_url()))?;
        let reply = exchange(http, request).await.map_err(Unanswered::into_error)?;
        let Some(token) = reply.body["access_token"].as_str().filter(|_| reply.status.is_success()) else {
            return Err(reply.refusal("issue a token for its `credential`"));
        };
        let life = reply.body["expires_in"]
            .as_f64()
            .and_then(|seconds| Duration::try_from_secs_f64(REFRESH_AT * seconds).ok());
        Token::new(token, life.and_then(|life| asked_at.checked_add(life)))
    }
}

impl Signer {
    /// The catalog's own keys, or else those for S3.
    fn new(properties: &Properties, storage: &StorageSettings) -> Result<Self> {
        let identity = match Identity::is_chosen(properties, "rest") {
            true => Identity::new(properties, "rest", storage.may_ask_instance()?),
            false => storage.identity()?,
        };
        Ok(Self {
            aws: Aws::of(identity),
            service: properties.get("rest.signing-name").map_or("execute-api", String::as_str).to_owned(),
            region: OnceCell::new_with(
                properties
                    .get("rest.signing-region")
                    .cloned()
                    .or(storage.get("s3.region").map(str::to_owned)),
            ),
        })
    }

    async fn sign(&self, request: &mut Request) -> Result<u64> {
        let keys =
            self.aws.keys().await.map_err(|error| error.context("cannot sign the catalog's requests"))?;
        let region =
            self.region.get_or_init(async || self.aws.region().await.unwrap_or("us-east-1".to_owned())).await;
        aws::sign(request, &keys.value, &self.service, region).map(|()| keys.serial)
    }
}
