//! Reads what the timeline's files hold: plans and commits, in Avro or in JSON.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value as Json;
use sinter_common::{Error, ErrorKind, JobId, Result};

use super::config::TableConfig;
use super::timeline::{InstantFile, Timeline, WriteInstant};
use super::{TableContext, names};
use crate::shared::numbered_log::READS_IN_FLIGHT;

/// The key in a plan's `extraMetadata` that holds the id of Sinter's job.
pub(crate) const JOB_KEY: &str = "sinter.job";
const MAX_LISTINGS: u32 = 5;

/// File ids, by partition.
pub(crate) type FileGroupIds = BTreeMap<String, BTreeSet<String>>;

pub(crate) fn has_file_group(groups: &FileGroupIds, partition: &str, file_id: &str) -> bool {
    groups.get(partition).is_some_and(|ids| ids.contains(file_id))
}

/// What Sinter needs from a plan, a commit, or the workload profile in an inflight file.
#[derive(Default)]
pub(crate) struct InstantMetadata {
    pub(crate) operation: String,
    pub(crate) schema: Option<String>,
    /// The job's id, if Sinter made the plan.
    pub(crate) job: Option<String>,
    /// The inputs of a clustering or a compaction.
    pub(crate) planned: FileGroupIds,
    /// The names of the base files that a clustering plans to replace.
    pub(crate) planned_files: BTreeSet<String>,
    pub(crate) written: FileGroupIds,
    /// The paths of the written files, relative to the table's folder.
    pub(crate) paths: BTreeSet<String>,
    /// The size of each of those files, and the rows that were written to it.
    pub(crate) sizes: BTreeMap<String, (u64, u64)>,
    pub(crate) replaced: FileGroupIds,
    /// The partitions in which rows were updated or deleted.
    pub(crate) updated: BTreeSet<String>,
    /// Whether its statistics have a field that Hudi 1.0 added.
    pub(crate) is_by_hudi_1: bool,
    /// The instant that a rollback's plan names.
    rolls_back: Option<String>,
    is_empty: bool,
}

fn items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

fn entries(json: &Json) -> impl Iterator<Item = (&String, &Json)> {
    json.as_object().into_iter().flatten()
}

