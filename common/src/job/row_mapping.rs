//! Maps the positions of rows in a rewrite's inputs to their positions in its outputs.

use std::sync::Arc;

use roaring::RoaringTreemap;
use sinter_proto::{InputRows, Report, RowMap};

use super::{PackedGroup, Rewrite, row_map};
use crate::deletes::Positions;
use crate::storage::Storage;
use crate::{ErrorKind, Result};

/// The rows that a task keeps fill its outputs in order. If it sorts, a row map says where they went.
#[derive(Clone, Debug)]
pub struct RowMapping {
    pub(super) group: Arc<PackedGroup>,
    /// The inputs that lost rows or had some that were too old, each with its index.
    pub(super) with_deletes: Vec<(usize, InputRows)>,
    /// The path and the row count of each output.
    pub(super) outputs: Vec<(String, u64)>,
    row_map: Option<RowMap>,
}

impl RowMapping {
    pub fn new(group: Arc<PackedGroup>, report: &Report) -> Self {
        let outputs = report.outputs.iter().map(|output| (output.path.clone(), output.rows)).collect();
        let with_deletes = report
            .inputs
            .iter()
            .cloned()
            .enumerate()
            .filter(|(_, rows)| rows.deleted > 0 || !rows.expired.is_empty());
        Self { group, with_deletes: with_deletes.collect(), outputs, row_map: report.row_map.clone() }
    }

    /// Whether two tasks over the same inputs left out the same rows.
    pub fn drops_the_same_rows(&self, other: &Self) -> bool {
        self.with_deletes == other.with_deletes
    }

    /// Returns the positions that were left out of an input, or `None` if they contradict its counts.
    pub fn dropped(rows: &InputRows) -> Option<RoaringTreemap> {
        let dropped = match &rows.dropped[..] {
            [] => RoaringTreemap::new(),
            bytes => RoaringTreemap::deserialize_from(bytes).ok()?,
        };
        (dropped.len() == rows.deleted && dropped.max().is_none_or(|last| last < rows.read))
            .then_some(dropped)
    }

    /// Adds the output positions of the sorted rows that came from `origins`. Returns `None` without a sound map.
    async fn follow_sorted(
        &self,
        storage: &Storage,
        origins: &RoaringTreemap,
        positions: &mut Positions,
    ) -> Result<Option<()>> {
        let Some(map) = &self.row_map else { return Ok(self.outputs.is_empty().then_some(())) };
        let rows = self.outputs.iter().map(|(_, rows)| rows).sum();
        let mut found = match row_map::find(storage, map, rows, origins).await {
            Ok(found) => found.into_iter().peekable(),
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(error) => {
                tracing::warn!(
                    "a sorted group is planned again, because its row map cannot be used: {error}"
                );
                return Ok(None);
            }
        };
        let mut start = 0;
        for (path, rows) in &self.outputs {
            let own = std::iter::from_fn(|| found.next_if(|row| *row < start + rows));
            let own: RoaringTreemap = own.map(|row| row - start).collect();
            positions.extend((!own.is_empty()).then(|| (path.clone(), own)));
            start += rows;
        }
        Ok(Some(()))
    }

    /// Returns the positions of an input's rows that were too old, or `None` if they are malformed.
    pub fn expired(rows: &InputRows) -> Option<RoaringTreemap> {
        match &rows.expired[..] {
            [] => Some(RoaringTreemap::new()),
            bytes => RoaringTreemap::deserialize_from(bytes).ok(),
        }
    }

    fn follow_in_order(&self, positions: &mut Positions) -> Option<()> {
        if positions.is_empty() {
            return Some(());
        }
        let (task, mut with_deletes) = (self.group.task(), self.with_deletes.iter().peekable());
        // Both lists count rows through all outputs, the second from the first row that was too old.
        let (mut young, mut old, mut young_rows, mut old_rows) = (Vec::new(), Vec::new(), 0, 0);
        for (index, input) in task.inputs.iter().enumerate() {
            let all_kept = InputRows { read: input.rows, ..InputRows::default() };
            let rows = with_deletes.next_if(|(own, _)| *own == index).map_or(&all_kept, |(_, rows)| rows);
            let expired = Self::expired(rows)?;
            if let Some(marked) = positions.remove(&input.path).filter(|marked| !marked.is_empty()) {
                if task.repair.as_ref().is_some_and(|own| own.source.is_some() && !own.keeps_positions) {
                    return None;
                }
                old.extend((&marked & &expired).iter().map(|position| old_rows + expired.rank(position) - 1));
                let gone = Self::dropped(rows)? | &expired;
                let (mut earlier, mut skipped) = (gone.iter().peekable(), 0);
                for position in (marked - &gone).iter().take_while(|position| *position < rows.read) {
                    while earlier.next_if(|gone| *gone < position).is_some() {
                        skipped += 1;
                    }
                    young.push(young_rows + position - skipped);
                }
            }
            young_rows += rows.read - rows.deleted - expired.len();
            old_rows += expired.len();
        }
        let (mut outputs, mut output_start) = (self.outputs.iter().peekable(), 0);
        for row in young.into_iter().chain(old.into_iter().map(|row| young_rows + row)) {
            while let Some((_, rows)) = outputs.next_if(|(_, rows)| output_start + rows <= row) {
                output_start += rows;
            }
            let (path, _) = outputs.peek()?;
            match positions.get_mut(path) {
                Some(found) => found.insert(row - output_start),
                None => positions.entry(path.clone()).or_default().insert(row - output_start),
            };
        }
        Some(())
    }
}

