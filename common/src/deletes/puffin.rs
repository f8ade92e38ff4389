//! Iceberg's container for deletion vectors.

use std::ops::Range;

use bytes::Bytes;
use roaring::RoaringTreemap;
use serde_json::json;

use super::vector;

const MAGIC: &[u8] = b"PFA1";
/// The id of the `_pos` metadata column.
const POSITION_ID: i32 = 2_147_483_645;

/// A file with a vector for each data file, and where each lies in it.
pub fn encode<'a>(vectors: impl Iterator<Item = (&'a str, &'a RoaringTreemap)>) -> (Bytes, Vec<Range<u64>>) {
    let (mut file, mut blobs, mut places) = (MAGIC.to_vec(), Vec::new(), Vec::new());
    for (path, positions) in vectors {
        let start = file.len() as u64;
        file.extend(vector::encode(positions));
        places.push(start..file.len() as u64);
        blobs.push(json!({
            "type": "deletion-vector-v1",
            "fields": [POSITION_ID],
            // Both are inherited from the manifest.
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": start,
            "length": file.len() as u64 - start,
            "properties": {"referenced-data-file": path, "cardinality": positions.len().to_string()},
        }));
    }
    let creator = concat!("sinter ", env!("CARGO_PKG_VERSION"));
    let footer = json!({"blobs": blobs, "properties": {"created-by": creator}}).to_string();
    let (length, flags) = ((footer.len() as u32).to_le_bytes(), [0; 4]);
    file.extend([MAGIC, footer.as_bytes(), &length, &flags, MAGIC].concat());
    (file.into(), places)
}
