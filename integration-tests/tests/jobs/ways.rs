//! Copy, splice, remap and recode give the same rows, with statistics that hide none of them.

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowSelection;
use serde_json::json;
use sinter_formats::iceberg::sample::Role;
use sinter_proto::BytesByWay;
use sinter_proto::CompactRequest;

use crate::fixture::*;
use crate::random::{self, codecs, writer_properties};

/// The page index must lead to the right rows, and each row group's statistics must be those that
/// the `parquet` crate computes for the same rows.
pub fn check_metadata(file: &Bytes, random: &mut fastrand::Rng, seed: u64) {
    let all = read_all(std::slice::from_ref(file));
    let start = random.usize(..all.num_rows());
    let selection = RowSelection::from_consecutive_ranges(std::iter::once(start..start + 1), all.num_rows());
    let found = open(file.clone()).with_row_selection(selection).build().unwrap().next().unwrap().unwrap();
    assert!(found == all.slice(start, 1), "seed {seed}: row {start} through the page index");

    let mut first = 0;
    for group in open(file.clone()).metadata().row_groups() {
        let again = open(encode(&all.slice(first, group.num_rows() as usize), plain()).into());
        first += group.num_rows() as usize;
        for (ours, theirs) in group.columns().iter().zip(again.metadata().row_group(0).columns()) {
            let (name, ours, theirs) =
                (ours.column_path(), ours.statistics().unwrap(), theirs.statistics().unwrap());
            assert_eq!(ours.null_count_opt(), theirs.null_count_opt(), "seed {seed}: {name}");
            // A chunk with NaNs has no bounds, and either side may have shortened a string.
            if ours.min_bytes_opt().is_some()
                && [ours, theirs].iter().all(|stats| stats.min_is_exact() && stats.max_is_exact())
            {
                assert_eq!(
                    (ours.min_bytes_opt(), ours.max_bytes_opt()),
                    (theirs.min_bytes_opt(), theirs.max_bytes_opt()),
                    "seed {seed}: {name}"
                );
            }
        }
    }
}

#[tokio::test]
async fn every_way_keeps_the_rows_of_random_tables() {
    let mut total = BytesByWay::default();
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ((fields, schema), (codec_name, codec)) =
            (random::schema(&mut random), random.choice(codecs()).unwrap());
        let mut table = Fixture::new(2, fields, json!([]), codec_name).await;
        if seed % 5 == 2 {
            table.memory = 1 << 20;
        }
        let mut inputs: Vec<Bytes> = Vec::new();
        for _ in 0..3 {
            let count = random.choice([1, 300, 5500, 5500, 11_000]).unwrap();
            inputs.push(
                encode(&random::rows(&mut random, &schema, count), writer_properties(&mut random, codec))
                    .into(),
            );
        }
        // The planner puts large files first.
        inputs.sort_by_key(|input| std::cmp::Reverse(input.len()));
        let count = |input: &Bytes| open(input.clone()).metadata().file_metadata().num_rows() as usize;
        let files = inputs.iter().map(|input| table.store(input, count(input), Role::Data, None));
        table.writer.commit(files.collect()).await.unwrap();

        // A target that all inputs just fit makes the large ones worth copying.
        let fitting = 2 * inputs.iter().map(|input| input.len() as u64).sum::<u64>();
        let options = CompactRequest {
            target_size: Some(fitting).filter(|_| seed % 3 == 0),
            recode_only: seed % 10 == 1,
            rewrite_all: true,
            ..merge_any()
        };
        let summary = table.compact(&options).await;
        assert_committed(&summary);
        let ways = summary.tally.bytes_by_way.unwrap();
        assert!(!options.recode_only || ways.recoded == ways.total(), "seed {seed}");
        total += ways;

        let outputs = table.live().await;
        assert!(read_all(&outputs).columns() == read_all(&inputs).columns(), "seed {seed}: the rows changed");
        outputs.iter().for_each(|output| check_metadata(output, &mut random, seed));
    }
    assert!(
        [total.copied, total.spliced, total.remapped, total.recoded].iter().all(|bytes| *bytes > 200_000),
        "{total:?}"
    );
}
