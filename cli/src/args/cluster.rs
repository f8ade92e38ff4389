//! The flags of coordinators, of workers, and of the commands that talk to them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand};
use sinter::{Cluster, read_secret};
use sinter_common::reloaded::Reloaded;
use sinter_common::rpc::{Client, ClientSettings, TlsFiles};
use sinter_common::units::parse_duration;
use sinter_common::values::{count, memory};
use sinter_common::{Error, Result};

use super::SpillArgs;
use super::values::{host, small_count, socket, timeout};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7450";

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClientArgs {
    /// The coordinators' addresses, separated by commas
    #[arg(long, global = true, env = "SINTER_COORDINATOR", value_name = "URL,URL", value_delimiter = ',')]
    coordinator: Vec<String>,
    /// The token to send; prefer the variable or a file
    #[arg(long, global = true, env = "SINTER_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, global = true, env = "SINTER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authority that signed the coordinators' certificates [default: the system's]
    #[arg(long, global = true, env = "SINTER_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, global = true, env = "SINTER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, global = true, env = "SINTER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

/// Drops the empty items that a trailing comma or an empty variable gives.
pub fn listed(items: &[String]) -> Vec<String> {
    items.iter().filter(|item| !item.trim().is_empty()).cloned().collect()
}

impl ClientArgs {
    pub fn is_given(&self) -> bool {
        !listed(&self.coordinator).is_empty()
    }

    pub fn client(&self) -> Result<Client> {
        // `--token` goes before a token file, which goes before the variable.
        let is_flag = self.token.is_some() && self.token != std::env::var("SINTER_TOKEN").ok();
        let token = match (self.token_file.clone().filter(|_| !is_flag), self.token.clone()) {
            (Some(file), _) => Some(Reloaded::new(vec![file.clone()], move || read_token(&file))?),
            (None, Some(token)) => Some(Reloaded::new(Vec::new(), move || Ok(token.clone()))?),
            (None, None) => None,
        };
        let default_addresses = vec![DEFAULT_ADDRESS.to_owned()];
        Client::new(&ClientSettings {
            addresses: if self.is_given() { listed(&self.coordinator) } else { default_addresses },
            token: token.map(Arc::new),
            tls: TlsFiles {
                ca: self.tls_ca.clone(),
                identity: self.tls_cert.clone().zip(self.tls_key.clone()),
            },
        })
    }
}

#[derive(Args)]
pub struct ClusterArgs {
    #[command(flatten)]
    pub client: ClientArgs,
    /// How long to wait for a leader to answer [default: 5m while following a job, else 20s]
    #[arg(long, global = true, env = "SINTER_WAIT_FOR_LEADER", value_name = "TIME", value_parser = parse_duration)]
    wait_for_leader: Option<Duration>,
}

impl ClusterArgs {
    pub fn connect(&self) -> Result<Cluster> {
        Ok(Cluster::new(self.client.client()?, self.wait_for_leader))
    }
}

#[derive(Subcommand)]
pub enum JobsCommand {
    /// List the jobs that the cluster remembers, newest first
    List,
    /// Show one job with its running attempts
    Show {
        /// Its id, or a unique start of it
        id: String,
    },
    /// Stop a job, and wait until its files are removed
    Cancel {
        /// Its id, or a unique start of it
        id: String,
    },
}

#[derive(Subcommand)]
pub enum TablesCommand {
    /// List the tables that policies watch, each with its state
    List,
    /// Show why each partition of a table is or is not being compacted
    Show {
        /// A table's folder or URL, catalog.namespace.table, or a pattern
        table: String,
    },
}

#[derive(Args)]
pub struct PauseArgs {
    /// A table's folder or URL, catalog.namespace.table, or a pattern [default: all tables]
    pub table: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Subcommand)]
pub enum WorkersCommand {
    /// List the leader's workers
    List,
    /// Have workers finish their tasks and exit, and wait until they have gone
    Drain {
        /// Ids or names
        #[arg(required = true, value_name = "WORKER")]
        workers: Vec<String>,
        /// Hand the tasks back instead of finishing them
        #[arg(long, env = "SINTER_NOW", value_parser = BoolishValueParser::new())]
        now: bool,
    },
}

