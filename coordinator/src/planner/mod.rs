//! Freezes a snapshot, picks files, and packs them into bounded groups.

pub(crate) mod batch;
pub(crate) mod clustering;
mod damage;
pub(crate) mod deletes;
mod expire_data;
pub(crate) mod lists;
pub(crate) mod logs;
pub(crate) mod pack;
mod passes;
mod purge;
mod repartition;
mod replan;
pub(crate) mod request;
pub(crate) mod rules;
mod scope;
pub(crate) mod select;
pub(crate) mod sorting;
#[cfg(test)]
mod tests;
pub(crate) mod tier;
pub(crate) mod undersized;
mod unique_key;
pub(crate) mod validate;

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::{Error, Group, PartitionKey, Result};
use sinter_formats::{Head, LeftOut, PartitionHandling, PartitionSurvey, Survey, SurveyScope, Table};
use sinter_proto::commit_every::Amount;
use sinter_proto::job_request::Stage;
use sinter_proto::{
    CommitEvery, Findings, GroupFacts, Limits, NewSourceFiles, NewSourceFilesRecord, Order, Pass, PassKind,
    PlanFacts, PlanRecord, Preview, Rules, Scope, SettingFacts, Totals,
};

use self::batch::Batch;
use self::clustering::OverlapMeter;
pub(crate) use self::replan::replan;

/// Takes each group as soon as it is made, so that a plan's files are never all in memory.
pub(crate) type GroupSink<'a> = &'a mut (dyn FnMut(Group) -> Result<()> + Send);

/// The reports of examinations are assessed and freed this often.
const EXAMINATION: Limits = Limits {
    commit: None,
    settle: None,
    keep_going: false,
    commit_every: Some(CommitEvery { amount: Some(Amount::Ms(60_000)) }),
    stops_at_proof: false,
};

/// A repartitioning commits as it goes, so that a run which is stopped leaves the next one less to do.
const REPARTITION_COMMITS: CommitEvery = CommitEvery { amount: Some(Amount::Ms(60_000)) };

pub(crate) struct Plan {
    pub(crate) record: PlanRecord,
    pub(crate) new_sources: Option<NewSourceFiles>,
    settings: Vec<SettingFacts>,
}

