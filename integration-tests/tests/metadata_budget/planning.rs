//! The planner and `inspect` stay within the limit, on tables whose files would take several times as much.

use std::fs;

use serde_json::json;
use sinter_common::storage::Storage;
use sinter_common::units::MIB;
use sinter_coordinator::ResolvedTable;
use sinter_coordinator::shell::dry_run;
use sinter_formats::Address;
use sinter_formats::iceberg::sample::{NewFile, Role};
use sinter_proto::job_request::Stage;
use sinter_proto::{ColumnStats, InspectRequest, JobRequest, Output};

use crate::counting_allocator::peak_of;
use crate::fixture::{Fixture, PARTITION, defaults};
use crate::{set_memory_limit, take_turn};

const LIMIT: u64 = 24 * MIB;
const COMMITS: i64 = 30;
const FILES_IN_COMMIT: i64 = 2000;
const FILES: u64 = (COMMITS * FILES_IN_COMMIT) as u64;

/// Half of the files are in one partition, which is too large for memory. Every commit writes to all partitions.
fn partition_of(file: i64) -> i64 {
    if file % 2 == 0 { 0 } else { file % 20 }
}

fn name_of(file: i64) -> String {
    format!("{file:0100}.parquet")
}

async fn check(table: ResolvedTable) {
    set_memory_limit(LIMIT);
    let request = JobRequest {
        table: Some(table.name()),
        stage: Some(Stage::Compact(defaults())),
        ..JobRequest::default()
    };
    let (preview, peak) = peak_of(dry_run(&request, &table)).await;
    let groups = preview.unwrap().groups;
    assert_eq!(groups.iter().map(|group| group.data_files).sum::<u64>(), FILES);
    assert_eq!(groups.iter().map(|group| group.rows).sum::<u64>(), 10 * FILES);
    assert!(peak < LIMIT, "planning took {peak} bytes");

    let request = InspectRequest { table: Some(table.name()), ..InspectRequest::default() };
    let (found, peak) =
        peak_of(sinter_coordinator::inspect(&request, &(std::sync::Arc::new(table.clone()) as _))).await;
    let found = found.unwrap().tables.remove(0);
    let spread = found.partitions.unwrap();
    assert_eq!(
        (found.totals.unwrap().data_files, spread.count, spread.worst[0].data_files),
        (FILES, 11, FILES / 2)
    );
    assert!(peak < LIMIT, "inspecting took {peak} bytes");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn iceberg() {
    let _turn = take_turn().await;
    set_memory_limit(LIMIT);
    let table = Fixture::simple(2).await;
    let file = |number: i64| {
        let bound = Some(number.to_le_bytes().to_vec());
        let id =
            ColumnStats { field_id: 1, values: 10, min: bound.clone(), max: bound, ..ColumnStats::default() };
        let path = format!("{}/data/{}", table.folder.path().display(), name_of(number));
        let file = Output { path, size: 1000, rows: 10, columns: vec![id], ..Output::default() };
        NewFile { file, role: Role::Data, partition: vec![partition_of(number) * PARTITION] }
    };
    for first in (0..COMMITS).map(|commit| commit * FILES_IN_COMMIT) {
        table.writer.commit((first..first + FILES_IN_COMMIT).map(file).collect()).await.unwrap();
    }
    check(table.target(Storage::default())).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn delta() {
    let _turn = take_turn().await;
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("_delta_log");
    fs::create_dir(&log).unwrap();
    let field = |name| json!({"name": name, "type": "long", "nullable": true, "metadata": {}});
    let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}});
    let metadata = json!({"metaData": {
        "id": "one",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": [field("id"), field("part")]}).to_string(),
        "partitionColumns": ["part"],
        "configuration": {},
    }});
    let add = |number: i64| {
        let stats =
            format!(r#"{{"numRecords":10,"minValues":{{"id":{number}}},"maxValues":{{"id":{number}}}}}"#);
        let values = json!({"part": partition_of(number).to_string()});
        let add = json!({
            "path": name_of(number), "partitionValues": values, "size": 1000, "modificationTime": number,
            "dataChange": true, "stats": stats,
        });
        format!("{}\n", json!({"add": add}))
    };
    for commit in 0..COMMITS {
        let adds: String = (commit * FILES_IN_COMMIT..(commit + 1) * FILES_IN_COMMIT).map(add).collect();
        let start = if commit == 0 { format!("{protocol}\n{metadata}\n") } else { String::new() };
        fs::write(log.join(format!("{commit:020}.json")), start + &adds).unwrap();
    }
    let address = Address::of_path(folder.path().to_str().unwrap());
    check(ResolvedTable { address, storage: Storage::default(), branch: None }).await;
}
