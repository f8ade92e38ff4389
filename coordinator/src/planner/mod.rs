//! Freezes a snapshot, picks files, and packs them into bounded groups.

mod pack;
mod select;
pub(crate) mod tails;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use sinter_common::{Error, Group, Result};
use sinter_formats::{FileFacts, Head, Intake, PartitionSurvey, Publishing, Retry, Totals};
use sinter_proto::{
    CompactRequest, GroupFacts, IntakeRecord, Limits, PlanFacts, PlanRecord, Preview, SettingFacts,
};

use crate::options::{self, Rules};

/// Commits that may lose their race, and looks for one in doubt, unless the table says otherwise.
const COMMIT: Retry = Retry { tries: 40, first_ms: 20, most_ms: 2000 };
const SETTLE: Retry = Retry { tries: 10, first_ms: 100, most_ms: 10_000 };

/// The exact files that a job will rewrite.
pub(crate) struct Plan {
    pub(crate) record: PlanRecord,
    /// No input is in two of them.
    pub(crate) groups: Vec<Group>,
    pub(crate) intake: Option<Intake>,
    settings: Vec<SettingFacts>,
}

impl Plan {
    /// Plans a compaction of `head` from its metadata alone.
    pub(crate) async fn new(head: &dyn Head, request: &CompactRequest, now_ms: i64) -> Result<Self> {
        let (rules, settings) = options::resolve(request, head)?;
        let publishing = request.publishing.unwrap_or_default();
        let mut survey = head.survey(options::filter(request)?.as_ref(), publishing).await?;
        if survey.intake.is_none() && publishing != Publishing::default() {
            return Err(Error::usage(
                "--rebuild, --drop-missing and --as-folder are for plain Parquet folders; leave them out",
            ));
        }
        let intake = survey.intake;
        let (required, optional): (Vec<_>, Vec<_>) = survey
            .partitions
            .into_iter()
            .partition(|partition| partition.files.iter().any(|file| file.is_required));
        let mut groups = Vec::new();
        for partition in &required {
            let mut files = select::candidates(partition, &rules);
            files.sort_by_key(|file| (file.sequence, &file.path));
            groups.push(make_group(head, partition, &files, &rules).await?);
        }
        for (partition, files) in select::choose(&optional, &rules, now_ms, &mut survey.skipped) {
            groups.extend(make_groups(head, partition, files, &rules).await?);
        }
        let (commit, settle) = head.retries(COMMIT, SETTLE)?;
        let limits = Limits {
            commit: Some(commit),
            settle: Some(settle),
            // No commit is right without the required groups.
            keep_going: !request.all_or_nothing && required.is_empty(),
            commit_every: request.commit_every.filter(|_| required.is_empty()),
        };
        let facts = PlanFacts {
            snapshot: head.snapshot(),
            before: Some(with_arrivals(head.totals(), intake.as_ref())),
            groups: groups.len() as u64,
            skipped: survey.skipped,
            kept_apart: survey.kept_apart,
            new_files: intake.as_ref().map_or(0, |intake| intake.arrivals.len() as u64),
        };
        let record = PlanRecord {
            facts: Some(facts),
            rules: Some(rules.into()),
            limits: Some(limits),
            intake: intake.as_ref().map(|intake| IntakeRecord { file: String::new(), is_due: intake.is_due }),
        };
        Ok(Self { record, groups, intake, settings })
    }

    pub(crate) fn preview(self, table: String) -> Preview {
        let facts = |Group { label, task, .. }: Group| GroupFacts {
            partition: label,
            data_files: task.inputs.len() as u64,
            data_bytes: task.input_bytes(),
            delete_files: task.delete_files() as u64,
            rows: task.input_rows(),
        };
        let groups = self.groups.into_iter().map(facts).collect();
        Preview { table, plan: self.record.facts, groups, settings: self.settings }
    }
}

fn with_arrivals(mut totals: Totals, intake: Option<&Intake>) -> Totals {
    for arrival in intake.iter().flat_map(|intake| &intake.arrivals) {
        totals.data_files += 1;
        totals.data_bytes += arrival.size;
    }
    totals
}

async fn make_group(
    head: &dyn Head,
    partition: &PartitionSurvey,
    files: &[&FileFacts],
    rules: &Rules,
) -> Result<Group> {
    head.group(&partition.key, &files.iter().map(|file| &file.path[..]).collect::<Vec<_>>(), rules.task).await
}

async fn make_groups(
    head: &dyn Head,
    partition: &PartitionSurvey,
    files: Vec<&FileFacts>,
    rules: &Rules,
) -> Result<Vec<Group>> {
    let mut groups = Vec::new();
    for files in pack::pack(files, rules) {
        groups.push(make_group(head, partition, &files, rules).await?);
    }
    Ok(groups)
}

/// For each group in conflict, plans what is left of its inputs from `head`.
pub(crate) async fn replan(head: &dyn Head, conflicted: &[&Group], rules: &Rules) -> Result<Vec<Vec<Group>>> {
    let survey = head.survey(None, Publishing::default()).await?;
    // The partition as a whole was worth rewriting, so a few files of it still are.
    let rules = Rules { min_input_files: rules.min_input_files.min(2), ..*rules };
    let partitions: HashMap<_, _> =
        survey.partitions.iter().map(|partition| (&partition.key, partition)).collect();
    let mut again = Vec::new();
    for group in conflicted {
        let Some(partition) = partitions.get(&group.partition) else {
            again.push(Vec::new());
            continue;
        };
        let inputs: HashSet<&str> = group.task.inputs.iter().map(|input| &input.path[..]).collect();
        let files: Vec<_> = partition.files.iter().filter(|file| inputs.contains(&file.path[..])).collect();
        let is_worthwhile = files.len() == inputs.len() || select::is_worthwhile(&files, &rules);
        again.push(
            make_groups(head, partition, if is_worthwhile { files } else { Vec::new() }, &rules).await?,
        );
    }
    Ok(again)
}
