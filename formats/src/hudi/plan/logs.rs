//! Surveys the file slices that have log files, and makes the task that compacts each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use sinter_common::parquet::calendar::{Rebase, RebaseModes};
use sinter_common::{Base, Error, Group, PartitionKey, Properties, Result};
use sinter_proto::{Codec, FileSizes, Input, MergeRule, TASK_VERSION, Task};

use super::merge_rules::OPERATION;
use super::{LACKS_META_COLUMNS, Surveyor, avro_schema, key_of, merge_rules, task_of};
use crate::api::{GroupBuilder, PartitionSurvey, SliceFacts, SurveyedPartition, TaskOptions};
use crate::footer_schema::{Column, FileProfile};
use crate::hudi::table::{BaseFileFooter, DataFile, Service, has_file_group, names};
use crate::shared::settings;

/// The meta columns of a block's schema lie within this many bytes of its start.
const HEADER_BYTES: u64 = 64 << 10;

pub(super) struct LoggedSlice<'a> {
    pub(super) folder: &'a str,
    /// The base file if there is one, and then the logs.
    files: Vec<&'a DataFile>,
    is_required: bool,
}

impl<'a> LoggedSlice<'a> {
    pub(super) fn base(&self) -> Option<&'a DataFile> {
        self.files.first().copied().filter(|file| !file.is_log())
    }
}

