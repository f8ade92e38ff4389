mod metadata;
mod partition;
mod properties;
mod schema;
mod snapshot;
mod transform;

pub(super) use metadata::json_text;
pub(super) use metadata::{MAIN, Metadata, STATISTICS};
pub(super) use partition::{Partition, PartitionField, Spec};
pub(super) use properties::*;
pub(super) use schema::{Field, Schema, Type};
pub(super) use snapshot::{
    CHANGES_ROWS, FINGERPRINT, JOB_ID, ORIGINS, REPAIRED, REPARTITIONED, ROLLED_BACK, Snapshot, TARGET_SIZE,
    encrypted,
};
pub(super) use transform::Transform;

pub(super) use crate::value::{Primitive, Value};