#[derive(Args)]
pub struct WorkerArgs {
    /// Its name in logs and lists [default: the host name]
    #[arg(long, env = "SINTER_NAME")]
    pub name: Option<String>,
    /// Threads that decode and encode [default: one for each core]
    #[arg(long, env = "SINTER_THREADS", value_name = "N", value_parser = small_count)]
    pub threads: Option<u16>,
    /// Tasks at once [default: as the memory allows, up to the threads or 2]
    #[arg(long, env = "SINTER_SLOTS", value_name = "N", value_parser = small_count)]
    pub slots: Option<u16>,
    /// The most memory to use, for all slots together [default: 3/4 of the cgroup's or the machine's]
    #[arg(long, env = "SINTER_MEMORY_LIMIT", value_name = "SIZE", value_parser = memory)]
    pub memory_limit: Option<u64>,
    #[command(flatten)]
    pub spill: SpillArgs,
    /// How long it may go on after SIGTERM before it hands its tasks back
    #[arg(long, env = "SINTER_GRACE", value_name = "TIME", default_value = "25s", value_parser = parse_duration)]
    pub grace: Duration,
    /// An address for /metrics, /healthz and /readyz
    #[arg(long, env = "SINTER_HTTP", value_name = "ADDRESS", value_parser = socket)]
    pub http: Option<SocketAddr>,
    #[command(flatten)]
    pub cluster: ClientArgs,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    /// The most memory to use, without that of local workers [default: 3/4 of the cgroup's or the machine's]
    #[arg(long, env = "SINTER_MEMORY_LIMIT", value_name = "SIZE", value_parser = memory)]
    pub memory_limit: Option<u64>,
    #[command(flatten)]
    pub spill: SpillArgs,
    /// The address for gRPC
    #[arg(long, env = "SINTER_LISTEN", value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, value_parser = socket)]
    pub listen: SocketAddr,
    /// The address for the dashboard, the JSON API, metrics and probes
    #[arg(long, env = "SINTER_HTTP", value_name = "ADDRESS", default_value = "127.0.0.1:7451", value_parser = socket)]
    pub http: SocketAddr,
    /// How other coordinators reach that [default: the address, or for 0.0.0.0 the host name]
    #[arg(long, env = "SINTER_ADVERTISE_HTTP", value_name = "HOST[:PORT]", value_parser = host)]
    pub advertise_http: Option<String>,
    /// Its name in logs and lists [default: the host name]
    #[arg(long, env = "SINTER_NAME")]
    pub name: Option<String>,
    /// A folder or URL for plans and reports, the same for all coordinators [default without --etcd: ./sinter-work]
    #[arg(long, env = "SINTER_WORK_DIR", value_name = "URL")]
    pub work_dir: Option<String>,
    /// Run this many workers of one slot each in the same process
    #[arg(long, env = "SINTER_LOCAL_WORKERS", value_name = "N", default_value = "0")]
    pub local_workers: u8,
    /// Give this many tables metrics of their own, the worst first. Anyone who reaches --http can read their names
    #[arg(long, env = "SINTER_TABLE_METRICS", value_name = "N", default_value = "0")]
    pub table_metrics: u16,
    #[command(flatten)]
    pub etcd: EtcdArgs,
    #[command(flatten)]
    pub bounds: SchedulerArgs,
    #[command(flatten)]
    pub access: AccessArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Failover")]
pub struct EtcdArgs {
    /// etcd's endpoints, separated by commas [default: none, and the coordinator runs alone]
    #[arg(long, env = "SINTER_ETCD", value_name = "URL,URL", value_delimiter = ',')]
    pub etcd: Vec<String>,
    /// The start of this cluster's keys
    #[arg(long, env = "SINTER_ETCD_PREFIX", value_name = "PREFIX", default_value = "/sinter")]
    pub etcd_prefix: String,
    /// A user who may read and write under the prefix
    #[arg(long, env = "SINTER_ETCD_USER", value_name = "NAME", requires = "etcd_password")]
    pub etcd_user: Option<String>,
    /// The user's password; prefer the variable
    #[arg(
        long,
        env = "SINTER_ETCD_PASSWORD",
        hide_env_values = true,
        value_name = "PASSWORD",
        requires = "etcd_user"
    )]
    pub etcd_password: Option<String>,
    /// The authority that signed etcd's certificates [default: the system's]
    #[arg(long, env = "SINTER_ETCD_CA", value_name = "FILE")]
    pub etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, env = "SINTER_ETCD_CERT", value_name = "FILE", requires = "etcd_key")]
    pub etcd_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "SINTER_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,
    /// A leader that is silent this long is replaced
    #[arg(long, env = "SINTER_ELECTION_TTL", value_name = "TIME", default_value = "5s", value_parser = timeout)]
    pub election_ttl: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Jobs")]