impl<'a> Surveyor<'a> {
    /// While an earlier job's plan is open, only the slices of that plan are offered.
    pub(super) fn slices_with_logs(&mut self) -> Vec<LoggedSlice<'a>> {
        let (state, mut found) = (self.state, Vec::new());
        let open = state.open_plan.as_deref();
        let general = match open {
            Some(_) => Some("an earlier compaction plan must be finished first"),
            None => state.compaction_obstacle(self.table),
        };
        for (folder, id, slice) in state.all_slices().filter(|(.., slice)| !slice.logs.is_empty()) {
            let time = open.filter(|time| has_file_group(&state.plans[*time].planned, folder, id));
            let (files, is_required) = (Vec::from_iter(slice.files(time)), time.is_some());
            let Some(first) = files.first().filter(|_| is_required || self.labels.contains_key(folder))
            else {
                continue;
            };
            match state
                .obstacle(Service::Compaction, folder, &first.name, None)
                .or(general.filter(|_| !is_required))
            {
                Some(reason) => files.iter().for_each(|file| self.skip(reason, folder, file)),
                None => found.push(LoggedSlice { folder, files, is_required }),
            }
        }
        found
    }

    /// Whether the logs have Flink's column of operations, which the table's schema never names. Only a slice without
    /// a base file needs to know.
    pub(super) async fn logs_have_operations(&self, slices: &[LoggedSlice<'_>]) -> Result<bool> {
        let Some(LoggedSlice { folder, files, .. }) = slices.iter().find(|slice| slice.base().is_none())
        else {
            return Ok(false);
        };
        let Some(log) = files.iter().find(|file| file.size > 0) else { return Ok(false) };
        let start = self
            .table
            .storage
            .get_range(&self.table.url(folder, &log.name), 0..log.size.min(HEADER_BYTES))
            .await?;
        Ok(String::from_utf8_lossy(&start).contains(&format!(r#""{OPERATION}""#)))
    }

    /// `footers` has an entry for each slice with a base file.
    pub(super) fn survey_logs<'b>(
        &mut self,
        slices: Vec<LoggedSlice<'a>>,
        footers: Vec<Result<BaseFileFooter, String>>,
        has_operations: bool,
    ) -> Vec<SurveyedPartition<'b>> {
        let unusable =
            || "the table's Avro schema is missing, or has a type that Sinter cannot write".to_owned();
        let of_table = merge_rules::rule(self.state).and_then(|rule| {
            Ok((rule, avro_schema::columns(&self.schema, has_operations).ok_or_else(unusable)?))
        });
        let (mut footers, mut tasks) = (footers.into_iter(), HashMap::new());
        let mut partitions = BTreeMap::<_, (Vec<_>, HashMap<_, _>)>::new();
        for slice in slices {
            let LoggedSlice { folder, files, is_required } = &slice;
            let footer = slice.base().and_then(|_| footers.next()).transpose();
            let planned = footer.and_then(|footer| {
                let profile = footer.as_ref().map(|footer| &footer.profile);
                let key = profile.map(|profile| (profile.fingerprint.clone(), profile.codec));
                let task = tasks
                    .entry(key)
                    .or_insert_with(|| self.task(of_table.as_ref()?, profile.map(|own| &**own)));
                Ok((task.clone()?, footer.map_or(0, |footer| footer.rows)))
            });
            let Ok((task, rows)) =
                planned.map_err(|reason| files.iter().for_each(|file| self.skip(&reason, folder, file)))
            else {
                continue;
            };
            let mut inputs = Vec::from_iter(files.iter().map(|file| self.table.input(folder, file)));
            inputs[0].rows = rows;
            let (logs, (facts, planned)) =
                (files.iter().filter(|file| file.is_log()), partitions.entry(*folder).or_default());
            facts.push(SliceFacts {
                path: inputs[0].path.clone(),
                size: slice.base().map_or(0, |file| file.size),
                rows,
                sequence: names::number(files[0].time()),
                logs: logs.clone().map(|file| file.size).fold(Default::default(), sinter_proto::Amount::with),
                oldest_log_ms: logs.map(|file| file.modified_ms).min().unwrap_or(0),
                is_required: *is_required,
            });
            planned.insert(inputs[0].path.clone(), (task, inputs));
        }
        let surveyed = |(folder, (slices, planned)): (&str, _)| {
            let (label, last_write_ms) =
                (self.state.config.label(folder), self.last_writes.get(folder).copied());
            let builder = SliceBuilder {
                label: label.clone(),
                folder: self.table.root.clone(),
                base: self.base(),
                planned,
            };
            let key = key_of(folder, "logs");
            let facts = PartitionSurvey { key, label, last_write_ms, slices, ..PartitionSurvey::default() };
            SurveyedPartition { facts, builder: Box::new(builder) }
        };
        partitions.into_iter().map(surveyed).collect()
    }

    /// Returns the task, without its inputs, for a slice whose base file has this profile.
    fn task(
        &self,
        (rule, table): &(MergeRule, Vec<Column>),
        base: Option<&FileProfile>,
    ) -> Result<Arc<Task>, String> {
        let (columns, footer) = match base {
            None => (table.clone(), Properties::new()),
            Some(FileProfile { layout, .. }) => {
                let mut layout = layout.clone();
                layout.columns = avro_schema::reconcile(&layout.columns, table);
                (layout.columns.clone(), layout.footer())
            }
        };
        let mut task = task_of(&columns, true).ok_or(LACKS_META_COLUMNS)?;
        task.log_merge = Some(merge_rules::terms(&self.state.config, *rule, &self.schema, &task.fields)?);
        task.refuses_legacy_calendar =
            matches!(RebaseModes::of(|key| Some(&footer.get(key)?[..])).times, Rebase::Legacy(_));
        // Without a base file, the output gets Hudi's default codec.
        task.writer = Some(settings::usual_writer(base.map_or(Codec::Gzip, |own| own.codec), footer));
        Ok(Arc::new(Task { version: TASK_VERSION, sizes: Some(FileSizes::ONE_FILE), ..task }))
    }
}

struct SliceBuilder {
    label: String,
    folder: String,
    base: Base,
    /// Each slice's task and inputs, by the path of its first file.
    planned: HashMap<String, (Arc<Task>, Vec<Input>)>,
}

#[async_trait]
impl GroupBuilder for SliceBuilder {
    async fn group(&self, key: &PartitionKey, paths: &[&str], options: TaskOptions) -> Result<Group> {
        let planned = if let [path] = paths { self.planned.get(*path) } else { None };
        let (task, inputs) =
            planned.ok_or_else(|| Error::internal("a file slice was chosen that was not surveyed"))?;
        let task = Task { inputs: inputs.clone(), recode_only: options.recode_only, ..(**task).clone() };
        Ok(Group {
            partition: key.clone(),
            label: self.label.clone(),
            folder: self.folder.clone(),
            base: self.base,
            task,
        })
    }
}
