//! The text of plans and job summaries, and the helpers that lay text out.

use sinter::documents::Rollback;
pub(super) use sinter_common::units::counted;
use sinter_common::units::{format_count, format_size};
use sinter_proto::{GroupFacts, JobStatus, KeyOverlap, PlanFacts, Preview, SettingFacts, Skipped, Tally};

const GROUPS_SHOWN: usize = 50;

/// Keeps control characters in names and paths from reaching the terminal.
pub fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

/// Lays rows out in indented columns. The columns from `first_number` on are aligned to the right.
pub(super) fn columns<const N: usize>(rows: &[[String; N]], first_number: usize) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let cell = |(column, text): (usize, &String)| match (widths[column], column < first_number) {
        (width, true) => format!("  {text:<width$}"),
        (width, false) => format!("  {text:>width$}"),
    };
    let line = |row: &[String; N]| row.iter().enumerate().map(cell).collect::<String>().trim_end().to_owned();
    rows.iter().map(line).collect()
}

pub(super) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    first_number: usize,
) -> Vec<String> {
    columns(&std::iter::once(heading.map(str::to_owned)).chain(rows).collect::<Vec<_>>(), first_number)
}

/// Returns the line that ends a table which shows only some of its rows.
pub(super) fn more_rows(all: usize, shown: usize) -> Option<String> {
    (all > shown).then(|| format!("  and {} more, which --json lists", all - shown))
}

pub(super) fn given_up(tally: &Tally) -> impl Iterator<Item = String> {
    tally.given_up.iter().map(|group| format!("Gave up on a group in {}: {}", group.partition, group.reason))
}

pub(super) fn skipped_line(verb: &str, Skipped { files, bytes, reason, example }: &Skipped) -> String {
    format!("{verb} {} ({}): {reason}. One is {example}", counted(*files, "file"), format_size(*bytes))
}

pub(super) fn settings<'a>(settings: impl Iterator<Item = &'a SettingFacts>) -> Vec<String> {
    let row = |setting: &SettingFacts| [setting.name.clone(), setting.value.clone(), setting.source.clone()];
    let rows: Vec<_> = settings.map(row).collect();
    [vec![String::new(), "Settings:".to_owned()], columns(&rows, 3)].concat()
}

/// `last_heading` says when a lookup would read the second number of files.
pub(super) fn clustering(keys: &[KeyOverlap], last_heading: &str) -> Vec<String> {
    let row = |key: &KeyOverlap| {
        let [now, after] =
            [key.files_per_lookup, key.files_per_lookup_after].map(|files| format!("{files:.1}"));
        [key.key.clone(), format!("{:.0}%", 100.0 * key.overlap), now, format!("about {after}")]
    };
    let heading = ["key", "overlap", "files for a lookup", last_heading];
    if keys.is_empty() { Vec::new() } else { table(heading, keys.iter().map(row), 1) }
}

/// Puts an empty line before some lines, if there are any.
pub(super) fn paragraph(lines: Vec<String>) -> impl Iterator<Item = String> {
    (!lines.is_empty()).then(String::new).into_iter().chain(lines)
}

fn skipped(plan: &PlanFacts) -> impl Iterator<Item = String> {
    let apart = plan.kept_apart.iter().map(|files| skipped_line("Kept apart", files));
    plan.skipped.iter().map(|files| skipped_line("Skipped", files)).chain(apart)
}

fn published(tally: &Tally) -> Vec<String> {
    let rows: Vec<_> =
        tally.published.iter().map(|(kind, path)| [kind.replace('_', " "), path.clone()]).collect();
    let heading = (!rows.is_empty()).then(|| [String::new(), "Published for readers:".to_owned()]);
    heading.into_iter().flatten().chain(columns(&rows, 2)).collect()
}

