//! Sends each call to an etcd member that answers. The client library would keep sending some to a dead one.

use std::time::Duration;

use etcd_client::{Client, ConnectOptions};
use parking_lot::Mutex;
use sinter_common::reloaded::Reloaded;
use sinter_common::rpc::{TlsFiles, url_of};
use sinter_common::{Error, Result, describe};

const DEFAULT_PORT: u16 = 2379;
/// etcd's messages for the failures that a retry cannot cure.
const REFUSALS: [&str; 4] =
    ["authentication failed", "authentication is not enabled", "permission denied", "user name is empty"];

/// How to reach etcd. It has no `Debug`, because it holds a secret.
#[derive(Clone)]
pub struct EtcdSettings {
    pub endpoints: Vec<String>,
    pub prefix: String,
    /// A user's name and password.
    pub user: Option<(String, String)>,
    /// These files are used only for `https` endpoints.
    pub tls: TlsFiles,
    /// A leader that is silent this long is replaced.
    pub ttl: Duration,
}

pub(super) struct Members {
    endpoints: Vec<(String, Reloaded<ConnectOptions>)>,
    /// How many members have been given up on, and the connection to the next.
    cursor: Mutex<(usize, Option<Client>)>,
}

impl Members {
    pub(super) fn new(settings: &EtcdSettings) -> Result<Self> {
        let endpoint = |address: &String| {
            let url =
                url_of(address, &settings.tls, DEFAULT_PORT).map_err(|error| error.context("--etcd"))?;
            let mut options = ConnectOptions::new().with_require_leader(true);
            if let Some((name, password)) = &settings.user {
                options = options.with_user(name, password);
            }
            let (tls, is_encrypted) = (settings.tls.clone(), url.starts_with("https"));
            let with_tls = move || {
                Ok(if is_encrypted { options.clone().with_tls(tls.for_client()?) } else { options.clone() })
            };
            Ok((url, Reloaded::new(settings.tls.paths(), with_tls)?))
        };
        let endpoints = settings.endpoints.iter().map(endpoint).collect::<Result<_>>()?;
        Ok(Self { endpoints, cursor: Mutex::default() })
    }

    /// Tries the members in turn until one answers within the timeout. A failed call may still take effect.
    pub(super) async fn call<T, F>(&self, timeout: Duration, send: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let mut causes = Vec::new();
        // There is one more try than there are members, because the first may have had a stale token.
        for _ in 0..=self.endpoints.len() {
            let (failovers, known) = self.cursor.lock().clone();
            let (url, options) = &self.endpoints[failovers % self.endpoints.len()];
            let call = async {
                let client = match known {
                    Some(client) => client,
                    None => Client::connect([url], Some(options.get())).await?,
                };
                self.move_cursor(failovers, (failovers, Some(client.clone())));
                send(client).await
            };
            let cause = match tokio::time::timeout(timeout, call).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(etcd_client::Error::GRpcStatus(status))) => Error::from(status).to_string(),
                Ok(Err(cause)) => describe(&cause),
                Err(_) => "no answer in time".to_owned(),
            };
            if REFUSALS.iter().any(|refusal| cause.contains(refusal)) {
                return Err(Error::invalid(format!("etcd at {url} refused: {cause}")).remedy(
                    "check --etcd-user and --etcd-password, and that the user may read and write under --etcd-prefix",
                ));
            }
            // The kind stays `Unavailable`, so that the coordinator leads again as soon as there is room.
            if cause.contains("database space exceeded") {
                let message = format!("etcd at {url} takes no writes, because its database is full");
                return Err(Error::unavailable(message).remedy(
                    "run `etcdctl compact`, `etcdctl defrag` and `etcdctl alarm disarm`, and start etcd with \
                     --auto-compaction-retention",
                ));
            }
            causes.push(format!("{url}: {cause}"));
            self.move_cursor(failovers, (failovers + 1, None));
        }
        causes.truncate(self.endpoints.len());
        Err(Error::unavailable(format!("etcd does not answer ({})", causes.join("; "))))
    }

    /// Does nothing if the cursor has left `from`, so that calls which fail together skip only one member.
    fn move_cursor(&self, from: usize, to: (usize, Option<Client>)) {
        let mut cursor = self.cursor.lock();
        if cursor.0 == from {
            *cursor = to;
        }
    }
}
