//! A TCP listener that bounds the number of its connections, and closes idle ones.
//!
//! A connection is idle while no call on it is being handled. That includes one that is stuck in a TLS
//! handshake or in the headers of a request.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::serve::IncomingStream;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{Instant, Interval, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::socket::Socket;
use crate::reloaded::Reloaded;
use crate::{Error, Result};

const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// This is longer than the 60 s for which load balancers usually keep an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Protocol {
    Grpc,
    Http,
}

/// The other end of a connection. Each request carries one among its extensions.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    pub has_tls: bool,
    /// The client's certificate in DER form, once the handshake has verified one.
    pub certificate: Arc<OnceLock<Vec<u8>>>,
    activity: Arc<Mutex<Activity>>,
    pub(super) close: CancellationToken,
}

struct Activity {
    calls: usize,
    last_used: Instant,
    idle_timeout: Duration,
}

/// Keeps a connection from counting as idle until this is dropped.
pub(super) struct ActiveCall(Arc<Mutex<Activity>>);

impl Peer {
    pub(super) fn start_call(&self) -> ActiveCall {
        self.activity.lock().calls += 1;
        ActiveCall(self.activity.clone())
    }
}

impl Drop for ActiveCall {
    fn drop(&mut self) {
        let mut activity = self.0.lock();
        *activity =
            Activity { calls: activity.calls - 1, last_used: Instant::now(), idle_timeout: IDLE_TIMEOUT };
    }
}

pub struct Listener {
    pub address: SocketAddr,
    pub max_connections: usize,
    socket: TcpListener,
    permits: Arc<Semaphore>,
    peers: Vec<Peer>,
    sweeps: Interval,
    tls: Option<Reloaded<TlsAcceptor>>,
}

impl Listener {
    /// Also raises the process's soft limit on open files. The ports take only a share of that limit,
    /// so that jobs can always open their files.
    pub async fn bind(address: SocketAddr, protocol: Protocol) -> Result<Self> {
        let open_files = rlimit::increase_nofile_limit(1 << 20).unwrap_or(1024);
        let (flag, max_connections) = match protocol {
            Protocol::Grpc => ("--listen", (open_files / 2).min(32_768) as usize),
            Protocol::Http => ("--http", (open_files / 8).min(4096) as usize),
        };
        let failed = |cause: io::Error| {
            Error::invalid(format!("cannot listen on {address}: {cause}; give another address with {flag}"))
        };
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Self {
            address: socket.local_addr().map_err(failed)?,
            max_connections,
            socket,
            permits: Arc::new(Semaphore::new(max_connections)),
            peers: Vec::new(),
            sweeps: tokio::time::interval(SWEEP_INTERVAL),
            tls: None,
        })
    }

    /// Serves TLS if there is an acceptor.
    pub fn with_tls(self, tls: Option<Reloaded<TlsAcceptor>>) -> Self {
        Self { tls, ..self }
    }

    fn close_idle(&mut self) {
        self.peers.retain(|peer| {
            let activity = peer.activity.lock();
            if activity.calls == 0 && activity.last_used.elapsed() >= activity.idle_timeout {
                peer.close.cancel();
            }
            !peer.close.is_cancelled()
        });
    }

    /// Closes the connection that has been idle for longest, or a busy one if none is idle. Refusing
    /// the new connection instead would let one leaking client shut out probes and workers.
    fn evict(&self) {
        let open = self.peers.iter().filter(|peer| !peer.close.is_cancelled());
        let least_used = open.min_by_key(|peer| {
            let activity = peer.activity.lock();
            (activity.calls > 0, activity.last_used)
        });
        if let Some(peer) = least_used {
            peer.close.cancel();
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Socket;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Socket, SocketAddr) {
        loop {
            let (stream, address) = tokio::select! {
                // axum waits and tries again after an error, such as having no file descriptor left.
                accepted = axum::serve::Listener::accept(&mut self.socket) => accepted,
                _ = self.sweeps.tick() => {
                    self.close_idle();
                    continue;
                }
            };
            if self.permits.available_permits() == 0 {
                self.evict();
            }
            let Ok(Ok(permit)) = timeout(SWEEP_INTERVAL, self.permits.clone().acquire_owned()).await else {
                continue;
            };
            let _ = stream.set_nodelay(true);
            let activity = Activity { calls: 0, last_used: Instant::now(), idle_timeout: FIRST_CALL_TIMEOUT };
            let peer = Peer {
                address,
                has_tls: self.tls.is_some(),
                certificate: Arc::default(),
                activity: Arc::new(Mutex::new(activity)),
                close: CancellationToken::new(),
            };
            self.peers.push(peer.clone());
            return (Socket::new(stream, self.tls.as_ref().map(Reloaded::get), peer, permit), address);
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl tonic::transport::server::Connected for Socket {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl axum::extract::connect_info::Connected<IncomingStream<'_, Listener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().peer.clone()
    }
}
