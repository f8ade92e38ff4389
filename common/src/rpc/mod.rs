//! The network between Sinter's processes: the gRPC client, TLS files, and the limits on servers.

mod client;
mod limits;
mod listener;
mod socket;
mod tls;

use std::time::Duration;

pub use client::{Client, ClientSettings, Connection};
pub use limits::{CallLimits, MAX_REPORT_BYTES, overloaded};
pub use listener::{Listener, Peer, Protocol};
pub use tls::{TlsFiles, read_certificates, url_of};
use tonic::{Code, Status};

use crate::{Error, ErrorKind, describe};

/// The metadata key under which a client states its [`sinter_proto::PROTOCOL_VERSION`].
pub const PROTOCOL_KEY: &str = "sinter-protocol";
/// The deadline of a call that waits for at most 30 s, such as a heartbeat or a long poll.
pub const SHORT_DEADLINE: Duration = Duration::from_secs(60);
/// The deadline of a call that may have to wait out an outage of a store or a catalog.
pub const STORAGE_DEADLINE: Duration = Duration::from_secs(10 * 60);
/// The deadline of a call that may read a whole catalog or wait for a commit.
pub const LONG_DEADLINE: Duration = Duration::from_secs(2 * 60 * 60);

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Usage => Code::InvalidArgument,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::Unreadable
            | ErrorKind::Invalid
            | ErrorKind::Unsupported
            | ErrorKind::Proof
            | ErrorKind::Cancelled
            | ErrorKind::InDoubt
            | ErrorKind::Internal => Code::FailedPrecondition,
        };
        Self::new(code, error.to_string())
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let message =
            std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), describe);
        match status.code() {
            Code::InvalidArgument | Code::OutOfRange => Self::usage(message),
            Code::NotFound => Self::not_found(message),
            Code::FailedPrecondition | Code::Unauthenticated | Code::PermissionDenied => {
                Self::invalid(message)
            }
            Code::Unimplemented => Self::invalid(
                "the server does not know this call; check that the address is a Sinter coordinator's gRPC port, by default 7450, and upgrade the coordinator if it is",
            ),
            _ => Self::unavailable(message),
        }
    }
}
