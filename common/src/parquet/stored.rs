//! A file's schema as a tree of structs, lists and maps, with field ids.

use crate::{Error, Result};
use parquet::basic::{ConvertedType, LogicalType, Repetition};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type};
use sinter_proto::NameMapping;

/// A column at any depth, however its writer spelled lists and maps.
pub struct Stored {
    /// Its field id.
    pub id: Option<i32>,
    /// What a list or a map holds is named `element`, `key` or `value`.
    pub name: String,
    /// Whether it is never null.
    pub required: bool,
    /// Whether it is a list whose repeated field is the element itself.
    pub is_two_level: bool,
    /// What it holds.
    pub shape: Shape,
}

/// What a column holds.
pub enum Shape {
    /// The column's place among the file's leaves, and its type.
    Leaf(usize, ColumnDescPtr),
    /// Holds the fields.
    Struct(Vec<Stored>),
    /// Holds the element.
    List(Box<Stored>),
    /// Holds the struct of key and value.
    Map(Box<Stored>),
}

/// The top-level columns.
pub fn columns(schema: &SchemaDescriptor) -> Result<Vec<Stored>> {
    children(schema.root_schema(), &mut schema.columns().iter().cloned().enumerate())
}

/// The top-level columns, to be matched by id. A file with no ids at all gets them from `mapping`.
pub fn columns_with_ids(schema: &SchemaDescriptor, mapping: &[NameMapping]) -> Result<Vec<Stored>> {
    let mut columns = columns(schema)?;
    if !schema.root_schema().get_fields().iter().any(|field| has_id(field)) {
        if mapping.is_empty() {
            return Err(Error::invalid(
                "it has no field ids, and the table has no name mapping to supply them",
            ));
        }
        map_names(&mut columns, mapping)?;
    }
    Ok(columns)
}

fn has_id(field: &Type) -> bool {
    field.get_basic_info().has_id()
        || (field.is_group() && field.get_fields().iter().any(|field| has_id(field)))
}

type Leaves<'a> = dyn Iterator<Item = (usize, ColumnDescPtr)> + 'a;

fn children(group: &Type, leaves: &mut Leaves<'_>) -> Result<Vec<Stored>> {
    group.get_fields().iter().map(|field| field_of(field, leaves)).collect()
}

fn is_repeated(field: &Type) -> bool {
    field.get_basic_info().has_repetition() && field.get_basic_info().repetition() == Repetition::REPEATED
}

fn field_of(field: &Type, leaves: &mut Leaves<'_>) -> Result<Stored> {
    let stored = value_of(field, leaves)?;
    if !is_repeated(field) {
        return Ok(stored);
    }
    // A bare repeated field is a required list of required elements.
    let (id, name) = (stored.id, stored.name.clone());
    Ok(Stored { id, name, required: true, is_two_level: false, shape: list_of(stored) })
}

fn list_of(element: Stored) -> Shape {
    Shape::List(Box::new(Stored { name: "element".to_owned(), ..element }))
}

/// One value of the field, whether or not the field repeats.
fn value_of(field: &Type, leaves: &mut Leaves<'_>) -> Result<Stored> {
    let info = field.get_basic_info();
    let malformed = || Error::invalid(format!("its column `{}` is malformed", field.name()));
    let is_list =
        info.logical_type_ref() == Some(&LogicalType::List) || info.converted_type() == ConvertedType::LIST;
    let is_map = info.logical_type_ref() == Some(&LogicalType::Map)
        || (matches!(info.converted_type(), ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE)
            && !is_repeated(field));
    let shape = if field.is_primitive() {
        let (index, column) = leaves.next().ok_or_else(malformed)?;
        Shape::Leaf(index, column)
    } else if is_list || is_map {
        let [inner] = field.get_fields() else { return Err(malformed()) };
        match (is_repeated(inner), is_map) {
            (false, _) => return Err(malformed()),
            (true, true) if inner.is_group() && inner.get_fields().len() == 1 => {
                return Err(Error::invalid(format!(
                    "its column `{}` is a map without values, which Sinter cannot rewrite",
                    field.name()
                )));
            }
            (true, true) => Shape::Map(Box::new(entry_of(inner, leaves).ok_or_else(malformed)??)),
            (true, false) if is_two_level(field, inner) => list_of(value_of(inner, leaves)?),
            (true, false) => list_of(field_of(&inner.get_fields()[0], leaves)?),
        }
    } else {
        Shape::Struct(children(field, leaves)?)
    };
    let required = !(info.has_repetition() && info.repetition() == Repetition::OPTIONAL);
    let is_two_level = matches!(shape, Shape::List(_)) && is_two_level(field, &field.get_fields()[0]);
    let (id, name) = (info.has_id().then(|| info.id()), field.name().to_owned());
    Ok(Stored { id, name, required, is_two_level, shape })
}

fn entry_of(pair: &Type, leaves: &mut Leaves<'_>) -> Option<Result<Stored>> {
    (pair.is_group() && pair.get_fields().len() == 2).then(|| {
        let mut parts = children(pair, leaves)?;
        (parts[0].name, parts[1].name) = ("key".to_owned(), "value".to_owned());
        Ok(Stored {
            id: None,
            name: String::new(),
            required: true,
            is_two_level: false,
            shape: Shape::Struct(parts),
        })
    })
}

/// Whether the repeated field is itself the element, by the format's rules for older writers.
fn is_two_level(list: &Type, repeated: &Type) -> bool {
    repeated.is_primitive()
        || repeated.get_fields().len() != 1
        || is_repeated(&repeated.get_fields()[0])
        || repeated.name() == "array"
        || repeated.name() == format!("{}_tuple", list.name())
}

fn map_names(siblings: &mut [Stored], mappings: &[NameMapping]) -> Result<()> {
    for mapping in mappings {
        let Some(stored) = siblings.iter_mut().find(|stored| mapping.names.contains(&stored.name)) else {
            // Trino reads such a column and Java takes it for null, so no rewrite suits both.
            let is_alike = |stored: &&Stored| {
                mapping.names.iter().any(|name| name.to_lowercase() == stored.name.to_lowercase())
            };
            let is_mapped =
                |stored: &&Stored| mappings.iter().any(|mapping| mapping.names.contains(&stored.name));
            match siblings.iter().filter(is_alike).find(|stored| !is_mapped(stored)) {
                Some(stored) => {
                    return Err(Error::invalid(format!(
                        "its column `{}` is in the table's name mapping only in another letter case, so add this spelling there",
                        stored.name
                    )));
                }
                None => continue,
            }
        };
        stored.id = mapping.id;
        map_names(stored.shape.named_children(), &mapping.children)?;
    }
    Ok(())
}

impl Shape {
    /// What a name mapping has under a field of this shape.
    fn named_children(&mut self) -> &mut [Stored] {
        match self {
            Self::Leaf(..) => &mut [],
            Self::Struct(children) => children,
            Self::List(element) => std::slice::from_mut(element),
            Self::Map(entry) => entry.shape.named_children(),
        }
    }
}
