//! The gRPC port: its services, and the limits on each class of calls.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener as _;
use sinter_common::rpc::Protocol::Grpc;
use sinter_common::rpc::{
    CallLimits, LONG_DEADLINE, Listener, MAX_REPORT_BYTES, SHORT_DEADLINE, STORAGE_DEADLINE,
};
use sinter_common::{Error, Result};
use sinter_proto::control_server::ControlServer;
use sinter_proto::work_server::WorkServer;
use tonic::Request;
use tonic::service::{InterceptorLayer, Routes};
use tonic::transport::Server;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::HealthService;

use super::node::access::Role;
use super::node::service::GrpcService;

/// Pings free the connections of machines that have vanished.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const MAX_CALLS_PER_CONNECTION: u32 = 4096;
const MAX_WORKER_CALLS: usize = 65_536;
const MAX_REFLECTION_BYTES: usize = 4096;

/// Returns only if the server fails.
pub(super) async fn serve(listener: Listener, service: GrpcService) -> Result<()> {
    let node = service.node.clone();
    let health = HealthServer::new(HealthService::from_health_reporter(node.health.clone()));
    let health = Router::new().route_service("/grpc.health.v1.Health/{method}", health);
    let work = WorkServer::new(service.clone()).max_decoding_message_size(MAX_REPORT_BYTES);
    let leases = Router::new().route_service("/sinter.v1.Work/Lease", work.clone());
    let reports = Router::new().route_service("/sinter.v1.Work/{method}", work);
    let control = Router::new().route_service("/sinter.v1.Control/{method}", ControlServer::new(service));

    // Idle slots poll for leases without a pause, so heartbeats and reports have a class of their own.
    let lease_limits = CallLimits::new(Grpc, MAX_WORKER_CALLS, SHORT_DEADLINE);
    let report_limits = CallLimits {
        max_message_bytes: MAX_REPORT_BYTES,
        budget_bytes: 2 * MAX_REPORT_BYTES,
        ..CallLimits::new(Grpc, MAX_WORKER_CALLS, STORAGE_DEADLINE)
    };
    // Callers who need no token until their message is read can keep only some connections busy.
    let control_calls = (listener.max_connections / 2).min(2048);
    let control_limits = CallLimits::new(Grpc, control_calls, LONG_DEADLINE + SHORT_DEADLINE);
    let health_limits = CallLimits::new(Grpc, control_calls / 2, SHORT_DEADLINE);
    // This runs before the limits, so that a stranger takes no permit of the workers'.
    let workers_only = InterceptorLayer::new(move |request: Request<()>| {
        node.config.access().check(&request, Role::Worker).map(|()| request)
    });

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(sinter_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let v1 = reflection().build_v1().map_err(Error::internal)?;
    let v1alpha = reflection().build_v1alpha().map_err(Error::internal)?;
    let routes = Routes::new(v1.max_decoding_message_size(MAX_REFLECTION_BYTES))
        .add_service(v1alpha.max_decoding_message_size(MAX_REFLECTION_BYTES))
        .into_axum_router()
        .merge(lease_limits.apply(leases).merge(report_limits.apply(reports)).route_layer(workers_only))
        .merge(control_limits.apply(control))
        .merge(health_limits.apply(health));
    let connections = futures::stream::unfold(listener, |mut listener| async move {
        Some((Ok::<_, Infallible>(listener.accept().await.0), listener))
    });
    let mut server = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION);
    let stopped = server.add_routes(routes.into()).serve_with_incoming(connections).await;
    Err(Error::unavailable(format!("the gRPC server stopped: {stopped:?}")))
}
