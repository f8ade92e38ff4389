//! The table's file system view: which file slices are live, and which of them another writer is working on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sinter_common::hudi::file_id;
use sinter_common::{Error, Result};
use sinter_proto::{Amount, Totals};

use super::config::{DetectedFeatures, TableConfig};
use super::file_slices::{BEING_WRITTEN, FileSlice, FileSlices};
use super::listing::{self, DataFile, Listing};
use super::metadata::{Commits, InstantMetadata, has_file_group};
use super::names::{self, DataName};
use super::timeline::{Service, Timeline};
use super::{TableContext, archive, heartbeat, writers};

const BOOTSTRAP_TIME: &str = "00000000000001";
const IN_A_PLAN: &str = "it is in another pending clustering or compaction plan";
pub(crate) const HAS_CHANGED: &str = "another writer has changed its file group";

/// An unfinished instant of another writer.
struct OtherWrite {
    plan: Arc<InstantMetadata>,
    inflight: Arc<InstantMetadata>,
    is_overwrite: bool,
}

#[derive(Default)]
pub(crate) struct TableState {
    pub(crate) config: TableConfig,
    pub(crate) timeline: Timeline,
    features: DetectedFeatures,
    /// The live file slices, by partition and file id.
    pub(crate) slices: BTreeMap<String, BTreeMap<String, FileSlice>>,
    /// The files of instants that are not committed.
    pub(crate) uncommitted: Listing,
    /// The files that wait for Hudi's cleaner.
    pub(crate) retained: Amount,
    /// Sinter's pending plans, by their times.
    pub(crate) plans: BTreeMap<String, Arc<InstantMetadata>>,
    /// The time of a compaction plan that an earlier job could not remove, and that nobody is carrying out.
    pub(crate) open_plan: Option<String>,
    other_writes: Vec<OtherWrite>,
    /// The completed writes with their times, the last to complete first.
    pub(crate) commits: Commits,
    /// Why nothing may be committed now, although the live files are known.
    refusal: Option<Error>,
    /// Why no clustering may be committed, although a compaction may.
    clustering_refusal: Option<Error>,
}

impl TableState {
    /// Loads the given partitions from their folders.
    pub(crate) async fn load(table: &TableContext, partitions: &BTreeSet<String>) -> Result<Self> {
        let state = Self::without_files(table).await?;
        state.with_files(table, listing::list(table, partitions).await?).await
    }

    /// Reads the timeline. That must precede the listing, so that all its commits' files are listed.
    pub(crate) async fn without_files(table: &TableContext) -> Result<Self> {
        let (config, features) = futures::try_join!(TableConfig::load(table), DetectedFeatures::load(table))?;
        let timeline = table.timeline_with_commits(&config).await?;
        let mut state = Self { config, timeline, features, ..Self::default() };
        let completed = state.timeline.completed();
        // The live files are known even if a commit that replaces none is damaged.
        state.commits = match table.read_commits(&completed).await {
            Err(error) if !error.is_retryable() => {
                state.refusal = Some(error);
                table
                    .read_commits(&Vec::from_iter(completed.into_iter().filter(|(_, file)| file.replaces())))
                    .await?
            }
            commits => commits?,
        };
        for (time, write) in state.timeline.pending() {
            let plan = table.read_plan(write).await?;
            if plan.job.is_some() {
                let is_idle = state.timeline.is_compaction(time) && write.inflight.is_none();
                if is_idle && state.open_plan.is_none() && !heartbeat::is_of_other_writer(table, time).await?
                {
                    state.open_plan = Some(time.clone());
                }
                state.plans.insert(time.clone(), plan);
                continue;
            }
            let replaces = write.requested.iter().chain(&write.inflight).any(|file| file.replaces());
            let inflight = table.read_pending(write.inflight.as_ref()).await?;
            let is_overwrite = replaces && plan.planned.is_empty();
            state.other_writes.push(OtherWrite { plan, inflight, is_overwrite });
        }
        Ok(state)
    }

