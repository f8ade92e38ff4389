//! A connection to whichever coordinator leads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use parking_lot::Mutex;
use prost::Message;
use sinter_proto::control_client::ControlClient;
use sinter_proto::work_client::WorkClient;
use sinter_proto::{
    AccessRequest, Completion, Failure, Heartbeat, HeartbeatReply, LeaseReply, LeaseRequest,
    PROTOCOL_VERSION, StorageAccess, Worker, completion,
};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, GrpcMethod, Request, Response, Status};

use super::{
    LONG_DEADLINE, MAX_REPORT_BYTES, PROTOCOL_KEY, SHORT_DEADLINE, STORAGE_DEADLINE, TlsFiles, url_of,
};
use crate::reloaded::Reloaded;
use crate::units::{format_duration, format_size};
use crate::{Dispatcher, Error, ErrorKind, Result, describe};

const DEFAULT_PORT: u16 = 7450;
/// Pings find a dead or frozen coordinator long before a call's deadline does.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// How to reach a cluster. It has no `Debug`, because it holds a secret.
#[derive(Clone, Default)]
pub struct ClientSettings {
    pub addresses: Vec<String>,
    pub token: Option<Arc<Reloaded<String>>>,
    pub tls: TlsFiles,
}

/// Finds the leader by trying each address in turn, and then stays with it.
pub struct Client {
    endpoints: Vec<Reloaded<Endpoint>>,
    headers: CallHeaders,
    current: Mutex<CurrentEndpoint>,
}

#[derive(Default)]
struct CurrentEndpoint {
    /// How many addresses have been given up on, so that calls which fail together move on once.
    turn: usize,
    channel: Option<Channel>,
}

/// Adds a deadline, the protocol's version and the token to each call.
#[derive(Clone)]
pub struct CallHeaders {
    token: Option<Arc<Reloaded<String>>>,
}

fn authorization(token: &Reloaded<String>) -> Result<AsciiMetadataValue> {
    let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", token.get().trim()))
        .map_err(|_| Error::usage("the token holds a character that no token has; check it"))?;
    value.set_sensitive(true);
    Ok(value)
}

impl Interceptor for CallHeaders {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.set_timeout(match request.extensions().get().map(GrpcMethod::method) {
            Some("Lease" | "Renew" | "GetJob") => SHORT_DEADLINE,
            // The coordinator gives up first, with an error that is not retried.
            Some("Inspect" | "DryRun" | "FindTables" | "CheckAccess" | "ListFiles" | "Pause" | "Resume") => {
                LONG_DEADLINE + SHORT_DEADLINE
            }
            _ => STORAGE_DEADLINE,
        });
        request.metadata_mut().insert(PROTOCOL_KEY, PROTOCOL_VERSION.into());
        if let Some(token) = &self.token {
            request.metadata_mut().insert("authorization", authorization(token)?);
        }
        Ok(request)
    }
}

/// A connection to one coordinator. Its replies are trusted, so they may have any size.
pub struct Connection(InterceptedService<Channel, CallHeaders>);

impl Connection {
    pub fn control(self) -> ControlClient<InterceptedService<Channel, CallHeaders>> {
        ControlClient::new(self.0).max_decoding_message_size(usize::MAX)
    }

    fn work(self) -> WorkClient<InterceptedService<Channel, CallHeaders>> {
        WorkClient::new(self.0).max_decoding_message_size(usize::MAX)
    }
}

