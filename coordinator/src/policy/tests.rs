//! The choice of jobs over hours, against a real scheduler and tables that never get better.

use std::collections::BTreeMap;

use sinter_common::units::MIB;
use sinter_common::{Error, JobId, PartitionKey};
use sinter_formats::{FileFacts, PartitionSurvey};
use sinter_proto::job_request::Stage;
use sinter_proto::{CompactRequest, JobRequest, TableName, TableRecord};
use uuid::Uuid;

use super::choose;
use super::scan::{MetadataScan, PartitionSummary, TableSummary};
use super::watched::WatchedTable;
use crate::core::{Event, Recovered, Scheduler, SchedulerConfig};
use crate::settings::Policies;

const MINUTE: u64 = 60_000;

/// Each partition is a name, and so many files of one size.
type Partitions = &'static [(&'static str, usize, u64)];
const SWAMPED: (&str, usize, u64) = ("swamped", 1000, 1000);
const MILD: (&str, usize, u64) = ("mild", 2, 200 * MIB);

struct Scenario {
    policies: Policies,
    scheduler: Scheduler,
    tables: BTreeMap<String, WatchedTable>,
    summary: BTreeMap<String, Partitions>,
}

fn name(location: &str) -> TableName {
    TableName { location: location.to_owned(), ..TableName::default() }
}

fn scan(partitions: Partitions) -> MetadataScan {
    let partition = |(name, files, size): &(&str, usize, u64)| PartitionSummary {
        survey: PartitionSurvey {
            key: PartitionKey(name.as_bytes().to_vec()),
            files: vec![FileFacts { size: *size, rows: 10, ..FileFacts::default() }; *files],
            ..PartitionSurvey::default()
        },
        ..PartitionSummary::default()
    };
    let sizes = crate::planner::rules::sizes_for(512 * MIB);
    let summary = TableSummary {
        sizes,
        default_deleted_share: 1.0,
        partitions: partitions.iter().map(partition).collect(),
        ..TableSummary::default()
    };
    MetadataScan { version: String::new(), properties: Default::default(), summary: Some(summary) }
}

impl Scenario {
    /// One job runs at a time, with room for one partition.
    fn new(back_off: &str, tables: &[(&str, Partitions)]) -> Self {
        let mut policies = Policies::default();
        policies.set_budget("jobs", "1").unwrap();
        policies.set_default("back-off", back_off, "").unwrap();
        policies.set_default("verify", "false", "").unwrap();
        policies.set_default("max-bytes", "400MB", "").unwrap();
        let rolled_out =
            |key: &str| TableRecord { key: key.to_owned(), successes: 9, ..TableRecord::default() };
        let records = tables.iter().map(|(key, _)| (key.to_string(), rolled_out(key))).collect();
        Self {
            scheduler: Scheduler::new(
                SchedulerConfig::CLUSTER,
                0,
                Recovered { tables: records, ..Recovered::default() },
            ),
            tables: tables
                .iter()
                .map(|(key, _)| (key.to_string(), WatchedTable::new(name(key), &policies)))
                .collect(),
            summary: tables.iter().map(|(key, partitions)| (key.to_string(), *partitions)).collect(),
            policies,
        }
    }

    /// The first partition of the policy job that starts, if one does. It fails at once.
    fn tick(&mut self, now_ms: u64) -> Option<String> {
        let jobs = self.scheduler.open_jobs();
        for (key, watched) in &mut self.tables {
            watched.set_job(jobs.get(key).copied(), now_ms);
            watched.finish_scan(Ok(Some(scan(self.summary[key]))), now_ms);
            watched.assess(now_ms);
        }
        choose::submit(&mut self.tables, &self.policies, &mut self.scheduler, now_ms);
        let job = self.scheduler.open_jobs().into_values().next()?;
        let first = self.scheduler.request(job)?.scope.as_ref()?.partitions[0].clone();
        self.scheduler.step(now_ms, job, Event::Failed(Error::invalid("fault")));
        String::from_utf8(first).ok()
    }
}

#[test]
fn the_greatest_gain_goes_first_and_neither_a_table_nor_a_partition_starves() {
    for tables in [&[("/a", &[MILD] as Partitions), ("/b", &[SWAMPED])][..], &[("/a", &[MILD, SWAMPED])]] {
        let mut scenario = Scenario::new("100ms", tables);
        let served: Vec<_> = (0..60).map(|minute| scenario.tick(minute * MINUTE).unwrap()).collect();
        let mild = served.iter().filter(|partition| *partition == "mild").count();
        assert!(served[0] == "swamped" && (2..6).contains(&mild), "{served:?}");
    }
}

#[test]
fn the_back_off_doubles_up_to_64_times() {
    let mut scenario = Scenario::new("1m", &[("/a", &[MILD])]);
    let tries: Vec<_> = (0..200).filter(|minute| scenario.tick(minute * MINUTE).is_some()).collect();
    assert_eq!(tries, [0, 1, 3, 7, 15, 31, 63, 127, 191]);
}

#[test]
fn a_job_submitted_by_hand_keeps_the_policy_from_its_table() {
    let (mut scenario, id) = (Scenario::new("1m", &[("/a", &[SWAMPED])]), JobId(Uuid::nil()));
    let stage = Some(Stage::Compact(CompactRequest::default()));
    let request = JobRequest { id: id.to_string(), table: Some(name("/a")), stage, ..JobRequest::default() };
    scenario.scheduler.submit(0, request, "/a".to_owned(), "someone").unwrap();
    assert_eq!((scenario.tick(0), scenario.scheduler.statuses().len()), (None, 1));
    scenario.scheduler.step(0, id, Event::Failed(Error::invalid("fault")));
    assert!(scenario.tick(1).is_some());
}

#[test]
fn only_quiet_tables_of_a_large_listing_are_checked_less_often() {
    const EVERY: u64 = 30_000;
    let interval = |quiet_ms, tables| super::watched::check_interval_ms(EVERY, quiet_ms, tables);
    assert_eq!(interval(u64::MAX, 500), EVERY);
    assert_eq!(interval(EVERY, 10_000), EVERY);
    assert_eq!(interval(10 * EVERY, 10_000), 5 * EVERY);
    assert_eq!(interval(u64::MAX, 10_000), 20 * EVERY);
}
