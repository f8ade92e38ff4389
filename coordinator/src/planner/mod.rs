//! Freezes a snapshot, picks files, and packs them into bounded groups.

mod pack;
mod select;
pub(crate) mod tails;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use sinter_common::{Group, Result};
use sinter_formats::{FileFacts, Head, PartitionSurvey, Setting, Skipped, Totals};

use crate::CompactOptions;
use crate::job::Limits;
use crate::options::Rules;

/// The exact files that a job will rewrite.
pub struct Plan {
    /// The frozen snapshot, unless the table was never written to.
    pub snapshot: Option<i64>,
    /// What is live in it.
    pub before: Totals,
    /// No input is in two of them.
    pub groups: Vec<Group>,
    /// Files that were left alone for a reason other than being well sized.
    pub skipped: Vec<Skipped>,
    /// The settings in force, and where each came from.
    pub settings: Vec<Setting<String>>,
    /// The bounds on its retries.
    pub limits: Limits,
    pub(crate) rules: Rules,
}

impl Plan {
    /// Plans a compaction of `head` from its metadata alone.
    pub fn new(head: &dyn Head, options: &CompactOptions, now_ms: i64) -> Result<Self> {
        let (rules, settings) = options.resolve(head)?;
        let mut survey = head.survey(options.filter.as_ref())?;
        let chosen = select::choose(&survey.partitions, &rules, now_ms, &mut survey.skipped);
        let mut groups = Vec::new();
        for (partition, files) in chosen {
            groups.extend(make_groups(head, partition, files, &rules)?);
        }
        let usual = Limits::default();
        let (commit, settle) = head.retries(usual.commit, usual.settle)?;
        let limits = Limits { commit, settle, keep_going: options.keep_going, ..usual };
        let (snapshot, before) = (head.snapshot(), head.totals());
        Ok(Self { snapshot, before, groups, skipped: survey.skipped, settings, limits, rules })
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
