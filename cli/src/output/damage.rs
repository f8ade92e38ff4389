//! What `verify` and `repair` found and did, as text.

use sinter::documents::seconds;
use sinter_common::units::{format_count, format_size};
use sinter_proto::job_request::Stage;
use sinter_proto::{Finding, JobStatus, Mend, Verification, VerifyRequest};

use super::text::{counted, given_up, how_to_undo, join, skipped_line};

const FINDINGS_SHOWN: usize = 50;
const UNCOUNTED: &str = "a number of rows that the metadata does not tell";

fn finding(finding: &Finding) -> Vec<String> {
    let at_stake = finding.rows.map(|rows| match finding.holds_deletes {
        true => format!("  At stake: {}", counted(rows, "delete")),
        false => format!("  At stake: {}", counted(rows, "row")),
    });
    let outcome = match (finding.is_mended, finding.mend()) {
        (false, _) if finding.is_planned => {
            "  Not mended, because its group failed or another writer changed it; run it again.".to_owned()
        }
        (false, _) | (_, Mend::None) => format!("  Remedy: {}", finding.remedy),
        (_, Mend::Restore) => "  Its rows were written again.".to_owned(),
        (_, Mend::Correct) => "  The metadata was corrected.".to_owned(),
        (_, Mend::Deduplicate) => "  One entry is left.".to_owned(),
        (_, Mend::Salvage) => "  Its sound row groups were kept, and the others were given up.".to_owned(),
        (_, Mend::Drop) => "  It was dropped from the table.".to_owned(),
    };
    let start =
        [String::new(), finding.path.clone(), format!("  {}: {}", finding.damage().name(), finding.detail)];
    start.into_iter().chain(at_stake).chain([outcome]).collect()
}

fn planned(request: &VerifyRequest, found: &Verification) -> String {
    let allowed = || found.findings.iter().filter(|own| request.allows(own.mend()));
    let lost = allowed().filter(|own| own.mend().loses_rows());
    let loss = match (lost.clone().count(), lost.map(|own| own.rows).sum::<Option<u64>>()) {
        (0, _) => "no row".to_owned(),
        (_, Some(rows)) => format!("up to {}", counted(rows, "row")),
        (_, None) => UNCOUNTED.to_owned(),
    };
    format!(
        "A repair would mend {} of them, and lose {loss}. Nothing was changed.",
        format_count(allowed().count() as u64)
    )
}

pub(super) fn report(job: &JobStatus, found: &Verification) -> String {
    let (checked, tally) = (found.checked.unwrap_or_default(), job.tally.clone().unwrap_or_default());
    let (files, size) = (counted(checked.files, "live file"), format_size(checked.bytes));
    let decoded = match found.decoded {
        Some(decoded) => {
            format!("Decoded {} ({}).", counted(decoded.files, "file"), format_size(decoded.bytes))
        }
        None => "No file was opened; --deep decodes them all.".to_owned(),
    };
    let mut lines = vec![format!("Checked {} in {:.1} s: {files} ({size}).", job.table, seconds(job))];
    lines.extend(
        (checked.files > 0 && (found.decoded.is_some() || found.findings.is_empty())).then_some(decoded),
    );
    lines.extend(found.skipped.iter().map(|files| skipped_line("Could not decode", files)));
    lines.extend(found.findings.iter().take(FINDINGS_SHOWN).flat_map(finding));
    let all = found.damaged_files + found.mended_files;
    let unshown = all.saturating_sub(found.findings.len().min(FINDINGS_SHOWN) as u64);
    lines.extend((unshown > 0).then(|| {
        format!("And {} more; --json lists up to {}.", format_count(unshown), found.findings.len())
    }));
    lines.push(String::new());
    lines.extend(given_up(&tally));
    if found.mended_files > 0 {
        let loss = match (tally.dropped.unwrap_or_default().rows, tally.may_overcount_dropped) {
            _ if found.has_uncounted_loss() => UNCOUNTED.to_owned(),
            (0, _) => "no row".to_owned(),
            (rows, false) => counted(rows, "row"),
            (rows, true) => {
                format!("up to {}, of which equality deletes may have removed some", counted(rows, "row"))
            }
        };
        lines.push(format!("Mended {} in one commit, and lost {loss}.", counted(found.mended_files, "file")));
    }
    lines.push(match (found.damaged_files, found.mended_files) {
        (0, 0) => "No damage was found.".to_owned(),
        (0, _) => "No damage is left.".to_owned(),
        (count, _) => format!("The table has {}.", counted(count, "damaged file")),
    });
    if let Some(Stage::Repair(request)) = job.request.as_ref().and_then(|request| request.stage.as_ref()) {
        lines.extend((request.is_dry_run && all > 0).then(|| planned(request, found)));
    }
    lines.extend(how_to_undo(job));
    join(lines)
}
