//! What does not fit in a worker's memory goes through the disk, and gives the same rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use serde_json::json;
use sinter_formats::iceberg::sample::Role;

use crate::fixture::*;

#[tokio::test]
async fn equality_deletes_beyond_the_memory_apply_only_to_older_rows() {
    let mut table = Fixture::simple(2).await;
    let delete = |step: usize, column: usize| {
        let keys = rows((0..30_000).step_by(step)).project(&[column]).unwrap();
        table.store(
            &encode(&keys, plain()),
            keys.num_rows(),
            Role::EqualityDeletes(vec![column as i32 + 1]),
            Some(0),
        )
    };
    table.append(0, 2, 3000).await;
    table.writer.commit(vec![delete(2, 0), delete(1001, 1)]).await.unwrap();
    table.append(6000, 2, 3000).await;
    table.writer.commit(vec![delete(3, 0), table.data(12_000..12_100)]).await.unwrap();
    (table.memory, table.spill_folder) = (1, "/missing".into());
    assert!(table.refusal(&merge_any()).await.contains("cannot spill to /missing"));

    table.spill_folder = std::env::temp_dir();
    assert_committed(&table.compact(&merge_any()).await);

    let is_deleted =
        |id: &i64| (*id < 6000 && (id % 2 == 0 || id % 1001 == 0)) || (*id < 12_000 && id % 3 == 0);
    assert!(table.ids().await.into_iter().eq((0..12_100).filter(|id| !is_deleted(id))));
}

/// Merges two files of these columns and sorts them by the first, which descends.
async fn merge_and_sort(kind: &str, columns: Vec<ArrayRef>) {
    let names: Vec<_> = (1..=columns.len()).map(|id| format!("c{id}")).collect();
    let fields = names
        .iter()
        .zip(1..)
        .map(|(name, id)| json!({"id": id, "name": name, "type": kind, "required": false}));
    let mut table = Fixture::new(2, fields.collect(), json!([]), "zstd").await;
    table.memory = 8 << 20;
    let all = batch(
        names.iter().zip(columns).zip(1..).map(|((name, column), id)| (id, &name[..], column)).collect(),
    );
    let half = all.num_rows() / 2;
    for first in [0, half] {
        let content = encode(&all.slice(first, half), Default::default());
        table.writer.commit(vec![table.store(&content, half, Role::Data, None)]).await.unwrap();
    }

    assert_committed(&table.compact(&merge_any()).await);
    assert!(read_all(&table.live().await).columns() == all.columns());
    assert_committed(&table.compact(&sorted_by(&["c1"])).await);

    let backwards = Int64Array::from_iter_values((0..2 * half as i64).rev());
    let expected = arrow_select::take::take_record_batch(&all, &backwards).unwrap();
    assert!(read_all(&table.live().await).columns() == expected.columns());
}

#[tokio::test]
async fn strings_of_a_megabyte_are_merged_and_sorted() {
    let texts = (0..12).rev().map(|row| format!("{}{row:02}", "x".repeat(1 << 20)));
    merge_and_sort("string", vec![Arc::new(StringArray::from_iter_values(texts))]).await;
}

#[tokio::test]
async fn a_thousand_columns_are_merged_and_sorted() {
    let column =
        |place: i64| Arc::new(Int64Array::from_iter_values((0..300).map(|row| place - row))) as ArrayRef;
    merge_and_sort("long", (0..1000).map(column).collect()).await;
}
