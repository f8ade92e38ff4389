//! Writes a clustering or a compaction: announces its plan, completes it, or removes it.

mod avro;
pub(crate) mod clock;
mod commits;
mod complete_instant;
pub(crate) mod lock;
mod outcome;
mod plans;
pub(crate) mod prepare;
pub(crate) mod recover;
pub(crate) mod reserve;
pub(crate) mod rollback;
mod service_commit;
mod timezone;

pub(crate) use recover::Scope;
