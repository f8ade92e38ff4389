//! HTTP to a catalog, which tells a request that was never sent from one that may have been.

use std::time::Duration;

use reqwest::{Request, StatusCode};
use serde_json::Value as Json;
use sinter_common::{Error, Result, describe};

use super::without_secrets;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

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

pub(super) fn client() -> Result<reqwest::Client> {
    reqwest::Client::builder()
        .user_agent(concat!("sinter/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REQUEST_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .map_err(|cause| Error::invalid(format!("cannot set up HTTP: {}", describe(&cause))))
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

/// The members of an object that are strings.
pub(super) fn strings(json: &Json) -> impl Iterator<Item = (String, String)> {
    json.as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
}