pub struct SchedulerArgs {
    /// A task whose worker is silent this long goes to another
    #[arg(long, env = "SINTER_LEASE_TTL", value_name = "TIME", default_value = "10s", value_parser = timeout)]
    pub lease_ttl: Duration,
    /// Tries at a group before the job gives it up
    #[arg(long, env = "SINTER_ATTEMPTS", value_name = "N", default_value = "5", value_parser = small_count)]
    pub attempts: u16,
    /// An attempt that makes no progress for this long is stopped
    #[arg(long, env = "SINTER_STALL_AFTER", value_name = "TIME", default_value = "10m", value_parser = timeout)]
    pub stall_after: Duration,
    /// An attempt this old that is 4 times slower than the others gets a rival
    #[arg(long, env = "SINTER_SLOW_AFTER", value_name = "TIME", default_value = "30s", value_parser = timeout)]
    pub slow_after: Duration,
    /// Jobs that run at once
    #[arg(long, env = "SINTER_MAX_JOBS", value_name = "N", default_value = "64", value_parser = small_count)]
    pub max_jobs: u16,
    /// How many finished jobs are remembered
    #[arg(long, env = "SINTER_KEEP_JOBS", value_name = "N", default_value = "1000", value_parser = count)]
    pub keep_jobs: u64,
    /// For how long finished jobs are remembered
    #[arg(long, env = "SINTER_KEEP_FOR", value_name = "TIME", default_value = "7d", value_parser = timeout)]
    pub keep_for: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Security")]
pub struct AccessArgs {
    /// The token that workers send; prefer the variable
    #[arg(long, env = "SINTER_WORKER_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub worker_token: Option<String>,
    /// The token that lets its holder submit, cancel, pause and drain
    #[arg(long, env = "SINTER_OPERATOR_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub operator_token: Option<String>,
    /// The token that lets its holder list and show
    #[arg(long, env = "SINTER_VIEWER_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub viewer_token: Option<String>,
    /// The certificate to serve gRPC with
    #[arg(long, env = "SINTER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "SINTER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Serve the dashboard, the JSON API, metrics and probes with that certificate too
    #[arg(long, env = "SINTER_HTTPS", value_parser = BoolishValueParser::new())]
    pub https: bool,
    /// With --https, the authority that signed the other coordinators' certificates [default: the system's]
    #[arg(long, env = "SINTER_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Require client certificates from this authority
    #[arg(long, env = "SINTER_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,
    /// Listen beyond loopback with neither tokens nor client certificates
    #[arg(long, env = "SINTER_ALLOW_UNAUTHENTICATED", value_parser = BoolishValueParser::new())]
    pub allow_unauthenticated: bool,
    /// Serve the dashboard and the JSON API without TLS although gRPC has it, as behind a proxy
    #[arg(long, env = "SINTER_ALLOW_PLAIN_API", value_parser = BoolishValueParser::new())]
    pub allow_plain_api: bool,
}

/// A file is empty for a moment while it is overwritten, and the token in use must then stay.
fn read_token(file: &Path) -> Result<String> {
    let empty = || Error::usage(format!("{} is empty; put the token in it", file.display()));
    Some(read_secret(file)?).filter(|token| !token.is_empty()).ok_or_else(empty)
}
