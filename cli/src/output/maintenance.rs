//! What a maintenance stage did or would do, as text.

use sinter::documents::{seconds, time};
use sinter_common::units::{format_count, format_size};
use sinter_proto::{Amount, Hold, JobRequest, JobStatus, MaintenanceReport, MaintenanceStage};

use super::text::{counted, join, skipped_line, table};

pub(super) struct MaintenanceText<'a> {
    pub(super) table: &'a str,
    pub(super) request: Option<&'a JobRequest>,
    pub(super) report: &'a MaintenanceReport,
    /// A dry run has no job.
    pub(super) job: Option<&'a JobStatus>,
    /// The groups that the dry run of a purge has planned.
    pub(super) groups: &'a [sinter_proto::GroupFacts],
}

impl MaintenanceText<'_> {
    fn verb(&self, done: &'static str, planned: &'static str) -> &'static str {
        if self.job.is_some() { done } else { planned }
    }

    pub(super) fn text(&self) -> String {
        let (report, name) = (self.report, self.table);
        let stage = self.request.map_or("", JobRequest::stage_name);
        if report.is_off {
            return format!("Switched off. To switch it on, set `{stage} = true` in the table's policy.");
        }
        let mut lines = vec![match self.job {
            None => format!("Dry run of {stage} on {name}. Nothing was changed."),
            Some(job) if report.has_work || report.receipt.is_some() => {
                format!("Ran {stage} on {name} in {:.1} s.", seconds(job))
            }
            Some(_) => format!("Nothing to do on {name}."),
        }];
        match self.request.and_then(JobRequest::maintenance_stage) {
            Some(MaintenanceStage::RewriteManifests) => lines.push(self.manifests()),
            Some(MaintenanceStage::Analyze) => lines.extend(self.analysis()),
            Some(MaintenanceStage::Rollback) => lines.extend(self.rollback()),
            Some(MaintenanceStage::Purge) => {
                lines.extend(super::retention::rewritten(self.job, self.groups));
                lines.extend(self.deletion());
            }
            _ => lines.extend(self.deletion()),
        }
        lines.extend(report.snapshot_after.map(|id| format!("Committed snapshot {id}.")));
        lines
            .extend(report.receipt.iter().flat_map(|own| super::retention::receipt(own, self.job.is_none())));
        join(lines)
    }

    fn manifests(&self) -> String {
        let MaintenanceReport { manifests_before, manifests_after, .. } = self.report;
        match &self.report.checkpoint {
            Some(path) => format!("{} the checkpoint {path}", self.verb("Wrote", "Would write")),
            None if self.report.has_work => {
                let (before, after) =
                    (counted(*manifests_before, "manifest"), format_count(*manifests_after));
                format!("{} {before} into {after}.", self.verb("Packed", "Would pack"))
            }
            None => "Its metadata cannot be made any quicker to read.".to_owned(),
        }
    }

    fn analysis(&self) -> Vec<String> {
        let (found, mut lines) = (self.report.analysis.unwrap_or_default(), Vec::new());
        if found.columns > 0 {
            let (read, columns) = (found.read.unwrap_or_default(), counted(found.columns, "column"));
            let files = counted(read.files, if found.is_incremental { "new file" } else { "file" });
            let (verb, size) = (self.verb("Counted", "Would count"), format_size(read.bytes));
            lines.push(format!("{verb} the distinct values of {columns}, reading {files} ({size})."));
        }
        if found.partitions > 0 {
            let partitions = counted(found.partitions, "partition");
            lines.push(format!("{} the statistics of {partitions}.", self.verb("Wrote", "Would write")));
        }
        lines.extend(self.report.warnings.iter().map(|warning| format!("Warning: {warning}")));
        lines.extend(lines.is_empty().then(|| "Its statistics are up to date.".to_owned()));
        lines
    }

    fn rollback(&self) -> Vec<String> {
        let (report, job) = (self.report, self.report.rolled_back());
        if !report.has_work {
            return vec![format!("The job {job} has been rolled back already.")];
        }
        let (restored, removed) =
            (counted(report.files_restored, "file"), format_count(report.files_removed));
        let (undid, leave) = (self.verb("Undid", "Would undo"), self.verb("leave", "would leave"));
        let (restore, remove) = (self.verb("restored", "restore"), self.verb("removed", "remove"));
        let mut lines = vec![
            format!("{undid} the job {job}: {restore} {restored} and {remove} {removed}."),
            format!("Policies {leave} the table alone until `sinter resume {}`.", self.table),
        ];
        lines.extend(report.warnings.iter().map(|warning| format!("Warning: {warning}")));
        lines
    }

    fn deletion(&self) -> Vec<String> {
        let (report, total) = (self.report, self.report.total_deleted());
        let cutoff =
            report.cutoff_ms.map(|ms| format!("Everything newer than {} is kept.", time(ms.max(0) as u64)));
        let mut lines = Vec::from_iter(cutoff);
        if report.expired_snapshots > 0 {
            let snapshots = counted(report.expired_snapshots, "snapshot");
            lines.push(format!("{} {snapshots}.", self.verb("Expired", "Would expire")));
        }
        if !report.removed_refs.is_empty() {
            let names = report.removed_refs.join(", ");
            lines.push(format!("{} these branches and tags: {names}", self.verb("Removed", "Would remove")));
        }
        if total.files > 0 {
            let (files, size) = (counted(total.files, "file"), format_size(total.bytes));
            lines.push(format!("{} {files} ({size}):", self.verb("Deleted", "Would delete")));
            let row = |(kind, amount): (&String, &Amount)| {
                [kind.clone(), format_count(amount.files), format_size(amount.bytes)]
            };
            lines.extend(table(["kind", "files", "size"], report.deleted.iter().map(row), 1));
        } else {
            lines.push("No file is both old enough and unused.".to_owned());
        }
        lines.extend(report.record.as_ref().map(|path| format!("They are listed in {path}")));
        if !report.holds.is_empty() {
            let row =
                |hold: &Hold| [hold.reason.clone(), hold.snapshot.to_string(), format_count(hold.snapshots)];
            lines.push(String::new());
            lines.extend(table(["kept for", "from snapshot", "snapshots"], report.holds.iter().map(row), 1));
        }
        let writer =
            report.holds.iter().filter(|hold| hold.snapshots > 0).find_map(|hold| hold.writer.as_ref());
        lines.extend(
            writer.map(|writer| format!("If a writer has retired, release it, as in --release {writer}")),
        );
        lines.extend(report.spared.iter().map(|files| skipped_line("Kept", files)));
        lines.extend(report.warnings.iter().map(|warning| format!("Warning: {warning}")));
        lines.extend(report.files.first().map(|_| String::new()));
        lines.extend(report.files.iter().map(|file| file.path.clone()));
        lines.extend(report.refusal.as_ref().map(|reason| format!("A real run would refuse: {reason}")));
        lines
    }
}
