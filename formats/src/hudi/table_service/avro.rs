//! The parts of the Avro schemas of plans and commits, and the container that holds them.

use apache_avro::Schema;
use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use bytes::Bytes;
use serde_json::{Value as Json, json};
use sinter_common::{Error, Result};

use sinter_common::avro::ContainerWriter;

/// Without the attribute, Java decodes a string to a class that Hudi cannot use.
pub(super) fn string() -> Json {
    json!({"type": "string", "avro.java.string": "String"})
}

pub(super) fn map(values: Json) -> Json {
    json!({"type": "map", "values": values, "avro.java.string": "String"})
}

pub(super) fn array(items: Json) -> Json {
    json!({"type": "array", "items": items})
}

pub(super) fn optional(name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", kind.into()], "default": null})
}

pub(super) fn counter(name: &str) -> Json {
    json!({"name": name, "type": ["int", "null"], "default": 1})
}

pub(super) fn record(name: &str, fields: impl IntoIterator<Item = Json>) -> Json {
    json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
}

/// Writes an uncompressed container with one record. `apache_avro`'s own would drop the schema's attributes.
pub(super) fn avro(mut schema: Json, content: Json) -> Result<Bytes> {
    schema["namespace"] = "org.apache.hudi.avro.model".into();
    let encode = || {
        let parsed = Schema::parse(schema.clone())?;
        let record = Avro::try_from(content)?.resolve(&parsed)?;
        GenericDatumWriter::builder(&parsed).build()?.write_value_to_vec(record)
    };
    let record = encode()
        .map_err(|cause| Error::internal(format!("cannot encode an instant: {cause}")).with_source(cause))?;
    let mut container = ContainerWriter::uncompressed(&schema);
    container.append(|block| {
        block.raw(&record);
        Ok(())
    })?;
    container.finish()
}
