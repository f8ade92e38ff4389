//! Iceberg's table metadata as types.

mod metadata;
mod partition;
mod schema;
mod transform;

pub(super) use metadata::{MAIN, Metadata, STATISTICS, Snapshot};
pub(super) use partition::{Partition, PartitionField, Spec};
pub(super) use schema::{Field, Schema, Type};
pub(super) use transform::Transform;

pub(super) use crate::value::{Primitive, Value};
