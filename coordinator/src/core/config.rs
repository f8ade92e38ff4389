//! The limits and timeouts that a coordinator applies to every job.

use sinter_proto::Retry;

#[derive(Clone, Copy, Debug)]
pub struct SchedulerConfig {
    pub lease_ms: u64,
    /// The longest time between heartbeats, which also carry progress and bring back cancellation.
    pub heartbeat_ms: u64,
    /// How long workers may take to find a new leader.
    pub failover_grace_ms: u64,
    /// An attempt without progress for this long is stopped.
    pub stall_ms: u64,
    /// An attempt that is younger than this gets no speculative duplicate, however slow it is.
    pub slow_ms: u64,
    pub attempts: Retry,
    /// How often a group in conflict is planned again.
    pub replans: u32,
    /// The retries for an unreachable store or catalog. The clients have already retried each failure.
    pub outage: Retry,
    /// How many of the `outage` tries a job may use before it has a plan.
    pub plan_tries: u32,
    /// The history is checked at least this often for a commit in doubt, even if the table asks for fewer.
    pub min_status_checks: u32,
    pub max_jobs: usize,
    /// A finished job is forgotten once `keep_jobs` newer ones have finished, or after `keep_ms`.
    pub keep_jobs: usize,
    pub keep_ms: u64,
    /// A job's status names at most this many damaged files.
    pub most_findings: usize,
}

impl SchedulerConfig {
    /// A cluster runs unattended, so it waits out long outages.
    pub const CLUSTER: Self = Self {
        lease_ms: 10_000,
        heartbeat_ms: 1000,
        failover_grace_ms: 5000,
        stall_ms: 600_000,
        slow_ms: 30_000,
        attempts: Retry { tries: 5, first_ms: 1000, most_ms: 30_000 },
        replans: 3,
        outage: Retry { tries: 80, first_ms: 500, most_ms: 10_000 },
        plan_tries: 80,
        min_status_checks: 80,
        max_jobs: 64,
        keep_jobs: 1000,
        keep_ms: 7 * 86_400_000,
        most_findings: 1000,
    };

    /// A user waits at a terminal, so a local job gives up soon.
    pub const IN_PROCESS: Self = Self {
        lease_ms: 60_000,
        heartbeat_ms: 100,
        failover_grace_ms: 0,
        attempts: Retry { tries: 3, first_ms: 200, most_ms: 10_000 },
        outage: Retry { tries: 4, first_ms: 500, most_ms: 5000 },
        plan_tries: 1,
        min_status_checks: 0,
        most_findings: usize::MAX,
        ..Self::CLUSTER
    };
}
