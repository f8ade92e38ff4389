//! Plans and summaries for people.

use std::time::Duration;

use sinter_common::Group;
use sinter_common::units::{format_count, format_size};
use sinter_coordinator::job::Outcome;
use sinter_coordinator::{Plan, Summary};
use sinter_formats::Skipped;

/// `--json` lists all groups.
const GROUPS_SHOWN: usize = 50;

/// Keeps control characters in names and paths from reaching the terminal.
pub fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_count(count), if count == 1 { "" } else { "s" })
}

/// Indented rows in columns. Those from `first_number` on are aligned to the right.
fn columns<const N: usize>(rows: &[[String; N]], first_number: usize) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let cell = |(column, text): (usize, &String)| match (widths[column], column < first_number) {
        (width, true) => format!("  {text:<width$}"),
        (width, false) => format!("  {text:>width$}"),
    };
    rows.iter()
        .map(|row| row.iter().enumerate().map(cell).collect::<String>().trim_end().to_owned())
        .collect()
}

fn skipped(skipped: &[Skipped]) -> impl Iterator<Item = String> {
    let line = |files: &Skipped| {
        format!(
            "Skipped {} ({}): {}. One is {}",
            counted(files.files, "file"),
            format_size(files.bytes),
            files.reason,
            files.example
        )
    };
    skipped.iter().map(line)
}

fn join(lines: Vec<String>) -> String {
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn snapshot(id: Option<i64>) -> String {
    id.map_or_else(|| "none".to_owned(), |id| id.to_string())
}

pub fn plan(table: &str, plan: &Plan) -> String {
    let mut lines = vec![
        format!("Dry run on {table}, at snapshot {}. Nothing was changed.", snapshot(plan.snapshot)),
        String::new(),
    ];
    let (files, bytes) = plan.groups.iter().fold((0, 0), |(files, bytes), group| {
        (files + group.task.inputs.len(), bytes + group.task.input_bytes())
    });
    if plan.groups.is_empty() {
        lines.push(format!(
            "Nothing to do: no partition has enough to gain, among {}.",
            counted(plan.before.data_files, "data file")
        ));
    } else {
        let (all, groups) =
            (counted(plan.before.data_files, "data file"), counted(plan.groups.len() as u64, "group"));
        lines.push(format!(
            "Would rewrite {} of {all} ({}), in {groups}:",
            format_count(files as u64),
            format_size(bytes)
        ));
        let row = |Group { label, task, .. }: &Group| {
            let [files, rows, deletes] =
                [task.inputs.len() as u64, task.input_rows(), task.delete_files() as u64].map(format_count);
            [label.clone(), files, format_size(task.input_bytes()), rows, deletes]
        };
        let heading = ["partition", "files", "size", "rows", "delete files"].map(str::to_owned);
        lines.extend(columns(
            &std::iter::once(heading)
                .chain(plan.groups.iter().take(GROUPS_SHOWN).map(row))
                .collect::<Vec<_>>(),
            1,
        ));
        lines.extend(
            plan.groups
                .get(GROUPS_SHOWN)
                .map(|_| format!("  and {} more, which --json lists", plan.groups.len() - GROUPS_SHOWN)),
        );
    }
    lines.extend(skipped(&plan.skipped));
    lines.extend([String::new(), "Settings:".to_owned()]);
    let settings: Vec<_> = plan
        .settings
        .iter()
        .map(|setting| [setting.name.clone(), setting.value.clone(), setting.source.clone()])
        .collect();
    lines.extend(columns(&settings, 3));
    join(lines)
}

pub fn summary(table: &str, summary: &Summary, elapsed: Duration) -> String {
    let Summary { before, after, tally, .. } = summary;
    let Outcome::Committed(committed) = summary.outcome else {
        let why = match summary.groups.planned {
            0 => "No partition has enough to gain; --dry-run shows the thresholds",
            _ => "Other writers replaced the planned files",
        };
        let state = format!(
            "{}, {}, {}",
            counted(before.data_files, "data file"),
            format_size(before.data_bytes),
            counted(before.delete_files, "delete file")
        );
        return join(
            std::iter::once(format!("Nothing to do on {table} ({state}). {why}."))
                .chain(skipped(&summary.skipped))
                .collect(),
        );
    };
    let mut lines =
        vec![format!("Compacted {table} in {:.1} s, in one commit.", elapsed.as_secs_f64()), String::new()];
    let row = |name: &str, before: String, after: String| [name.to_owned(), before, after];
    let rows = [
        row("", "before".to_owned(), "after".to_owned()),
        row("data files", format_count(before.data_files), format_count(after.data_files)),
        row("size", format_size(before.data_bytes), format_size(after.data_bytes)),
        row("delete files", format_count(before.delete_files), format_count(after.delete_files)),
        row("snapshot", snapshot(summary.snapshot_before), committed.to_string()),
    ];
    lines.extend(columns(&rows, 1));
    let [read, deleted] = [tally.rows.read, tally.rows.deleted].map(format_count);
    let ways = tally.bytes_by_way;
    let [copied, spliced, recoded] = [ways.copied, ways.spliced, ways.recoded].map(format_size);
    lines.extend([
        String::new(),
        format!(
            "Proved {} by reading them back ({read} read, {deleted} deleted).",
            counted(tally.rows.written, "row")
        ),
        format!("Copied {copied}, spliced {spliced}, recoded {recoded}."),
    ]);
    if summary.groups.replanned > 0 {
        lines.push(format!(
            "Planned again {} after conflicts with other writers.",
            counted(summary.groups.replanned, "time")
        ));
    }
    lines.extend(skipped(&summary.skipped));
    lines.extend(
        tally
            .given_up
            .iter()
            .map(|group| format!("Gave up on a group in {}: {}", group.partition, group.reason)),
    );
    join(lines)
}
