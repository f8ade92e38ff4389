//! Plans the first half of a purge, which rewrites every file that holds a deleted row.
//!
//! An equality delete may apply to every file of a table and delete one row. So such deletes are first converted, which
//! shows the files that really hold deleted rows.

use futures::TryStreamExt;
use sinter_common::options::Options;
use sinter_common::{JobId, Result};
use sinter_formats::{Head, MaintenanceRun, SurveyScope, Table};
use sinter_proto::job_request::Stage;
use sinter_proto::{CompactRequest, MaintenanceRequest, Pass, PassKind, Sorting};

use super::{GroupSink, Plan, deletes, passes};
use crate::settings::complete_compaction;

async fn has_loose_deletes(head: &dyn Head) -> Result<bool> {
    if head.totals().delete_files == 0 {
        return Ok(false);
    }
    let partitions = head.survey(SurveyScope::default()).await?.partitions;
    partitions.try_any(|partition| std::future::ready(deletes::has_loose_deletes(&partition.facts))).await
}

pub(super) async fn plan(
    (request, pass): (MaintenanceRequest, Pass),
    (table, head): (&dyn Table, &dyn Head),
    settings: &Options,
    now_ms: i64,
    sink: GroupSink<'_>,
) -> Result<Plan> {
    if pass.kind() == PassKind::AsRequested {
        if let Some(maintenance) = table.capabilities().maintenance {
            MaintenanceRun::new(JobId(uuid::Uuid::nil()), request, true).check_purge(maintenance).await?;
        }
        if has_loose_deletes(head).await? {
            let stage = Stage::CompactDeletes(CompactRequest::default());
            let plan = Plan::new(table, head, (&stage, pass), None, now_ms, sink).await?;
            if plan.record.facts.as_ref().is_some_and(|facts| facts.groups > 0) {
                return Ok(plan.followed_by(PassKind::Purge));
            }
        }
    }
    // Pages that are moved as they are could bring a deleted value along in their dictionary.
    let sorting = Some(Sorting { is_default: true, most_tasks: Some(1), ..Sorting::default() });
    let mut options =
        CompactRequest { rewrite_all: true, recode_only: true, sorting, ..CompactRequest::default() };
    complete_compaction(&mut options, settings);
    Plan::new(table, head, (&Stage::Compact(options), passes::of_kind(PassKind::Purge)), None, now_ms, sink)
        .await
}
