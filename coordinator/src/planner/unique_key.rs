//! Finds the columns of a unique key among a task's fields.

use sinter_common::values::did_you_mean;
use sinter_common::{Error, Group, Result};
use sinter_proto::{Field, KeyFields};

/// Each of `names` is a column's path from the top level down.
pub(super) fn fields(group: &Group, names: &[Vec<String>]) -> Result<KeyFields> {
    let mut fields = Vec::new();
    for path in names {
        match (Field::pruned(&group.task.fields, path), path.join(".")) {
            (Some(field), _) => fields.push(field),
            (None, name) if is_partition(&group.label, &name) => {}
            (None, name) => {
                return Err(Error::usage(format!(
                    "the unique key is unusable: {}",
                    no_column(&name, &group.task.fields)
                )));
            }
        }
    }
    Ok(KeyFields { fields })
}

/// Says that a column is not among these fields, and suggests one that is.
pub(super) fn no_column(name: &str, fields: &[Field]) -> String {
    let others = fields
        .iter()
        .map(|field| &field.name[..])
        .filter(|own| !name.starts_with(own) || own.len() + 1 == name.len());
    let remedy = did_you_mean(name, others, "check its spelling, and that it is not in a list or a map");
    format!("the table has no column `{name}`; {remedy}")
}

/// Some formats do not store partition columns, and they are the same in all rows of a group.
pub(super) fn is_partition(label: &str, name: &str) -> bool {
    label.split('/').any(|part| part.split_once('=').is_some_and(|(key, _)| key == name))
}