impl Plan {
    /// Plans a stage on `head` from its metadata alone. No input is in two groups, unless they are ranges of one sort.
    pub(crate) async fn new(
        table: &dyn Table,
        head: &dyn Head,
        (stage, pass): (&Stage, Pass),
        scope: Option<&Scope>,
        now_ms: i64,
        sink: GroupSink<'_>,
    ) -> Result<Self> {
        let request = stage.options().ok_or_else(|| Error::internal("a maintenance stage has no plan"))?;
        head.check_supported()?;
        let table_settings = head.settings();
        let deletes_only = matches!(stage, Stage::CompactDeletes(_));
        let (key, sorting) =
            if deletes_only { (None, None) } else { (request.unique_key.as_ref(), request.sorting.as_ref()) };
        let key = key.map(|key| head.column_paths(&key.columns)).transpose()?;
        let order = sorting.map(|sorting| sorting::order(sorting, head)).transpose()?.flatten();
        let (mut rules, settings) = rules::resolve(request, &table_settings, order.as_ref())?;
        rules.deletes_only = deletes_only;
        let filter = rules::filter(request)?;
        let partitions: Option<BTreeSet<_>> =
            scope.map(|scope| scope.partitions.iter().cloned().map(PartitionKey).collect());
        let merges_logs = table_settings.has_log_files && pass.kind() == PassKind::AsRequested;
        let survey_scope = SurveyScope {
            filter: filter.as_ref(),
            partitions: partitions.as_ref(),
            order: order.as_ref(),
            well_sized: rules.sizes.filter(|_| order.is_none() && !rules.rewrite_all),
            repartition_quiet_ms: rules.repartition_quiet_ms,
            takes_all: false,
        };
        let mut survey = passes::files_of_pass(head.survey(survey_scope).await?, pass);
        let matches_nothing =
            filter.is_some() && head.totals().data_files > 0 && is_empty(&mut survey).await?;
        let new_sources = if deletes_only { None } else { survey.new_sources.take() };
        let (mut count, mut sort_keys) = (0, order.as_ref().map(sorting::KeyCheck::new));
        // A budget or a policy's scope limits a job already, and a merge of logs holds no writer up.
        let is_unlimited = scope.is_none() && rules.max_bytes.is_none();
        let holds_writers_up = table.capabilities().reservations.is_some_and(|own| own.has_other_writers());
        let mut room = passes::Room::new(holds_writers_up && is_unlimited && !merges_logs, &rules);
        let mut finish = |mut group: Group| {
            if !room.takes(&group) {
                return Ok(());
            }
            count += u64::from(!group.task.is_later_range());
            if group.task.partitioning.is_some() || merges_logs {
                return sink(group);
            }
            group.task.unique_key =
                key.as_ref().map(|names| unique_key::fields(&group, names)).transpose()?;
            let Some((order, sort_keys)) = order.as_ref().zip(sort_keys.as_mut()) else { return sink(group) };
            sort_keys.add(&group);
            let order = group.task.order.take().unwrap_or_else(|| order.clone());
            sorting::split(group, &order, &rules).into_iter().try_for_each(&mut *sink)
        };
        let mut meter = OverlapMeter::default();
        let mut next_pass = None;
        let has_required = if merges_logs {
            let has_required = logs::plan(&mut survey, scope, &rules, now_ms, &mut finish).await?;
            let kind = if has_required { PassKind::AsRequested } else { PassKind::AfterLogs };
            next_pass = Some(passes::of_kind(kind)).filter(|_| has_required || !deletes_only);
            false
        } else if deletes_only {
            let wanted = deletes::wanted_partitions(&mut survey, partitions.as_ref(), &rules, now_ms).await?;
            deletes::plan(head, wanted, &rules, &mut finish).await?;
            false
        } else if request.repartition {
            repartition::plan(&mut survey, order.as_ref(), &rules, now_ms, &mut finish).await?;
            // A policy merges the moved files by itself, and a budget has been spent on the moves.
            next_pass = is_unlimited.then(|| passes::of_kind(PassKind::AfterMoves));
            false
        } else {
            plan_data(&mut survey, order.as_ref(), scope.cloned(), rules, now_ms, &mut meter, &mut finish)
                .await?
        };
        match sort_keys.map(sorting::KeyCheck::finish) {
            // One order may be configured for many tables, and must not stop those that it does not fit.
            Some(Err(error)) if rules.is_default_strategy => {
                tracing::warn!("a key of the order is left out: {error}")
            }
            checked => checked.unwrap_or(Ok(()))?,
        }
        let LeftOut { skipped, kept_apart } = survey.left_out.lock().clone();
        let retries = table_settings.retries?;
        // An equality delete can go only in the commit that converts it for the last of its files, and a
        // reservation ends with its commit. Once a partition has a new folder, its other groups' inputs have moved.
        let needs_one_commit = has_required
            || deletes_only
            || table.capabilities().reservations.is_some()
            || table_settings.partitioning == PartitionHandling::Relocating;
        let commit_every = request.commit_every.or(request.repartition.then_some(REPARTITION_COMMITS));
        let limits = Limits {
            commit: Some(retries.commit),
            settle: Some(retries.status_check),
            // A commit without the required groups would be wrong.
            keep_going: !request.all_or_nothing && !has_required,
            commit_every: if needs_one_commit { None } else { commit_every },
            stops_at_proof: scope.is_some(),
        };
        let facts = PlanFacts {
            snapshot: head.snapshot(),
            before: Some(with_new_sources(head.totals(), new_sources.as_ref())),
            groups: count,
            skipped,
            kept_apart,
            new_files: new_sources.as_ref().map_or(0, |new_sources| new_sources.arrivals.len() as u64),
            clustering: meter.finish(),
            matches_nothing,
            is_irreversible: merges_logs || !table_settings.can_roll_back,
            ..PlanFacts::default()
        };
        let new_sources_record =
            |files: &NewSourceFiles| NewSourceFilesRecord { file: String::new(), is_due: files.is_due };
        // A budget that the logs have used is not given a second time.
        next_pass.take_if(|_| merges_logs && count > 0 && scope.is_none() && rules.max_bytes.is_some());
        let record = PlanRecord {
            facts: Some(facts),
            rules: Some(rules),
            limits: Some(limits),
            new_sources: new_sources.as_ref().map(new_sources_record),
            next_pass: next_pass.or(room.rest(pass, head.snapshot())),
            findings: None,
        };
        Ok(Self { record, new_sources, settings })
    }