impl Rewrite {
    /// Turns positions in the inputs into positions in the outputs, without the rows that were left out.
    /// Returns `None` if the reports do not say where each row went.
    pub async fn follow(&self, storage: &Storage, positions: Positions) -> Result<Option<Positions>> {
        match self.row_mappings.first().filter(|first| first.group.outline.order.is_some()) {
            Some(first) if !positions.is_empty() => {
                self.follow_sorted(storage, &first.group, positions).await
            }
            _ => Ok(self.follow_in_order(positions)),
        }
    }

    /// A sorted rewrite has one group, and a mapping for each of its ranges.
    async fn follow_sorted(
        &self,
        storage: &Storage,
        group: &PackedGroup,
        mut positions: Positions,
    ) -> Result<Option<Positions>> {
        let (mut origins, mut start) = (RoaringTreemap::new(), 0);
        for input in group.task().inputs {
            let marked = positions.remove(&input.path).unwrap_or_default();
            origins.extend(marked.iter().take_while(|row| *row < input.rows).map(|row| start + row));
            start += input.rows;
        }
        if !positions.is_empty() {
            return Ok(None);
        }
        for range in self.row_mappings.iter().filter(|_| !origins.is_empty()) {
            if range.follow_sorted(storage, &origins, &mut positions).await?.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(positions))
    }

    fn follow_in_order(&self, mut positions: Positions) -> Option<Positions> {
        self.row_mappings.iter().try_for_each(|row_mapping| row_mapping.follow_in_order(&mut positions))?;
        let is_output = |path: &String| self.outputs.iter().any(|output| output.path == *path);
        positions.keys().all(is_output).then_some(positions)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sinter_proto::{Input, Output, Task};

    use super::*;
    use crate::{Base, Group, PartitionKey};

    /// Each row says whether the rewrite drops it, and whether it is deleted afterwards.
    type Files = Vec<(String, Vec<(bool, bool)>)>;

    fn rewrite(inputs: &Files, name: &str, size: usize) -> (RowMapping, Files) {
        let counts = |(_, rows): &(String, Vec<(bool, bool)>)| {
            let gone: RoaringTreemap = (0..).zip(rows).filter(|(_, row)| row.0).map(|(at, _)| at).collect();
            let dropped = crate::deletes::to_bytes(&gone);
            InputRows { read: rows.len() as u64, deleted: gone.len(), dropped, expired: Vec::new() }
        };
        let kept: Vec<_> = inputs.iter().flat_map(|(_, rows)| rows).filter(|row| !row.0).copied().collect();
        let outputs: Files =
            kept.chunks(size).enumerate().map(|(at, rows)| (format!("{name}{at}"), rows.to_vec())).collect();
        let input = |(path, rows): &(String, Vec<_>)| Input {
            path: path.clone(),
            rows: rows.len() as u64,
            ..Input::default()
        };
        let group = Group {
            partition: PartitionKey::default(),
            label: String::new(),
            folder: String::new(),
            base: Base { snapshot: 0, sequence: 0 },
            task: Task { inputs: inputs.iter().map(input).collect(), ..Task::default() },
        };
        let report = Report {
            inputs: inputs.iter().map(counts).collect(),
            outputs: described(&outputs),
            ..Report::default()
        };
        (RowMapping::new(Arc::new(group.into()), &report), outputs)
    }

    fn described(files: &Files) -> Vec<Output> {
        let output = |(path, rows): &(String, Vec<_>)| Output {
            path: path.clone(),
            rows: rows.len() as u64,
            ..Output::default()
        };
        files.iter().map(output).collect()
    }

    fn deleted(files: &Files) -> Positions {
        let mut positions = BTreeMap::<_, RoaringTreemap>::new();
        for (path, rows) in files {
            for (at, _) in (0..).zip(rows).filter(|(_, row)| row.1) {
                positions.entry(path.clone()).or_default().insert(at);
            }
        }
        positions
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn deletes_find_their_rows_through_groups_and_a_merge(
            groups in vec(vec(vec(any::<(bool, bool)>(), 0..20), 1..4), 1..4),
            size in 1..12_usize,
        ) {
            let (mut row_mappings, mut all, mut outputs, mut tails) = (Vec::new(), Files::new(), Files::new(), Files::new());
            for (group, files) in groups.into_iter().enumerate() {
                let inputs: Files = files.into_iter().enumerate().map(|(at, rows)| (format!("in{group}-{at}"), rows)).collect();
                let (row_mapping, mut written) = rewrite(&inputs, &format!("out{group}-"), size);
                tails.extend(written.pop());
                outputs.extend(written);
                all.extend(inputs);
                row_mappings.push(row_mapping);
            }
            let (merge, merged) = rewrite(&tails, "merged", size);
            row_mappings.push(merge);
            outputs.extend(merged);
            let whole = Rewrite { groups: Vec::new(), outputs: described(&outputs), row_mappings };
            prop_assert_eq!(whole.follow_in_order(deleted(&all)), Some(deleted(&outputs)));
        }
    }

    #[test]
    fn a_report_that_does_not_say_which_rows_it_dropped_leads_nowhere() {
        let inputs = vec![("in".to_owned(), vec![(true, false), (false, true)])];
        let (mut row_mapping, outputs) = rewrite(&inputs, "out", 5);
        row_mapping.with_deletes[0].1.dropped.clear();
        let whole =
            Rewrite { groups: Vec::new(), outputs: described(&outputs), row_mappings: vec![row_mapping] };
        assert_eq!(whole.follow_in_order(deleted(&inputs)), None);
    }
}
