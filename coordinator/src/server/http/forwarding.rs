//! The middleware of the API, which checks where a call comes from, and forwards it to the leader.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use sinter_common::reloaded::Reloaded;
use sinter_common::rpc::{Peer, read_certificates};
use sinter_common::{Error, Result, describe};

use super::call::{ApiError, buffered_body, json_response};
use super::{ApiBackend, PREFIX};

/// This header keeps two standbys that name each other from forwarding a call forever.
const FORWARDED: &str = "sinter-forwarded";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The standby must give up an idle connection before the leader closes it.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Forwarder {
    pub(super) backend: Arc<ApiBackend>,
    pub(super) client: Arc<Reloaded<reqwest::Client>>,
}

/// Without an authority, the client trusts the system's.
pub(super) fn client(has_https: bool, authority: Option<&Path>) -> Result<reqwest::Client> {
    let unusable = |cause| Error::invalid(describe(&cause));
    let builder =
        reqwest::Client::builder().no_proxy().tls_built_in_root_certs(has_https && authority.is_none());
    let mut builder = builder.redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
    if let Some(path) = authority {
        let certificates =
            reqwest::Certificate::from_pem_bundle(read_certificates(path)?.as_bytes()).map_err(unusable)?;
        builder = certificates.into_iter().fold(builder, reqwest::ClientBuilder::add_root_certificate);
    }
    builder.pool_idle_timeout(POOL_IDLE_TIMEOUT).build().map_err(unusable)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(super) async fn check_origin(
    State(backend): State<Arc<ApiBackend>>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let headers = request.headers();
    if let Some(why) = backend.refusal(peer.address.ip(), header(headers, HOST.as_str())) {
        return Err(ApiError(StatusCode::FORBIDDEN, why.to_owned()));
    }
    if request.method() != Method::GET {
        refuse_other_sites(headers)?;
    }
    Ok(next.run(request).await)
}

pub(super) async fn forward_to_leader(
    State(forwarder): State<Forwarder>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let is_forwarded = request.headers().contains_key(FORWARDED);
    let (Some(leader), false) = (forwarder.backend.other_leader(), is_forwarded) else {
        return Ok(next.run(request).await);
    };
    let (client, scheme) = (forwarder.client.get(), if leader.contains("://") { "" } else { "http://" });
    let url = format!(
        "{scheme}{leader}{PREFIX}{}",
        request.uri().path_and_query().map_or("", |rest| rest.as_str())
    );
    // A leader that has frozen never answers.
    let replaced = async {
        while forwarder.backend.other_leader().as_ref() == Some(&leader) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        response = forward(&client, &url, request) => response,
        () = replaced => Err(Error::unavailable("the leader has changed; try again").into()),
    }
}

/// A page of another site can send JSON only after a CORS preflight, which this server never grants.
fn refuse_other_sites(headers: &HeaderMap) -> Result<(), ApiError> {
    if !["", "none", "same-origin"].contains(&header(headers, "sec-fetch-site")) {
        return Err(ApiError(
            StatusCode::FORBIDDEN,
            "a page of another site cannot change anything here".to_owned(),
        ));
    }
    let kind = header(headers, CONTENT_TYPE.as_str()).split(';').next().unwrap_or_default();
    if !kind.trim().eq_ignore_ascii_case("application/json") {
        let message = "send the header `Content-Type: application/json`, even without a body";
        return Err(ApiError(StatusCode::UNSUPPORTED_MEDIA_TYPE, message.to_owned()));
    }
    Ok(())
}

async fn forward(client: &reqwest::Client, url: &str, request: Request) -> Result<Response, ApiError> {
    let (parts, body) = request.into_parts();
    let body = buffered_body(body).await?;
    let passed = [AUTHORIZATION, CONTENT_TYPE, HOST].into_iter();
    let headers = passed.filter_map(|name| Some((name.clone(), parts.headers.get(name)?.clone()))).collect();
    let call = async {
        let response = client
            .request(parts.method, url)
            .headers(headers)
            .header(FORWARDED, "1")
            .body(body)
            .send()
            .await?;
        Ok::<_, reqwest::Error>(json_response(response.status(), response.bytes().await?))
    };
    Ok(call.await.map_err(|cause| {
        Error::unavailable(format!("the leader does not answer: {}", describe(&cause.without_url())))
            .remedy("try again. If it lasts, check the leader's --http and --advertise-http, and with --https this coordinator's --tls-ca")
    })?)
}
