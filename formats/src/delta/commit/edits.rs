//! Finds the actions with which a repair corrects a file's size and statistics, or leaves one `add` of several.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use sinter_common::Result;
use sinter_common::deletes::{Positions, vector};
use sinter_proto::{Finding, Mend, Totals};

use super::stats::StatsWriter;
use crate::delta::kernel::Projection;
use crate::delta::log::DeltaLog;
use crate::delta::plan::Calendar;
use crate::delta::protocol::{Add, Schema, TableState, paths, stats, sum, totals};

#[derive(Default)]
pub(super) struct Edits {
    pub(super) removed: Vec<Add>,
    /// Each `add` comes with its absolute path.
    pub(super) added: Vec<(String, Add)>,
    /// The files that an `add` with the same identity replaces.
    pub(super) replaced: Totals,
    /// The positions of the added files that need a new deletion vector.
    pub(super) merged_vectors: Positions,
}

impl Edits {
    pub(super) async fn of(
        log: &DeltaLog,
        state: &Arc<TableState>,
        schema: &Schema,
        findings: &[Finding],
    ) -> Result<Self> {
        let mut edits = Self::default();
        if findings.is_empty() {
            return Ok(edits);
        }
        let wanted: HashSet<_> = findings.iter().map(|own| own.path.clone()).collect();
        let find = move |found: &Mutex<BTreeMap<String, Vec<Add>>>, files: &[(&str, &Add)]| {
            for (path, add) in files.iter().filter(|(path, _)| wanted.contains(*path)) {
                found
                    .lock()
                    .entry((*path).to_owned())
                    .or_default()
                    .push(Add { data_change: false, ..(*add).clone() });
            }
            Ok(())
        };
        let corrections = findings.iter().filter(|own| own.mend() == Mend::Correct);
        let measures: BTreeMap<_, _> =
            corrections.filter_map(|own| Some((&own.path, own.measured.as_deref()?))).collect();
        let writer = StatsWriter::new(state, schema)?;
        for (path, mut adds) in log.scan(state, Projection::Details(None), find).await? {
            let (mut kept, is_live) = edits.leave_one(log, &path, &mut adds).await?;
            edits.removed.extend(adds);
            let measured = measures.get(&path);
            if is_live && measured.is_none() {
                continue;
            }
            edits.replaced = sum(edits.replaced, totals(is_live.then_some(&kept).into_iter()));
            if let Some(measured) = measured {
                // The file's calendar is not known here, so early dates get no bounds.
                let has_vector = kept.deletion_vector.is_some() || !is_live;
                (kept.size, kept.stats) =
                    (measured.size, Some(writer.describe(measured, &Calendar::unknown(), has_vector)));
            } else if let Some(rows) = stats::rows(&kept) {
                kept.stats = Some(stats::with_rows(&kept, rows));
            }
            edits.added.push((path, kept));
        }
        Ok(edits)
    }

    /// Takes the `add` whose vector deletes all that the others do out of `adds`. If there is none, it returns a copy of
    /// the first that is to get such a vector, and `false`.
    async fn leave_one(&mut self, log: &DeltaLog, path: &str, adds: &mut Vec<Add>) -> Result<(Add, bool)> {
        let mut union = RoaringTreemap::new();
        for own in adds.iter().filter_map(|add| add.deletion_vector.as_ref()).filter(|_| adds.len() > 1) {
            union |= vector::read(&log.commits.storage, path, &paths::vector(&log.root, path, own)?).await?;
        }
        let is_union = |add: &Add| {
            adds.len() == 1 || add.deletion_vector.as_ref().map_or(0, |own| own.cardinality) == union.len()
        };
        if let Some(index) = adds.iter().position(is_union) {
            return Ok((adds.remove(index), true));
        }
        self.merged_vectors.insert(path.to_owned(), union);
        Ok((adds[0].clone(), false))
    }
}
