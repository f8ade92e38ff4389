//! What every part of Sinter shares: the types of a job, errors, storage, Parquet footers, delete files,
//! Hudi's log files, credentials, gRPC and units.

pub mod age;
pub mod avro;
pub mod aws;
pub mod bounds;
pub mod cancellation;
pub mod deletes;
mod error;
pub mod hilbert;
pub mod hudi;
mod job;
pub mod monitor;
pub mod options;
pub mod outage;
pub mod parquet;
pub mod reloaded;
pub mod renewal;
pub mod rpc;
pub mod secrets;
pub mod storage;
pub mod table_name;
pub mod telemetry;
pub mod threads;
pub mod units;
pub mod values;
pub mod zone;

pub use error::{Error, ErrorKind, Result, describe};
pub use job::{
    AttemptId, Base, ColumnReader, Dispatcher, Group, GroupId, JobId, PackedGroup, PartitionKey, Rewrite,
    RowMapping, ValueSink, origins,
};

pub type Properties = std::collections::BTreeMap<String, String>;

/// Returns the milliseconds since the Unix epoch.
pub fn now_ms() -> i64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(elapsed.as_millis()).unwrap_or(i64::MAX)
}

pub fn flag(properties: &Properties, key: &str) -> Result<Option<bool>> {
    let Some(value) = properties.get(key) else { return Ok(None) };
    match value.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(Some(true)),
        "false" | "no" | "off" | "0" => Ok(Some(false)),
        _ => Err(Error::invalid(format!("`{key}` is `{value}`; set it to true or false"))),
    }
}
