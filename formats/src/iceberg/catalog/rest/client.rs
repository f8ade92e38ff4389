//! HTTP to a REST catalog. Reads are retried; a write is sent again only if it was turned away.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Request, StatusCode};
use serde_json::Value as Json;
use sinter_common::storage::StorageSettings;
use sinter_common::{Error, Properties, Result, describe};
use url::Url;

use super::auth::Auth;
use crate::iceberg::catalog::without_secrets;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const READ_TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Iceberg's own status for a token that has expired.
const AUTHENTICATION_TIMEOUT: u16 = 419;

pub(super) struct Client {
    http: reqwest::Client,
    headers: HeaderMap,
    auth: Auth,
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    /// Null unless it was JSON.
    pub(super) body: Json,
}

pub(super) enum Unanswered {
    NotSent(Error),
    MaybeSent(Error),
}

impl Unanswered {
    pub(super) fn into_error(self) -> Error {
        let (Self::NotSent(error) | Self::MaybeSent(error)) = self;
        error
    }
}

impl Reply {
    fn is_unauthenticated(&self) -> bool {
        self.status == StatusCode::UNAUTHORIZED || self.status == AUTHENTICATION_TIMEOUT
    }

    fn may_pass(&self) -> bool {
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
        let first_line = details.into_iter().find_map(Json::as_str).and_then(|detail| detail.lines().next());
        let detail = first_line
            .map(|line| format!(": {}", line.chars().take(300).collect::<String>()))
            .unwrap_or_default();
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

/// Sends a request once.
pub(super) async fn exchange(http: &reqwest::Client, request: Request) -> Result<Reply, Unanswered> {
    let shown = without_secrets(request.url());
    let answer = async {
        let response = http.execute(request).await?;
        let status = response.status();
        Ok(Reply { status, body: serde_json::from_slice(&response.bytes().await?).unwrap_or_default() })
    };
    answer.await.map_err(|cause: reqwest::Error| {
        let was_sent = !cause.is_connect();
        let error = Error::unavailable(format!(
            "cannot reach the catalog at {shown}: {}",
            describe(&cause.without_url())
        ));
        if was_sent {
            Unanswered::MaybeSent(error)
        } else {
            Unanswered::NotSent(error.remedy("check its `uri`, and that it is running"))
        }
    })
}

impl Client {
    pub(super) fn new(uri: &str, properties: &Properties, storage: &StorageSettings) -> Result<Self> {
        let mut headers = HeaderMap::new();
        for (name, value) in
            properties.iter().filter_map(|(key, value)| Some((key.strip_prefix("header.")?, value)))
        {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            headers.extend([header.ok_or_else(|| {
                Error::usage(format!("the catalog's `header.{name}` is not a valid HTTP header"))
            })?]);
        }
        let http = reqwest::Client::builder()
            .user_agent(concat!("sinter/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(|cause| Error::invalid(format!("cannot set up HTTP: {}", describe(&cause))))?;
        Ok(Self { http, headers, auth: Auth::new(uri, properties, storage)? })
    }

    pub(super) async fn get(&self, url: &Url) -> Result<Reply> {
        let mut tries = 1;
        loop {
            let result = self.send(Method::GET, url, Vec::new()).await.map_err(Unanswered::into_error);
            if tries == READ_TRIES || !result.as_ref().map_or_else(Error::is_retryable, Reply::may_pass) {
                return result;
            }
            tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(tries - 1)).await;
            tries += 1;
        }
    }

    pub(super) async fn post(&self, url: &Url, body: &Json) -> Result<Reply, Unanswered> {
        self.send(Method::POST, url, body.to_string().into_bytes()).await
    }

    async fn send(&self, method: Method, url: &Url, body: Vec<u8>) -> Result<Reply, Unanswered> {
        let once = || async {
            let mut request = Request::new(method.clone(), url.clone());
            *request.headers_mut() = self.headers.clone();
            if !body.is_empty() {
                request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                *request.body_mut() = Some(body.clone().into());
            }
            self.auth.authorize(&self.http, &mut request).await.map_err(Unanswered::NotSent)?;
            exchange(&self.http, request).await
        };
        let reply = once().await?;
        if reply.is_unauthenticated() && self.auth.forget_token().await { once().await } else { Ok(reply) }
    }
}
