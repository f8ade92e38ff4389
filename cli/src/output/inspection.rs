//! The text that `sinter inspect` prints.

use sinter_common::units::{format_age, format_count, format_size};
use sinter_proto::{Advice, Inspection, OrderEstimate, PartitionFacts, QueryAdvice, SizeBand};

use super::text::{clustering, columns, counted, join, skipped_line, table};

const BAR_WIDTH: u64 = 30;
const PARTITIONS_SHOWN: usize = 5;

pub(super) fn title(cause: &str) -> &str {
    match cause {
        "streaming" => "tiny streaming commits",
        "cdc" => "CDC",
        "many-writers" => "many concurrent writers",
        "over-partitioned" => "partitioning too fine",
        "overlapping-files" => "files that overlap in their keys",
        "ill-sized-files" => "unknown",
        other => other,
    }
}

pub fn report(found: &Inspection, now_ms: i64) -> String {
    let mut parts = vec![vec![format!("{} ({})", found.table, found.format)], statistics(found, now_ms)];
    parts.extend([histogram(&found.sizes), clustering(&found.clustering, "afterwards"), worst(found)]);
    let mut causes = Vec::new();
    for cause in &found.causes {
        let heading = if causes.is_empty() { "Likely cause" } else { "Also" };
        causes.push(format!("{heading}: {}", title(&cause.cause)));
        causes.extend([format!("  Evidence: {}.", cause.evidence), format!("  Remedy: {}.", cause.remedy)]);
    }
    parts.push(causes);
    let warnings = found.warnings.iter().map(|warning| format!("Warning: {warning}"));
    let skipped = found.skipped.iter().map(|files| skipped_line("Cannot rewrite", files));
    parts.push(skipped.chain(warnings).collect());
    parts.extend(found.queries.iter().flat_map(queries));
    let has_better_order = found.queries.as_ref().is_some_and(|advice| advice.command.is_some());
    parts.push(match (&found.advice, found.causes.is_empty()) {
        // The rewrite into the recommended order also does all that a compaction would.
        _ if has_better_order => Vec::new(),
        (Some(advice), _) => recommendation(found, advice),
        (None, true) => vec!["Nothing is worth doing: compaction would gain little or nothing.".to_owned()],
        (None, false) => vec!["Nothing is worth doing: compaction cannot mend this.".to_owned()],
    });
    parts.into_iter().filter(|lines| !lines.is_empty()).map(join).collect::<Vec<_>>().join("\n\n")
}

fn queries(advice: &QueryAdvice) -> [Vec<String>; 3] {
    let (statements, unparsed) = (counted(advice.statements, "statement"), format_count(advice.unparsed));
    let [now, unfiltered] = [advice.bytes_now, advice.bytes_unfiltered].map(format_size);
    let summary = vec![
        format!("Queries: {statements}, of which {unparsed} could not be parsed."),
        format!(
            "They read the table {}, and scan {now} of a possible {unfiltered}.",
            counted(advice.scans, "time")
        ),
    ];
    let saving = |order: &OrderEstimate| {
        format!("{:.0}%", 100.0 - 100.0 * order.bytes as f64 / advice.bytes_now as f64)
    };
    let row = |order: &OrderEstimate| {
        [format!("--{} {}", order.option, order.columns.join(",")), format_size(order.bytes), saving(order)]
    };
    let orders = match advice.orders.is_empty() {
        true => Vec::new(),
        false => table(["order", "would scan", "saving"], advice.orders.iter().map(row), 1),
    };
    let verdict = match advice.command.as_ref().zip(advice.orders.first()) {
        Some((command, best)) => {
            let rewritten = advice.rewritten.unwrap_or_default();
            vec![
                "Recommendation:".to_owned(),
                String::new(),
                format!("  {command}"),
                String::new(),
                format!("  Expected: these queries scan about {} less", saving(best)),
                format!(
                    "  Cost: {} with {} are rewritten",
                    counted(rewritten.files, "file"),
                    format_size(rewritten.bytes)
                ),
                format!(
                    "  To keep the order as data arrives, give the table's policy the same `{}`",
                    best.option
                ),
            ]
        }
        None => vec!["No order would save these queries a tenth of what they scan.".to_owned()],
    };
    [summary, orders, verdict]
}