pub(super) fn join(lines: Vec<String>) -> String {
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn snapshot(id: Option<i64>) -> String {
    id.map_or_else(|| "none".to_owned(), |id| id.to_string())
}

pub fn plan(
    Preview { table: name, plan, groups, settings: given, .. }: &Preview,
    is_deletes_only: bool,
) -> String {
    let plan = plan.clone().unwrap_or_default();
    let before = plan.before.unwrap_or_default();
    let mut lines = vec![
        format!("Dry run on {name}, at snapshot {}. Nothing was changed.", snapshot(plan.snapshot)),
        String::new(),
    ];
    let files = groups.iter().map(|group| group.data_files).sum();
    let bytes = groups.iter().map(|group| group.data_bytes).sum();
    if plan.new_files > 0 {
        lines.push(format!("Would publish a version with {}.", counted(plan.new_files, "new file")));
    }
    let all = counted(before.data_files, "data file");
    if plan.matches_nothing {
        lines.push(format!("Nothing to do: --where matches none of {all}."));
    } else if groups.is_empty() {
        let verb = if plan.new_files > 0 { "merge" } else { "do" };
        lines.push(format!("Nothing to {verb}: no partition has enough to gain, among {all}."));
    } else {
        let verb = if is_deletes_only { "compact the deletes of" } else { "rewrite" };
        let count = counted(groups.len() as u64, "group");
        let (files, size) = (format_count(files), format_size(bytes));
        lines.push(format!("Would {verb} {files} of {all} ({size}), in {count}:"));
        let row = |group: &GroupFacts| {
            let [files, rows, deletes] = [group.data_files, group.rows, group.delete_files].map(format_count);
            [group.partition.clone(), files, format_size(group.data_bytes), rows, deletes]
        };
        let heading = ["partition", "files", "size", "rows", "delete files"];
        lines.extend(table(heading, groups.iter().take(GROUPS_SHOWN).map(row), 1));
        lines.extend(more_rows(groups.len(), GROUPS_SHOWN));
        lines.extend(paragraph(clustering(&plan.clustering, "afterwards")));
    }
    lines.extend(skipped(&plan));
    lines.extend(settings(given.iter()));
    join(lines)
}

pub fn summary(job: &JobStatus) -> String {
    if let Some(report) = &job.upkeep {
        return super::MaintenanceText {
            table: &job.table,
            request: job.request.as_ref(),
            report,
            job: Some(job),
            groups: &[],
        }
        .text();
    }
    let table = &job.table;
    let (plan, tally) = (job.plan.clone().unwrap_or_default(), job.tally.clone().unwrap_or_default());
    if let Some(found) = &job.verification {
        return super::damage::report(job, found);
    }
    if let Some(ages) = &plan.ages {
        return super::retention::expiry(job, ages);
    }
    let before = plan.before.unwrap_or_default();
    let is_deletes_only = super::is_deletes_only(job.request.as_ref());
    let Some((first, last)) = tally.commits.first().zip(tally.commits.last()) else {
        let why = match plan.groups {
            0 if plan.matches_nothing => "--where matches no file",
            0 if is_deletes_only => "No partition has deletes to convert or merge",
            _ if is_deletes_only => "No delete file could be removed",
            0 => "No partition has enough to gain; --dry-run shows the thresholds",
            _ => "Other writers replaced the planned files",
        };
        let (data, size) = (counted(before.data_files, "data file"), format_size(before.data_bytes));
        let state = format!("{data}, {size}, {}", counted(before.delete_files, "delete file"));
        let mut lines = vec![format!("Nothing to do on {table} ({state}). {why}.")];
        lines.extend(skipped(&plan).chain(published(&tally)));
        return join(lines);
    };
    let (after, proved) = (last.after.unwrap_or_default(), tally.rows.unwrap_or_default());
    let commits = match tally.commits.len() {
        1 => "one commit".to_owned(),
        count => counted(count as u64, "commit"),
    };
    let what = if is_deletes_only { "the deletes of " } else { "" };
    let mut lines = vec![
        format!("Compacted {what}{table} in {:.1} s, in {commits}.", sinter::documents::seconds(job)),
        String::new(),
    ];
    let row = |name: &str, before: String, after: String| [name.to_owned(), before, after];
    let rows = [
        row("", "before".to_owned(), "after".to_owned()),
        row("data files", format_count(before.data_files), format_count(after.data_files)),
        row("size", format_size(before.data_bytes), format_size(after.data_bytes)),
        row("delete files", format_count(before.delete_files), format_count(after.delete_files)),
        row("snapshot", snapshot(first.parent), last.snapshot.to_string()),
    ];
    lines.extend(columns(&rows, 1));
    lines.extend(paragraph(clustering(&plan.clustering, "afterwards")));
    let [read, deleted] = [proved.read, proved.deleted].map(format_count);
    let ways = tally.bytes_by_way.unwrap_or_default();
    let [copied, spliced, remapped, recoded] =
        [ways.copied, ways.spliced, ways.remapped, ways.recoded].map(format_size);
    lines.push(String::new());
    if is_deletes_only {
        lines.push(format!("Proved {} by reading them back.", counted(proved.written, "deleted position")));
    } else {
        let rows = counted(proved.written, "row");
        lines.push(format!("Proved {rows} by reading them back ({read} read, {deleted} deleted)."));
        tracing::info!(copied, spliced, remapped, recoded, "output by the way it was written");
    }
    lines.extend(
        tally.duplicate_keys.map(|count| format!("Found {} within groups.", counted(count, "duplicate key"))),
    );
    if plan.new_files > 0 {
        lines.push(format!("Took in {}.", counted(plan.new_files, "new file")));
    }
    if tally.replans > 0 {
        let times = counted(tally.replans, "time");
        lines.push(format!("Planned again {times} after conflicts with other writers."));
    }
    lines.extend(skipped(&plan).chain(given_up(&tally)).chain(published(&tally)));
    lines.extend(how_to_undo(job));
    join(lines)
}

pub(super) fn how_to_undo(job: &JobStatus) -> Vec<String> {
    let lines = |Rollback { command, until }| {
        vec![String::new(), format!("To undo it, until {until}:"), format!("  {command}")]
    };
    Rollback::of(job).map(lines).unwrap_or_default()
}
