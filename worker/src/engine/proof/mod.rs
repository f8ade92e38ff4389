//! The proof that a stored file holds exactly the rows that were meant for it.
//!
//! Evidence is taken from the inputs, after deletes and before any writing. The file is then read
//! back from the store and must give the same evidence through its own footer and page index.

mod cells;
mod content;
mod field;
mod fingerprint;
mod partition;
mod verify;

use std::ops::Range;

pub(super) use cells::CellHasher;
pub(super) use content::ContentHasher;
pub(super) use fingerprint::Fingerprinter;
pub(super) use partition::PartitionCheck;
use twox_hash::XxHash3_128;
pub(super) use verify::verify;

/// Pages that were taken over from an input: the rows that they must cover, and their checksum.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(super) struct MovedPages {
    pub(super) rows: Range<usize>,
    /// If this is set, the checksum is a [`ContentHasher`]'s. Otherwise it is that of the stored bytes.
    pub(super) is_recompressed: bool,
    pub(super) checksum: u128,
}

/// Ascending ranges of rows, and the hash of a column's content in them. Each is checked on a thread of its own.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(super) struct HashedRows {
    pub(super) rows: Vec<Range<usize>>,
    pub(super) fingerprint: u128,
}

/// What one column chunk must hold.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(super) struct LeafEvidence {
    pub(super) moved: Vec<MovedPages>,
    /// The rows that were written as cells, with the hashes of those cells.
    pub(super) cells: Vec<HashedRows>,
}

/// What one top-level field of a row group must hold.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(super) struct FieldEvidence {
    /// The rows in which some leaf went through Arrow, with the hashes of the field's values.
    pub(super) converted: Vec<HashedRows>,
    pub(super) leaves: Vec<LeafEvidence>,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub(super) struct RowGroupEvidence {
    pub(super) rows: usize,
    pub(super) fields: Vec<FieldEvidence>,
}

/// What a whole output must hold.
pub(super) struct FileEvidence {
    pub(super) row_groups: Vec<RowGroupEvidence>,
    /// The hash of every byte that was sent to the store, including statistics and bloom filters.
    pub(super) checksum: u128,
}

/// Adds rows to ascending ranges, which they follow.
pub(super) fn add_rows(ranges: &mut Vec<Range<usize>>, rows: Range<usize>) {
    match ranges.last_mut() {
        Some(last) if last.end == rows.start => last.end = rows.end,
        _ => ranges.push(rows),
    }
}

/// Hashes the pieces as one stream, so the result does not depend on where they are cut.
pub(super) fn checksum(pieces: &[impl AsRef<[u8]>]) -> u128 {
    let mut hasher = XxHash3_128::new();
    pieces.iter().for_each(|piece| hasher.write(piece.as_ref()));
    hasher.finish_128()
}

/// Combines all the evidence of a file into one fingerprint.
fn summarise(row_groups: &[RowGroupEvidence]) -> Vec<u8> {
    let mut hasher = XxHash3_128::new();
    for row_group in row_groups {
        hasher.write(&(row_group.rows as u64).to_le_bytes());
        for field in &row_group.fields {
            field.converted.iter().for_each(|rows| hasher.write(&rows.fingerprint.to_le_bytes()));
            for leaf in &field.leaves {
                leaf.cells.iter().for_each(|rows| hasher.write(&rows.fingerprint.to_le_bytes()));
                leaf.moved.iter().for_each(|moved| hasher.write(&moved.checksum.to_le_bytes()));
            }
        }
    }
    hasher.finish_128().to_be_bytes().to_vec()
}