fn text(json: &Json) -> Option<String> {
    json.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

impl InstantMetadata {
    /// Many of the timeline's files are empty by design.
    pub(crate) fn decode(content: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let json = match content {
            [] => return Ok(Self { is_empty: true, ..Self::default() }),
            [b'O', b'b', b'j', 1, ..] => {
                Json::try_from(apache_avro::Reader::new(content)?.next().ok_or("it has no record")??)?
            }
            _ => serde_json::from_slice(content)?,
        };
        let mut record = Self {
            operation: text(&json["operationType"]).unwrap_or_default(),
            schema: text(&json["extraMetadata"]["schema"]),
            job: text(&json["extraMetadata"][JOB_KEY]),
            rolls_back: text(&json["instantToRollback"]["commitTime"]),
            ..Self::default()
        };
        let slices = items(&json["clusteringPlan"]["inputGroups"]).flat_map(|group| items(&group["slices"]));
        for slice in slices.chain(items(&json["operations"])) {
            let partition = text(&slice["partitionPath"]).unwrap_or_default();
            record.planned.entry(partition).or_default().extend(text(&slice["fileId"]));
            record
                .planned_files
                .extend(slice["dataFilePath"].as_str().map(|path| names::split(path).1.to_owned()));
        }
        for (partition, stats) in entries(&json["partitionToWriteStats"]) {
            let file_ids = items(stats).filter_map(|stat| text(&stat["fileId"]));
            record.written.insert(partition.clone(), file_ids.collect());
            record.paths.extend(items(stats).filter_map(|stat| text(&stat["path"])));
            record.is_by_hudi_1 |= items(stats).any(|stat| stat.get("prevBaseFile").is_some());
            let size = |stat: &Json| {
                Some((stat["fileSizeInBytes"].as_u64()?, stat["numWrites"].as_u64().unwrap_or(0)))
            };
            record.sizes.extend(items(stats).filter_map(|stat| text(&stat["path"]).zip(size(stat))));
            let counts = items(stats).flat_map(|stat| [&stat["numUpdateWrites"], &stat["numDeletes"]]);
            if counts.filter_map(Json::as_u64).any(|count| count > 0) {
                record.updated.insert(partition.clone());
            }
        }
        for (partition, ids) in entries(&json["partitionToReplaceFileIds"]) {
            record.replaced.insert(partition.clone(), items(ids).filter_map(text).collect());
        }
        Ok(record)
    }

    pub(crate) fn is_of(&self, job: JobId) -> bool {
        self.job == Some(job.to_string())
    }

    /// Whether Sinter wrote this commit's files. Hudi may have carried out Sinter's plan.
    pub(crate) fn is_sinters(&self, time: &str) -> bool {
        self.is_rewrite() && self.paths.iter().all(|path| names::is_output(path, time))
    }

    pub(crate) fn is_hudis_clustering(&self, time: &str) -> bool {
        self.operation == "CLUSTER" && !self.is_sinters(time)
    }

    pub(crate) fn is_rewrite(&self) -> bool {
        ["CLUSTER", "COMPACT", "LOG_COMPACT"].contains(&&self.operation[..])
    }

    /// Whether the commit updates or deletes rows.
    pub(crate) fn changes_rows(&self) -> bool {
        !self.is_rewrite() && !self.updated.is_empty()
    }
}

/// The decoded files by URL, each with its ETag.
#[derive(Default)]
pub(crate) struct MetadataCache(Mutex<HashMap<String, (String, Arc<InstantMetadata>)>>);

impl MetadataCache {
    pub(crate) fn keep(&self, is_wanted: impl Fn(&str) -> bool) {
        self.0.lock().retain(|url, _| is_wanted(url));
    }
}

/// Commits, each with its instant's time.
pub(crate) type Commits = Vec<(String, Arc<InstantMetadata>)>;

impl TableContext {
    async fn read_instant(
        &self,
        InstantFile { url, etag, .. }: &InstantFile,
    ) -> Result<Arc<InstantMetadata>> {
        if let Some((_, record)) = self.metadata.0.lock().get(url).filter(|(known, _)| known == etag) {
            return Ok(record.clone());
        }
        let record = InstantMetadata::decode(&self.storage.get(url).await?).map(Arc::new).map_err(|cause| {
        Error::invalid(format!(
            "{url} cannot be read, so it is unknown which files are live or in use: {cause}; restore it, or have Hudi roll it back"
        ))
    })?;
        self.metadata.0.lock().insert(url.clone(), (etag.clone(), record.clone()));
        Ok(record)
    }

    pub(crate) async fn read_commit(&self, file: &InstantFile) -> Result<Arc<InstantMetadata>> {
        match self.read_instant(file).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::unavailable(format!(
                "{} was archived while the table was read; try again",
                file.url
            ))),
            Ok(commit) if commit.is_empty => Err(Error::invalid(format!(
                "{} is empty, so it is unknown which files that commit wrote or replaced; restore it, or have Hudi roll it back",
                file.url
            ))),
            commit => commit,
        }
    }

    /// Reads completed instants in the given order. Fails if a commit is empty or cut short.
    pub(crate) async fn read_commits(&self, instants: &[(&str, &InstantFile)]) -> Result<Commits> {
        let reads: Vec<_> = instants.iter().map(|(_, file)| self.read_commit(file)).collect();
        let commits: Vec<_> = stream::iter(reads).buffered(READS_IN_FLIGHT).try_collect().await?;
        Ok(instants.iter().map(|(time, _)| (*time).to_owned()).zip(commits).collect())
    }

    /// Lists the timeline and at once reads its commits into the cache, since a writer may archive them
    /// while a large table is listed. If one has gone already, it lists the timeline again.
    pub(crate) async fn timeline_with_commits(&self, config: &TableConfig) -> Result<Timeline> {
        let mut listings = 1;
        loop {
            let timeline = Timeline::load(self, config).await?;
            let reads: Vec<_> =
                timeline.completed().into_iter().map(|(_, file)| self.read_instant(file)).collect();
            match stream::iter(reads).buffered(READS_IN_FLIGHT).try_collect::<Vec<_>>().await {
                Err(error) if error.kind() == ErrorKind::NotFound && listings < MAX_LISTINGS => listings += 1,
                Err(error) if error.is_retryable() => return Err(error),
                // A damaged commit is reported by the step that needs it.
                _ => return Ok(timeline),
            }
        }
    }

    /// Reads a pending instant's file. A rollback may remove that at any time, and the result is then empty.
    pub(crate) async fn read_pending(&self, file: Option<&InstantFile>) -> Result<Arc<InstantMetadata>> {
        let Some(file) = file else { return Ok(Arc::default()) };
        match self.read_instant(file).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Arc::default()),
            record => record,
        }
    }

    /// Whether an unfinished rollback names the instant, or has no plan yet and so might.
    pub(crate) async fn is_being_rolled_back(&self, timeline: &Timeline, time: &str) -> Result<bool> {
        for file in timeline.pending_rollbacks.values() {
            if self.read_pending(file.as_ref()).await?.rolls_back.as_ref().is_none_or(|named| named == time) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads an instant's plan, which is empty for an ordinary write.
    pub(crate) async fn read_plan(&self, write: &WriteInstant) -> Result<Arc<InstantMetadata>> {
        let has_plan = |file: &&InstantFile| !["commit", "deltacommit"].contains(&&file.action[..]);
        self.read_pending(write.requested.as_ref().filter(has_plan)).await
    }

    /// Reads the plan of each pending instant, by the instant's time.
    pub(crate) async fn pending_plans(
        &self,
        timeline: &Timeline,
    ) -> Result<BTreeMap<String, Arc<InstantMetadata>>> {
        let mut plans = BTreeMap::new();
        for (time, write) in timeline.pending() {
            plans.insert(time.clone(), self.read_plan(write).await?);
        }
        Ok(plans)
    }

    /// Returns the table's Avro schema, which readers take from the newest write that has one.
    pub(crate) async fn read_schema(
        &self,
        config: &TableConfig,
        timeline: &Timeline,
    ) -> Result<Option<String>> {
        let mut of_service = None;
        for (_, file) in timeline.completed() {
            let commit = self.read_commit(file).await?;
            match &commit.schema {
                // A table service has the schema from the time at which it began.
                Some(schema) if commit.is_rewrite() => _ = of_service.get_or_insert_with(|| schema.clone()),
                Some(schema) => return Ok(Some(schema.clone())),
                None => {}
            }
        }
        Ok(of_service.or_else(|| config.get("hoodie.table.create.schema").map(str::to_owned)))
    }
}
