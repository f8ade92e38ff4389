//! Spark and Hive say in the footer which calendar and zone a file's dates and times are in. Under
//! other keys, the same numbers would be read as other times.

use sinter_common::Properties;
use sinter_proto::Kind;

use super::column::{self, Column};

const SPARK_VERSION: &str = "org.apache.spark.version";
const SPARK_ZONE: &str = "org.apache.spark.timeZone";
const SPARK_LEGACY: [&str; 2] = ["org.apache.spark.legacyDateTime", "org.apache.spark.legacyINT96"];
const HIVE: [&str; 3] = ["writer.time.zone", "writer.date.proleptic", "writer.zone.conversion.legacy"];
/// Parquet's Java writer leaves the calendar to its caller. Outputs have another writer's name, so they
/// keep this key instead.
const UNMARKED: &str = "sinter.calendar";

#[derive(Clone, Debug)]
pub(super) struct Calendar {
    /// Files merge only if these are equal.
    marks: Properties,
    /// Spark's version decides without any mark: before 3.0 for all times, and before 3.1 for INT96.
    legacy_before: Option<&'static str>,
    spark_version: Option<String>,
}

impl Calendar {
    /// `None` for a file without dates and timestamps.
    pub(super) fn of(columns: &[Column], keys: &Properties, is_by_java: bool) -> Option<Self> {
        let has = |kinds: &[Kind]| column::all(columns).any(|column| kinds.contains(&column.form.kind));
        let has_int96 = has(&[Kind::Int96]);
        if !has_int96 && !has(&[Kind::Date, Kind::TimestampMillis, Kind::TimestampMicros]) {
            return None;
        }
        let spark_version = keys.get(SPARK_VERSION).cloned();
        let is_before = |since: &&str| spark_version.as_deref().is_some_and(|version| version < *since);
        let legacy_before = ["3.0"].into_iter().chain(has_int96.then_some("3.1")).find(is_before);
        let is_legacy = SPARK_LEGACY.iter().any(|key| keys.contains_key(*key));
        let names =
            SPARK_LEGACY.into_iter().chain(HIVE).chain([UNMARKED]).chain(is_legacy.then_some(SPARK_ZONE));
        let mut marks: Properties =
            names.filter_map(|name| Some((name.to_owned(), keys.get(name)?.clone()))).collect();
        if is_by_java && marks.is_empty() && spark_version.is_none() {
            marks.insert(UNMARKED.to_owned(), "unmarked".to_owned());
        }
        Some(Self { marks, legacy_before, spark_version })
    }

    pub(super) fn merge(&self, other: &Self) -> Option<Self> {
        let spark_version = self.spark_version.clone().max(other.spark_version.clone());
        let agree = (&self.marks, self.legacy_before) == (&other.marks, other.legacy_before);
        agree.then(|| Self { spark_version, ..self.clone() })
    }

    /// What an output's footer must say.
    pub(super) fn keys(&self) -> impl Iterator<Item = (String, String)> {
        let version = self.spark_version.clone().map(|version| (SPARK_VERSION.to_owned(), version));
        self.marks.clone().into_iter().chain(version)
    }
}
