//! `sinter coordinator`.

use std::time::Duration;

use sinter::serve::{self, ConfigSources, CoordinatorSettings, EtcdSettings, Role, SchedulerConfig, Token};
use sinter::{Error, Result, absolute};
use sinter_common::rpc::TlsFiles;
use sinter_common::storage::Storage;
use sinter_proto::Retry;

use crate::args::{CoordinatorArgs, Global, listed};
use crate::interrupts::Interrupts;

const LONE_WORK_DIR: &str = "./sinter-work";

pub async fn run(args: &CoordinatorArgs, global: &Global) -> Result<()> {
    let access = &args.access;
    let secrets = [
        (Role::Worker, &access.worker_token),
        (Role::Operator, &access.operator_token),
        (Role::Viewer, &access.viewer_token),
    ];
    let token = |(role, secret): (Role, &Option<String>)| {
        Some(Token { name: role.name().into(), role, secret: secret.as_ref()?.trim().into() })
    };
    let sources = ConfigSources {
        file: global.config.clone(),
        overrides: global.overrides(),
        tokens: secrets.into_iter().filter_map(token).collect(),
        is_on_loopback: args.listen.ip().is_loopback(),
    };
    let defaults = args.spill.resources(None);
    let resources = sinter::Resources { memory: args.memory_limit.unwrap_or(defaults.memory), ..defaults };
    crate::process::allocator::watch(&resources);
    let (workers, interrupts) = ((args.local_workers.into(), resources), Interrupts::listen());
    serve::coordinator(sources, |storage| settings(args, storage), workers, async {
        _ = interrupts.next().await
    })
    .await
}

fn settings(args: &CoordinatorArgs, storage: Storage) -> Result<CoordinatorSettings> {
    let (etcd, access) = (etcd(args), &args.access);
    if access.https && access.tls_cert.is_none() {
        return Err(Error::usage("--https needs a certificate; pass --tls-cert and --tls-key"));
    }
    let work_dir = args.work_dir.as_deref().or(etcd.is_none().then_some(LONE_WORK_DIR)).ok_or_else(|| {
        Error::usage("with --etcd, all coordinators need one place for plans and reports; pass --work-dir s3://BUCKET/sinter")
    })?;
    Ok(CoordinatorSettings {
        name: super::name_or_host(args.name.as_deref()),
        listen: args.listen,
        http: args.http,
        advertised_http: args
            .advertise_http
            .clone()
            .or_else(|| args.http.ip().is_unspecified().then(|| super::name_or_host(None))),
        allow_plain_api: access.allow_plain_api,
        https: access.https,
        peer_ca: access.tls_ca.clone(),
        table_metrics: args.table_metrics.into(),
        etcd,
        work_dir: absolute(work_dir)?,
        storage,
        scheduler: scheduler_config(args),
        tls: TlsFiles {
            ca: access.tls_client_ca.clone(),
            identity: access.tls_cert.clone().zip(access.tls_key.clone()),
        },
        allow_unauthenticated: access.allow_unauthenticated,
    })
}

fn etcd(CoordinatorArgs { etcd: args, .. }: &CoordinatorArgs) -> Option<EtcdSettings> {
    let endpoints = listed(&args.etcd);
    (!endpoints.is_empty()).then(|| EtcdSettings {
        endpoints,
        prefix: args.etcd_prefix.clone(),
        user: args.etcd_user.clone().zip(args.etcd_password.clone()),
        tls: TlsFiles {
            ca: args.etcd_ca.clone(),
            identity: args.etcd_cert.clone().zip(args.etcd_key.clone()),
        },
        ttl: args.election_ttl,
    })
}

fn scheduler_config(CoordinatorArgs { bounds: args, .. }: &CoordinatorArgs) -> SchedulerConfig {
    let ms = |time: Duration| time.as_millis() as u64;
    SchedulerConfig {
        lease_ms: ms(args.lease_ttl),
        stall_ms: ms(args.stall_after),
        slow_ms: ms(args.slow_after),
        attempts: Retry { tries: args.attempts.into(), ..SchedulerConfig::CLUSTER.attempts },
        max_jobs: args.max_jobs.into(),
        keep_jobs: args.keep_jobs as usize,
        keep_ms: ms(args.keep_for),
        ..SchedulerConfig::CLUSTER
    }
}
