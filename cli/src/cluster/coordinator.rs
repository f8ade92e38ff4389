//! `sinter coordinator`.

use std::sync::Arc;
use std::time::Duration;

use sinter_common::rpc::TlsFiles;
use sinter_common::{Error, Result};
use sinter_coordinator::Policy;
use sinter_coordinator::server::{self, Role, Settings, Token};
use sinter_coordinator::store::EtcdSettings;
use sinter_proto::Retry;

use crate::args::{CoordinatorArgs, Global, listed};
use crate::config::{Allow, Config};
use crate::interrupts::Interrupts;
use crate::target::{Allowed, Resolver, absolute};

const LONE_WORK_DIR: &str = "./sinter-work";

pub async fn run(args: &CoordinatorArgs, global: &Global) -> Result<()> {
    let (settings, mut interrupts) = (settings(args, global)?, Interrupts::listen()?);
    let heavy = tokio::runtime::Builder::new_multi_thread().thread_name("sinter-jobs").enable_all().build();
    // It lives as long as the process, which need not wait for a plan that nobody wants.
    let heavy = Box::leak(Box::new(heavy.map_err(Error::unavailable)?));
    server::run(settings, heavy.handle().clone(), async { _ = interrupts.next().await }).await
}

fn settings(args: &CoordinatorArgs, global: &Global) -> Result<Settings> {
    let (config, access) = (Config::load(global.config.as_deref())?, &args.access);
    let mut tokens = config.tokens()?;
    for (role, secret) in [
        (Role::Worker, &access.worker_token),
        (Role::Operator, &access.operator_token),
        (Role::Viewer, &access.viewer_token),
    ] {
        tokens.extend(secret.as_ref().map(|secret| Token {
            name: role.name().into(),
            role,
            secret: secret.trim().into(),
        }));
    }
    let etcd = etcd(args);
    let work_dir = args.work_dir.as_deref().or(etcd.is_none().then_some(LONE_WORK_DIR)).ok_or_else(|| {
        Error::usage("with --etcd, all coordinators need one place for plans and reports; pass --work-dir s3://BUCKET/sinter")
    })?;
    let allow = config.allow.clone().or_else(|| (!args.listen.ip().is_loopback()).then(Allow::default));
    let resolver = Resolver::new(global, config)?;
    Ok(Settings {
        name: super::name_or_host(args.name.as_deref()),
        listen: args.listen,
        http: args.http,
        etcd,
        work_dir: absolute(work_dir)?,
        storage: resolver.storage(),
        tables: Arc::new(Allowed { resolver, allow }),
        policy: policy(args),
        tokens,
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

fn policy(CoordinatorArgs { policy: args, .. }: &CoordinatorArgs) -> Policy {
    let ms = |time: Duration| time.as_millis() as u64;
    Policy {
        lease_ms: ms(args.lease_ttl),
        stall_ms: ms(args.stall_after),
        slow_ms: ms(args.slow_after),
        attempts: Retry { tries: args.attempts.into(), ..Policy::CLUSTER.attempts },
        max_jobs: args.max_jobs.into(),
        keep_jobs: args.keep_jobs as usize,
        keep_ms: ms(args.keep_for),
        ..Policy::CLUSTER
    }
}
