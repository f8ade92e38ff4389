//! Iceberg's table metadata as types.

mod metadata;
mod partition;
mod schema;
mod transform;
mod value;

pub(super) use metadata::{MAIN, Metadata, Snapshot};
pub(super) use partition::{Partition, PartitionField, Spec};
pub(super) use schema::{Field, Primitive, Schema, Type};
pub(super) use transform::Transform;
pub(super) use value::Value;
