//! A coordinator's dashboard and its JSON API. `docs/api.md` is the manual.

mod api;
mod backend;
mod call;
mod forwarding;
mod job_request;
mod openapi;
mod operations;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use forwarding::Forwarder;
use sinter_common::Result;
use sinter_common::reloaded::Reloaded;
use sinter_common::rpc::{CallLimits, LONG_DEADLINE, Listener, Protocol, SHORT_DEADLINE};

pub(super) use backend::{ApiBackend, GrpcSecurity};
pub use openapi::openapi;

/// Nothing inline runs, nothing comes from elsewhere, and no other site may frame the page.
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";
const PREFIX: &str = "/api/v1";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The dashboard's files hold no data, so they need no token.
const ASSETS: [(&str, &str, &str); 16] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/assets/api.js", SCRIPT, include_str!("assets/api.js")),
    ("/assets/app.js", SCRIPT, include_str!("assets/app.js")),
    ("/assets/charts.js", SCRIPT, include_str!("assets/charts.js")),
    ("/assets/diagnosis.js", SCRIPT, include_str!("assets/diagnosis.js")),
    ("/assets/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/assets/format.js", SCRIPT, include_str!("assets/format.js")),
    ("/assets/jobs.js", SCRIPT, include_str!("assets/jobs.js")),
    ("/assets/parts.js", SCRIPT, include_str!("assets/parts.js")),
    ("/assets/results.js", SCRIPT, include_str!("assets/results.js")),
    ("/assets/savings.js", SCRIPT, include_str!("assets/savings.js")),
    ("/assets/stages.js", SCRIPT, include_str!("assets/stages.js")),
    ("/assets/tables.js", SCRIPT, include_str!("assets/tables.js")),
    ("/assets/workers.js", SCRIPT, include_str!("assets/workers.js")),
];

pub(super) fn routes(backend: ApiBackend, listener: &Listener, peer_ca: Option<PathBuf>) -> Result<Router> {
    let backend = Arc::new(backend);
    let has_https = backend.security.has_https;
    let peer_ca = peer_ca.filter(|_| has_https);
    let client = Reloaded::new(Vec::from_iter(peer_ca.clone()), move || {
        forwarding::client(has_https, peer_ca.as_deref())
    })?;
    let forwarder = Forwarder { backend: backend.clone(), client: Arc::new(client) };
    // Half of the connections stay free for probes. A caller who is refused takes no permit.
    let limits =
        CallLimits::new(Protocol::Http, listener.max_connections / 2, LONG_DEADLINE + SHORT_DEADLINE);
    let api = limits
        .apply(operations::routes().layer(from_fn_with_state(forwarder, forwarding::forward_to_leader)))
        .layer(from_fn_with_state(backend.clone(), forwarding::check_origin));
    let mut assets = Router::new();
    for (path, content_type, content) in ASSETS {
        assets = assets.route(path, get(([(CONTENT_TYPE, content_type)], content)));
    }
    let routes = CallLimits::without_body().apply(assets).nest(PREFIX, api.with_state(backend));
    Ok(routes.layer(map_response(add_security_headers)))
}

async fn add_security_headers(response: Response) -> impl IntoResponse {
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (REFERRER_POLICY, "no-referrer"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response)
}
