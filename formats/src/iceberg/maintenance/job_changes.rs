//! What a job's commits did, as the snapshots before and after them show it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use sinter_common::deletes::Positions;
use sinter_common::{Error, Result};
use sinter_proto::Input;

use crate::iceberg::manifest::{Entry, FileContent, fingerprint};
use crate::iceberg::model::{CHANGES_ROWS, REPAIRED, REPARTITIONED, Snapshot};
use crate::iceberg::operations::LoadedMetadata;
use crate::iceberg::plan::{GroupFiles, by_path};
use crate::iceberg::table::{IcebergHead, IcebergTable};
use crate::maintenance::{has_deletes, refusal};
use crate::shared::concurrent_deletes::SnapshotDeletes;

/// A file's path and offset, because one file may hold several deletion vectors.
pub(super) type FileId = (String, Option<u64>);

pub(super) fn id(entry: &Entry) -> FileId {
    (entry.file.path.clone(), entry.file.content_offset)
}

#[derive(Default)]
pub(super) struct JobChanges {
    /// The data and delete files that the job added.
    pub(super) outputs: BTreeMap<FileId, Arc<Entry>>,
    /// The data files that the job removed, by path.
    pub(super) inputs: BTreeMap<String, Arc<Entry>>,
    /// The data files of which the job replaced only the deletes.
    pub(super) targets: BTreeMap<String, Arc<Entry>>,
    /// The rows of `inputs` and `targets` that were deleted by position before the job.
    pub(super) positions: Positions,
    /// The equality deletes that applied to `inputs` and `targets`, by path.
    pub(super) equality: BTreeMap<String, Entry>,
    /// The sequence number of the job's first commit, if the job moved files to another partition spec.
    pub(super) repartitioned_at: Option<i64>,
    /// The earlier entries of the files that a repair corrected or deduplicated.
    pub(super) edited: BTreeMap<FileId, Vec<Arc<Entry>>>,
    /// Whether the job was a repair, whose inputs may be missing or damaged.
    pub(super) is_repair: bool,
    /// Whether the job took rows out of the table.
    pub(super) changes_rows: bool,
}

/// Reads which rows of these data files are deleted by position. `live` has every entry of the head with their paths.
pub(super) async fn positions(
    head: &IcebergHead,
    live: &[Arc<Entry>],
    job: &str,
    files: &[&Arc<Entry>],
) -> Result<Positions> {
    let (table, mut found) = (&*head.table.0, Positions::new());
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    for entry in files {
        by_partition.entry(&entry.file.partition.key).or_default().push(&entry.file.path[..]);
    }
    let (paths, mut listed) =
        (HashSet::<_>::from_iter(by_partition.values().flatten()), BTreeMap::<_, Vec<_>>::new());
    for entry in live.iter().filter(|entry| paths.contains(&&entry.file.path[..])) {
        listed.entry(&entry.file.partition.key).or_default().push((**entry).clone());
    }
    for (key, paths) in by_partition {
        let listed = by_path(listed.remove(key).unwrap_or_default());
        let twice = || refusal(job, "the table lists one of its files twice");
        let now = GroupFiles::of(head, &listed, paths.into_iter(), false).ok_or_else(twice)?;
        let bare: Vec<_> =
            now.inputs.iter().map(|input| Input { deletion_vector: None, ..input.clone() }).collect();
        let (none, all) = (
            SnapshotDeletes { inputs: &bare, files: &[] },
            SnapshotDeletes { inputs: &now.inputs, files: &now.position_deletes },
        );
        let deleted = table.new_deletes.since(&table.storage, none, all).await?;
        found.extend(deleted.map_err(|reason| refusal(job, reason))?);
    }
    Ok(found)
}

