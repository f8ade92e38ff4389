//! The part of Avro that Iceberg's manifests use, and the container that Hudi's instants and Avro data files are written in.
//!
//! Iceberg matches Avro fields by id, and general Avro crates match them by name and build a tree
//! of values for each record. Reading straight from the bytes is right for renamed and escaped
//! fields, and lets column metrics be carried from one manifest to the next without being parsed.

mod container;
mod decode;
mod encode;
mod schema;

use crate::Error;
pub use container::{Container, ContainerWriter};
pub use decode::Decoder;
pub use encode::Encoder;
pub use schema::{FieldIds, Logical, RecordField, Schema};

#[cold]
pub fn malformed() -> Error {
    Error::invalid("its Avro content is malformed")
}
