//! Finds the tables that a pattern matches, and those that a misspelled name may have meant.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sinter_common::table_name::{argument, name_parts, no_match, similar};
use sinter_common::{Error, ErrorKind, Result};
use sinter_coordinator::TableResolver;
use sinter_formats::with_default_declarations;
use sinter_proto::TableName;

use crate::client::Backend;
use crate::{Client, absolute};

/// A suggestion is not worth a longer wait for a large catalog.
const SUGGESTION_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the pattern with an absolute path, or `None` if the text names a single table.
pub fn pattern(text: &str) -> Result<Option<String>> {
    if !text.contains('*') || Path::new(text).exists() {
        return Ok(None);
    }
    let is_name = name_parts(text).is_some_and(|parts| parts.len() > 1);
    if is_name { Ok(text.to_owned()) } else { absolute(text) }.map(Some)
}

impl Client {
    async fn list(&self, pattern: &str) -> Result<Vec<TableName>> {
        match &self.0 {
            Backend::Cluster(cluster) => cluster.find_tables(pattern).await,
            Backend::Local(tables, _) => {
                tables.resolver.check_pattern(pattern)?;
                sinter_coordinator::find_tables(pattern, &(tables.clone() as Arc<dyn TableResolver>)).await
            }
        }
    }

    /// Lists the tables that a pattern matches, each with the branch and the declarations of `options`.
    pub async fn find_tables(&self, pattern: &str, options: &TableName) -> Result<Vec<TableName>> {
        if options.output.is_some() {
            return Err(Error::usage("--output is for one table; name one, or leave it out"));
        }
        let names = self.list(pattern).await?;
        if names.is_empty() {
            return Err(self.with_suggestion(no_match(pattern), pattern).await);
        }
        let with_options =
            |name| TableName { branch: options.branch.clone(), ..with_default_declarations(name, options) };
        Ok(names.into_iter().map(with_options).collect())
    }

    /// If the error is that a table or a pattern was not found, adds the name that was probably meant.
    pub async fn with_suggestion(&self, error: Error, name: &str) -> Error {
        let is_about_name = error.kind() == ErrorKind::NotFound && error.to_string().contains("no table");
        let known = async {
            let Some(parts) = name_parts(name) else { return siblings(Path::new(name)) };
            let tables = self.list(&format!("{}.*", parts[0])).await.unwrap_or_default().into_iter();
            let spelled = |own: TableName| {
                argument(&if name.ends_with(".*") { TableName { name: "*".to_owned(), ..own } } else { own })
            };
            tables.map(spelled).collect()
        };
        if !is_about_name {
            return error;
        }
        let known = tokio::time::timeout(SUGGESTION_TIMEOUT, known).await.unwrap_or_default();
        let (text, close) = (error.to_string(), similar(name, known));
        let cause = text.split("; ").next().unwrap_or_default();
        close.map_or(error, |close| Error::not_found(format!("{cause}; did you mean `{close}`?")))
    }
}

fn siblings(path: &Path) -> Vec<String> {
    let entries = path.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|own| own.is_dir())
        .map(|own| own.display().to_string())
        .collect()
}