    pub(crate) async fn with_files(mut self, table: &TableContext, listing: Listing) -> Result<Self> {
        self.timeline.archived_completions =
            archive::completions(table, (&self.config, &self.timeline), &listing).await?;
        let replacing = Vec::from_iter(self.commits.iter().filter(|(_, commit)| !commit.replaced.is_empty()));
        for (partition, files) in listing {
            let is_replaced =
                |id: &str| replacing.iter().any(|(_, own)| has_file_group(&own.replaced, &partition, id));
            let FileSlices { live, uncommitted, retained } =
                FileSlices::of(&files, &self.timeline, is_replaced);
            self.retained.files += retained.files;
            self.retained.bytes += retained.bytes;
            self.uncommitted.insert(partition.clone(), uncommitted);
            self.slices.insert(partition, live);
        }
        let ids = || self.slices.values().flat_map(BTreeMap::keys);
        let has_buckets = 2 * ids().filter(|id| names::is_bucket(id)).count() > ids().count();
        let is_bootstrapped = self.base_files().any(|(_, file)| file.time() == BOOTSTRAP_TIME);
        self.features.has_buckets |= has_buckets;
        self.features.is_bootstrapped = is_bootstrapped;
        let [general, of_clustering] =
            writers::check(table, &self.config, &self.timeline, &self.commits).await?;
        self.refusal = self.refusal.take().or(general).or_else(|| self.lost_file(table));
        self.clustering_refusal = of_clustering;
        Ok(self)
    }

    /// If a group's newest base file or one of its logs is missing, outdated rows seem live, and a rewrite would
    /// make them permanent.
    fn lost_file(&self, table: &TableContext) -> Option<Error> {
        let has_slice = |path: &str| self.slice_of(names::split(path).0, names::split(path).1).is_some();
        let (path, problem) = self.lost_files().find(|(path, _)| has_slice(path))?;
        Some(Error::invalid(format!(
            "{} {problem}, although the timeline names it among the newest files of its group; restore it, or have Hudi \
             roll its commit back",
            table.url("", path),
        )))
    }

    /// Returns the paths that the timeline names for live slices and the listing lacks, each with its problem.
    pub(crate) fn lost_files(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.commits.iter().flat_map(move |(time, commit)| {
            commit
                .paths
                .iter()
                .filter_map(move |path| Some((&path[..], self.problem_of(time, commit, path)?)))
        })
    }

