//! The calendar of a group's outputs. Spark reads early dates and times by the marks in a file's footer,
//! so files that hold any are merged only with files that it reads alike, and their outputs keep the marks.

use parquet::basic::ConvertedType::{DATE, TIMESTAMP_MICROS, TIMESTAMP_MILLIS};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use sinter_common::parquet::calendar::{
    FIRST_SHARED_DAY, FIRST_SHARED_MICROS, Rebase, RebaseModes, may_hold_early_values,
};
use sinter_common::parquet::footer::has_java_writer;
use sinter_common::{PartitionKey, Properties};
use sinter_proto::{Field, Kind, StoredAs};

use crate::delta::protocol::stats::{Stats, lower_bound};
use crate::delta::protocol::{Add, Schema, all_fields, partition};
use crate::value::Value;

const MICROS_PER_DAY: i64 = 86_400_000_000;
const GREGORIAN: RebaseModes = RebaseModes { times: Rebase::Gregorian, int96: Rebase::Gregorian };

/// How outputs store their dates and times, and the rebase marks in their footers.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(crate) struct Calendar {
    /// Whether timestamps stay INT96, which has a mark and a setting of its own in Spark.
    pub(crate) keeps_int96: bool,
    /// Whether those INT96 times are from Parquet's Java writer.
    is_by_java: bool,
    pub(super) marks: RebaseModes,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { keeps_int96: false, is_by_java: false, marks: GREGORIAN }
    }
}

impl Calendar {
    /// Returns the calendar that a file's outputs need, `None` if any will do, or the reason why none will.
    pub(crate) fn of(
        footer: &ParquetMetaData,
        local_times: &[String],
        is_int96_recent: bool,
    ) -> Result<Option<Self>, &'static str> {
        let chunks = || footer.row_groups().iter().flat_map(|row_group| row_group.columns());
        let is_int96 = |chunk: &ColumnChunkMetaData| chunk.column_type() == Physical::INT96;
        let early =
            || chunks().filter(|chunk| may_hold_early_values(chunk) && !(is_int96_recent && is_int96(chunk)));
        let RebaseModes { times, int96 } = RebaseModes::of_file(footer.file_metadata());
        let is_widened = |chunk: &ColumnChunkMetaData| {
            let column = chunk.column_descr();
            column.converted_type() == DATE && local_times.iter().any(|name| name == column.name())
        };
        if times != Rebase::Gregorian && early().any(is_widened) {
            return Err(
                "it has early dates that are not marked as Gregorian, in a column that is now a timestamp",
            );
        }
        let (has_int96, has_others) = (early().any(is_int96), early().any(|chunk| !is_int96(chunk)));
        // INT96 can become INT64 where one mark covers all early values, whatever the reader's settings are.
        let rebase = match (has_int96, has_others) {
            (false, false) => return Ok(None),
            (false, true) => times,
            (true, _) if int96 != Rebase::ByReader && (!has_others || times == int96) => int96,
            _ if chunks().any(is_int64_instant) => {
                return Err(
                    "it has timestamps both as INT96 and as INT64, and Spark may read early ones differently",
                );
            }
            _ => {
                let is_by_java = has_java_writer(footer.file_metadata());
                return Ok(Some(Self { keeps_int96: true, is_by_java, marks: RebaseModes { times, int96 } }));
            }
        };
        Ok(Some(Self { marks: RebaseModes { times: rebase.clone(), int96: rebase }, ..Self::default() }))
    }

    /// Returns the calendar of a file whose footer has not been read.
    pub(crate) fn unknown() -> Self {
        Self { marks: RebaseModes { times: Rebase::ByReader, int96: Rebase::ByReader }, ..Self::default() }
    }

    /// Whether Spark takes the stored numbers as they are.
    pub(crate) fn is_gregorian(&self) -> bool {
        self.marks == GREGORIAN
    }

    /// Gives timestamps the type that outputs store them in.
    pub(crate) fn adapt(&self, fields: &mut [Field]) {
        for field in fields.iter_mut().filter(|_| self.keeps_int96) {
            if field.kind() == Kind::TimestampMicros && field.utc {
                (field.kind, field.utc) = (Kind::Int96.into(), false);
                field.stored_as = Some(StoredAs { is_by_java: self.is_by_java, ..StoredAs::default() });
            }
            self.adapt(&mut field.children);
        }
    }

    /// Encodes the calendar as the class in a partition's key. The default calendar is the empty string.
    pub(crate) fn encode(&self) -> String {
        match *self == Self::default() {
            true => String::new(),
            false => serde_json::json!([self.keeps_int96, self.is_by_java, self.marks.footer()]).to_string(),
        }
    }

    /// Returns the calendar of a group's outputs, which `encode` put into the group's key.
    pub(crate) fn of_key(key: &PartitionKey) -> Self {
        let parts = serde_json::from_str::<(bool, bool, Properties)>(partition::split(key).1);
        let Ok((keeps_int96, is_by_java, footer)) = parts else { return Self::default() };
        Self { keeps_int96, is_by_java, marks: RebaseModes::of(|key| footer.get(key).map(String::as_str)) }
    }
}

fn is_int64_instant(chunk: &ColumnChunkMetaData) -> bool {
    let column = chunk.column_descr();
    match column.logical_type_ref() {
        Some(LogicalType::Timestamp { is_adjusted_to_u_t_c, .. }) => *is_adjusted_to_u_t_c,
        _ => matches!(column.converted_type(), TIMESTAMP_MILLIS | TIMESTAMP_MICROS),
    }
}

/// Lists the columns that Spark may rebase. A timestamp without a zone counts if it may once have been a date.
pub(crate) fn rebased_fields(schema: &Schema) -> Vec<&Field> {
    let is_rebased = |field: &&Field| match field.kind() {
        Kind::TimestampMicros => field.utc || field.was_widened,
        kind => kind == Kind::Date,
    };
    all_fields(&schema.fields).into_iter().filter(is_rebased).collect()
}

/// Whether the log's statistics show that none of these columns has an early value, so that the footer
/// need not be read. A day is added for bounds that were written in a local time.
pub(crate) fn is_recent(schema: &Schema, fields: &[Field], add: &Add) -> bool {
    let stats = std::cell::LazyCell::new(|| Stats::of(add));
    fields.iter().all(|field| {
        let leaf = schema.leaves.iter().find(|leaf| leaf.id == field.id);
        let Some((leaf, kind)) = leaf.and_then(|leaf| Some((leaf, leaf.kind?))) else { return false };
        let first = match field.kind() {
            Kind::Date => i64::from(FIRST_SHARED_DAY) + 1,
            _ => FIRST_SHARED_MICROS + MICROS_PER_DAY,
        };
        let lower = lower_bound(add, leaf, kind);
        lower.map_or_else(|| stats.is_all_null(leaf), |lower| lower >= Value::Integer(first))
    })
}
