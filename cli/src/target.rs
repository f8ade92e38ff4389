//! What `TABLE` means: a path, or a name in a catalog.

use std::path::Path;
use std::sync::Arc;

use sinter_common::storage::{Storage, StorageSettings};
use sinter_common::{Error, Properties, Result};
use sinter_formats::{Address, Table};

use crate::args::Global;
use crate::config::{self, Config, Section};

pub struct Target {
    address: Address,
    pub storage: Storage,
}

impl Target {
    /// Flags win over `sinter.toml`, that over PyIceberg's settings, and those over the clouds'
    /// own environment variables.
    pub fn resolve(table: &str, global: &Global, config: &Config) -> Result<Self> {
        let storage_flags = pairs(&global.storage_property, "--storage-property", Section::Storage)?;
        let mut catalog_flags = pairs(&global.catalog_property, "--catalog-property", Section::Catalog)?;
        catalog_flags.extend(global.catalog_uri.clone().map(|uri| ("uri".to_owned(), uri)));
        let mut properties = config.storage.clone();
        let address = match name_parts(table) {
            None => {
                let is_declared = sinter_common::flag(&config.storage, config::CONDITIONAL_PUTS)
                    .map_err(Error::usage)?
                    == Some(true);
                Address::Path {
                    location: absolute(table)?,
                    conditional_puts: global.conditional_puts || is_declared,
                }
            }
            Some(parts) => {
                let [catalog, namespace @ .., name] = &parts[..] else { return Err(no_table(table)) };
                let own = config.catalogs.get(catalog).cloned();
                let inherited = config::pyiceberg::catalog(catalog)?;
                if namespace.is_empty() || (own.is_none() && inherited.is_empty() && catalog_flags.is_empty())
                {
                    return Err(no_table(table));
                }
                properties = inherited
                    .into_iter()
                    .chain(properties)
                    .chain(own.unwrap_or_default())
                    .chain(catalog_flags)
                    .collect();
                Address::Catalog {
                    catalog: catalog.clone(),
                    properties: properties.clone(),
                    namespace: namespace.to_vec(),
                    table: name.clone(),
                }
            }
        };
        properties.extend(storage_flags);
        Ok(Self {
            address,
            storage: Storage::new(StorageSettings::resolve(&properties, |name| std::env::var(name).ok())),
        })
    }

    /// A table in a local folder.
    pub fn local(location: String) -> Self {
        Self { address: Address::Path { location, conditional_puts: false }, storage: Storage::default() }
    }

    pub async fn open(&self, branch: Option<&str>) -> Result<Arc<dyn Table>> {
        sinter_formats::open(&self.address, &self.storage, branch).await
    }
}

fn no_table(table: &str) -> Error {
    Error::not_found(format!(
        "`{table}` is neither a folder nor catalog.namespace.table of a known catalog; check the path, or name the catalog in \
         sinter.toml, in .pyiceberg.yaml or with --catalog-uri"
    ))
}

fn pairs(flags: &[String], flag: &str, section: Section) -> Result<Properties> {
    let pair = |text: &String| {
        // The text may be a secret, so it is not shown.
        let (key, value) =
            text.split_once('=').ok_or_else(|| Error::usage(format!("{flag} takes KEY=VALUE")))?;
        section.check_key(key).map_err(|error| error.context(flag))?;
        Ok((key.to_owned(), value.to_owned()))
    };
    flags.iter().map(pair).collect()
}

/// The parts of a dotted name, in which backticks protect dots. `None` for a path.
fn name_parts(table: &str) -> Option<Vec<String>> {
    let is_path =
        table.starts_with('.') || (table.contains('/') && !table.contains('`')) || Path::new(table).exists();
    let mut is_quoted = false;
    let at_dot = |c: char| {
        is_quoted ^= c == '`';
        c == '.' && !is_quoted
    };
    (!is_path).then(|| table.split(at_dot).map(|part| part.trim_matches('`').to_owned()).collect())
}

/// URLs stay as they are.
pub fn absolute(table: &str) -> Result<String> {
    if !Path::new(table).exists() && (table.contains("://") || table.starts_with("file:")) {
        return Ok(table.to_owned());
    }
    let has_parent_step = Path::new(table).components().any(|part| part == std::path::Component::ParentDir);
    let path = if has_parent_step { std::fs::canonicalize(table) } else { std::path::absolute(table) };
    let path = path.map_err(|cause| {
        Error::not_found(format!("there is no table at {table}: {cause}; check the path"))
    })?;
    path.into_os_string()
        .into_string()
        .map_err(|_| Error::usage(format!("the path of {table} is not valid UTF-8")))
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
