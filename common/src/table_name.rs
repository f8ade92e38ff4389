//! Reads and writes the names of tables, as commands and the API take them.

use sinter_proto::TableName;

use crate::{Error, Result};

/// Quotes a word for a POSIX shell.
pub fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "_-./:=@+,%".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Returns the `TABLE` argument that names the table.
pub fn argument(table: &TableName) -> String {
    if !table.location.is_empty() {
        return table.location.clone();
    }
    let part = |part: &String| if part.contains(['.', '/']) { format!("`{part}`") } else { part.clone() };
    let parts = [&table.catalog].into_iter().chain(&table.namespace).chain([&table.name]);
    parts.map(part).collect::<Vec<_>>().join(".")
}

/// Returns the shell command that runs a stage on the table. `flags` is empty or starts with a space.
pub fn command(stage: &str, table: &TableName, flags: &str) -> String {
    let mut command = format!("sinter {stage} {}{flags}", quoted(&argument(table)));
    for (flag, value) in [("branch", &table.branch), ("output", &table.output)] {
        command.extend(value.as_ref().map(|value| format!(" --{flag} {}", quoted(value))));
    }
    command.extend(table.conditional_puts.then_some(" --conditional-puts"));
    if let Some(hudi) = &table.hudi {
        command.extend(hudi.no_other_writers.then_some(" --no-other-writers"));
        command.extend(hudi.storage_lock.then_some(" --storage-lock"));
        let zone = hudi.timeline_timezone.as_deref();
        command.extend(zone.map(|zone| format!(" --timeline-timezone {}", quoted(zone))));
    }
    command
}

/// Parses a `TABLE` argument that came from another machine, so it does not look at the local disk.
pub fn parse(table: &str) -> Result<TableName> {
    let is_absolute = table.starts_with('/') || table.starts_with("file:");
    match name_parts(table).filter(|_| !is_absolute) {
        Some(parts) => Ok(in_catalog(parts)),
        None if is_absolute || table.contains("://") => {
            refuse_password(table).map(|()| TableName { location: table.to_owned(), ..TableName::default() })
        }
        None => Err(Error::usage(format!("`{table}` is a relative path; give it in full"))),
    }
}

/// Refuses a catalog or a namespace.
pub fn require_table(name: TableName, spelled: &str) -> Result<TableName> {
    if name.location.is_empty() && name.name.is_empty() {
        let pattern = quoted(&format!("{}.*", if spelled.is_empty() { "CATALOG" } else { spelled }));
        return Err(Error::not_found(format!(
            "`{spelled}` is neither a folder nor catalog.namespace.table; check the path, or write {pattern} for all tables of a \
             catalog or a namespace"
        )));
    }
    Ok(name)
}

pub fn in_catalog(mut namespace: Vec<String>) -> TableName {
    let name = if namespace.len() > 2 { namespace.pop() } else { None };
    let catalog = namespace.drain(..1).collect();
    TableName { catalog, namespace, name: name.unwrap_or_default(), ..TableName::default() }
}

pub fn no_table(table: &str) -> Error {
    Error::not_found(format!(
        "`{table}` is neither a folder nor catalog.namespace.table of a known catalog; check the path, or name the catalog in \
         sinter.toml, in .pyiceberg.yaml or with --catalog-uri"
    ))
}

pub fn no_match(pattern: &str) -> Error {
    Error::not_found(format!("the pattern `{pattern}` matches no table; check its spelling"))
}

/// Returns the one of the known names that differs from `name` by a typing error or two, if one does.
pub fn similar(name: &str, known: impl IntoIterator<Item = String>) -> Option<String> {
    let distance = |known: &String| strsim::damerau_levenshtein(&name.to_lowercase(), &known.to_lowercase());
    known.into_iter().min_by_key(distance).filter(|known| known != name && distance(known) <= 2)
}

/// Splits a name at the dots outside backticks, or returns `None` for a path.
pub fn name_parts(table: &str) -> Option<Vec<String>> {
    let is_path = table.starts_with('.') || (table.contains('/') && !table.contains('`'));
    let mut is_quoted = false;
    let at_dot = |c: char| {
        is_quoted ^= c == '`';
        c == '.' && !is_quoted
    };
    (!is_path).then(|| table.split(at_dot).map(|part| part.trim_matches('`').to_owned()).collect())
}

pub fn refuse_password(table: &str) -> Result<()> {
    let authority = table.split_once("://").and_then(|(_, rest)| rest.split_once('@'));
    if authority.is_some_and(|(user, _)| user.split('/').next().is_some_and(|user| user.contains(':'))) {
        return Err(Error::usage(
            "a URL must not hold a password, because it is logged; give keys as storage settings",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_split_at_dots_outside_backticks_and_paths_do_not() {
        assert_eq!(name_parts("lake.a.b.`t.1`").unwrap(), ["lake", "a", "b", "t.1"]);
        for path in ["./lake.db.t", "s3://b/lake.db.t", "warehouse/db.db/t"] {
            assert_eq!(name_parts(path), None, "{path}");
        }
    }
}
