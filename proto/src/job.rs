//! Methods of the messages that request a job and describe its state.

use crate::*;

impl Rules {
    pub fn sizes(&self) -> FileSizes {
        self.sizes.unwrap_or_default()
    }
}

impl Retry {
    /// Returns the pause after this many tries.
    pub fn pause_ms(&self, tries: u32) -> u64 {
        self.first_ms.saturating_mul(1 << tries.saturating_sub(1).min(20)).min(self.most_ms)
    }
}

impl JobState {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..).map_while(|number| Self::try_from(number).ok())
    }

    pub fn is_final(self) -> bool {
        self.is_success() || matches!(self, Self::Cancelled | Self::Failed | Self::InDoubt)
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Committed | Self::Done | Self::NothingToDo)
    }

    /// Returns the name that commands, logs and metrics use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Planning => "planning",
            Self::Resuming => "resuming",
            Self::Rewriting => "rewriting",
            Self::Committing => "committing",
            Self::Settling => "settling",
            Self::Cleaning => "cleaning",
            Self::Committed => "committed",
            Self::NothingToDo => "nothing-to-do",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
            Self::InDoubt => "in-doubt",
            Self::Working => "working",
            Self::Done => "done",
        }
    }
}

impl From<JobState> for Ending {
    fn from(state: JobState) -> Self {
        Self { state: state.into(), error: None }
    }
}

impl Ending {
    pub fn with_error(state: JobState, message: String) -> Self {
        Self { state: state.into(), error: Some(Fault { message, ..Fault::default() }) }
    }
}

impl crate::CompactRequest {
    /// Whether the request asks for a sort, rather than for a bin-pack or the default strategy.
    pub fn is_sort(&self) -> bool {
        self.sorting.as_ref().is_some_and(|sorting| !sorting.is_default)
    }
}

impl crate::Sorting {
    /// Returns the name of the option that gives such an order.
    pub fn option_name(&self) -> &'static str {
        match (self.is_z_order, self.is_hilbert) {
            (true, _) => "zorder-by",
            (_, true) => "cluster-by",
            _ => "sort-by",
        }
    }
}

impl job_request::Stage {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Compact(options) if options.is_sort() => "sort",
            Self::Compact(_) => "compact",
            Self::CompactDeletes(_) => "compact-deletes",
            Self::Upkeep(request) => request.chore().name(),
            Self::Verify(_) => "verify",
            Self::Repair(_) => "repair",
            Self::ExpireData(_) => "expire-data",
        }
    }

    /// Returns the options of a stage that compacts data or deletes.
    pub fn options(&self) -> Option<&CompactRequest> {
        match self {
            Self::Compact(options) | Self::CompactDeletes(options) => Some(options),
            Self::Upkeep(_) | Self::Verify(_) | Self::Repair(_) | Self::ExpireData(_) => None,
        }
    }
}

impl MaintenanceStage {
    /// Every maintenance stage. Those that policies run come first, in the order in which they run.
    pub const ALL: [Self; 6] = [
        Self::RewriteManifests,
        Self::Expire,
        Self::RemoveOrphans,
        Self::Purge,
        Self::Analyze,
        Self::Rollback,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::RewriteManifests => "rewrite-manifests",
            Self::Analyze => "analyze",
            Self::Expire => "expire",
            Self::RemoveOrphans => "remove-orphans",
            Self::Rollback => "rollback",
            Self::Purge => "purge",
        }
    }
}

impl From<MaintenanceStage> for MaintenanceRequest {
    fn from(stage: MaintenanceStage) -> Self {
        Self { chore: stage.into(), ..Self::default() }
    }
}

impl JobRequest {
    pub fn maintenance_stage(&self) -> Option<MaintenanceStage> {
        if let Some(job_request::Stage::Upkeep(request)) = &self.stage { Some(request.chore()) } else { None }
    }

    /// Whether the job starts with a plan of tasks for workers.
    pub fn has_plan(&self) -> bool {
        self.maintenance_stage().is_none_or(|stage| stage == MaintenanceStage::Purge)
    }

    /// Whether the job changes nothing in the table's storage.
    pub fn only_reads(&self) -> bool {
        match &self.stage {
            Some(job_request::Stage::Repair(request)) => request.is_dry_run,
            stage => matches!(stage, Some(job_request::Stage::Verify(_))),
        }
    }

    pub fn stage_name(&self) -> &'static str {
        self.stage.as_ref().map_or(MaintenanceStage::Unknown.name(), job_request::Stage::name)
    }
}

impl JobStatus {
    pub fn id(&self) -> &str {
        self.request.as_ref().map_or("", |request| &request.id)
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.location.is_empty() {
            return f.write_str(&self.location);
        }
        f.write_str(&self.catalog)?;
        let name = Some(&self.name).filter(|name| !name.is_empty());
        self.namespace.iter().chain(name).try_for_each(|part| write!(f, ".{part}"))
    }
}