    /// Returns the plan of a pass of `verify`, `repair` or `expire-data`, without any next pass.
    fn of_step(head: &dyn Head, groups: u64, findings: Findings, limits: Limits) -> Self {
        let settings = head.settings();
        let retries = settings.retries.unwrap_or_default();
        let facts = PlanFacts {
            snapshot: head.snapshot(),
            before: Some(head.totals()),
            groups,
            is_irreversible: !settings.can_roll_back,
            ..PlanFacts::default()
        };
        let limits = Limits { commit: Some(retries.commit), settle: Some(retries.status_check), ..limits };
        let record = PlanRecord {
            facts: Some(facts),
            limits: Some(limits),
            findings: Some(findings),
            ..PlanRecord::default()
        };
        Self { record, new_sources: None, settings: Vec::new() }
    }

    fn followed_by(mut self, kind: PassKind) -> Self {
        self.record.next_pass = Some(passes::of_kind(kind));
        self
    }

    pub(crate) fn preview(self, table: String, groups: Vec<GroupFacts>) -> Preview {
        Preview { table, plan: self.record.facts, groups, settings: self.settings, upkeep: None }
    }
}

pub(crate) fn with_new_sources(mut totals: Totals, new_sources: Option<&NewSourceFiles>) -> Totals {
    for arrival in new_sources.iter().flat_map(|new_sources| &new_sources.arrivals) {
        totals.data_files += 1;
        totals.data_bytes += arrival.size;
    }
    totals
}

/// Finds out whether a survey has no partition, and leaves it with all that it has.
async fn is_empty(survey: &mut Survey<'_>) -> Result<bool> {
    let first = survey.partitions.try_next().await?;
    let (is_empty, rest) =
        (first.is_none(), std::mem::replace(&mut survey.partitions, stream::empty().boxed()));
    if let Some(first) = first {
        survey.partitions = stream::iter([Ok(first)]).chain(rest).boxed();
    }
    Ok(is_empty && survey.left_out.lock().skipped.is_empty())
}

fn is_required(partition: &PartitionSurvey) -> bool {
    partition.files.iter().any(|file| file.is_required)
}

/// Makes the groups that rewrite data, and returns whether a commit is right only with all of them. Limits on bytes
/// and groups go to the best partitions of each batch in turn.
async fn plan_data(
    survey: &mut Survey<'_>,
    order: Option<&Order>,
    mut scope: Option<Scope>,
    mut rules: Rules,
    now_ms: i64,
    meter: &mut OverlapMeter,
    sink: GroupSink<'_>,
) -> Result<bool> {
    let (is_scoped, given_rules, mut has_required) = (scope.is_some(), rules, false);
    let is_wanted = |partition: &PartitionSurvey| {
        is_scoped || order.is_some() || !select::candidates(partition, &given_rules).is_empty()
    };
    while let Some(batch) = Batch::next(survey, order, &given_rules, is_wanted).await? {
        let (required, optional): (Vec<_>, Vec<_>) =
            batch.partitions.iter().partition(|partition| is_required(partition));
        for partition in required {
            let mut files = select::candidates(partition, &rules);
            files.sort_by_key(|file| (file.sequence, &file.path));
            sink(batch.group(partition, &files, &rules).await?)?;
            has_required = true;
        }
        let groups = match &mut scope {
            Some(scope) => {
                let groups = scope::choose(&optional, scope, order, &rules, now_ms);
                scope.most_groups = scope.most_groups.map(|most| most - groups.len() as u64);
                groups
            }
            None => pack::pack_all(
                select::choose(optional, order, &rules, now_ms, &mut survey.left_out.lock().skipped),
                &rules,
            ),
        };
        select::spend(&mut rules, &groups);
        order.iter().for_each(|order| meter.add_chosen(order, rules.sizes(), &groups));
        for (partition, files) in groups {
            let mut group = batch.group(partition, &files, &rules).await?;
            // Outliers do no harm in a run that overlaps no other file.
            let with_outliers_apart = |order: &Order| Order {
                separates_outliers: !order.is_curve() && clustering::overlaps_others(partition, &files),
                ..order.clone()
            };
            group.task.order = order.map(with_outliers_apart);
            sink(group)?;
        }
    }
    Ok(has_required)
}
