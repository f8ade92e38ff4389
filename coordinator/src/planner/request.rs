//! Turns a job's request into its plan.

use sinter_common::options::Options;
use sinter_common::storage::Storage;
use sinter_common::{Error, Group, Result};
use sinter_formats::{Head, PartitionHandling, Table};
use sinter_proto::job_request::Stage;
use sinter_proto::{CompactRequest, Findings, JobRequest, Pass, PassKind, Skipped};

use super::damage::DamageJob;
use super::expire_data::ExpiryJob;
use super::{GroupSink, Plan, purge, validate};
use crate::settings::{Policies, complete_maintenance, complete_rewrite};

pub(crate) async fn load_head(request: &JobRequest, table: &dyn Table) -> Result<Box<dyn Head>> {
    let publishing = validate::check_job(request)?.options().and_then(|options| options.publishing);
    let head = sinter_formats::head_to_plan(table, publishing).await?;
    // These refusals come before any that asks for a declaration about the table's writers.
    match request.stage {
        Some(Stage::Repair(_)) => _ = head.inventory().editor_to_repair()?,
        Some(Stage::ExpireData(_)) => _ = head.inventory().editor_to_drop_rows()?,
        _ => {}
    }
    Ok(head)
}

/// The part of a job that is to be planned.
#[derive(Debug, Default)]
pub struct PassToPlan {
    pub(crate) pass: Pass,
    /// What the earlier passes have found.
    pub(crate) findings: Findings,
    pub(crate) is_dry_run: bool,
}

pub(crate) async fn plan(
    (request, PassToPlan { pass, findings, is_dry_run }): (&JobRequest, PassToPlan),
    (table, head): (&dyn Table, &dyn Head),
    storage: &Storage,
    policies: &Policies,
    now_ms: i64,
    sink: GroupSink<'_>,
) -> Result<Plan> {
    let settings = &policies.settings_with(&request.table.clone().unwrap_or_default(), &head.properties());
    let sink = &mut |group: Group| check_allowed(&group, storage).and_then(|()| sink(group));
    let mut plan = match validate::check_job(request)?.clone() {
        Stage::Verify(own) => {
            DamageJob { request: own, is_repair: false, settings }
                .plan((table, head), findings.verification, sink)
                .await
        }
        Stage::Repair(own) => {
            DamageJob { request: own, is_repair: true, settings }
                .plan((table, head), findings.verification, sink)
                .await
        }
        Stage::ExpireData(own) => {
            ExpiryJob { request: own, settings, now_ms, is_dry_run }
                .plan(head, findings.ages.unwrap_or_default(), sink)
                .await
        }
        Stage::Upkeep(own) => {
            let own = complete_maintenance(own, settings, request.scope.is_some())?;
            purge::plan((own, pass), (table, head), settings, now_ms, sink).await
        }
        stage => plan_compaction((request, stage, pass), (table, head), settings, now_ms, sink).await,
    }?;
    let facts = plan.record.facts.get_or_insert_default();
    (facts.rollback_window_ms, facts.planned_ms) = (settings.rollback_window_ms.unwrap_or_default(), now_ms);
    Ok(plan)
}

async fn plan_compaction(
    (request, stage, pass): (&JobRequest, Stage, Pass),
    (table, head): (&dyn Table, &dyn Head),
    settings: &Options,
    now_ms: i64,
    sink: GroupSink<'_>,
) -> Result<Plan> {
    let mut stage = complete_rewrite(request, stage, settings);
    let partitioning = head.settings().partitioning;
    if let Stage::Compact(options) = &mut stage {
        check_partition_options(options, partitioning)?;
        // `maintain` does what the table's policy would do.
        options.repartition |= request.only_if_on
            && settings.repartition
            && partitioning == PartitionHandling::Evolving
            && !options.is_sort();
    }
    let scope = request.scope.as_ref();
    let mut plan =
        Plan::new(table, head, (&in_pass(stage.clone(), pass, true), pass), scope, now_ms, sink).await?;
    // If a pass has nothing to do, the next one takes its place.
    if let Some(next) =
        plan.record.next_pass.filter(|_| plan.record.facts.as_ref().is_none_or(|facts| facts.groups == 0))
    {
        let skipped = plan.record.facts.map(|facts| facts.skipped).unwrap_or_default();
        plan = Plan::new(table, head, (&in_pass(stage, next, false), next), scope, now_ms, sink).await?;
        let own = &mut plan.record.facts.get_or_insert_default().skipped;
        let of_logs = |earlier: &Skipped| {
            next.kind() == PassKind::AfterLogs && own.iter().all(|own| own.reason != earlier.reason)
        };
        own.extend(Vec::from_iter(skipped.into_iter().filter(of_logs)));
    }
    Ok(plan)
}

fn check_partition_options(options: &CompactRequest, partitioning: PartitionHandling) -> Result<()> {
    Err(Error::usage(match partitioning {
        PartitionHandling::Relocating if !options.switch_locations => {
            "this is a plain table of a metastore, which Sinter compacts by moving its cold partitions to new folders; to allow \
             that, pass --switch-locations, or give the table's folder to publish versions beside it"
        }
        PartitionHandling::Fixed | PartitionHandling::Relocating if options.repartition => {
            "all files of this kind of table are partitioned in the same way, so none can be moved; leave --repartition out"
        }
        _ => return Ok(()),
    }))
}

/// Turns a request to repartition into the compaction that follows the moves, if the pass is that compaction.
fn in_pass(mut stage: Stage, pass: Pass, has_moved_files: bool) -> Stage {
    if let (Stage::Compact(options), PassKind::AfterMoves) = (&mut stage, pass.kind()) {
        options.repartition = false;
        options.min_input_files.get_or_insert(2);
        if has_moved_files {
            // The moved files have just been written, and their groups' size was chosen for the move.
            (options.rewrite_all, options.max_group_size) = (false, None);
        }
    }
    stage
}

/// Workers go wherever a task sends them, so a task must name no file that the coordinator does not allow.
pub(crate) fn check_allowed(Group { folder, task, .. }: &Group, storage: &Storage) -> Result<()> {
    storage.check_reachable(task.paths().chain([&folder[..]]))
}
