//! Inspects many tables, and orders them by what they gain for what they cost.

use std::sync::Arc;

use futures::{StreamExt, stream};
use sinter_common::units::MIB;
use sinter_common::{Error, Result, table_name};
use sinter_formats::with_default_declarations;
use sinter_proto::{CompactRequest, Inspection, Inspections, TableName};

use crate::discovery::TableLister;
use crate::settings::Pattern;
use crate::tables::TableResolver;

/// Each table that is being inspected holds some of its files in memory.
const TABLES_AT_ONCE: usize = 4;
/// Planning and committing a job take about as long as rewriting this much.
const FIXED_COST_BYTES: u64 = 64 * MIB;

/// Returns the files that the advice removes for each byte that it rewrites.
fn gain_for_cost(found: &Inspection) -> f64 {
    let delete_files = found.advice.as_ref().map_or(0, |_| found.totals.unwrap_or_default().delete_files);
    (found.spare_files() + delete_files) as f64 / (found.bytes_to_rewrite() + FIXED_COST_BYTES) as f64
}

/// Ranks the tables that match the pattern, with the declarations of `scope`. Without a pattern, `scope` names a
/// catalog or a namespace.
pub(super) async fn rank(
    pattern: Option<&str>,
    scope: &TableName,
    compact: &CompactRequest,
    tables: &Arc<dyn TableResolver>,
) -> Result<Inspections> {
    if scope.branch.is_some() {
        return Err(Error::usage("--branch is for one table; name one, or leave it out"));
    }
    let (catalog, within) = (&scope.catalog, scope.namespace.join("."));
    let rest = if within.is_empty() { "*".to_owned() } else { format!("{within}.*") };
    let matching = pattern.map_or(Ok(Pattern::Name { catalog: catalog.clone(), rest }), str::parse)?;
    let lister = &TableLister::new(matching, tables);
    let names = lister.names().await?;
    match pattern {
        Some(pattern) if names.is_empty() => return Err(table_name::no_match(pattern)),
        None if names.is_empty() && !within.is_empty() => {
            return Err(Error::not_found(format!(
                "{catalog} has no table in a namespace `{within}`; `sinter inspect {catalog}` lists all that it has"
            )));
        }
        _ => {}
    }
    let one = |name: TableName| async move {
        let name = with_default_declarations(name, scope);
        let read = async {
            let table = match name.location.is_empty() {
                true => lister.open(&name).await?,
                false => tables.find(&name)?.open().await?,
            };
            super::read(&name, &*table, compact, &**tables).await
        };
        read.await.unwrap_or_else(|error| Inspection {
            table: table_name::argument(&name),
            error: Some(error.to_string()),
            ..Inspection::default()
        })
    };
    let mut tables: Vec<_> = stream::iter(names).map(one).buffer_unordered(TABLES_AT_ONCE).collect().await;
    tables.sort_by(|a, b| {
        let class = |found: &Inspection| (found.error.is_some(), found.advice.is_none());
        let by_gain = class(a).cmp(&class(b)).then(gain_for_cost(b).total_cmp(&gain_for_cost(a)));
        by_gain.then_with(|| (a.causes.is_empty(), &a.table).cmp(&(b.causes.is_empty(), &b.table)))
    });
    Ok(Inspections { tables, is_ranking: true })
}
