//! Equality deletes as hash tables from a key to the newest delete that names it.

use std::hash::BuildHasher;

use arrow_row::RowConverter;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use sinter_common::{Error, Result};
use sinter_proto::Field;

use super::each_slice;
use crate::engine::Attempt;
use crate::engine::keys::{converter, each_key};
use crate::engine::read::Slice;
use crate::engine::schema::leaves;

/// One table for each set of key columns in use.
pub(super) struct EqualityDeletes(Vec<KeySet>);

struct KeySet {
    /// Places in the task's `key_fields`, ascending.
    columns: Vec<usize>,
    converter: RowConverter,
    newest: i64,
    table: KeyTable,
}

/// Keys end to end in one buffer, which takes far less memory than a box for each.
#[derive(Default)]
struct KeyTable {
    hasher: RandomState,
    keys: Vec<u8>,
    entries: HashTable<Entry>,
}

struct Entry {
    start: usize,
    end: usize,
    sequence: i64,
}

impl KeyTable {
    fn insert(&mut self, key: &[u8], sequence: i64) {
        let Self { hasher, keys, entries } = self;
        let hash = hasher.hash_one(key);
        if let Some(entry) = entries.find_mut(hash, |entry| keys[entry.start..entry.end] == *key) {
            entry.sequence = entry.sequence.max(sequence);
            return;
        }
        let entry = Entry { start: keys.len(), end: keys.len() + key.len(), sequence };
        keys.extend_from_slice(key);
        entries.insert_unique(hash, entry, |entry| hasher.hash_one(&keys[entry.start..entry.end]));
    }

    fn deletes(&self, key: &[u8], data_sequence: i64) -> bool {
        let entry =
            self.entries.find(self.hasher.hash_one(key), |entry| self.keys[entry.start..entry.end] == *key);
        entry.is_some_and(|entry| entry.sequence > data_sequence)
    }
}

impl EqualityDeletes {
    pub(super) fn load(attempt: &Attempt<'_>) -> Result<Self> {
        let key_fields = &attempt.task.key_fields;
        let mut sets: Vec<KeySet> = Vec::new();
        each_slice(attempt, &attempt.task.equality_deletes, key_fields.clone(), |file, slice| {
            let place = |id: &i32| {
                let column =
                    key_fields.iter().position(|field| leaves(field).iter().any(|leaf| leaf.id == *id));
                let is_stored =
                    |column: &usize| slice.file.layout.projections[*column].origins[0].column.is_some();
                column.filter(is_stored).ok_or_else(|| {
                    slice.file.blame(Error::invalid(format!("it lacks its key column, field {id}")))
                })
            };
            let mut columns = file.key_ids.iter().map(place).collect::<Result<Vec<_>>>()?;
            columns.sort_unstable();
            let known = sets.iter().position(|set| set.columns == columns);
            let index = known.unwrap_or(sets.len());
            if known.is_none() {
                sets.push(KeySet::new(columns, key_fields)?);
            }
            let KeySet { columns, converter, newest, table } = &mut sets[index];
            *newest = file.sequence.max(*newest);
            each_key(slice, columns.iter().copied(), converter, |_, key| table.insert(key, file.sequence))
        })?;
        Ok(Self(sets))
    }

    /// Calls `delete` with each row of an input's row group that a newer delete names.
    pub(super) fn find(
        &self,
        attempt: &Attempt<'_>,
        slice: &Slice,
        delete: &mut impl FnMut(usize),
    ) -> Result<()> {
        let sequence = attempt.task.inputs[slice.file.index].sequence;
        for set in self.0.iter().filter(|set| set.newest > sequence) {
            // Inputs are opened with the key fields after the output's.
            let fields = set.columns.iter().map(|column| attempt.task.fields.len() + column);
            each_key(slice, fields, &set.converter, |row, key| {
                if set.table.deletes(key, sequence) {
                    delete(row);
                }
            })?;
        }
        Ok(())
    }
}

impl KeySet {
    fn new(columns: Vec<usize>, key_fields: &[Field]) -> Result<Self> {
        let converter = converter(columns.iter().map(|column| &key_fields[*column]))?;
        Ok(Self { columns, converter, newest: i64::MIN, table: KeyTable::default() })
    }
}
