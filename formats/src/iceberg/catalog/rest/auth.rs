//! Authentication to a REST catalog: a bearer token, OAuth2 client credentials, and SigV4.

use std::time::{Duration, Instant};

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequestBody;
use reqwest::Request;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use sinter_common::storage::StorageSettings;
use sinter_common::{Error, Properties, Result, flag};
use tokio::sync::Mutex;
use url::Url;

use super::client::{Unanswered, exchange};
use super::endpoint;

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
    credential: AwsCredential,
    service: String,
    region: String,
}

impl Token {
    fn new(token: &str, refresh_at: Option<Instant>) -> Result<Self> {
        let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
        let mut header = header
            .map_err(|_| Error::usage("the catalog's token holds a character that it cannot contain"))?;
        header.set_sensitive(true);
        Ok(Self { header, refresh_at })
    }
}

impl Auth {
    pub(super) fn new(uri: &str, properties: &Properties, storage: &StorageSettings) -> Result<Self> {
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

    pub(super) async fn authorize(&self, http: &reqwest::Client, request: &mut Request) -> Result<()> {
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
        self.signer.as_ref().map_or(Ok(()), |signer| signer.sign(request))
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
        let has_own_key = properties.contains_key("rest.access-key-id");
        let part = |name: &str| match has_own_key {
            true => properties.get(&format!("rest.{name}")).map(|value| value.trim().to_owned()),
            false => storage.get(&format!("s3.{name}")).map(|value| value.trim().to_owned()),
        };
        let (key_id, secret_key) = part("access-key-id").zip(part("secret-access-key")).ok_or_else(|| {
            Error::invalid("no credentials to sign the catalog's requests with; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        })?;
        let property = |key| properties.get(key).map(String::as_str);
        let signer = Self {
            credential: AwsCredential { key_id, secret_key, token: part("session-token") },
            service: property("rest.signing-name").unwrap_or("execute-api").to_owned(),
            region: property("rest.signing-region")
                .or(storage.get("s3.region"))
                .unwrap_or("us-east-1")
                .to_owned(),
        };
        let sent = [&signer.credential.key_id, &signer.service, &signer.region]
            .into_iter()
            .chain(&signer.credential.token);
        if !sent.flat_map(|value| value.bytes()).all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::usage(
                "a SigV4 setting of the catalog holds a character that it cannot contain",
            ));
        }
        Ok(signer)
    }

    fn sign(&self, request: &mut Request) -> Result<()> {
        let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default().to_vec();
        let builder = http::Request::builder().method(request.method()).uri(request.url().as_str());
        let mut signed = builder.body(HttpRequestBody::from(body)).map_err(Error::usage)?;
        *signed.headers_mut() = std::mem::take(request.headers_mut());
        AwsAuthorizer::new(&self.credential, &self.service, &self.region).authorize(&mut signed, None);
        *request.headers_mut() = std::mem::take(signed.headers_mut());
        Ok(())
    }
}
