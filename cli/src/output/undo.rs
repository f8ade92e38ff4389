//! How a job's summary says that it can be rolled back.

use sinter_proto::{JobStatus, TableName};

use super::time;

/// For a POSIX shell.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "_-./:=@+,%".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn spelling(table: &TableName) -> String {
    let part = |part: &String| if part.contains(['.', '/']) { format!("`{part}`") } else { part.clone() };
    let parts = [&table.catalog].into_iter().chain(&table.namespace).chain([&table.name]);
    if table.location.is_empty() {
        parts.map(part).collect::<Vec<_>>().join(".")
    } else {
        table.location.clone()
    }
}

/// The command, and until when it works. `None` unless the job committed a rewrite.
pub(super) fn of(job: &JobStatus) -> Option<(String, String)> {
    let table = job.request.as_ref()?.table.as_ref()?;
    job.tally.as_ref().filter(|tally| tally.groups_committed > 0 && !tally.commits.is_empty())?;
    let mut command = format!("sinter rollback {} --job {}", quoted(&spelling(table)), job.id());
    for (flag, value) in [("branch", &table.branch), ("output", &table.output)] {
        command.extend(value.as_ref().map(|value| format!(" --{flag} {}", quoted(value))));
    }
    command.extend(table.conditional_puts.then_some(" --conditional-puts"));
    // Its first commit came no earlier than this.
    Some((command, time(job.submitted_ms.saturating_add(job.plan.as_ref()?.rollback_window_ms))))
}
