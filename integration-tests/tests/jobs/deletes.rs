//! Deletes of each kind, and how they meet large files.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, StringArray};
use parquet::file::properties::WriterProperties;
use roaring::RoaringTreemap;
use sinter_formats::iceberg::sample::{NewFile, Role};
use sinter_proto::CompactRequest;
use sinter_proto::DeletionVector;

use crate::fixture::*;

/// A position delete file in version 2, and a deletion vector in version 3.
pub fn delete_positions(table: &Fixture, version: u8, path: &str, positions: &[u64]) -> NewFile {
    if version == 2 {
        let paths = Arc::new(StringArray::from(vec![path; positions.len()]));
        let rows = Arc::new(Int64Array::from_iter_values(positions.iter().map(|position| *position as i64)));
        let content =
            encode(&batch(vec![(2_147_483_546, "file_path", paths), (2_147_483_545, "pos", rows)]), plain());
        return table.store(&content, positions.len(), Role::PositionDeletes, Some(0));
    }
    let mut body = vec![0xD1, 0xD3, 0x39, 0x64];
    positions.iter().collect::<RoaringTreemap>().serialize_into(&mut body).unwrap();
    let content =
        [&b"PFA1"[..], &(body.len() as u32).to_be_bytes(), &body, &crc32fast::hash(&body).to_be_bytes()]
            .concat();
    let vector = DeletionVector {
        path: String::new(),
        offset: 4,
        length: content.len() as u64 - 4,
        rows: positions.len() as u64,
        inline: Vec::new(),
    };
    table.store(&content, positions.len(), Role::DeletionVector(path.to_owned(), vector), Some(0))
}

pub fn delete_key(table: &Fixture, id: i64) -> NewFile {
    let content = encode(&rows(id..id + 1).project(&[0]).unwrap(), plain());
    table.store(&content, 1, Role::EqualityDeletes(vec![1]), Some(id - id % PARTITION))
}

/// The file is large enough to be read by ranges. Of its row groups, one is cut for having deletes,
/// and the others are copied, with row ids filled in beside their pages.
#[tokio::test]
async fn positions_and_row_ids_count_through_all_row_groups_of_a_large_file() {
    const ROWS: i64 = 450_000;
    const DELETED: [u64; 3] = [150_000, 222_222, 299_999];
    for version in [2, 3] {
        let table = Fixture::simple(version).await;
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_max_row_group_row_count(Some(150_000));
        let large =
            table.store(&encode(&rows(0..ROWS), properties.build()), ROWS as usize, Role::Data, Some(0));
        let deletes =
            vec![delete_positions(&table, version, &large.file.path, &DELETED), delete_key(&table, 150_001)];
        table.writer.commit(vec![large]).await.unwrap();
        table.writer.commit(deletes).await.unwrap();
        let summary = table.compact(&CompactRequest { target_size: Some(8 << 20), ..merge_any() }).await;
        assert!(summary.tally.bytes_by_way.unwrap().copied > 12 << 20, "{:?}", summary.tally);
        let expected = (0..ROWS).filter(|id| *id != 150_001 && !DELETED.contains(&(*id as u64)));
        assert!(table.ids().await.into_iter().eq(expected), "version {version}");
        for batch in table.live().await.into_iter().flat_map(decode).filter(|_| version == 3) {
            assert_eq!(batch.column_by_name("_row_id"), Some(batch.column(0)));
            assert!(batch.column(3).as_primitive::<Int64Type>().iter().all(|sequence| sequence == Some(1)));
        }
    }
}
