//! The commit that undoes a job. It adds copies, because Java's incremental expiry deletes a path
//! that an expired snapshot removed even if that path is live again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::MaintenanceReport;
use uuid::Uuid;

use super::job_changes::{FileId, JobChanges, id, positions};
use crate::api::Head;
use crate::iceberg::commit::{Change, DeleteWriter, job_summary, stage};
use crate::iceberg::manifest::{DataFile, Entry, EntrySet, FileContent};
use crate::iceberg::model::{
    CHANGES_ROWS, FINGERPRINT, JOB_ID, Metadata, ROLLED_BACK, Snapshot, Spec, TARGET_SIZE, commit_retries,
    data_folder,
};
use crate::iceberg::table::{IcebergHead, IcebergTable};
use crate::maintenance::{
    Maintenance, MaintenanceRun, SinterFolder, has_deletes, output_not_live, refusal, still_missing,
};

const COPIES_IN_FLIGHT: usize = 16;

struct Rollback<'a> {
    run: &'a MaintenanceRun,
    sinter_folder: SinterFolder,
    job: &'a str,
    job_changes: JobChanges,
    /// This names the run's folders, so that it shares no file with another run of the same job.
    run_id: Uuid,
    /// The path of each copy, by the path of its original.
    copies: HashMap<String, String>,
}

fn job_of(snapshot: &Snapshot) -> Option<&str> {
    snapshot.summary[JOB_ID].as_str().filter(|_| snapshot.summary[FINGERPRINT].is_string())
}

pub(super) async fn rollback(table: &IcebergTable, run: &MaintenanceRun) -> Result<MaintenanceReport> {
    let loaded = table.load_to_write().await?;
    table.check_writable(&loaded)?;
    if table.hides_history(&loaded) {
        return Err(Error::invalid(
            "the catalog serves only the table's current snapshot, as Nessie does, and a rollback needs the one before \
             the job. The table is unchanged; undo the job's commit in the catalog",
        ));
    }
    let metadata = &*loaded.metadata;
    let history: Vec<_> = metadata.ancestry(metadata.tip(&table.0.branch)?).collect();
    let is_meant = |snapshot: &&&Snapshot| {
        job_of(snapshot)
            .is_some_and(|job| run.is_requested_job(job).unwrap_or(snapshot.summary[TARGET_SIZE].is_string()))
    };
    // An earlier run of this very job may have committed.
    let own = history.iter().find(|snapshot| snapshot.summary[JOB_ID] == run.job.to_string());
    let undone = own.and_then(|own| own.summary[ROLLED_BACK].as_str());
    let job = undone.or_else(|| job_of(history.iter().find(is_meant)?)).ok_or_else(|| run.no_such_job())?;
    let report = MaintenanceReport { rolled_back: Some(job.to_owned()), ..MaintenanceReport::default() };
    if history.iter().any(|snapshot| snapshot.summary[ROLLED_BACK] == job) {
        let snapshot_before = own.map_or(history.first().map(|tip| tip.id), |own| own.parent);
        let snapshot_after = own.map(|own| own.id);
        return Ok(MaintenanceReport { has_work: own.is_some(), snapshot_before, snapshot_after, ..report });
    }
    let mut commits: Vec<_> =
        history.iter().rev().copied().filter(|snapshot| job_of(snapshot) == Some(job)).collect();
    // The other commits of `expire-data` only split files, and need not be undone.
    if commits.iter().any(|commit| commit.has(CHANGES_ROWS)) {
        commits.retain(|commit| commit.has(CHANGES_ROWS));
    }
    let sinter_folder = table.sinter_folder().await?;
    run.protect(&sinter_folder, commits.first().and_then(|first| first.parent)).await?;
    let job_changes = JobChanges::of(table, &loaded, job, &commits).await?;
    let mut rollback =
        Rollback { run, sinter_folder, job, job_changes, run_id: Uuid::new_v4(), copies: HashMap::new() };
    let result = rollback.commit(table, report).await;
    if result.is_err() && !run.is_in_doubt() {
        for copy in rollback.copies.values() {
            table.0.storage.discard(copy).await;
        }
    }
    result
}

fn folder(metadata: &Metadata, file: &DataFile) -> Result<String> {
    data_folder(metadata, metadata.spec(file.partition.spec_id)?, &file.partition, &file.path)
}

