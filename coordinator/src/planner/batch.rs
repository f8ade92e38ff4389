//! As many partitions of a survey as fit in memory. Most tables are a single batch.

use futures::TryStreamExt;
use sinter_common::{Error, Group, Result};
use sinter_formats::{FileFacts, GroupBuilder, PartitionSurvey, Survey, SurveyedPartition, spill};
use sinter_proto::{Order, Rules};

use super::sorting;

#[derive(Default)]
pub(crate) struct Batch<'a> {
    pub(crate) partitions: Vec<PartitionSurvey>,
    builders: Vec<Box<dyn GroupBuilder + 'a>>,
}

impl<'a> Batch<'a> {
    /// Reads the next partitions that `is_wanted` accepts, or returns `None` if there are no more. With an order,
    /// their files are marked first.
    pub(crate) async fn next(
        survey: &mut Survey<'a>,
        order: Option<&Order>,
        rules: &Rules,
        is_wanted: impl Fn(&PartitionSurvey) -> bool,
    ) -> Result<Option<Self>> {
        let (mut batch, mut files) = (Self::default(), 0);
        while files < spill::files_at_once() / 4
            && let Some(SurveyedPartition { mut facts, builder }) = survey.partitions.try_next().await?
        {
            if let Some(order) = order {
                sorting::mark_files(&mut facts.files, order, rules.is_default_strategy);
            }
            if is_wanted(&facts) {
                files += facts.files.len();
                batch.builders.push(builder);
                batch.partitions.push(facts);
            }
        }
        Ok((!batch.partitions.is_empty()).then_some(batch))
    }

    /// Makes a group of some files of `partition`, which must be an element of `self.partitions`.
    pub(super) async fn group(
        &self,
        partition: &PartitionSurvey,
        files: &[&FileFacts],
        rules: &Rules,
    ) -> Result<Group> {
        let index = self.partitions.element_offset(partition);
        let builder = &self.builders[index.ok_or_else(|| Error::internal("a partition was not surveyed"))?];
        let paths: Vec<_> = files.iter().map(|file| &file.path[..]).collect();
        let mut group = builder.group(&partition.key, &paths, super::rules::task_options(rules)).await?;
        group.task.trusts_files = rules.trusts_files;
        Ok(group)
    }
}
