//! One error type, sorted by what the caller should do next.

use std::fmt::Display;

/// The result of anything in Sinter that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ErrorKind {
    /// The command line or the configuration is wrong. The user corrects it.
    Usage,
    /// A file or table does not exist.
    NotFound,
    /// A data or delete file cannot be read as it is. Someone must repair or remove it.
    Unreadable,
    /// The table, its settings or the credentials are unfit. Trying again changes nothing.
    Invalid,
    /// A store or catalog failed in a way that may pass. Try again, a bounded number of times.
    Unavailable,
    /// What was stored differs from what was read. The attempt's files must not be committed.
    Proof,
}

/// A failure, with a message that names the cause. It holds no row values and no secrets.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: crate::secrets::scrub(message.to_string()) }
    }

    /// See [`ErrorKind::Usage`].
    pub fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// See [`ErrorKind::NotFound`].
    pub fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    /// See [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// See [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// See [`ErrorKind::Proof`].
    pub fn proof(message: impl Display) -> Self {
        Self::new(ErrorKind::Proof, message)
    }

    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same work could succeed when done again.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Proof)
    }

    /// Says what was being done when the error happened.
    #[must_use]
    pub fn context(self, doing: impl Display) -> Self {
        Self::new(self.kind, format!("{doing}: {}", self.message))
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn remedy(self, remedy: impl Display) -> Self {
        Self::new(self.kind, format!("{}; {remedy}", self.message))
    }
}

/// A foreign error and its causes on one line, without repeats.
pub fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