impl Rollback<'_> {
    async fn commit(&mut self, table: &IcebergTable, report: MaintenanceReport) -> Result<MaintenanceReport> {
        let (run, mut is_noted) = (self.run, false);
        loop {
            let head = table.load_head().await?;
            let entries = head.entries(|_| true).await?;
            let removed = self.check(&head, &entries).await?;
            let live: HashSet<_> = entries.iter().map(|entry| &entry.file.path).collect();
            let equality = self.job_changes.equality.values();
            let dropped: Vec<_> =
                equality.filter(|entry| !live.contains(&entry.file.path)).cloned().collect();
            let originals = self.job_changes.inputs.values().map(|entry| &**entry).chain(&dropped);
            let mut uncopied: Vec<_> = originals.map(|entry| entry.file.clone()).collect();
            uncopied.retain(|file| !self.copies.contains_key(&file.path));
            let warnings = self.take_damaged_as_they_are(&mut uncopied).await?;
            let sized = uncopied.iter().map(|file| (file.path.clone(), Some(file.size))).collect();
            run.check_restorable(&self.sinter_folder, self.job, sized).await?;
            if !run.is_dry_run && !uncopied.is_empty() {
                self.copy(head.metadata(), uncopied).await?;
                continue;
            }
            let change = self.change(head.metadata(), removed, dropped)?;
            let report = MaintenanceReport {
                has_work: true,
                snapshot_before: head.snapshot(),
                files_restored: (change.added.len() + change.restored.len()) as u64,
                files_removed: change.removed.count(),
                warnings,
                ..report.clone()
            };
            if run.is_dry_run {
                return Ok(report);
            }
            if !is_noted {
                self.sinter_folder.note_rollback(run, self.job).await?;
                is_noted = true;
            }
            let retries = commit_retries(head.metadata())?;
            let prepared = stage(&head, change).await?;
            let snapshot = prepared.intent.snapshot;
            if run.commit(Arc::new(prepared), &retries).await? {
                return Ok(MaintenanceReport { snapshot_after: Some(snapshot), ..report });
            }
            run.wait_to_retry(&retries).await?;
        }
    }

    /// The inputs of a repair are copied whatever their size, and those that are missing get their old paths back.
    async fn take_damaged_as_they_are(&self, files: &mut Vec<DataFile>) -> Result<Vec<String>> {
        if !self.job_changes.is_repair {
            return Ok(Vec::new());
        }
        let mut missing = Vec::new();
        for mut file in std::mem::take(files) {
            match self.sinter_folder.storage.size(&file.path).await {
                Err(error) if error.kind() == ErrorKind::NotFound => missing.push(file.path),
                size => {
                    file.size = size?;
                    files.push(file);
                }
            }
        }
        Ok(still_missing(&missing))
    }

    /// Refuses a rollback that would no longer be right. Returns the job's outputs among the head's `entries`.
    async fn check(&self, head: &IcebergHead, entries: &[Arc<Entry>]) -> Result<EntrySet> {
        let (job, JobChanges { outputs, inputs, targets, .. }) = (self.job, &self.job_changes);
        head.check_writable()?;
        let mut history = head.metadata().ancestry(head.tip.as_ref());
        match history.find(|own| job_of(own) == Some(job) || own.summary[ROLLED_BACK] == job) {
            Some(own) if job_of(own) == Some(job) => {}
            _ => return Err(refusal(job, "it was undone or has expired meanwhile")),
        }
        let live: HashMap<_, _> = entries.iter().map(|entry| (id(entry), entry)).collect();
        let find =
            |own: &Entry| live.get(&id(own)).copied().ok_or_else(|| output_not_live(job, &own.file.path));
        let data = outputs.values().filter(|output| output.file.content == FileContent::Data);
        let data = data.map(|output| find(output)).collect::<Result<Vec<_>>>()?;
        if let Some(path) = positions(head, entries, job, &data).await?.keys().min() {
            return Err(has_deletes(job, path));
        }
        let is_scoped = |delete: &&Entry| {
            !head.metadata().spec(delete.file.partition.spec_id).is_ok_and(Spec::is_unpartitioned)
        };
        let mut scoped =
            head.deletes.scoped_equality().chain(self.job_changes.equality.values().filter(is_scoped));
        if self
            .job_changes
            .repartitioned_at
            .is_some_and(|moved_at| scoped.any(|delete| delete.sequence > moved_at))
        {
            return Err(refusal(
                job,
                "equality deletes have landed since, and would apply to other rows under the older spec",
            ));
        }
        targets.values().try_for_each(|target| find(target).map(drop))?;
        let own_folder = format!("/sinter-{job}/");
        let is_unknown = |file: &FileId| file.0.contains(&own_folder) && !outputs.contains_key(file);
        if !self.job_changes.changes_rows && live.keys().any(is_unknown) {
            return Err(refusal(job, "one of its commits has expired"));
        }
        if let Some(input) = inputs.values().find(|input| live.contains_key(&id(input))) {
            return Err(refusal(job, format!("its input {} has been added again", input.file.path)));
        }
        if head.metadata().version >= 3 && inputs.values().any(|input| input.file.first_row_id.is_none()) {
            return Err(refusal(job, "the table's rows have been given ids since, which the inputs lack"));
        }
        // A vector in the place of a position file would hide the later ones of its data file.
        let is_position_file =
            |file: &DataFile| file.content == FileContent::PositionDeletes && !file.is_deletion_vector();
        if head.metadata().version >= 3 && outputs.values().any(|output| is_position_file(&output.file)) {
            return Err(refusal(job, "the table has been upgraded to deletion vectors since"));
        }
        let edited = self.job_changes.edited.values().filter_map(|entries| entries.first());
        outputs.values().chain(edited).map(|output| find(output).map(|entry| entry.id)).collect()
    }

    async fn copy(&mut self, metadata: &Metadata, files: Vec<DataFile>) -> Result<()> {
        let (run, storage, mut pairs) = (self.run, &self.sinter_folder.storage, Vec::new());
        for file in files {
            let (number, ending) = (self.copies.len(), file.format.to_ascii_lowercase());
            let (folder, run_id) = (folder(metadata, &file)?, self.run_id.simple());
            let copy = format!("{folder}/sinter-{}/{run_id}/{number:05}.{ending}", run.job);
            self.copies.insert(file.path.clone(), copy.clone());
            pairs.push((file, copy));
        }
        let copy = |(file, copy): (DataFile, String)| async move {
            run.check_may_continue()?;
            // A link would have the age of the original, and look like an old orphan to other tools.
            storage.copy(&file.path, &copy, file.size, false).await?;
            if storage.size(&copy).await? != file.size {
                return Err(Error::proof(format!("{copy} is not a whole copy of {}", file.path)));
            }
            Ok(())
        };
        // Every copy ends before any clean-up begins.
        let results: Vec<_> =
            stream::iter(pairs).map(copy).buffer_unordered(COPIES_IN_FLIGHT).collect().await;
        results.into_iter().collect()
    }

    fn change(&self, metadata: &Metadata, removed: EntrySet, dropped: Vec<Entry>) -> Result<Change> {
        let (run, commit) = (self.run, self.run.commit_id());
        let copied = |mut entry: Entry| {
            entry.file.path = self.copies.get(&entry.file.path).cloned().unwrap_or(entry.file.path);
            entry
        };
        let mut deletes = DeleteWriter::new(run.job, commit, metadata.version);
        for (path, entry) in self.job_changes.inputs.iter().chain(&self.job_changes.targets) {
            if let Some(positions) = self.job_changes.positions.get(path) {
                let file = copied((**entry).clone()).file;
                deletes.add(&folder(metadata, &entry.file)?, &file, positions, metadata.next_sequence())?;
            }
        }
        let equality = dropped.into_iter().map(|entry| Entry { file_sequence: None, ..copied(entry) });
        let mut added = Vec::from_iter(deletes.entries.into_iter().chain(equality));
        let mut restored =
            Vec::from_iter(self.job_changes.inputs.values().map(|entry| copied((**entry).clone())));
        let mut notes = job_summary(run.job, commit, [(ROLLED_BACK, self.job.to_owned())]);
        if self.job_changes.changes_rows {
            notes.insert(CHANGES_ROWS.to_owned(), true.to_string());
            // Change feeds see rows come back only in entries that are added.
            added.extend(restored.drain(..).map(|entry| Entry { file_sequence: None, ..entry }));
        }
        let edited = self.job_changes.edited.values().flatten();
        restored.extend(edited.map(|entry| (**entry).clone()));
        Ok(Change {
            commit,
            // Java refuses a `replace` that adds rows, and does not look for deletes in one.
            operation: "overwrite",
            added,
            restored,
            removed,
            notes,
            files: deletes.files,
            ..Change::default()
        })
    }
}
