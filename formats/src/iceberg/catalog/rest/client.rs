//! HTTP to a REST catalog. Reads are retried; a write is sent again only if it was turned away.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Request, StatusCode};
use serde_json::Value as Json;
use sinter_common::storage::StorageSettings;
use sinter_common::{Error, Properties, Result, secrets};
use url::Url;

use super::auth::Auth;
use crate::iceberg::catalog::http::{self, Reply, Unanswered, exchange};

const READ_TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Iceberg's own status for a token that has expired.
const AUTHENTICATION_TIMEOUT: u16 = 419;

pub(super) struct Client {
    http: reqwest::Client,
    headers: HeaderMap,
    auth: Auth,
}

impl Reply {
    fn is_unauthenticated(&self) -> bool {
        self.status == StatusCode::UNAUTHORIZED || self.status == AUTHENTICATION_TIMEOUT
    }

    pub(super) fn may_pass(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
    }

    /// The error for a reply that is not the one wanted.
    pub(super) fn refusal(&self, doing: &str) -> Error {
        let details = [
            &self.body["error"]["message"],
            &self.body["error_description"],
            &self.body["error"],
            &self.body["message"],
        ];
        let detail = details.into_iter().find_map(Json::as_str).filter(|detail| !detail.is_empty());
        let detail = detail.map(|detail| format!(": {}", secrets::quote(detail))).unwrap_or_default();
        let message = format!("the catalog would not {doing} (HTTP {}){detail}", self.status.as_u16());
        match self.status {
            _ if self.may_pass() => Error::unavailable(message),
            status if self.is_unauthenticated() || status == StatusCode::FORBIDDEN => {
                Error::invalid(message).remedy("check the catalog's credentials (`token`, `credential` or SigV4 keys) and their permissions")
            }
            _ => Error::invalid(message).remedy("check that its `uri` and `warehouse` name an Iceberg REST catalog"),
        }
    }
}

impl Client {
    pub(super) fn new(uri: &str, properties: &Properties, storage: &StorageSettings) -> Result<Self> {
        let mut headers = HeaderMap::new();
        for (name, value) in
            properties.iter().filter_map(|(key, value)| Some((key.strip_prefix("header.")?, value)))
        {
            if ["auth", "key", "secret", "token"].iter().any(|word| name.to_ascii_lowercase().contains(word))
            {
                value.split_whitespace().for_each(secrets::remember);
            }
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            headers.extend([header.ok_or_else(|| {
                Error::usage(format!("the catalog's `header.{name}` is not a valid HTTP header"))
            })?]);
        }
        Ok(Self { http: http::client()?, headers, auth: Auth::new(uri, properties, storage)? })
    }

    pub(super) async fn get(&self, url: &Url) -> Result<Reply> {
        self.get_with(url, &HeaderMap::new()).await
    }

    /// `headers` give way to those of the settings.
    pub(super) async fn get_with(&self, url: &Url, headers: &HeaderMap) -> Result<Reply> {
        let mut tries = 1;
        loop {
            let result =
                self.send(Method::GET, url, headers, Vec::new()).await.map_err(Unanswered::into_error);
            if tries == READ_TRIES || !result.as_ref().map_or_else(Error::is_retryable, Reply::may_pass) {
                return result;
            }
            tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(tries - 1)).await;
            tries += 1;
        }
    }

    pub(super) async fn post(&self, url: &Url, body: &Json) -> Result<Reply, Unanswered> {
        self.send(Method::POST, url, &HeaderMap::new(), body.to_string().into_bytes()).await
    }

    async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: &HeaderMap,
        body: Vec<u8>,
    ) -> Result<Reply, Unanswered> {
        let once = || async {
            let mut request = Request::new(method.clone(), url.clone());
            *request.headers_mut() = headers.clone();
            request.headers_mut().extend(self.headers.clone());
            if !body.is_empty() {
                request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                *request.body_mut() = Some(body.clone().into());
            }
            let keys = self.auth.authorize(&self.http, &mut request).await.map_err(Unanswered::NotSent)?;
            exchange(&self.http, request).await.map(|reply| (reply, keys))
        };
        let (reply, keys) = once().await?;
        let has_new_token = reply.is_unauthenticated() && self.auth.forget_token().await;
        // AWS answers keys that have expired with 403.
        let is_refused = reply.is_unauthenticated() || reply.status == StatusCode::FORBIDDEN;
        let has_new_keys = is_refused && self.auth.renew_keys(keys).await.map_err(Unanswered::NotSent)?;
        Ok(if has_new_token || has_new_keys { once().await?.0 } else { reply })
    }
}
