//! Sorted outputs hold their inputs' rows, in the order that Arrow's row format gives the keys.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray, make_array};
use arrow_buffer::NullBuffer;
use arrow_row::{OwnedRow, RowConverter, SortField};
use arrow_schema::{DataType, Fields, Schema, SortOptions};
use arrow_select::take::take_record_batch;
use bytes::Bytes;
use fastrand::Rng;
use serde_json::json;
use sinter_coordinator::core::SchedulerConfig;
use sinter_formats::iceberg::sample::Role;
use sinter_proto::{CompactRequest, JobState};

use crate::conflicts::ids_after_deletes;
use crate::deletes::{delete_key, delete_positions};
use crate::faults::{Fault, storage_with};
use crate::fixture::*;
use crate::random;
use crate::ways::check_metadata;

const ID: i32 = 999;

/// The dotted names of the leaves outside lists and maps.
fn sortable(fields: &Fields) -> Vec<String> {
    let of_field = |field: &arrow_schema::FieldRef| match field.data_type() {
        DataType::Struct(inner) => {
            sortable(inner).iter().map(|name| format!("{}.{name}", field.name())).collect()
        }
        DataType::List(_) | DataType::Map(..) => Vec::new(),
        _ => vec![field.name().clone()],
    };
    fields.iter().flat_map(of_field).collect()
}

/// Under a null struct, it is null.
fn leaf(rows: &RecordBatch, name: &str) -> ArrayRef {
    let mut path = name.split('.');
    let top = rows.column_by_name(path.next().unwrap()).unwrap().clone();
    path.fold(top, |parent, name| {
        let child = parent.as_struct().column_by_name(name).unwrap();
        let nulls = NullBuffer::union(parent.nulls(), child.nulls());
        make_array(child.to_data().into_builder().nulls(nulls).build().unwrap())
    })
}

/// Whether the files, in some order, hold one ascending series of keys.
fn are_sorted(files: &[Bytes], keys: &[(String, SortOptions)]) -> bool {
    let series = |file| {
        let rows = read_all(std::slice::from_ref(file));
        let columns: Vec<_> = keys.iter().map(|(name, _)| leaf(&rows, name)).collect();
        let fields = columns
            .iter()
            .zip(keys)
            .map(|(column, (_, options))| SortField::new_with_options(column.data_type().clone(), *options));
        let rows = RowConverter::new(fields.collect()).unwrap().convert_columns(&columns).unwrap();
        rows.iter().map(|row| row.owned()).collect()
    };
    let mut all: Vec<Vec<OwnedRow>> = files.iter().map(series).collect();
    all.sort_by_key(|own| (own.first().cloned(), own.last().cloned()));
    all.iter().flatten().is_sorted()
}

fn with_tasks(mut options: CompactRequest, tasks: u32, is_z_order: bool) -> CompactRequest {
    options
        .sorting
        .iter_mut()
        .for_each(|sorting| (sorting.most_tasks, sorting.is_z_order) = (Some(tasks), is_z_order));
    options
}

/// A table of random columns and an `id` that numbers the rows, and those rows.
async fn random_table(random: &mut Rng) -> (Fixture, RecordBatch, u64) {
    let ((mut fields, schema), (codec_name, codec)) =
        (random::schema(random), random.choice(random::codecs()).unwrap());
    fields.as_array_mut().unwrap().push(json!({"id": ID, "name": "id", "required": true, "type": "long"}));
    let table = Fixture::new(2, fields, json!([]), codec_name).await;
    let whole = Arc::new(Schema::new(
        [&schema.fields()[..], &[field(ID, "id", DataType::Int64, false).into()]].concat(),
    ));
    let (mut inputs, mut files, mut next) = (Vec::<Bytes>::new(), Vec::new(), 0);
    for count in [random.choice([1, 300]).unwrap(), 900, random.choice([40, 2500]).unwrap(), 2500] {
        let mut columns = random::rows(random, &schema, count).columns().to_vec();
        columns.push(Arc::new(Int64Array::from_iter_values(next..next + count as i64)));
        next += count as i64;
        let rows = RecordBatch::try_new(whole.clone(), columns).unwrap();
        inputs.push(encode(&rows, random::writer_properties(random, codec)).into());
        files.push(table.store(&inputs[inputs.len() - 1], count, Role::Data, None));
    }
    table.writer.commit(files).await.unwrap();
    (table, read_all(&inputs), inputs.iter().map(|input| input.len() as u64).sum())
}

