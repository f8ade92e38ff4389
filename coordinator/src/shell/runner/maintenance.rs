//! Runs a maintenance stage with the table's policy settings.

use std::sync::Arc;

use sinter_common::cancellation::unless_cancelled;
use sinter_common::options::Options;
use sinter_common::{ColumnReader, Error, JobId, Result};
use sinter_formats::{MaintenanceRun, Table};
use sinter_proto::job_request::Stage;
use sinter_proto::{JobRequest, MaintenanceReport, MaintenanceStage};

use crate::settings::{Policies, complete_maintenance};

/// Whether the request is to be skipped, because the table's settings switch its stage off.
pub(crate) async fn is_off(request: &JobRequest, table: &dyn Table, policies: &Policies) -> Result<bool> {
    Ok(request.only_if_on && settings_if_on(request, table, policies).await?.is_none())
}

async fn settings_if_on(
    request: &JobRequest,
    table: &dyn Table,
    policies: &Policies,
) -> Result<Option<Options>> {
    policies.settings_if_on(request, &unless_cancelled(table.properties()).await??)
}

/// Returns `None` if the stage is switched off.
pub(crate) async fn run(
    id: JobId,
    request: &JobRequest,
    table: &dyn Table,
    policies: &Policies,
    (reader, rewritten): (Option<Arc<dyn ColumnReader>>, sinter_formats::Rewritten),
    is_dry_run: bool,
) -> Result<Option<MaintenanceReport>> {
    let Some(Stage::Upkeep(mut options)) = request.stage.clone() else { return Ok(None) };
    // A mistake in the table's settings must not stand in the way of a rollback.
    if request.maintenance_stage() != Some(MaintenanceStage::Rollback) {
        let Some(settings) = settings_if_on(request, table, policies).await? else { return Ok(None) };
        options = complete_maintenance(options, &settings, request.scope.is_some())?;
    }
    let maintenance = table.capabilities().maintenance.ok_or_else(|| {
        Error::unsupported(format!("the table's format has no {} stage; leave it out", request.stage_name()))
    })?;
    MaintenanceRun::new(id, options, is_dry_run)
        .with_reader(reader)
        .after(rewritten)
        .run(maintenance)
        .await
        .map(Some)
}
