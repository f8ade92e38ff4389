//! Builds a row group, its top-level fields in parallel, choosing the way for each chunk.

use arrow_array::{Array, ArrayRef};
use arrow_schema::FieldRef;
use parquet::arrow::arrow_writer::compute_leaves;
use rayon::prelude::*;
use sinter_common::{Error, Result};

use super::leaf::{FinishedLeaf, LeafWriter};
use super::run::{PageRun, StoredChunk};
use super::spec::{LeafSpec, OutputSpec, Way, is_fair};
use super::stats::float;
use crate::engine::Progress;
use crate::engine::flatten::Flat;
use crate::engine::proof::{FieldEvidence, Fingerprinter, Moved, RowGroupEvidence, checksum};
use crate::engine::read::{Slice, decode};
use crate::engine::schema::arrow_field;

/// A batch is halved while its strings are longer than this, or one page could hold them all.
const BATCH_STRING_BYTES: usize = 4 << 20;

pub(crate) struct RowGroupWriter<'a> {
    fields: Vec<FieldWriter<'a>>,
    rows: usize,
}

impl<'a> RowGroupWriter<'a> {
    pub(crate) fn new(spec: &'a OutputSpec<'a>) -> Self {
        Self { fields: (0..spec.leaves.len()).map(|top| FieldWriter::new(spec, top)).collect(), rows: 0 }
    }

    /// Appends the live rows of `slices`. Call it on the thread pool.
    pub(crate) fn append(&mut self, slices: &[Slice], way: Way, progress: &Progress) -> Result<()> {
        self.rows += slices.iter().map(Slice::live_rows).sum::<usize>();
        self.fields.par_iter_mut().with_max_len(1).try_for_each(|field| field.append(slices, way, progress))
    }

    pub(crate) fn estimated_bytes(&self) -> u64 {
        self.fields.iter().flat_map(|field| &field.leaves).map(LeafWriter::estimated_bytes).sum()
    }

    /// Call it on the thread pool.
    pub(super) fn finish(self) -> Result<(Vec<FinishedLeaf>, RowGroupEvidence)> {
        let finished = self
            .fields
            .into_par_iter()
            .with_max_len(1)
            .map(FieldWriter::finish)
            .collect::<Result<Vec<_>>>()?;
        let (leaves, fields): (Vec<_>, _) = finished.into_iter().unzip();
        Ok((leaves.into_iter().flatten().collect(), RowGroupEvidence { rows: self.rows, fields }))
    }
}

/// What happens to one leaf of one slice.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Step {
    Recode,
    Move,
    /// The pages are moved, and decoded as well to count their NaNs.
    MoveAndSurvey,
}

struct FieldWriter<'a> {
    spec: &'a OutputSpec<'a>,
    top: usize,
    arrow: FieldRef,
    leaves: Vec<LeafWriter<'a>>,
    rows: usize,
    fingerprinter: Fingerprinter,
    evidence: FieldEvidence,
}

impl<'a> FieldWriter<'a> {
    fn new(spec: &'a OutputSpec<'a>, top: usize) -> Self {
        Self {
            spec,
            top,
            arrow: arrow_field(&spec.task.fields[top]),
            leaves: spec.leaves[top].iter().map(|leaf| LeafWriter::new(spec, leaf)).collect(),
            rows: 0,
            fingerprinter: Fingerprinter::default(),
            evidence: FieldEvidence {
                moved: vec![Vec::new(); spec.leaves[top].len()],
                ..FieldEvidence::default()
            },
        }
    }

    fn append(&mut self, slices: &[Slice], way: Way, progress: &Progress) -> Result<()> {
        // By leaf, then by slice.
        let mut runs = self
            .leaves
            .iter()
            .map(|leaf| self.runs_to_move(leaf, slices, way))
            .collect::<Result<Vec<_>>>()?;
        let steps_of = |(index, slice)| -> Vec<Step> {
            self.leaves
                .iter()
                .zip(&runs)
                .map(|(writer, runs): (_, &Vec<Option<PageRun>>)| {
                    self.step(writer.leaf, slice, runs.get(index))
                })
                .collect()
        };
        let steps: Vec<_> = slices.iter().enumerate().map(steps_of).collect();
        let mut next = 0;
        for alike in steps.chunk_by(|a, b| a == b) {
            let (steps, stretch, first_row) = (&alike[0], &slices[next..next + alike.len()], self.rows);
            for slice in stretch {
                let rows = self.rows..self.rows + slice.live_rows();
                for (index, writer) in self.leaves.iter_mut().enumerate() {
                    writer.rescaled |= slice.file.layout.projections[self.top].origins[index].rescaled;
                    let Some(run) = runs[index][next].take() else { continue };
                    self.evidence.moved[index]
                        .push(Moved { rows: rows.clone(), checksum: checksum(&run.bytes) });
                    if let (Step::Move, Some((min, max))) = (steps[index], &run.stats.bounds) {
                        [min, max]
                            .into_iter()
                            .filter_map(|bound| float(writer.leaf.field, bound))
                            .for_each(|bound| writer.floats.add(bound));
                    }
                    writer.append_pages(run, way)?;
                }
                (self.rows, next) = (rows.end, next + 1);
            }
            if steps.iter().any(|step| *step != Step::Move) {
                let (spec, top) = (self.spec, self.top);
                decode(
                    stretch,
                    top,
                    |slice| spec.series(slice, top),
                    |array| progress.check().and_then(|()| self.append_array(&array, steps)),
                )?;
            }
            if steps.contains(&Step::Recode) {
                self.evidence.recoded.push(first_row..self.rows);
            }
        }
        Ok(())
    }