#[tokio::test]
async fn random_tables_are_sorted_in_memory_on_disk_and_by_ranges() {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let (mut table, all, bytes) = random_table(&mut random).await;
        let (is_z_order, tasks) = (seed % 8 >= 6, if seed % 3 == 0 { 3 } else { 1 });
        let mut names = sortable(all.schema().fields());
        random.shuffle(&mut names);
        names.truncate(random.usize(1..4));
        let mut options = || SortOptions {
            descending: !is_z_order && random.bool(),
            nulls_first: is_z_order || random.bool(),
        };
        let keys: Vec<_> = names.into_iter().map(|name| (name, options())).collect();
        let texts: Vec<_> = keys.iter().map(|(name, options)| format!("{name} {options}")).collect();
        let asked =
            with_tasks(sorted_by(&texts.iter().map(String::as_str).collect::<Vec<_>>()), tasks, is_z_order);
        let options = CompactRequest { target_size: (tasks > 1).then_some(bytes / 13), ..asked };
        table.memory = if seed % 2 == 0 { 200 << 10 } else { table.memory };

        let summary = table.compact(&options).await;

        assert_committed(&summary);
        assert_eq!(
            (summary.tally.attempts, summary.tally.groups_committed),
            (tasks.into(), 1),
            "seed {seed}"
        );
        let outputs = table.live().await;
        assert!(is_z_order || are_sorted(&outputs, &keys), "seed {seed}: {texts:?}");
        let found = read_all(&outputs);
        let ids = found.column_by_name("id").unwrap();
        assert!(
            take_record_batch(&all, ids).unwrap().columns() == found.columns(),
            "seed {seed}: the rows changed"
        );
        let mut ids = ids.as_primitive::<Int64Type>().values().to_vec();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..all.num_rows() as i64), "seed {seed}");
        outputs.iter().for_each(|output| check_metadata(output, &mut random, seed));
    }
}

#[tokio::test]
async fn row_groups_that_overlap_nothing_bypass_the_sort_and_the_order_holds() {
    let mut moved_bytes = 0;
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let ((mut fields, schema), (codec_name, codec)) =
            (random::schema(&mut random), random.choice(random::codecs()).unwrap());
        let long = |id: i32, name: &str| json!({"id": id, "name": name, "required": true, "type": "long"});
        fields.as_array_mut().unwrap().extend([long(ID, "id"), long(ID + 1, "key")]);
        let mut table = Fixture::new(2, fields, json!([]), codec_name).await;
        let own =
            [(ID, "id"), (ID + 1, "key")].map(|(id, name)| field(id, name, DataType::Int64, false).into());
        let whole = Arc::new(Schema::new([&schema.fields()[..], &own].concat()));
        // Neighbours share a key, and a few swaps make some row groups unsorted and others overlap.
        let (descending, mut keys) = (seed % 3 == 0, Vec::from_iter((0..6000).map(|row: i64| row / 7)));
        for distance in [10, 400, 1500].into_iter().take(seed as usize % 4) {
            let row = random.usize(..keys.len() - distance);
            keys.swap(row, row + distance);
        }
        let (mut pieces, mut inputs, mut files) =
            (Vec::from_iter(keys.chunks(500)), Vec::<Bytes>::new(), Vec::new());
        random.shuffle(&mut pieces);
        for (number, pair) in (0..).zip(pieces.chunks(2)) {
            let mut columns = random::rows(&mut random, &schema, 1000).columns().to_vec();
            columns.push(Arc::new(Int64Array::from_iter_values(1000 * number..1000 * (number + 1))));
            let keys = pair.concat().into_iter().map(|key| if descending { -key } else { key });
            columns.push(Arc::new(Int64Array::from_iter_values(keys)));
            let properties = random::writer_properties(&mut random, codec)
                .into_builder()
                .set_max_row_group_row_count(Some(250))
                .build();
            inputs.push(encode(&RecordBatch::try_new(whole.clone(), columns).unwrap(), properties).into());
            files.push(table.store(&inputs[number as usize], 1000, Role::Data, None));
        }
        table.writer.commit(files).await.unwrap();
        table.memory = if seed % 2 == 0 { 200 << 10 } else { table.memory };
        let target_size = random.bool().then(|| inputs[0].len() as u64 * 3 / 4);
        let sorted = with_tasks(sorted_by(&[if descending { "key desc" } else { "key" }]), 1, false);

        let summary = table.compact(&CompactRequest { target_size, ..sorted }).await;

        assert_committed(&summary);
        let (outputs, options) = (table.live().await, SortOptions { descending, nulls_first: true });
        assert!(are_sorted(&outputs, &[("key".to_owned(), options)]), "seed {seed}");
        let found = read_all(&outputs);
        let ids = found.column_by_name("id").unwrap();
        assert!(
            take_record_batch(&read_all(&inputs), ids).unwrap().columns() == found.columns(),
            "seed {seed}"
        );
        let mut ids = ids.as_primitive::<Int64Type>().values().to_vec();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..6000), "seed {seed}");
        outputs.iter().for_each(|output| check_metadata(output, &mut random, seed));
        let ways = summary.tally.bytes_by_way.unwrap();
        moved_bytes += ways.total() - ways.recoded;
    }
    assert!(moved_bytes > 0);
}

