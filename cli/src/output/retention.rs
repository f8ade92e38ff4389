//! What `expire-data` and `purge` did or would do, as text.

use sinter::documents::{seconds, time};
use sinter_common::units::{format_count, format_size};
use sinter_proto::{AgeFacts, FileRows, GroupFacts, JobStatus, Receipt};

use super::text::{counted, given_up, how_to_undo, join};

fn at(ms: i64) -> String {
    time(ms.max(0) as u64)
}

fn amount(FileRows { files, bytes, rows }: FileRows) -> String {
    format!("{} in {} ({})", counted(rows, "row"), counted(files, "file"), format_size(bytes))
}

fn condition(ages: &AgeFacts) -> String {
    format!("A row is too old if `{}` is before {}.", ages.column, at(ages.cutoff_ms))
}

pub(super) fn planned_expiry(table: &str, ages: &AgeFacts) -> String {
    let (expired, undecided) = (ages.expired.unwrap_or_default(), ages.undecided.unwrap_or_default());
    let mut lines = vec![format!("Dry run of expire-data on {table}. Nothing was changed."), condition(ages)];
    lines.push(format!(
        "Would drop {} whole, of the table's {} rows.",
        amount(expired),
        format_count(ages.table_rows)
    ));
    lines.extend((undecided.files > 0).then(|| {
        format!("Would read the ages of another {}, and drop those that are too old.", amount(undecided))
    }));
    lines.extend(ages.refusal.as_ref().map(|reason| format!("A real run would refuse: {reason}")));
    join(lines)
}

pub(super) fn expiry(job: &JobStatus, ages: &AgeFacts) -> String {
    let (table, tally) = (&job.table, job.tally.clone().unwrap_or_default());
    let most = if tally.may_overcount_dropped { "up to " } else { "" };
    let mut lines = vec![
        match tally.dropped {
            Some(dropped) => {
                format!("Dropped {most}{} from {table} in {:.1} s.", amount(dropped), seconds(job))
            }
            None => format!("No row was dropped from {table}."),
        },
        condition(ages),
    ];
    lines.extend((tally.split_files > 0).then(|| {
        format!("Split {} at that time first, and proved the outputs.", counted(tally.split_files, "file"))
    }));
    lines.extend(
        job.plan.as_ref().and_then(|plan| plan.unfinished.as_ref()).map(|why| format!("Unfinished: {why}")),
    );
    lines.extend(tally.dropped.map(|_| {
        "The files stay in storage until `sinter expire` or `sinter purge` deletes them.".to_owned()
    }));
    lines.extend(how_to_undo(job));
    join(lines)
}

/// Describes the first half of a purge. A dry run has no job, and has `groups` instead.
pub(super) fn rewritten(job: Option<&JobStatus>, groups: &[GroupFacts]) -> Vec<String> {
    let Some(job) = job else {
        let (files, bytes) = groups
            .iter()
            .fold((0, 0), |(files, bytes), own| (files + own.data_files, bytes + own.data_bytes));
        return vec![format!(
            "Would rewrite up to {} ({}) that may hold deleted rows.",
            counted(files, "file"),
            format_size(bytes)
        )];
    };
    let tally = job.tally.clone().unwrap_or_default();
    let first = match tally.commits.is_empty() {
        true => "No live file had to be rewritten.".to_owned(),
        false => format!(
            "Rewrote the files that held deleted rows, in {}.",
            counted(tally.commits.len() as u64, "commit")
        ),
    };
    [first].into_iter().chain(given_up(&tally)).collect()
}

pub(super) fn receipt(receipt: &Receipt, is_dry_run: bool) -> Vec<String> {
    let mut lines = vec![String::new()];
    lines.extend(
        receipt
            .erased_before_ms
            .map(|ms| format!("Every row that was deleted before {} has left storage.", at(ms))),
    );
    let which =
        if receipt.erased_before_ms.is_some() { "Rows that were deleted later" } else { "Deleted rows" };
    lines.extend(match (receipt.holders.is_empty(), is_dry_run) {
        (true, true) => Some("After a real run, nothing would hold a deleted row.".to_owned()),
        (true, false) => None,
        (false, _) => Some(format!("{which} may still be in storage, because of:")),
    });
    lines.extend(receipt.holders.iter().map(|holder| match holder.until_ms {
        // The time is rounded up, so that a purge at the printed time is not too early.
        Some(ms) => format!("  {}, until {}", holder.reason, at(ms + 999)),
        None => format!("  {}", holder.reason),
    }));
    lines.extend(
        (!receipt.holders.is_empty() && !is_dry_run)
            .then(|| "Purge the table again once that has ended.".to_owned()),
    );
    lines.extend(receipt.path.as_ref().map(|path| format!("The receipt is {path}")));
    lines
}
