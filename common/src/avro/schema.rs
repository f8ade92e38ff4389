//! A writer's schema, with Iceberg's field ids.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value as Json;

use crate::{Error, Result};

/// A manifest's schema has about a hundred types. Names let a short schema stand for far more, and
/// reading one record would then take hours or overflow the stack.
const MOST_TYPES: usize = 20_000;
const DEEPEST: usize = 64;

/// The ids to use, by field name, for the fields that have none in a schema.
pub type FieldIds = &'static [(&'static str, i32)];

#[derive(Clone, Debug, PartialEq)]
pub enum Schema {
    Null,
    Boolean,
    /// An int, a long or an enum: all are zigzag varints.
    Integer,
    Float,
    Double,
    /// Bytes or a string, with the logical type.
    Bytes(Logical),
    Fixed(usize, Logical),
    Record(Arc<[RecordField]>),
    Array(Arc<Schema>),
    Map(Arc<Schema>),
    Union(Arc<[Schema]>),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Logical {
    None,
    Decimal,
    Uuid,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordField {
    pub id: Option<i32>,
    pub schema: Schema,
}

impl Schema {
    /// The manifests of a table mostly have one schema, so each thread remembers the last one that it parsed.
    pub(super) fn parse(json: &[u8], ids: FieldIds) -> Result<Self> {
        thread_local!(static LAST: RefCell<Option<(Vec<u8>, FieldIds, Schema)>> = const { RefCell::new(None) });
        LAST.with_borrow_mut(|last| match last {
            Some((text, own_ids, schema)) if text == json && *own_ids == ids => Ok(schema.clone()),
            _ => Ok(last.insert((json.to_vec(), ids, Self::parse_anew(json, ids)?)).2.clone()),
        })
    }

    fn parse_anew(json: &[u8], ids: FieldIds) -> Result<Self> {
        let schema =
            serde_json::from_slice(json).ok().and_then(|json| Self::of(&json, ids, &mut HashMap::new()));
        let schema = schema.filter(Self::is_within_limits);
        schema.ok_or_else(|| Error::invalid("its Avro schema is malformed"))
    }

    /// Returns the schema with `bytes` in place of each plain `fixed` outside arrays and maps, if it has any.
    pub(super) fn with_fixed_as_bytes(&self) -> Option<Self> {
        let change = |own: &Self| own.with_fixed_as_bytes().unwrap_or_else(|| own.clone());
        match self {
            Self::Fixed(_, Logical::None) => Some(Self::Bytes(Logical::None)),
            _ if !self.has_plain_fixed() => None,
            Self::Record(fields) => Some(Self::Record(
                fields.iter().map(|own| RecordField { id: own.id, schema: change(&own.schema) }).collect(),
            )),
            Self::Union(branches) => Some(Self::Union(branches.iter().map(change).collect())),
            _ => None,
        }
    }

    fn has_plain_fixed(&self) -> bool {
        match self {
            Self::Record(fields) => fields.iter().any(|field| field.schema.has_plain_fixed()),
            Self::Union(branches) => branches.iter().any(Self::has_plain_fixed),
            schema => matches!(schema, Self::Fixed(_, Logical::None)),
        }
    }

    fn is_within_limits(&self) -> bool {
        let mut types_left = MOST_TYPES;
        self.takes_bytes(&mut types_left, 0).is_some()
    }

    /// Returns whether a value takes any bytes. Returns `None` if the schema is beyond the limits, or has an
    /// array of items that take no bytes, because a tiny file could claim any number of those.
    fn takes_bytes(&self, types_left: &mut usize, depth: usize) -> Option<bool> {
        *types_left = types_left.checked_sub(1).filter(|_| depth < DEEPEST)?;
        let mut inner = |schema: &Self| schema.takes_bytes(types_left, depth + 1);
        match self {
            Self::Null | Self::Fixed(0, _) => Some(false),
            Self::Record(fields) => {
                fields.iter().try_fold(false, |any, field| Some(inner(&field.schema)? || any))
            }
            Self::Array(item) => inner(item).filter(|takes_bytes| *takes_bytes),
            Self::Map(item) => inner(item).map(|_| true),
            Self::Union(branches) => branches.iter().try_fold(true, |_, branch| inner(branch).map(|_| true)),
            _ => Some(true),
        }
    }

    /// A name is known only once its definition is complete, so no schema is recursive.
    fn of<'a>(json: &'a Json, ids: FieldIds, named: &mut HashMap<&'a str, Self>) -> Option<Self> {
        let kind = match json {
            Json::Array(branches) => {
                let branches = branches.iter().map(|branch| Self::of(branch, ids, named));
                return branches.collect::<Option<_>>().map(Self::Union);
            }
            Json::Object(_) if !json["type"].is_string() => return Self::of(&json["type"], ids, named),
            _ => json.as_str().or(json["type"].as_str())?,
        };
        let logical = match json["logicalType"].as_str() {
            Some("decimal") => Logical::Decimal,
            Some("uuid") => Logical::Uuid,
            _ => Logical::None,
        };
        let schema = match kind {
            "null" => Self::Null,
            "boolean" => Self::Boolean,
            "int" | "long" | "enum" => Self::Integer,
            "float" => Self::Float,
            "double" => Self::Double,
            "bytes" | "string" => Self::Bytes(logical),
            "fixed" => Self::Fixed(json["size"].as_u64()?.try_into().ok()?, logical),
            "array" => Self::Array(Self::of(&json["items"], ids, named)?.into()),
            "map" => Self::Map(Self::of(&json["values"], ids, named)?.into()),
            "record" => {
                let field = |field: &'a Json| {
                    let id = field["field-id"].as_i64().and_then(|id| id.try_into().ok());
                    let id = id.or_else(|| Some(ids.iter().find(|(name, _)| field["name"] == *name)?.1));
                    Some(RecordField { id, schema: Self::of(&field["type"], ids, named)? })
                };
                Self::Record(json["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?)
            }
            name => named.get(name.rsplit('.').next()?)?.clone(),
        };
        if let Some(name) = json["name"].as_str().and_then(|name| name.rsplit('.').next()) {
            named.insert(name, Some(schema.clone()).filter(Self::is_within_limits)?);
        }
        Some(schema)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parses(schema: &Json) -> bool {
        Schema::parse(schema.to_string().as_bytes(), &[]).is_ok()
    }

    /// Each of its records holds the one before it `copies` times.
    fn chain(length: usize, copies: usize) -> Json {
        let record = |place: usize| {
            let inner = if place == 0 { "null".to_owned() } else { format!("r{}", place - 1) };
            json!({"type": "record", "name": format!("r{place}"), "fields": vec![json!({"type": inner}); copies]})
        };
        (0..length).map(record).collect()
    }

    #[test]
    fn a_short_schema_cannot_ask_for_unbounded_work() {
        assert!(parses(&chain(5, 2)) && parses(&json!({"type": "array", "items": ["null"]})));
        for schema in [chain(40, 2), chain(1000, 1), json!({"type": "array", "items": "null"})] {
            assert!(!parses(&schema));
        }
    }
}
