//! The one error type. Its kind says what the caller should do next.

use std::fmt::{self, Display};
use std::sync::Arc;

use sinter_proto::Fault;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ErrorKind {
    /// The command line or the configuration is wrong. The user corrects it.
    Usage,
    /// A file or table does not exist. The user checks its name.
    NotFound,
    /// A data or delete file is damaged. Someone must repair or restore it.
    Unreadable,
    /// The table, its settings or the credentials are wrong. Trying again changes nothing.
    Invalid,
    /// The table is sound, but uses a feature that Sinter does not handle. Another engine must do the work.
    Unsupported,
    /// A store or catalog failed in a way that may pass. Try again, a bounded number of times.
    Unavailable,
    /// What was stored differs from what was read. The attempt's files must not be committed.
    Proof,
    /// Someone stopped the work. Nothing needs to be repaired.
    Cancelled,
    /// A commit may or may not have landed. Keep its files, and run the job again.
    InDoubt,
    /// Sinter has a bug. The user reports it.
    Internal,
}

impl ErrorKind {
    pub const NAMES: [(Self, &str); 10] = [
        (Self::Usage, "usage"),
        (Self::NotFound, "not-found"),
        (Self::Unreadable, "unreadable"),
        (Self::Invalid, "invalid"),
        (Self::Unsupported, "unsupported"),
        (Self::Unavailable, "unavailable"),
        (Self::Proof, "proof"),
        (Self::Cancelled, "cancelled"),
        (Self::InDoubt, "in-doubt"),
        (Self::Internal, "internal"),
    ];

    /// Returns the name that JSON documents and stored faults use.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }
}

impl From<&Error> for Fault {
    fn from(error: &Error) -> Self {
        Self {
            message: error.to_string(),
            is_usage: error.kind == ErrorKind::Usage,
            kind: error.kind.name().to_owned(),
        }
    }
}

impl From<&Fault> for Error {
    fn from(fault: &Fault) -> Self {
        let named = ErrorKind::NAMES.into_iter().find(|(_, name)| *name == fault.kind).map(|(kind, _)| kind);
        let kind = if fault.is_usage { ErrorKind::Usage } else { named.unwrap_or(ErrorKind::Invalid) };
        Self::new(kind, &fault.message)
    }
}

/// A failure, with a message that names the cause. The message holds no row values and no secrets.
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Another library's error may quote a secret, so Sinter never prints it as it is.
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: crate::secrets::scrub(message.to_string()), source: None }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn proof(message: impl Display) -> Self {
        Self::new(ErrorKind::Proof, message)
    }

    pub fn cancelled(message: impl Display) -> Self {
        Self::new(ErrorKind::Cancelled, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {message}; report it with the log"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same work could succeed when done again.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Proof)
    }

    /// Keeps the error that caused this one, for [`std::error::Error::source`].
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// Says what was being done when the error happened.
    #[must_use]
    pub fn context(self, doing: impl Display) -> Self {
        Self { source: self.source, ..Self::new(self.kind, format!("{doing}: {}", self.message)) }
    }

    /// Adds what the user can do about the error.
    #[must_use]
    pub fn remedy(self, remedy: impl Display) -> Self {
        Self { source: self.source, ..Self::new(self.kind, format!("{}; {remedy}", self.message)) }
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.message == other.message
    }
}

impl Eq for Error {}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

/// Puts another library's error and its causes on one line, without repeats.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    // The message of one of Sinter's own errors already says all that may be shown of its source.
    let causes =
        std::iter::successors(Some(error), |cause| if cause.is::<Error>() { None } else { cause.source() });
    for cause in causes.map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn the_source_is_kept_but_never_printed() {
        let error = Error::invalid("cannot read").with_source(std::io::Error::other("secret"));
        let error = error.context("a.parquet").remedy("check the disk");
        assert_eq!(error.source().unwrap().to_string(), "secret");
        assert!(!format!("{error} {error:?} {}", describe(&error)).contains("secret"));
    }
}