    fn problem_of(&self, time: &str, commit: &InstantMetadata, path: &str) -> Option<&'static str> {
        let (partition, name) = names::split(path);
        let DataName { file_id, time: named, is_log } = DataName::parse(name)?;
        let Some(slice) = self.slices.get(partition).and_then(|slices| slices.get(file_id)) else {
            let is_replaced =
                self.commits.iter().any(|(_, own)| has_file_group(&own.replaced, partition, file_id));
            return (!is_replaced && self.slices.contains_key(partition)).then_some("is missing");
        };
        let base_time = slice.base.as_ref().map(DataFile::time);
        if !is_log {
            return base_time.is_some_and(|live| live < named).then_some("is missing");
        }
        let completed = self.timeline.writes[time].completed.as_ref().filter(|_| self.config.is_layout_v2());
        let belongs = Some(completed.map_or(named, |file| &file.last_time)) >= base_time;
        match slice.logs.iter().find(|(log, _)| log.name == name) {
            None => belongs.then_some("is missing"),
            Some((log, _)) => {
                (Some(log.size) < commit.sizes.get(path).map(|(size, _)| *size)).then_some("is truncated")
            }
        }
    }

    /// Returns each live slice with its partition and its file id.
    pub(crate) fn all_slices(&self) -> impl Iterator<Item = (&str, &str, &FileSlice)> {
        self.slices
            .iter()
            .flat_map(|(partition, slices)| slices.iter().map(|(id, slice)| (&partition[..], &id[..], slice)))
    }

    /// Returns each live base file and log file with its partition.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, &DataFile)> {
        self.all_slices()
            .flat_map(|(partition, _, slice)| slice.files(None).map(move |file| (partition, file)))
    }

    fn base_files(&self) -> impl Iterator<Item = (&str, &DataFile)> {
        self.files().filter(|(_, file)| !file.is_log())
    }

    /// Log files count as delete files, because readers must merge them in too.
    pub(crate) fn totals(&self) -> Totals {
        let Amount { files, bytes } =
            self.base_files().map(|(_, file)| file.size).fold(Amount::default(), Amount::with);
        Totals { data_files: files, data_bytes: bytes, delete_files: self.files().count() as u64 - files }
    }

    pub(crate) fn snapshot(&self) -> Option<i64> {
        self.timeline.completed().first().map(|(time, _)| names::number(time))
    }

    /// Returns the service that the table must allow if Sinter is to do anything for it.
    pub(crate) fn main_service(&self) -> Service {
        if self.config.is("hoodie.table.type", "MERGE_ON_READ") {
            Service::Compaction
        } else {
            Service::Clustering
        }
    }

    pub(crate) fn check_supported(&self, service: Service) -> Result<()> {
        self.config.check_supported(&self.features, &self.timeline, service)?;
        let restoring = || {
            Error::invalid("the Hudi table is being restored to a savepoint; let the restore finish first")
        };
        if self.timeline.is_being_restored { Err(restoring()) } else { Ok(()) }
    }

    /// Refuses a table whose timeline or writers rule a commit out.
    pub(crate) fn check_committable(&self, service: Service) -> Result<()> {
        self.check_supported(service)?;
        let of_service = self.clustering_refusal.as_ref().filter(|_| service == Service::Clustering);
        self.refusal.as_ref().or(of_service).cloned().map_or(Ok(()), Err)
    }

    /// Returns why no file group may be replaced, even if logs may be merged.
    pub(crate) fn clustering_refusal(&self) -> Option<Error> {
        self.check_supported(Service::Clustering).err().or(self.clustering_refusal.clone())
    }

    /// Returns the live slice of a file's group.
    pub(crate) fn slice_of(&self, partition: &str, name: &str) -> Option<&FileSlice> {
        self.slices.get(partition)?.get(file_id(name))
    }

    /// Whether these files of a partition are whole slices, as far as the service's instant at `time` takes them.
    pub(crate) fn are_live(
        &self,
        (service, time): (Service, &str),
        partition: &str,
        names: &BTreeSet<&str>,
    ) -> bool {
        let ids: BTreeSet<_> = names.iter().map(|name| file_id(name)).collect();
        let slices = ids.into_iter().filter_map(|id| self.slices.get(partition)?.get(id));
        let files = slices.flat_map(|slice| slice.files((service == Service::Compaction).then_some(time)));
        files.map(|file| &file.name[..]).collect::<BTreeSet<_>>() == *names
    }

    /// Returns why a file's group must be left alone now. Sinter's own plans are obstacles only if `own_plan` is
    /// given and they have another time.
    pub(crate) fn obstacle(
        &self,
        service: Service,
        partition: &str,
        name: &str,
        own_plan: Option<&str>,
    ) -> Option<&'static str> {
        let is_whole = |slice: &&FileSlice| {
            service == Service::Compaction || slice.files(None).all(|file| file.name == name)
        };
        let Some(slice) = self.slice_of(partition, name).filter(is_whole) else { return Some(HAS_CHANGED) };
        let file_id = file_id(name);
        let other_jobs = self.plans.iter().filter(|(time, _)| own_plan.is_some_and(|own| own != *time));
        let mut plans =
            other_jobs.map(|(_, plan)| plan).chain(self.other_writes.iter().map(|other| &other.plan));
        if plans.any(|plan| has_file_group(&plan.planned, partition, file_id)) {
            return Some(IN_A_PLAN);
        }
        // A write that a compaction overtakes goes into the next slice.
        if service == Service::Compaction {
            return slice.obstacle;
        }
        // An overwrite names the groups that it replaces only when it commits.
        let may_overwrite = |OtherWrite { inflight, is_overwrite, .. }: &OtherWrite| {
            let is_bounded = inflight.operation == "INSERT_OVERWRITE" && !inflight.written.is_empty();
            *is_overwrite && (!is_bounded || inflight.written.contains_key(partition))
        };
        if self.other_writes.iter().any(may_overwrite) {
            return Some("an overwrite is unfinished; if that failed, have Hudi roll it back");
        }
        let is_named =
            self.other_writes.iter().any(|other| has_file_group(&other.inflight.written, partition, file_id));
        slice.obstacle.or((is_named || slice.has_unfinished_log).then_some(BEING_WRITTEN))
    }

    /// Whether another writer has an unfinished instant other than a plan.
    pub(crate) fn has_unfinished_write(&self) -> bool {
        self.other_writes.iter().any(|other| other.plan.planned.is_empty())
    }

    /// Returns why no new compaction may be planned now.
    pub(crate) fn compaction_obstacle(&self, table: &TableContext) -> Option<&'static str> {
        if !self.config.is_layout_v2() && self.has_unfinished_write() {
            return Some("a write is unfinished, and in table version 6 a compaction would make it fail");
        }
        let is_hudis = table.terms.storage_lock && writers::compacts_itself(&self.config, &self.commits);
        is_hudis.then_some(
            "Hudi's own compaction runs on this table; turn it off in the writers to let Sinter merge logs",
        )
    }
}
