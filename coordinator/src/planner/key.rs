//! Finds the columns of a unique key among a task's fields.

use sinter_common::{Error, Group, Result};
use sinter_proto::{Field, KeyFields, Kind};

/// `names` are paths from the top level down.
pub(super) fn fields(group: &Group, names: &[Vec<String>]) -> Result<KeyFields> {
    // Some formats do not store partition columns, and they are the same in all rows of a group.
    let is_partition = |name: &str| {
        group.label.split('/').any(|part| part.split_once('=').is_some_and(|(key, _)| key == name))
    };
    let mut fields = Vec::new();
    for path in names {
        match (pruned(&group.task.fields, path), path.join(".")) {
            (Some(field), _) => fields.push(field),
            (None, name) if is_partition(&name) => {}
            (None, name) => {
                return Err(Error::usage(format!(
                    "the unique key names `{name}`, which is no column outside lists and maps; check its spelling"
                )));
            }
        }
    }
    Ok(KeyFields { fields })
}

/// A top-level field with only the leaf at `path`.
fn pruned(fields: &[Field], path: &[String]) -> Option<Field> {
    // A name may hold dots itself.
    (1..=path.len()).rev().find_map(|length| {
        let (name, rest) = (path[..length].join("."), &path[length..]);
        let field = fields.iter().find(|field| field.name == name)?;
        let children = match rest {
            [] => field.is_leaf().then(Vec::new)?,
            _ => vec![pruned(&field.children, rest).filter(|_| field.kind() == Kind::Struct)?],
        };
        Some(Field { children, ..field.clone() })
    })
}
