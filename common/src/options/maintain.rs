//! Turns options into the requests of a command that may run several jobs, or on several tables.

use sinter_proto::{JobRequest, MaintenanceStage, Publishing, TableName};
use twox_hash::XxHash3_128;
use uuid::Builder;

use super::{Command, Options, Strategy};
use crate::{JobId, Result, table_name};

impl Options {
    /// Makes a command's requests for one table, in the order in which they must run. If the options have a job id,
    /// each request gets an id that follows from it, so that repeating the command starts no second job.
    pub fn job_requests(
        &self,
        command: Command,
        table: &TableName,
        is_in_cluster: bool,
    ) -> Result<Vec<JobRequest>> {
        let mut requests = match command {
            Command::Maintain => self.maintain_requests(table, is_in_cluster)?,
            _ => vec![self.job_request(command, table.clone(), is_in_cluster)?],
        };
        for (index, request) in requests.iter_mut().enumerate() {
            if let Some(id) = self.job_id_for(table, index) {
                request.id = id.to_string();
            }
        }
        Ok(requests)
    }

    /// Derives the id of a table's job with this index from the id in the options, if they have one.
    pub fn job_id_for(&self, table: &TableName, index: usize) -> Option<JobId> {
        let hash = XxHash3_128::oneshot(
            format!("{} {index} {}", self.job_id?, table_name::argument(table)).as_bytes(),
        );
        Some(JobId(Builder::from_custom_bytes(hash.to_be_bytes()).into_uuid()))
    }

    fn maintain_requests(&self, table: &TableName, is_in_cluster: bool) -> Result<Vec<JobRequest>> {
        // Unless it is forced, the coordinator skips a stage that the table's settings switch off.
        let request = |command, table: &TableName, options: &Options, is_forced: bool| {
            Ok(JobRequest {
                only_if_on: !is_forced,
                ..options.job_request(command, table.clone(), is_in_cluster)?
            })
        };
        // Options that sort take the place of the policy's own sort.
        let is_sorting = self.compact_request(false)?.is_sort();
        let mut requests = vec![
            request(Command::Compact, table, self, is_sorting),
            request(Command::CompactDeletes, table, self, false),
        ];
        if !is_sorting {
            let mut sort = self.clone();
            sort.strategy = Some(Strategy::Sort);
            (sort.rewrite_all, sort.repartition) = (false, false);
            sort.publishing = Publishing::default();
            requests.push(request(Command::Compact, table, &sort, false));
        }
        let all_branches = TableName { branch: None, ..table.clone() };
        for (stage, table, is_forced) in [
            (MaintenanceStage::RewriteManifests, table, false),
            (MaintenanceStage::Expire, &all_branches, self.stages.expire.is_on),
            (MaintenanceStage::RemoveOrphans, &all_branches, self.stages.remove_orphans.is_on),
            (MaintenanceStage::Analyze, table, false),
        ] {
            // A caller who sets a stage's switch to false overrides the table's settings.
            let command = Command::Maintenance(stage);
            if is_forced || self.text_of(command.name()).is_none() {
                requests.push(request(command, table, self, is_forced));
            }
        }
        requests.into_iter().collect()
    }
}
