//! A coordinator as a process of its own: gRPC, the HTTP routes, and the election.

mod grpc;
mod http;
mod node;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use http::{ApiBackend, GrpcSecurity};
use node::Node;
use node::reload::CurrentConfig;
use node::service::GrpcService;
use sinter_common::rpc::{Listener, Protocol, TlsFiles};
use sinter_common::storage::{Location, Storage};
use sinter_common::{Dispatcher, Error, Result, monitor};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::core::SchedulerConfig;
use crate::store::{Etcd, EtcdSettings, SqliteStore, StateStore};

pub use http::openapi;
pub use node::access::{Role, Token};
pub use node::reload::ReloadableConfig;

/// All that a coordinator is started with. It has no `Debug`, because it holds secrets.
pub struct CoordinatorSettings {
    pub name: String,
    /// The address of the gRPC port.
    pub listen: SocketAddr,
    /// The address of the port for metrics, probes, the dashboard and the JSON API.
    pub http: SocketAddr,
    /// The host, or host and port, by which standbys reach the HTTP port. The default is `http` itself.
    pub advertised_http: Option<String>,
    /// Whether the JSON API is served without TLS although gRPC has it.
    pub allow_plain_api: bool,
    /// Whether the HTTP port serves TLS, with the certificate of the gRPC port.
    pub https: bool,
    /// The authority by which a standby trusts the leader's HTTP port. The default is the system's.
    pub peer_ca: Option<PathBuf>,
    /// For how many tables the metrics have series of their own.
    pub table_metrics: usize,
    /// Without etcd, the coordinator runs alone and keeps its state in the work folder.
    pub etcd: Option<EtcdSettings>,
    /// The work folder, as an absolute path or a URL.
    pub work_dir: String,
    /// The storage in which the work folder lies.
    pub storage: Storage,
    pub scheduler: SchedulerConfig,
    /// The TLS files of the gRPC port.
    pub tls: TlsFiles,
    /// Whether the coordinator may listen beyond loopback with neither tokens nor client certificates.
    pub allow_unauthenticated: bool,
}

fn open_store(settings: &CoordinatorSettings) -> Result<Box<dyn StateStore>> {
    let folder =
        Location::parse(&settings.work_dir).map_err(|error| Error::usage(error).context("--work-dir"))?;
    match (&settings.etcd, folder.local_path()) {
        (Some(etcd), _) => Ok(Box::new(Etcd::new(etcd)?)),
        (None, Some(folder)) => Ok(Box::new(SqliteStore::open(&folder)?)),
        (None, None) => {
            Err(Error::usage("without --etcd, the state is kept in --work-dir; give a local folder"))
        }
    }
}

/// Returns the error for a config without tokens, if these settings need tokens.
fn no_tokens_error(settings: &CoordinatorSettings) -> Option<Error> {
    let is_exposed =
        !settings.listen.ip().is_loopback() && settings.tls.ca.is_none() && !settings.allow_unauthenticated;
    is_exposed.then(|| {
        Error::usage(format!(
            "anyone who reaches {} could start jobs; set SINTER_WORKER_TOKEN and SINTER_OPERATOR_TOKEN, or pass \
             --tls-client-ca or --allow-unauthenticated",
            settings.listen
        ))
    })
}

/// Runs until `until` returns, and then gives up the leadership. `until` is given the dispatcher for
/// workers in this process. `changes` brings each new reading of the config file. Jobs are planned
/// and committed on `job_runtime`, which should be a runtime of its own.
pub async fn run(
    settings: CoordinatorSettings,
    (config, mut changes): (ReloadableConfig, mpsc::Receiver<Result<ReloadableConfig>>),
    job_runtime: Handle,
    until: impl AsyncFnOnce(Arc<dyn Dispatcher>) -> Result<()>,
) -> Result<()> {
    let config = Arc::new(CurrentConfig::new(config, no_tokens_error(&settings))?);
    if !settings.listen.ip().is_loopback() && !settings.tls.is_set() {
        tracing::warn!("without TLS, tokens and tasks cross the network in the clear; see --tls-cert");
    }
    let grpc_tls = settings.tls.for_server(Protocol::Grpc)?;
    // Probes and browsers have no client certificates, so the HTTP port asks for none.
    let http_files =
        TlsFiles { ca: None, identity: settings.tls.identity.clone().filter(|_| settings.https) };
    let http_tls = http_files.for_server(Protocol::Http)?;
    let store = open_store(&settings)?;
    let grpc_listener = Listener::bind(settings.listen, Protocol::Grpc).await?.with_tls(grpc_tls);
    let http_listener = Listener::bind(settings.http, Protocol::Http).await?.with_tls(http_tls);
    let (grpc, http) = (grpc_listener.address, http_listener.address);

    let security = GrpcSecurity {
        is_on_loopback: settings.listen.ip().is_loopback(),
        has_tls: settings.tls.is_set(),
        has_https: settings.https,
        has_client_certificates: settings.tls.ca.is_some(),
        allows_plain_api: settings.allow_plain_api,
    };
    let http_address = match settings.advertised_http {
        Some(host) if host.ends_with(']') || !host.contains(':') => format!("{host}:{}", http.port()),
        given => given.unwrap_or_else(|| http.to_string()),
    };
    let node = Arc::new(Node {
        name: settings.name,
        http_address: if settings.https { format!("https://{http_address}") } else { http_address },
        table_metrics: settings.table_metrics,
        config,
        job_runtime,
        scheduler: settings.scheduler,
        store,
        storage: settings.storage,
        work_dir: settings.work_dir,
        health: Default::default(),
        leading: Default::default(),
        leader_http: Default::default(),
        is_ready: Default::default(),
    });
    node.publish_status(false, None).await;
    let service = GrpcService::new(node.clone());
    let routes =
        http::routes(ApiBackend { service: service.clone(), security }, &http_listener, settings.peer_ca)?;
    tracing::info!(%grpc, %http, "listening");

    let reload = async {
        while let Some(config) = changes.recv().await {
            node.config.replace(config);
        }
        std::future::pending().await
    };
    let ended = tokio::select! {
        stopped = until(node.clone()) => stopped,
        never = reload => never,
        error = node.run_elections() => Err(error),
        error = monitor::serve(http_listener, node.clone(), routes) => Err(error),
        stopped = grpc::serve(grpc_listener, service) => stopped,
    };
    if let Ok(leader) = node.leader() {
        tracing::info!(epoch = leader.epoch(), "no longer leading");
    }
    node.publish_status(false, None).await;
    node.store.resign().await;
    ended
}