fn statistics(found: &Inspection, now_ms: i64) -> Vec<String> {
    let (totals, past) = (found.totals.unwrap_or_default(), found.history.unwrap_or_default());
    let spread = found.partitions.clone().unwrap_or_default();
    let ago = |ms: i64| format_age(now_ms.saturating_sub(ms).max(0) as u64);
    let size = format_size(totals.data_bytes);
    let data = format!("{}, {size}, {}", counted(totals.data_files, "file"), counted(found.rows, "row"));
    let deletes = match (totals.delete_files, found.equality_delete_files) {
        (0, _) => "none".to_owned(),
        _ if let Some(logs) = found.logs => format!(
            "{}, {}, in {}; the most in one is {}, and the oldest is {} old",
            counted(logs.files, "log file"),
            format_size(logs.bytes),
            counted(logs.slices, "file slice"),
            logs.most_in_a_slice,
            ago(logs.oldest_ms)
        ),
        (all, 0) => format!("{}, for at least {}", counted(all, "file"), counted(found.deleted_rows, "row")),
        (all, equality) => {
            format!("{}, {} of them by equality", counted(all, "file"), format_count(equality))
        }
    };
    let [hot, cold] = [spread.hot, spread.count - spread.hot].map(format_count);
    let (files, size) = (counted(spread.median_files, "file"), format_size(spread.median_bytes));
    let partitions = format!("{hot} hot and {cold} cold, typically with {files} and {size}");
    let oldest = past.oldest_ms.map(|ms| format!(", going back {}", ago(ms))).unwrap_or_default();
    let retained = match past.retained.unwrap_or_default() {
        held if held.files == 0 => "none".to_owned(),
        held => format!("{}, {}", counted(held.files, "file"), format_size(held.bytes)),
    };
    let rate = past.commits_per_hour.map(|rate| match rate {
        ..2.0 => format!("{:.1} commits a day", 24.0 * rate),
        ..3600.0 => format!("{} commits an hour", format_count(rate.round() as u64)),
        _ => format!("{:.1} commits a second", rate / 3600.0),
    });
    let last =
        past.last_write_ms.map_or("none on record".to_owned(), |ms| format!("the last {} ago", ago(ms)));
    let metadata_files = counted(past.manifests, "metadata file");
    let mut rows = vec![
        ("data", data),
        ("deletes", deletes),
        ("partitions", partitions),
        ("snapshots", format!("{}{oldest}", format_count(past.snapshots))),
        ("held by old snapshots", retained),
        ("planning a scan", format!("{} ms, over {metadata_files}", format_count(found.plan_ms))),
        ("writes", rate.map_or(last.clone(), |rate| format!("{rate}, {last}"))),
    ];
    if past.folders > 0 {
        let folders = format!("{}, taking {}", format_count(past.folders), format_size(past.folder_bytes));
        rows.push(("complete folders", folders));
    }
    columns(&Vec::from_iter(rows.into_iter().map(|(name, value)| [name.to_owned(), value])), 2)
}

fn histogram(bands: &[SizeBand]) -> Vec<String> {
    let is_used = |band: &SizeBand| band.files > 0;
    let Some((first, last)) = bands.iter().position(is_used).zip(bands.iter().rposition(is_used)) else {
        return Vec::new();
    };
    let row = |index: usize| {
        let SizeBand { from_bytes, files, bytes } = bands[index];
        let range = match bands.get(index + 1).map(|next| format_size(next.from_bytes)) {
            Some(next) if from_bytes == 0 => format!("under {next}"),
            Some(next) => format!("{} to {next}", format_size(from_bytes)),
            None => format!("{} or more", format_size(from_bytes)),
        };
        [range, format_count(files), format_size(bytes)]
    };
    let mut lines = table(["file size", "files", "total"], (first..=last).map(row), 1);
    let most = bands.iter().map(|band| band.files).max().unwrap_or(1);
    for (line, band) in lines[1..].iter_mut().zip(&bands[first..]).filter(|(_, band)| is_used(band)) {
        *line += &format!("  {}", "#".repeat((band.files * BAR_WIDTH).div_ceil(most) as usize));
    }
    lines
}

fn worst(found: &Inspection) -> Vec<String> {
    let Some(spread) = found.partitions.as_ref().filter(|spread| spread.count > 1) else { return Vec::new() };
    let row = |facts: &PartitionFacts| {
        let [files, small, deletes] =
            [facts.data_files, facts.small_files, facts.delete_files].map(format_count);
        let heat = if facts.is_hot { "hot" } else { "cold" }.to_owned();
        [facts.partition.clone(), heat, files, small, deletes, format_size(facts.data_bytes)]
    };
    let rows = spread.worst.iter().take(PARTITIONS_SHOWN).map(row);
    table(["worst partitions", "", "files", "small", "delete files", "size"], rows, 2)
}

fn recommendation(found: &Inspection, advice: &Advice) -> Vec<String> {
    let mut lines = match advice.commands.is_empty() {
        true => vec!["Once Sinter can commit to the table, compaction would do this:".to_owned()],
        false => vec!["Recommendation:".to_owned(), String::new()],
    };
    lines.extend(advice.commands.iter().map(|command| format!("  {command}")));
    let (totals, expected) = (found.totals.unwrap_or_default(), advice.expected.unwrap_or_default());
    let chosen = advice.partitions.len() as u64;
    let all = found.partitions.as_ref().map_or(0, |spread| spread.count);
    let mut facts = Vec::new();
    if chosen > 0 {
        let named = advice.partitions[..advice.partitions.len().min(3)].join(", ");
        let (after, before) = (counted(expected.files, "data file"), format_count(totals.data_files));
        let [size, held] = [expected.bytes, advice.held_until_expiry_bytes].map(format_size);
        facts.extend([
            match chosen == all {
                true => format!("Partitions: all ({})", format_count(all)),
                false => {
                    format!("Partitions: {} of {}, led by {named}", format_count(chosen), format_count(all))
                }
            },
            format!("Target size: {} ({})", format_size(advice.target_size), advice.target_source),
            format!("Expected: about {after} instead of {before}, with about {size}"),
            format!(
                "Queries: a query of one partition opens about {} instead of {:.0}",
                counted(advice.query_files.round() as u64, "file"),
                found.query_files
            ),
            format!("Storage: the old files keep {held} until they expire"),
        ]);
    }
    facts.extend(advice.risks.iter().cloned());
    facts.extend(advice.way_back.iter().map(|way| format!("To undo it {way}")));
    if advice.commands.iter().any(|command| command.contains(" ...") || command.contains("=...")) {
        facts.push(
            "Secrets: put yours in the place of `...`, or give them in sinter.toml or as variables"
                .to_owned(),
        );
    }
    lines.extend(facts.first().map(|_| String::new()));
    lines.extend(facts.iter().map(|fact| format!("  {fact}")));
    lines
}
