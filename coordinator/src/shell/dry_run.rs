//! Says what a job would do, and changes nothing.

use sinter_common::{Group, JobId, Result, now_ms};
use sinter_formats::Rewritten;
use sinter_proto::{GroupFacts, JobRequest, MaintenanceReport, Preview};
use uuid::Uuid;

use super::runner::maintenance;
use crate::planner::request::PassToPlan;
use crate::planner::{request, validate};
use crate::tables::{TableResolver, table_of};

pub async fn dry_run(job: &JobRequest, tables: &dyn TableResolver) -> Result<Preview> {
    validate::check_job(job)?;
    let (handle, policies) = (table_of(job, tables)?, tables.policies());
    let table = handle.open().await?;
    let name = table.name().to_owned();
    let maintain =
        |rewritten| maintenance::run(JobId(Uuid::new_v4()), job, &*table, &policies, (None, rewritten), true);
    let report = if !job.has_plan() {
        maintain(Rewritten::default()).await?
    } else if maintenance::is_off(job, &*table, &policies).await? {
        None
    } else {
        let head = request::load_head(job, &*table).await?;
        let mut groups = Vec::new();
        let mut describe = |Group { label, task, .. }: Group| {
            groups.extend((!task.is_later_range()).then(|| GroupFacts {
                partition: label,
                data_files: task.inputs.len() as u64,
                data_bytes: task.input_bytes(),
                delete_files: task.delete_files() as u64,
                rows: task.input_rows(),
            }));
            Ok(())
        };
        let (storage, pass) =
            (&handle.resolved().storage, PassToPlan { is_dry_run: true, ..PassToPlan::default() });
        let plan = request::plan((job, pass), (&*table, &*head), storage, &policies, now_ms(), &mut describe)
            .await?;
        let upkeep = match job.maintenance_stage() {
            Some(_) => maintain(Rewritten { snapshot: head.snapshot(), ..Rewritten::default() }).await?,
            None => None,
        };
        return Ok(Preview { upkeep, ..plan.preview(name, groups) });
    };
    let report = report.unwrap_or(MaintenanceReport { is_off: true, ..MaintenanceReport::default() });
    Ok(Preview { table: name, upkeep: Some(report), ..Preview::default() })
}
