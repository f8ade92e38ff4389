//! The types that describe a job. The glossary in `docs/architecture.md` defines their names.

mod columns;
pub mod origins;
mod packed_group;
mod row_map;
mod row_mapping;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use sinter_proto::{
    AccessRequest, Completion, Heartbeat, HeartbeatReply, LeaseReply, LeaseRequest, Output, StorageAccess,
    Task, Worker,
};
use uuid::Uuid;

use crate::{Error, Result};
pub use columns::{ColumnReader, ValueSink};
pub use packed_group::PackedGroup;
pub use row_mapping::RowMapping;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct JobId(pub Uuid);

/// Identifies a group within its job. A group that is planned again gets a new id.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct GroupId(pub u32);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct AttemptId(pub Uuid);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

fn parse_id(text: &str) -> Result<Uuid> {
    let message = || format!("`{}` is not a UUID; write 32 hexadecimal digits", text.escape_debug());
    text.trim().parse().map_err(|cause: uuid::Error| Error::usage(message()).with_source(cause))
}

impl std::str::FromStr for JobId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_id(text).map(Self)
    }
}

impl std::str::FromStr for AttemptId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_id(text).map(Self)
    }
}

/// Identifies a partition exactly. Only the table's format can interpret the bytes.
#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct PartitionKey(pub Vec<u8>);

/// The snapshot that a group was planned from.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Base {
    pub snapshot: i64,
    /// The snapshot's sequence number, which the group's outputs take too.
    pub sequence: i64,
}

/// Input files of one partition, with their deletes. A group commits whole or not at all.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub partition: PartitionKey,
    /// The partition as people write it, such as `day=2025-01-01`.
    pub label: String,
    /// The folder of this partition's files, without a trailing slash.
    pub folder: String,
    /// This snapshot decides the deletes, the conflict window and the outputs' sequence number.
    pub base: Base,
    pub task: Task,
}

/// Verified files that replace the inputs of one or more groups of the same partition and base.
#[derive(Clone, Debug)]
pub struct Rewrite {
    /// There is at least one group, and there are several if their last, small outputs were merged.
    pub groups: Vec<(GroupId, Arc<PackedGroup>)>,
    /// There are no outputs if every row was deleted.
    pub outputs: Vec<Output>,
    /// The mapping of each group, followed by the mapping of any merge.
    pub row_mappings: Vec<RowMapping>,
}

/// The calls of the `Work` service in `lease.proto`, in the same process or across a network. Each is
/// idempotent, and the caller repeats it after an error of the kind `Unavailable`.
#[async_trait]
pub trait Dispatcher: Send + Sync {
    async fn lease(&self, request: LeaseRequest) -> Result<LeaseReply>;
    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply>;
    /// Ends an attempt. From then on, only the coordinator may delete the attempt's files.
    async fn complete(&self, completion: Completion) -> Result<()>;
    async fn leave(&self, worker: Worker) -> Result<()>;
    async fn access(&self, request: AccessRequest) -> Result<StorageAccess>;
}
