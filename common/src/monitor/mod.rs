//! The HTTP routes that probes and Prometheus read, for coordinators and workers alike.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::rpc::{CallLimits, Listener, Peer};
use crate::{Error, Result};

/// A process that answers probes and has metrics.
pub trait Monitored: Send + Sync {
    /// Fails with the reason why the process cannot do its work just now.
    fn readiness(&self) -> Result<(), &'static str>;

    /// Adds the current values of the process's metrics.
    fn describe(&self, metrics: &mut Metrics);
}

/// One reading of a process's metrics. Names get `sinter_` in front, and counters `_total` behind.
pub struct Metrics(pub Registry);

type Labels<const N: usize> = [(&'static str, &'static str); N];

impl Metrics {
    pub fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(value as i64));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    /// Adds a gauge for each value of one label.
    pub fn gauges(&mut self, name: &str, help: &str, label: &'static str, values: &[(&'static str, u64)]) {
        let family = Family::<Labels<1>, Gauge>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, *key)]).set(*value as i64);
        }
        self.0.register(name, help, family);
    }

    /// Adds a gauge for each set of labels whose values users have chosen.
    pub fn named_gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = ([(&'static str, &'a str); N], u64)>,
    ) {
        let family = Family::<[(&'static str, String); N], Gauge>::default();
        // The encoder writes a label's value as it is.
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        for (labels, value) in values {
            family.get_or_create(&labels.map(|(label, text)| (label, escaped(text)))).set(value as i64);
        }
        self.0.register(name, help, family);
    }

    /// Adds a counter for each value of the label `outcome`.
    pub fn outcomes(&mut self, name: &str, help: &str, values: &[(&'static str, u64)]) {
        self.counters(name, help, values.iter().map(|(key, value)| ([("outcome", *key)], *value)));
    }

    /// Adds a counter for each set of labels.
    pub fn counters<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels<N>, u64)>,
    ) {
        let family = Family::<Labels<N>, Counter>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

/// Serves `/healthz`, `/readyz`, `/metrics` and the routes of `more`. It returns only if that fails.
pub async fn serve(listener: Listener, process: Arc<dyn Monitored>, more: Router) -> Error {
    let probes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(process);
    let routes =
        CallLimits::without_body().apply(probes).merge(more).into_make_service_with_connect_info::<Peer>();
    let cause = axum::serve(listener, routes).await.err();
    Error::unavailable(format!("the HTTP server stopped: {cause:?}"))
}

async fn readiness(State(process): State<Arc<dyn Monitored>>) -> impl IntoResponse {
    match process.readiness() {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn metrics(State(process): State<Arc<dyn Monitored>>) -> Result<impl IntoResponse, StatusCode> {
    let (mut metrics, mut text) = (Metrics(Registry::with_prefix("sinter")), String::new());
    process.describe(&mut metrics);
    prometheus_client::encoding::text::encode(&mut text, &metrics.0)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
