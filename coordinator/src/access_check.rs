//! Tries the permissions that a stage needs on a table.

use sinter_common::options::Command;
use sinter_common::{Error, Result};
use sinter_formats::check::{self, Finding, Verdict};
use sinter_proto::{AccessCheck, AccessReport, TableName};

use crate::tables::{ResolvedTable, TableResolver};

/// Leaves the table as it was.
pub async fn check_access(
    table: &TableName,
    stage: &str,
    tables: &dyn TableResolver,
) -> Result<AccessReport> {
    let command = Command::named(stage)?;
    if command == Command::Maintain {
        return Err(Error::usage("maintain runs several stages; check each of them"));
    }
    let handle = tables.find_for(table, stage)?;
    let resolved @ ResolvedTable { address, storage, branch } = handle.resolved();
    let deletes_files = command.deletes() && command != Command::ExpireData;
    let findings = check::run(address, storage, branch.as_deref(), deletes_files).await;
    let ok = findings.iter().all(|finding| finding.result != Verdict::Failed);
    let check = |Finding { name, result, detail, remedy }| {
        let result = match result {
            Verdict::Ok => "ok",
            Verdict::Failed => "failed",
            Verdict::Warning => "warning",
            Verdict::NotTried => "not-tried",
        };
        AccessCheck { name: name.to_owned(), result: result.to_owned(), detail, remedy }
    };
    Ok(AccessReport { table: resolved.key(), ok, checks: findings.into_iter().map(check).collect() })
}
