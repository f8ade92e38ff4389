//! Turns options into the request of a job.

use chrono::DateTime;
use sinter_proto::job_request::Stage;
use sinter_proto::upkeep_request::OlderThan;
use sinter_proto::{
    CompactRequest, ExpireDataRequest, JobRequest, MaintenanceRequest, MaintenanceStage, Publishing, Sorting,
    TableName, VerifyRequest, expire_data_request,
};
use uuid::Uuid;

use super::{Command, Options, Place, Strategy};
use crate::zone::Zone;
use crate::{Error, JobId, Result};

impl Options {
    /// Makes the request of a command that runs one job. Some defaults differ in a cluster.
    pub fn job_request(&self, command: Command, table: TableName, is_in_cluster: bool) -> Result<JobRequest> {
        let stage = match command {
            Command::Compact | Command::Maintain => Stage::Compact(self.compact_request(is_in_cluster)?),
            Command::CompactDeletes => Stage::CompactDeletes(self.rewrite_request(is_in_cluster)),
            Command::Verify => Stage::Verify(self.verify_request()?),
            Command::Repair => Stage::Repair(VerifyRequest {
                filter: self.filter.clone(),
                drop_missing: self.drop_missing,
                trust_files: self.trust_files,
                is_dry_run: self.dry_run,
                ..VerifyRequest::default()
            }),
            Command::ExpireData => Stage::ExpireData(self.expire_data_request()?),
            Command::Maintenance(stage) => Stage::Upkeep(self.maintenance_request(stage)),
        };
        let id = self.job_id.unwrap_or_else(|| JobId(Uuid::new_v4())).to_string();
        Ok(JobRequest { id, table: Some(table), stage: Some(stage), ..JobRequest::default() })
    }

    fn verify_request(&self) -> Result<VerifyRequest> {
        if self.filter.is_some() && !self.deep {
            return Err(Error::usage("--where chooses the files that are decoded; add --deep"));
        }
        Ok(VerifyRequest { deep: self.deep, filter: self.filter.clone(), ..VerifyRequest::default() })
    }

    /// A cutoff without a zone is in the one that `--timezone` gives.
    fn expire_data_request(&self) -> Result<ExpireDataRequest> {
        let mut request = self.expire_data.clone();
        let text = self.text_of("older-than").unwrap_or_default().trim().replacen(' ', "T", 1);
        if let (Some(expire_data_request::OlderThan::TimeMs(ms)), Some(zone)) =
            (&mut request.older_than, &request.timezone)
            && DateTime::parse_from_rfc3339(&text).is_err()
        {
            *ms = Zone::parse(zone)?.instant_micros(ms.saturating_mul(1000)) / 1000;
        }
        Ok(request)
    }

    /// Takes the options that both stages which rewrite files have.
    fn rewrite_request(&self, is_in_cluster: bool) -> CompactRequest {
        // A dry run shows where each of these was given.
        let sources = Self::keys(Place::CompactSection).filter(|key| self.text_of(key).is_some());
        CompactRequest {
            filter: self.filter.clone(),
            cold_for_ms: self.cold_for_ms,
            all_or_nothing: !self.keep_going.unwrap_or(is_in_cluster),
            sources: sources.map(|key| (key.to_owned(), self.source_of(key).to_owned())).collect(),
            ..CompactRequest::default()
        }
    }

    pub fn compact_request(&self, is_in_cluster: bool) -> Result<CompactRequest> {
        if self.publishing.drop_missing && !self.publishing.rebuild {
            return Err(Error::usage(
                "--drop-missing is a way to rebuild a plain Parquet folder; add --rebuild",
            ));
        }
        Ok(CompactRequest {
            target_size: self.target_size,
            min_file_size: self.min_file_size,
            max_file_size: self.max_file_size,
            min_input_files: self.min_input_files,
            delete_file_threshold: self.delete_file_threshold,
            delete_ratio_threshold: self.deleted_share,
            max_group_size: self.max_group_size,
            max_bytes: self.max_bytes,
            rewrite_all: self.rewrite_all,
            trust_files: self.trust_files,
            repartition: self.repartition,
            switch_locations: self.switch_locations,
            recode_only: self.recode_only,
            commit_every: self.commit_every,
            publishing: Some(self.publishing).filter(|publishing| *publishing != Publishing::default()),
            unique_key: self.unique_key.clone(),
            sorting: self.requested_order(is_in_cluster)?,
            ..self.rewrite_request(is_in_cluster)
        })
    }

    fn requested_order(&self, is_in_cluster: bool) -> Result<Option<Sorting>> {
        let is_given = |key: &&str| self.text_of(key).is_some();
        let given: Vec<_> = ["sort-by", "zorder-by", "cluster-by"].into_iter().filter(is_given).collect();
        if let [first, second, ..] = given[..] {
            return Err(Error::usage(format!("--{first} cannot be used with --{second}; give one of them")));
        }
        let has_keys = !self.sorting.keys.is_empty();
        let mistake = match self.strategy {
            _ if !given.is_empty() && !has_keys => "name at least one column to sort by",
            Some(Strategy::Binpack) if has_keys => {
                "--strategy binpack keeps the order of the rows; leave it out to sort them"
            }
            Some(Strategy::Binpack) => return Ok(None),
            Some(Strategy::Sort) | None => {
                // Every task of a sort reads its whole group, which pays only if other machines do so.
                let most_tasks = self.sorting.most_tasks.or((!is_in_cluster).then_some(1));
                let is_default = self.strategy.is_none() && !has_keys;
                return Ok(Some(Sorting { most_tasks, is_default, ..self.sorting.clone() }));
            }
        };
        Err(Error::usage(mistake))
    }

    pub fn maintenance_request(&self, stage: MaintenanceStage) -> MaintenanceRequest {
        // A deleted row waits up to a tenth of the deadline for one purge, and as long again for the one that ends it.
        let purge_age_ms =
            self.purge_within_ms.map(|ms| (ms / 4 * 3).saturating_sub(self.versions_kept_ms.unwrap_or(0)));
        MaintenanceRequest {
            older_than: match stage {
                MaintenanceStage::Expire => self.expire_older_than,
                MaintenanceStage::Purge => self.purge_older_than,
                _ => self.orphans_older_than,
            },
            default_age_ms: purge_age_ms.filter(|_| stage == MaintenanceStage::Purge),
            orphan_age_ms: match (stage, self.orphans_older_than) {
                (MaintenanceStage::Purge, Some(OlderThan::AgeMs(ms))) => Some(ms),
                _ => None,
            },
            versions_kept_ms: self.versions_kept_ms,
            allow_recent: self.allow_recent,
            rollback_window_ms: self.rollback_window_ms,
            retain_last: self.retain_last,
            pins: self.pinned_snapshots.clone(),
            released_writers: self.released_writers.clone(),
            max_delete_share: self.max_delete_share,
            delete_sources: self.delete_sources,
            job: self.job_to_roll_back.clone(),
            release_folders_before: self.release_folders_before,
            ..stage.into()
        }
    }
}
