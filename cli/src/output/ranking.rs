//! The text that `sinter inspect` prints for many tables.

use sinter::documents::Ranking;
use sinter_common::table_name::quoted;
use sinter_common::units::{format_count, format_size};
use sinter_proto::Inspection;

use super::inspection::title;
use super::text::{join, table};

const HEADING: [&str; 9] = [
    "table",
    "needs",
    "likely cause",
    "files",
    "delete files",
    "a query opens",
    "size",
    "to rewrite",
    "to free",
];

fn change(before: u64, after: u64) -> String {
    let [before, after] = [before, after].map(format_count);
    if before == after { before } else { format!("{before} -> {after}") }
}

fn size(bytes: u64) -> String {
    if bytes == 0 { "-".to_owned() } else { format_size(bytes) }
}

fn row(found: &Inspection) -> [String; 9] {
    let (totals, advice) = (found.totals.unwrap_or_default(), found.advice.as_ref());
    let stage = advice
        .map(|advice| advice.commands.first().and_then(|own| own.split(' ').nth(1)).unwrap_or("a look"));
    let query_files = [found.query_files, advice.map_or(found.query_files, |advice| advice.query_files)];
    let [now, after] = query_files.map(|files| files.round() as u64);
    [
        found.table.clone(),
        stage.unwrap_or("nothing").to_owned(),
        found.causes.first().map_or("-", |cause| title(&cause.cause)).to_owned(),
        change(totals.data_files, totals.data_files - found.spare_files()),
        format_count(totals.delete_files),
        change(now, after),
        size(totals.data_bytes),
        size(found.bytes_to_rewrite()),
        size(found.bytes_to_free()),
    ]
}

/// `flags` are added to the command that shows the first table.
pub(super) fn text(Ranking { tables, totals }: &Ranking, flags: &str) -> String {
    let Some(first) = tables.first() else { return "The catalog has no tables.".to_owned() };
    let total = [
        "total".to_owned(),
        String::new(),
        String::new(),
        change(totals.data_files, totals.data_files_after),
        format_count(totals.delete_files),
        String::new(),
        size(totals.data_bytes),
        size(totals.bytes_to_rewrite),
        size(totals.bytes_to_free),
    ];
    let mut lines =
        table(HEADING, tables.iter().filter(|found| found.error.is_none()).map(row).chain([total]), 3);
    lines.push(String::new());
    for found in tables {
        lines.extend(found.error.iter().map(|error| format!("Cannot read {}: {error}", found.table)));
        lines.extend(found.warnings.iter().map(|warning| format!("Warning on {}: {warning}", found.table)));
    }
    if totals.bytes_to_free > 0 {
        lines.push(
            "The storage to free is held by old snapshots, until `sinter expire` removes them.".to_owned(),
        );
    }
    lines.push(match &first.advice {
        Some(_) => format!("For the details of a table: sinter inspect {}{flags}", quoted(&first.table)),
        None => "No table needs compaction.".to_owned(),
    });
    join(lines)
}
