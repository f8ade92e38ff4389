//! Files that delete rows by position, as workers and commits both read and write them.

pub mod position_file;
pub mod puffin;
pub mod vector;

use std::collections::BTreeMap;

use roaring::RoaringTreemap;

/// Deleted positions, by the path of their data file.
pub type Positions = BTreeMap<String, RoaringTreemap>;

/// The portable form of a bitmap.
pub fn to_bytes(positions: &RoaringTreemap) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(positions.serialized_size());
    // Writing to a `Vec` cannot fail.
    let _ = positions.serialize_into(&mut bytes);
    bytes
}
