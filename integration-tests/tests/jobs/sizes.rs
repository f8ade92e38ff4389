//! Outputs land near the target, and a second run finds nothing to do.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use sinter_formats::iceberg::sample::Role;
use sinter_proto::CompactRequest;
use sinter_proto::JobState;

use crate::fixture::*;

/// A row of the simple table takes about this much, uncompressed.
const ROW_BYTES: i64 = 43;

async fn check(codec: &str, file_rows: &[i64], target: u64, note: &str) {
    let table = Fixture::simple_with(2, codec).await;
    let mut total = 0;
    let files = file_rows.iter().map(|rows| table.data(total..(total += rows, total).1)).collect();
    table.writer.commit(files).await.unwrap();
    let options = CompactRequest { target_size: Some(target), ..merge_any() };
    table.compact(&options).await;
    assert_eq!(table.ids().await, Vec::from_iter(0..total), "{note}");

    let mut sizes: Vec<f64> =
        table.live().await.iter().map(|file| file.len() as f64 / target as f64).collect();
    sizes.sort_by(f64::total_cmp);
    assert!(
        sizes[1..].iter().all(|size| *size >= 0.75) && sizes.iter().all(|size| *size <= 1.8),
        "{note}: {sizes:?}"
    );
    assert_eq!(table.compact(&options).await.outcome, JobState::NothingToDo, "{note}: {sizes:?}");
    let stored = table
        .listing()
        .iter()
        .filter(|path| path.extension().is_some_and(|ending| ending == "parquet"))
        .count();
    assert!(stored <= sizes.len(), "{note}: merged outputs were left behind");
}

#[tokio::test]
async fn shapes_that_other_compactors_rewrite_for_ever_come_to_rest() {
    const TARGET: u64 = 200_000;
    let percent = |share: i64| TARGET as i64 * share / 100 / ROW_BYTES;
    for shares in [&[60; 6][..], &[28; 4], &[74, 74], &[185], &[190, 1], &[900], &[51; 3]] {
        check(
            "uncompressed",
            &shares.iter().copied().map(percent).collect::<Vec<_>>(),
            TARGET,
            &format!("{shares:?}"),
        )
        .await;
    }
}

#[tokio::test]
async fn rows_that_shrink_twenty_fold_still_fill_their_files() {
    check("zstd", &[2000; 60], 100_000, "zstd").await;
}

#[tokio::test]
async fn random_sizes_come_to_rest() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let largest = random.choice([100, 1000, 6000]).unwrap();
        let file_rows: Vec<i64> = (0..random.usize(2..20)).map(|_| random.i64(1..largest)).collect();
        check(
            random.choice(["uncompressed", "snappy"]).unwrap(),
            &file_rows,
            random.u64(40_000..150_000),
            &format!("seed {seed}"),
        )
        .await;
    }
}

#[tokio::test]
async fn rows_of_very_uneven_size_come_to_rest() {
    let table = Fixture::simple(2).await;
    let text = (0..20_000).map(|row| "x".repeat(if row < 40 { 20_000 } else { 0 }));
    let columns: [ArrayRef; 2] =
        [Arc::new(Int64Array::from_iter_values(0..20_000)), Arc::new(StringArray::from_iter_values(text))];
    let content =
        encode(&batch(vec![(1, "id", columns[0].clone()), (2, "text", columns[1].clone())]), plain());
    table.writer.commit(vec![table.store(&content, 20_000, Role::Data, Some(0))]).await.unwrap();
    let options = |target| CompactRequest { target_size: Some(target), ..merge_any() };
    assert_committed(&table.compact(&options(250_000)).await);
    assert_eq!(table.compact(&options(250_000)).await.outcome, JobState::NothingToDo);
    assert_committed(&table.compact(&options(100_000)).await);
    assert_eq!(table.ids().await, Vec::from_iter(0..20_000));
}