    /// For each slice, the leaf's pages if they are to be moved.
    fn runs_to_move(
        &self,
        writer: &LeafWriter<'_>,
        slices: &[Slice],
        way: Way,
    ) -> Result<Vec<Option<PageRun>>> {
        let run = |slice: &Slice| {
            let Some((column, stats)) = self.spec.movable(slice, writer.leaf, way) else { return Ok(None) };
            let ((metadata, bytes), file) = (slice.chunk(column)?, &slice.file.metadata);
            let chunk = StoredChunk {
                metadata,
                bytes,
                rows: slice.rows.len(),
                column_index: file.column_index().and_then(|index| index.get(slice.row_group)?.get(column)),
                offset_index: file.offset_index().and_then(|index| index.get(slice.row_group)?.get(column)),
            };
            let can_splice = |run: &PageRun| {
                run.dictionary.is_none() && is_fair(run.uncompressed_bytes, run.values, run.pages.len())
            };
            Ok(PageRun::describe(chunk, writer.leaf.field, stats)?
                .filter(|run| way == Way::Copy || can_splice(run)))
        };
        let mut runs = slices
            .iter()
            .map(|slice| run(slice).map_err(|error| slice.file.blame(error)))
            .collect::<Result<Vec<_>>>()?;
        // Splicing rules out a dictionary for the rest of the chunk, so it must cover most rows.
        let moved: usize = slices
            .iter()
            .zip(&runs)
            .filter(|(_, run)| run.is_some())
            .map(|(slice, _)| slice.rows.len())
            .sum();
        if !writer.has_pages() && 2 * moved < slices.iter().map(Slice::live_rows).sum() {
            runs.fill_with(|| None);
        }
        Ok(runs)
    }

    fn step(&self, leaf: &LeafSpec<'_>, slice: &Slice, run: Option<&Option<PageRun>>) -> Step {
        let Some(Some(run)) = run else { return Step::Recode };
        let is_nan_free = || self.spec.task.inputs[slice.file.index].nan_free_fields.contains(&leaf.field.id);
        let floats = run
            .stats
            .bounds
            .as_ref()
            .and_then(|(min, max)| float(leaf.field, min).zip(float(leaf.field, max)));
        match floats {
            // Writers widen a bound of zero to the outer of the two zeros.
            Some((min, max)) if min == 0.0 || max == 0.0 || !is_nan_free() => Step::MoveAndSurvey,
            _ => Step::Move,
        }
    }

    fn append_array(&mut self, array: &ArrayRef, steps: &[Step]) -> Result<()> {
        let (flat, rows) = (Flat::new(array)?, array.len());
        if rows > 1 && flat.string_bytes() > BATCH_STRING_BYTES {
            self.append_array(&array.slice(0, rows / 2), steps)?;
            return self.append_array(&array.slice(rows / 2, rows - rows / 2), steps);
        }
        for ((writer, values), _) in
            self.leaves.iter_mut().zip(flat.leaves()).zip(steps).filter(|(_, step)| **step != Step::Move)
        {
            writer.floats.add_all(values);
        }
        if !steps.contains(&Step::Recode) {
            return Ok(());
        }
        self.fingerprinter.update(&flat);
        let columns = compute_leaves(&self.arrow, array).map_err(Error::invalid)?;
        let leaves = self.leaves.iter_mut().zip(flat.leaves()).zip(columns).zip(steps);
        leaves
            .filter(|(_, step)| **step == Step::Recode)
            .try_for_each(|(((writer, values), column), _)| writer.append_values(column, values, rows))
    }

    fn finish(self) -> Result<(Vec<FinishedLeaf>, FieldEvidence)> {
        let leaves = self.leaves.into_iter().map(LeafWriter::finish).collect::<Result<_>>()?;
        Ok((leaves, FieldEvidence { fingerprint: self.fingerprinter.finish(), ..self.evidence }))
    }
}