impl JobChanges {
    /// `commits` are the job's, oldest first.
    pub(super) async fn of(
        table: &IcebergTable,
        loaded: &LoadedMetadata,
        job: &str,
        commits: &[&Snapshot],
    ) -> Result<Self> {
        let first_move = commits.iter().find(|commit| commit.summary[REPARTITIONED].is_string());
        let mut job_changes =
            Self { repartitioned_at: first_move.map(|commit| commit.sequence_number), ..Self::default() };
        job_changes.is_repair = commits.iter().any(|commit| commit.has(REPAIRED));
        job_changes.changes_rows = commits.iter().any(|commit| commit.has(CHANGES_ROWS));
        for commit in commits {
            let parent = commit.parent.and_then(|parent| loaded.metadata.snapshot(parent));
            let expired =
                || refusal(job, format!("the snapshot before its commit {} has expired", commit.id));
            let at =
                |snapshot: &Snapshot| IcebergHead::at(table.clone(), loaded.clone(), Some(snapshot.clone()));
            let unreadable = |error: Error| if error.is_retryable() { error } else { refusal(job, error) };
            let before = at(parent.ok_or_else(expired)?).await.map_err(unreadable)?;
            job_changes.add(job, &before, &at(commit).await.map_err(unreadable)?).await?;
        }
        Ok(job_changes)
    }

    async fn add(&mut self, job: &str, before: &IcebergHead, after: &IcebergHead) -> Result<()> {
        let (was_live, is_live) = (before.entries(|_| true).await?, after.entries(|_| true).await?);
        let [old, new] =
            [&was_live, &is_live].map(|live| HashSet::<_>::from_iter(live.iter().map(|entry| id(entry))));
        let added: Vec<_> = is_live.iter().filter(|entry| !old.contains(&id(entry))).collect();
        let removed: Vec<_> = was_live.iter().filter(|entry| !new.contains(&id(entry))).collect();
        if self.is_repair {
            let [was, is] = [&was_live, &is_live].map(|live| {
                let mut by_id = BTreeMap::<_, Vec<_>>::new();
                live.iter().for_each(|entry| by_id.entry(id(entry)).or_default().push(entry.clone()));
                by_id
            });
            for (file, entries) in was {
                if let Some(now) = is.get(&file)
                    && fingerprint(now)? != fingerprint(&entries)?
                {
                    self.edited.insert(file, entries);
                }
            }
        }
        let inputs: Vec<_> =
            removed.iter().copied().filter(|entry| entry.file.content == FileContent::Data).collect();
        let named: HashSet<_> = added.iter().filter_map(|entry| entry.file.referenced_path()).collect();
        let is_target = |entry: &&Arc<Entry>| {
            entry.file.content == FileContent::Data && named.contains(&entry.file.path[..])
        };
        let targets: Vec<_> = was_live.iter().filter(is_target).collect();
        let files = [&inputs[..], &targets].concat();
        self.positions.extend(positions(before, &was_live, job, &files).await?);

        let mut equality = before.deletes.equality_deletes(files.iter().map(|entry| &***entry));
        // A commit that removed no data file has converted the equality deletes that it removed.
        if inputs.is_empty() && !self.is_repair {
            let removed = removed.iter().map(|entry| &***entry);
            equality.extend(removed.filter(|entry| entry.file.content == FileContent::EqualityDeletes));
        }
        self.equality.extend(equality.into_iter().map(|entry| (entry.file.path.clone(), entry.clone())));

        for input in inputs {
            // A later batch may have merged an earlier one's output.
            match self.outputs.remove(&id(input)) {
                Some(_) if self.positions.contains_key(&input.file.path) => {
                    return Err(has_deletes(job, &input.file.path));
                }
                Some(_) => {}
                None => _ = self.inputs.insert(input.file.path.clone(), input.clone()),
            }
        }
        self.targets.extend(targets.into_iter().map(|entry| (entry.file.path.clone(), entry.clone())));
        self.outputs.extend(added.into_iter().map(|entry| (id(entry), entry.clone())));
        Ok(())
    }
}
