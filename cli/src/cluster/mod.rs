//! The commands that run a cluster or talk to one.

pub mod coordinator;
pub mod operate;
pub mod worker;

use std::time::Duration;

use sinter_common::{Error, Result, describe};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

fn name_or_host(name: Option<&str>) -> String {
    name.map_or_else(|| gethostname::gethostname().to_string_lossy().into_owned(), str::to_owned)
}

/// Runs `sinter probe`. The request uses no proxy, and trusts any certificate, because it is for a process on
/// the same host and sends no secret.
pub async fn probe(url: &str) -> Result<()> {
    let builder = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false);
    let client = builder.danger_accept_invalid_certs(true).timeout(PROBE_TIMEOUT).build();
    let answer = async { client?.get(url).send().await }.await.map_err(|cause| match cause.is_builder() {
        true => Error::usage(format!("`{url}` is not a URL; write it like http://127.0.0.1:7451/readyz")),
        false => Error::unavailable(describe(&cause)),
    })?;
    match answer.status() {
        reqwest::StatusCode::OK => Ok(()),
        status => {
            Err(Error::unavailable(format!("{status}: {}", answer.text().await.unwrap_or_default().trim())))
        }
    }
}
