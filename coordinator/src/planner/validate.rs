//! Refuses requests that no table could satisfy. Any gRPC client may have written them.

use sinter_common::values::check_sorting;
use sinter_common::{Error, Result};
use sinter_proto::commit_every::Amount;
use sinter_proto::job_request::Stage;
use sinter_proto::{CompactRequest, JobRequest, MaintenanceRequest, MaintenanceStage};

use super::rules::filter;

/// A job to roll back is named by at least this many digits. Fewer could name another job in a long history.
const MIN_ID_DIGITS: usize = 8;

pub fn check_job(request: &JobRequest) -> Result<&Stage> {
    let (Some(table), Some(stage)) = (&request.table, &request.stage) else {
        return Err(Error::usage("the request names no table or no known stage; upgrade the coordinator"));
    };
    match stage {
        Stage::Compact(options) | Stage::CompactDeletes(options) => check_compaction(options),
        Stage::Upkeep(request) => check_maintenance(request, table.branch.is_some()),
        Stage::Verify(request) | Stage::Repair(request) => {
            request.filter.iter().try_for_each(|text| text.parse::<sinter_formats::Filter>().map(drop))
        }
        Stage::ExpireData(request) => check_expiry(request),
    }
    .map(|()| stage)
}

pub(crate) fn check_compaction(request: &CompactRequest) -> Result<()> {
    let is_size = |size: Option<u64>| size.is_none_or(|size| (1024..1 << 60).contains(&size));
    let every = request.commit_every.and_then(|every| every.amount);
    let is_share = |share: f64| share > 0.0 && share <= 1.0;
    let checks = [
        ("target_size", is_size(request.target_size)),
        ("max_file_size", is_size(request.max_file_size)),
        ("max_group_size", is_size(request.max_group_size)),
        ("min_input_files", request.min_input_files != Some(0)),
        ("delete_file_threshold", request.delete_file_threshold != Some(0)),
        ("delete_ratio_threshold", request.delete_ratio_threshold.is_none_or(is_share)),
        ("publishing", request.publishing.is_none_or(|how| how.rebuild || !how.drop_missing)),
        ("commit_every", !matches!(every, Some(Amount::Groups(0) | Amount::InputBytes(0) | Amount::Ms(0)))),
    ];
    if let Some((name, _)) = checks.into_iter().find(|(_, is_valid)| !is_valid) {
        return Err(Error::usage(format!("the request's `{name}` is out of range; correct or omit it")));
    }
    request.sorting.iter().try_for_each(check_sorting)?;
    filter(request).map(drop)
}

fn check_expiry(request: &sinter_proto::ExpireDataRequest) -> Result<()> {
    if request.max_delete_share.is_some_and(|share| !(share > 0.0 && share <= 1.0)) {
        return Err(Error::usage("--max-delete-share must be above 0 and at most 1"));
    }
    request.format.iter().try_for_each(|text| text.parse::<sinter_common::age::TimeFormat>().map(drop))?;
    request.timezone.iter().try_for_each(|text| sinter_common::zone::Zone::parse(text).map(drop))
}

fn check_maintenance(request: &MaintenanceRequest, has_branch: bool) -> Result<()> {
    let is_id = |job: &String| {
        let digits = job.trim().replace('-', "");
        (MIN_ID_DIGITS..=32).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    Err(Error::usage(match request.chore() {
        MaintenanceStage::Unknown => "the request names no known stage; upgrade the coordinator",
        MaintenanceStage::Expire | MaintenanceStage::RemoveOrphans | MaintenanceStage::Purge
            if has_branch =>
        {
            "this stage works on all branches; leave --branch out"
        }
        _ if request.retain_last == Some(0) => "--retain-last must be 1 or more",
        _ if request.max_delete_share.is_some_and(|share| !(share > 0.0 && share <= 1.0)) => {
            "--max-delete-share must be above 0 and at most 1"
        }
        _ if !request.job.iter().all(is_id) => "--job takes a job's id, or at least its first 8 characters",
        _ => return Ok(()),
    }))
}