/// So many runs are merged in more than one round.
#[tokio::test]
async fn a_sort_of_far_more_than_the_memory_leaves_nothing_on_disk() {
    let (mut table, spill) = (Fixture::simple(2).await, tempfile::tempdir().unwrap());
    let shuffled =
        |file: i64| encode(&rows((0..10_000).map(move |row| (6 * row + file) * 7919 % 60_000)), plain());
    table
        .writer
        .commit((0..6).map(|file| table.store(&shuffled(file), 10_000, Role::Data, Some(0))).collect())
        .await
        .unwrap();
    (table.memory, table.spill_folder) = (1, spill.path().join("missing"));
    let message = table.refusal(&sorted_by(&["text desc"])).await;
    assert!(message.contains("cannot spill to") && message.contains("--spill-dir"), "{message}");

    table.spill_folder = spill.path().to_owned();
    assert_committed(&table.compact(&sorted_by(&["text desc"])).await);

    assert!(read_all(&table.live().await).columns() == rows((0..60_000).rev()).columns());
    assert_eq!(std::fs::read_dir(spill.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_z_order_separates_skewed_numbers_and_strings_with_a_long_prefix() {
    let (table, mut random) = (Fixture::simple(2).await, Rng::with_seed(1));
    let mut file = || {
        // Nine in ten are below 10,000, and the others reach up to a thousand million.
        let ids = (0..8000).map(|row| random.i64(0..if row % 10 == 0 { PARTITION } else { 10_000 }));
        let ids = Arc::new(Int64Array::from_iter_values(ids));
        let texts = (0..8000)
            .map(|_| format!("https://example.com/{}/{:06}", "a".repeat(60), random.u32(..1_000_000)));
        let content = encode(
            &batch(vec![(1, "id", ids), (2, "text", Arc::new(StringArray::from_iter_values(texts)))]),
            plain(),
        );
        table.store(&content, 8000, Role::Data, Some(0))
    };
    table.writer.commit((0..4).map(|_| file()).collect()).await.unwrap();

    let options = with_tasks(sorted_by(&["id", "text"]), 1, true);
    assert_committed(
        &table
            .compact(&CompactRequest { target_size: Some(50_000), max_group_size: Some(1 << 30), ..options })
            .await,
    );

    let files: Vec<_> = table.live().await.into_iter().map(|file| read_all(&[file])).collect();
    let ids = |rows: &RecordBatch| rows.column(0).as_primitive::<Int64Type>().values().to_vec();
    let endings = |rows: &RecordBatch| {
        rows.column(1)
            .as_string::<i32>()
            .iter()
            .flatten()
            .map(|text| text[text.len() - 6..].parse().unwrap())
            .collect()
    };
    assert!(files.len() > 40, "{}", files.len());
    for (values, wanted) in
        [(&ids as &dyn Fn(&RecordBatch) -> Vec<i64>, [700, 4000]), (&endings, [100_000, 700_000])]
    {
        for wanted in wanted {
            let may_hold = |own: &Vec<i64>| {
                own.iter().any(|value| *value <= wanted) && own.iter().any(|value| *value >= wanted)
            };
            let count = files.iter().map(values).filter(may_hold).count();
            assert!(3 * count < files.len(), "{count} of {} files may hold {wanted}", files.len());
        }
    }
}

#[tokio::test]
async fn files_are_sorted_once_for_each_order() {
    let table = Fixture::simple(2).await;
    table.append(0, 1, 5).await;
    table.append(PARTITION, 2, 5).await;
    let groups = async |options: CompactRequest| table.compact(&options).await.tally.groups_committed;
    assert_eq!(groups(sorted_by(&["id desc"])).await, 2);
    assert_eq!(table.compact(&sorted_by(&["id desc"])).await.outcome, JobState::NothingToDo);
    table.append(5, 1, 5).await;
    assert_eq!(groups(sorted_by(&["id desc"])).await, 1);
    assert_eq!(groups(sorted_by(&["id"])).await, 2);
    assert_eq!(groups(CompactRequest { rewrite_all: true, ..sorted_by(&["id"]) }).await, 2);
    assert_eq!(table.live().await.len(), 2);
}

#[tokio::test]
async fn deletes_that_land_during_a_sort_are_carried_over_in_memory_on_disk_and_by_ranges() {
    for seed in 0..16 {
        // With the last seeds, the first and the last file bypass the sort.
        let (tasks, shuffled) = if seed < 12 { (1 + seed as u32 % 3, 0..2400) } else { (1, 600..1800) };
        let (mut random, version) = (Rng::with_seed(seed), 2 + seed as u8 % 2);
        let mut table = Fixture::simple(version).await;
        let mut ids: Vec<i64> = (0..2400).collect();
        random.shuffle(&mut ids[shuffled]);
        let store =
            |ids: &[i64]| table.store(&encode(&rows(ids.iter().copied()), plain()), 600, Role::Data, Some(0));
        let files: Vec<_> = ids.chunks(600).map(store).collect();
        let paths: Vec<_> = files.iter().map(|new| new.file.path.clone()).collect();
        table.writer.commit(files).await.unwrap();
        let deletes = vec![delete_positions(&table, version, &paths[1], &[0]), delete_key(&table, ids[2000])];
        table.writer.commit(deletes).await.unwrap();
        table.memory = if seed % 4 < 2 { 1 } else { table.memory };
        let mut options =
            CompactRequest { target_size: Some(7000), ..with_tasks(sorted_by(&["id"]), tasks, false) };
        options.sorting.iter_mut().for_each(|sorting| sorting.is_hilbert = (8..12).contains(&seed));
        let (job, mut deleted) =
            (table.plan(&options, SchedulerConfig::IN_PROCESS).await, vec![ids[600], ids[2000]]);
        for file in [0, 2, 3] {
            // The row at 200 of the last file is the one that the equality delete has removed already.
            let positions: Vec<u64> =
                (0..600).filter(|row| [0, 200, 599].contains(row) || random.u8(..20) == 0).collect();
            deleted.extend(positions.iter().map(|row| ids[600 * file + *row as usize]));
            table
                .writer
                .commit(vec![delete_positions(&table, version, &paths[file], &positions)])
                .await
                .unwrap();
        }

        let summary = job.run().await;

        assert_committed(&summary);
        assert_eq!((summary.tally.replans, summary.tally.attempts), (0, tasks.into()), "seed {seed}");
        assert!(are_sorted(&table.live().await, &[("id".to_owned(), SortOptions::default())]), "seed {seed}");
        assert!(!table.listing().iter().any(|path| path.ends_with("row-map")), "seed {seed}");
        assert!(
            ids_after_deletes(&table).await.into_iter().eq((0..2400).filter(|id| !deleted.contains(id))),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn a_sort_whose_row_map_is_damaged_is_planned_again() {
    let mut table = Fixture::simple(3).await;
    let paths = table.append(0, 2, 50).await;
    table.storage = storage_with(Fault::Damage("row-map"));
    let job = table.plan(&sorted_by(&["id desc"]), SchedulerConfig::IN_PROCESS).await;
    table.writer.commit(vec![delete_positions(&table, 3, &paths[1], &[1])]).await.unwrap();

    let summary = job.run().await;

    assert_committed(&summary);
    assert_eq!(summary.tally.replans, 1);
    assert!(table.ids().await.into_iter().eq((0..100).filter(|id| *id != 51)));
    let found = read_all(&table.live().await);
    assert_eq!(found.column_by_name("_row_id"), Some(found.column(0)));
}

#[tokio::test]
async fn an_order_that_the_table_cannot_have_is_refused() {
    let table = Fixture::simple(2).await;
    table.append(0, 2, 5).await;
    for (keys, expected) in [(&["idd"][..], "did you mean `id`"), (&[], "declares no sort order")] {
        let message = table.refusal(&sorted_by(keys)).await;
        assert!(message.contains(expected), "{message}");
    }
}