fn endpoint(address: &str, tls: &TlsFiles) -> Result<Endpoint> {
    let url = url_of(address, tls, DEFAULT_PORT)?;
    let unusable =
        |cause| Error::usage(format!("cannot use {url}: {}; check it and the TLS files", describe(&cause)));
    let endpoint = Endpoint::from_shared(url.clone())
        .map_err(unusable)?
        .connect_timeout(CONNECTION_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(CONNECTION_TIMEOUT);
    if url.starts_with("https") {
        endpoint.tls_config(tls.for_client()?).map_err(unusable)
    } else {
        Ok(endpoint)
    }
}

impl Client {
    /// Does not connect until the first call.
    pub fn new(settings: &ClientSettings) -> Result<Self> {
        let endpoints = settings.addresses.iter().cloned().map(|address| {
            let tls = settings.tls.clone();
            Reloaded::new(tls.paths(), move || endpoint(&address, &tls))
        });
        settings.token.as_deref().map(authorization).transpose()?;
        let headers = CallHeaders { token: settings.token.clone() };
        match endpoints.collect::<Result<Vec<_>>>()? {
            endpoints if endpoints.is_empty() => {
                Err(Error::usage("no coordinator is named; pass --coordinator"))
            }
            endpoints => Ok(Self { endpoints, headers, current: Mutex::default() }),
        }
    }

    /// Makes a call, at each address at most once. The error is `Unavailable` if no leader answered,
    /// or if the leader shed the call.
    pub async fn call<T, F>(&self, send: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut causes = Vec::new();
        for _ in 0..self.endpoints.len() {
            let (turn, endpoint, channel) = {
                let mut current = self.current.lock();
                let endpoint = self.endpoints[current.turn % self.endpoints.len()].get();
                let channel = current.channel.get_or_insert_with(|| endpoint.connect_lazy()).clone();
                (current.turn, endpoint, channel)
            };
            let error = match send(Connection(InterceptedService::new(channel, self.headers.clone()))).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) if status.code() == Code::ResourceExhausted => return Err(status.into()),
                Err(status) => Error::from(status),
            };
            if error.kind() != ErrorKind::Unavailable {
                return Err(error);
            }
            causes.push(format!("{}: {error}", endpoint.uri().to_string().trim_end_matches('/')));
            // Even one address gets a new connection, which a load balancer may send elsewhere.
            let mut current = self.current.lock();
            if current.turn == turn {
                *current = CurrentEndpoint { turn: turn + 1, channel: None };
            }
        }
        let message = format!("no leader answered ({})", causes.join("; "));
        Err(match causes.iter().all(|cause| is_about_certificates(cause)) {
            true => Error::invalid(message).remedy("check --tls-ca, --tls-cert and the host names"),
            false => Error::unavailable(message).remedy(
                "check that a coordinator is running there, whether it needs https:// or --tls-cert, and that it reaches etcd",
            ),
        })
    }

    /// Like [`Client::call`], but tries again for `patience` while the error is `Unavailable`.
    pub async fn call_within<T, F>(&self, patience: Duration, send: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let mut first_failure = None;
        let is_unavailable = |error: &Error| error.kind() == ErrorKind::Unavailable;
        let result = (|| self.call(&send))
            .retry(ConstantBuilder::new().with_delay(RETRY_INTERVAL).without_max_times())
            .when(|error| {
                is_unavailable(error) && first_failure.get_or_insert_with(Instant::now).elapsed() < patience
            })
            .notify(|error, _| tracing::debug!("{error}"))
            .await;
        match result {
            Err(error) if is_unavailable(&error) => {
                Err(error.context(format!("after {}", format_duration(patience))))
            }
            result => result,
        }
    }
}

/// Replaces a report that the coordinator would refuse by a failure, so that the job shows the cause.
fn fail_if_too_large(mut completion: Completion) -> Completion {
    let size = completion.encoded_len();
    if size > MAX_REPORT_BYTES {
        let message = format!(
            "the attempt's report has {}, and a coordinator takes at most {}; lower --max-group-size",
            format_size(size as u64),
            format_size(MAX_REPORT_BYTES as u64)
        );
        completion.result = Some(completion::Result::Failure(Failure { message, ..Failure::default() }));
    }
    completion
}

/// Waiting does not cure a certificate error. The TLS library's errors reach us only as text.
fn is_about_certificates(cause: &str) -> bool {
    ["invalid peer certificate", "received fatal alert"].iter().any(|text| cause.contains(text))
}

#[async_trait]
impl Dispatcher for Client {
    async fn lease(&self, request: LeaseRequest) -> Result<LeaseReply> {
        self.call(|to| async { to.work().lease(request.clone()).await }).await
    }

    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
        self.call(|to| async { to.work().renew(heartbeat.clone()).await }).await
    }

    async fn complete(&self, completion: Completion) -> Result<()> {
        let completion = fail_if_too_large(completion);
        self.call(|to| async { to.work().complete(completion.clone()).await }).await.map(drop)
    }

    async fn leave(&self, worker: Worker) -> Result<()> {
        self.call(|to| async { to.work().leave(worker.clone()).await }).await.map(drop)
    }

    async fn access(&self, request: AccessRequest) -> Result<StorageAccess> {
        self.call(|to| async { to.work().access(request.clone()).await }).await
    }
}

#[cfg(test)]
mod tests {
    use sinter_proto::{Output, Report};

    use super::*;

    #[test]
    fn a_report_over_the_limit_becomes_a_failure_that_is_not_retried() {
        let sent = |bytes| {
            let outputs = vec![Output { path: "x".repeat(bytes), ..Output::default() }];
            let result = Some(completion::Result::Report(Report { outputs, ..Report::default() }));
            fail_if_too_large(Completion { result, ..Completion::default() }).result
        };
        assert!(matches!(sent(MAX_REPORT_BYTES - 100), Some(completion::Result::Report(_))));
        let Some(completion::Result::Failure(failure)) = sent(MAX_REPORT_BYTES) else {
            panic!("it was sent")
        };
        assert!(!failure.retryable && failure.message.contains("--max-group-size"));
    }
}
