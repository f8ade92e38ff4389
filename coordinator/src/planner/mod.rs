//! Freezes a snapshot, picks files, and packs them into bounded groups.

mod pack;
mod select;
pub(crate) mod tails;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use sinter_common::{Group, Result};
use sinter_formats::{FileFacts, Head, PartitionSurvey, Retry};
use sinter_proto::{CompactRequest, GroupFacts, Limits, PlanFacts, PlanRecord, Preview, SettingFacts};

use crate::options::{self, Rules};

/// Commits that may lose their race, and looks for one in doubt, unless the table says otherwise.
const COMMIT: Retry = Retry { tries: 40, first_ms: 20, most_ms: 2000 };
const SETTLE: Retry = Retry { tries: 10, first_ms: 100, most_ms: 10_000 };

/// The exact files that a job will rewrite.
pub(crate) struct Plan {
    pub(crate) record: PlanRecord,
    /// No input is in two of them.
    pub(crate) groups: Vec<Group>,
    settings: Vec<SettingFacts>,
}

impl Plan {
    /// Plans a compaction of `head` from its metadata alone.
    pub(crate) fn new(head: &dyn Head, request: &CompactRequest, now_ms: i64) -> Result<Self> {
        let (rules, settings) = options::resolve(request, head)?;
        let mut survey = head.survey(options::filter(request)?.as_ref())?;
        let chosen = select::choose(&survey.partitions, &rules, now_ms, &mut survey.skipped);
        let mut groups = Vec::new();
        for (partition, files) in chosen {
            groups.extend(make_groups(head, partition, files, &rules)?);
        }
        let (commit, settle) = head.retries(COMMIT, SETTLE)?;
        let limits = Limits {
            commit: Some(commit),
            settle: Some(settle),
            keep_going: !request.all_or_nothing,
            commit_every: request.commit_every,
        };
        let facts = PlanFacts {
            snapshot: head.snapshot(),
            before: Some(head.totals()),
            groups: groups.len() as u64,
            skipped: survey.skipped,
        };
        let record = PlanRecord { facts: Some(facts), rules: Some(rules.into()), limits: Some(limits) };
        Ok(Self { record, groups, settings })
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

fn make_groups(
    head: &dyn Head,
    partition: &PartitionSurvey,
    files: Vec<&FileFacts>,
    rules: &Rules,
) -> Result<Vec<Group>> {
    let group = |files: Vec<&FileFacts>| {
        head.group(&partition.key, &files.iter().map(|file| &file.path[..]).collect::<Vec<_>>(), rules.task)
    };
    pack::pack(files, rules).into_iter().map(group).collect()
}

/// For each group in conflict, plans what is left of its inputs from `head`.
pub(crate) fn replan<'a>(
    head: &dyn Head,
    conflicted: impl Iterator<Item = &'a Group>,
    rules: &Rules,
) -> Result<Vec<Vec<Group>>> {
    let survey = head.survey(None)?;
    // The partition as a whole was worth rewriting, so a few files of it still are.
    let rules = Rules { min_input_files: rules.min_input_files.min(2), ..*rules };
    let again = |group: &Group| {
        let Some(partition) = survey.partitions.iter().find(|partition| partition.key == group.partition)
        else {
            return Ok(Vec::new());
        };
        let inputs: HashSet<&str> = group.task.inputs.iter().map(|input| &input.path[..]).collect();
        let files: Vec<_> = partition.files.iter().filter(|file| inputs.contains(&file.path[..])).collect();
        let is_worthwhile = files.len() == inputs.len() || select::is_worthwhile(&files, &rules);
        make_groups(head, partition, if is_worthwhile { files } else { Vec::new() }, &rules)
    };
    conflicted.map(again).collect()
}
