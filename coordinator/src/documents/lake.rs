//! The documents about many tables at once.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use sinter_proto::{Inspection, Inspections, Savings, SavingsHistory};

use super::time;

const DAY_MS: u64 = 86_400_000;

/// What a command has done on the tables that a pattern matches.
#[derive(JsonSchema, Serialize)]
pub struct PatternResult {
    pub pattern: String,
    /// This is `done`, `dry-run`, `partial` or `failed`.
    pub outcome: &'static str,
    /// Each table's own document. That of a failure also has its `table`.
    pub tables: Vec<Value>,
    pub totals: LakeTotals,
}

#[derive(Default, JsonSchema, Serialize)]
pub struct LakeTotals {
    pub tables: u64,
    /// The tables on which the command failed or found damage.
    pub failed: u64,
    /// The tables on which some work remains.
    pub partial: u64,
    /// The tables that were left out after an interrupt.
    pub not_tried: u64,
    #[serde(flatten)]
    pub savings: Savings,
}

/// One table's inspection, or a ranking of several.
#[derive(JsonSchema, Serialize)]
#[serde(untagged)]
pub enum InspectionResult {
    One(Box<Inspection>),
    Many(Ranking),
}

impl From<Inspections> for InspectionResult {
    fn from(Inspections { mut tables, is_ranking }: Inspections) -> Self {
        match tables.pop_if(|_| !is_ranking) {
            Some(one) => Self::One(Box::new(one)),
            None => Self::Many(tables.into()),
        }
    }
}

#[derive(JsonSchema, Serialize)]
pub struct Ranking {
    /// The tables that gain most for what they cost to rewrite come first.
    pub tables: Vec<Inspection>,
    pub totals: RankingTotals,
}

#[derive(Default, JsonSchema, Serialize)]
pub struct RankingTotals {
    pub data_files: u64,
    /// The data files that would be left if all advice were followed.
    pub data_files_after: u64,
    pub delete_files: u64,
    pub data_bytes: u64,
    pub bytes_to_rewrite: u64,
    /// The storage that only old snapshots hold.
    pub bytes_to_free: u64,
}

impl From<Vec<Inspection>> for Ranking {
    fn from(tables: Vec<Inspection>) -> Self {
        let mut totals = RankingTotals::default();
        for table in &tables {
            let own = table.totals.unwrap_or_default();
            totals.data_files += own.data_files;
            totals.data_files_after += own.data_files - table.spare_files();
            totals.delete_files += own.delete_files;
            totals.data_bytes += own.data_bytes;
            totals.bytes_to_rewrite += table.bytes_to_rewrite();
            totals.bytes_to_free += table.bytes_to_free();
        }
        Self { tables, totals }
    }
}

/// What a cluster's jobs have achieved over the last 30 days.
#[derive(JsonSchema, Serialize)]
pub struct Achievements {
    totals: Savings,
    /// The oldest day comes first.
    days: Vec<Day>,
    /// The files that a scan of all watched tables opens now.
    scan_files: u64,
    /// The files that it would open if these jobs had not run.
    scan_files_without: u64,
}

#[derive(JsonSchema, Serialize)]
struct Day {
    /// The day's start in UTC.
    day: String,
    #[serde(flatten)]
    savings: Savings,
}

impl From<SavingsHistory> for Achievements {
    fn from(SavingsHistory { days, watched_files }: SavingsHistory) -> Self {
        let totals: Savings = days.values().copied().sum();
        Self {
            totals,
            days: days.into_iter().map(|(day, savings)| Day { day: time(day * DAY_MS), savings }).collect(),
            scan_files: watched_files,
            scan_files_without: watched_files.saturating_add_signed(totals.files_removed),
        }
    }
}
