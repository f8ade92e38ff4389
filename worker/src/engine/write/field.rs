//! Builds the chunks of one top-level field, choosing the way for each chunk of the inputs.

use std::ops::Range;

use sinter_common::Result;

use super::leaf::{FinishedLeaf, LeafWriter};
use super::run::{PageRun, StoredChunk};
use super::spec::{LeafSpec, OutputSpec, Way, has_dictionary, is_fair};
use super::stats::float;
use crate::engine::Progress;
use crate::engine::column::{self, Selection, shred};
use crate::engine::flatten::Flat;
use crate::engine::proof::{FieldEvidence, Fingerprinter};
use crate::engine::read::{Slice, decode};

/// What happens to one leaf of one slice.
enum Step {
    /// Through Arrow, which converts types, and reads many tiny files with one decoder.
    Convert,
    /// The stored column is read as cells. With a dictionary, that is the way called remap.
    Read(usize),
    Move(usize, PageRun),
}

pub(super) struct FieldWriter<'a> {
    spec: &'a OutputSpec<'a>,
    top: usize,
    pub(super) leaves: Vec<LeafWriter<'a>>,
    converted: Vec<Range<usize>>,
    fingerprinter: Fingerprinter,
}

impl Step {
    fn converts(&self) -> bool {
        matches!(self, Self::Convert)
    }
}

impl<'a> FieldWriter<'a> {
    pub(super) fn new(spec: &'a OutputSpec<'a>, top: usize) -> Result<Self> {
        let leaves =
            spec.leaves[top].iter().map(|leaf| LeafWriter::new(spec, leaf)).collect::<Result<_>>()?;
        Ok(Self { spec, top, leaves, converted: Vec::new(), fingerprinter: Fingerprinter::default() })
    }

    pub(super) fn append(
        &mut self,
        slices: &[Slice],
        mut row: usize,
        way: Way,
        progress: &Progress,
    ) -> Result<()> {
        // By leaf, then by slice.
        let mut steps =
            self.leaves.iter().map(|leaf| self.steps(leaf, slices, way)).collect::<Result<Vec<_>>>()?;
        let pattern = |index: usize| steps.iter().map(|own| own[index].converts()).collect();
        let patterns: Vec<Vec<bool>> = (0..slices.len()).map(pattern).collect();
        let mut next = 0;
        for alike in patterns.chunk_by(|a, b| a == b) {
            let (converts, stretch, first_row) = (&alike[0], &slices[next..next + alike.len()], row);
            for slice in stretch {
                let rows = row..row + slice.live_rows();
                for (writer, steps) in self.leaves.iter_mut().zip(&mut steps) {
                    writer.rescaled |= writer.leaf.origin(slice).rescaled;
                    match std::mem::replace(&mut steps[next], Step::Convert) {
                        Step::Convert => {}
                        Step::Read(column) => read(writer, slice, column, rows.clone(), progress)?,
                        Step::Move(column, run) => {
                            survey(self.spec, writer, slice, column, &run)?;
                            writer.append_pages(run, rows.clone(), way)?;
                        }
                    }
                }
                (row, next) = (rows.end, next + 1);
            }
            if converts.contains(&true) {
                self.convert(stretch, converts, progress)?;
                self.converted.push(first_row..row);
            }
        }
        Ok(())
    }

    fn steps(&self, writer: &LeafWriter<'_>, slices: &[Slice], way: Way) -> Result<Vec<Step>> {
        let pages = |slice: &Slice| {
            self.pages_to_move(writer.leaf, slice, way).map_err(|error| slice.file.blame(error))
        };
        let mut moves = slices.iter().map(pages).collect::<Result<Vec<_>>>()?;
        // Splicing rules out a dictionary for the rest of the chunk, so it must cover most rows.
        let moved: usize = slices
            .iter()
            .zip(&moves)
            .filter(|(_, own)| own.is_some())
            .map(|(slice, _)| slice.rows.len())
            .sum();
        if !writer.encoder.is_plain() && 2 * moved < slices.iter().map(Slice::live_rows).sum() {
            moves.fill_with(|| None);
        }
        let otherwise = |slice| Ok(self.spec.readable(slice, writer.leaf)?.map_or(Step::Convert, Step::Read));
        slices.iter().zip(moves).map(|(slice, own)| own.map_or_else(|| otherwise(slice), Ok)).collect()
    }

    fn pages_to_move(&self, leaf: &LeafSpec<'_>, slice: &Slice, way: Way) -> Result<Option<Step>> {
        let Some((column, stats)) = self.spec.movable(slice, leaf, way) else { return Ok(None) };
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
        let run =
            PageRun::describe(chunk, leaf.field, stats)?.filter(|run| way == Way::Copy || can_splice(run));
        Ok(run.map(|run| Step::Move(column, run)))
    }

    fn convert(&mut self, slices: &[Slice], converts: &[bool], progress: &Progress) -> Result<()> {
        let (spec, top) = (self.spec, self.top);
        let mut append = |flat: &Flat| {
            progress.check()?;
            self.fingerprinter.update(flat);
            let append = |leaf: usize, cells: column::Cells<'_>| self.leaves[leaf].append_shredded(cells);
            shred(&spec.task.fields[top], flat, |leaf| converts[leaf], append)
        };
        decode(slices, top, |slice| spec.series(slice, top), |array| Flat::in_pieces(&array, &mut append))
    }

    pub(super) fn finish(self) -> Result<(Vec<FinishedLeaf>, FieldEvidence)> {
        let (finished, leaves) = self.leaves.into_iter().map(LeafWriter::finish).collect::<Result<_>>()?;
        Ok((
            finished,
            FieldEvidence { converted: self.converted, fingerprint: self.fingerprinter.finish(), leaves },
        ))
    }
}

fn read(
    writer: &mut LeafWriter<'_>,
    slice: &Slice,
    column: usize,
    rows: Range<usize>,
    progress: &Progress,
) -> Result<()> {
    let is_remapped = has_dictionary(slice.metadata().column(column));
    writer.note_rows(rows);
    column::read(slice, column, &Selection::live(slice), &mut |cells| {
        progress.check().and_then(|()| writer.append_cells(cells, is_remapped))
    })
}

/// Finds out what the statistics of pages that are moved do not say, decoding them if it must.
fn survey(
    spec: &OutputSpec<'_>,
    writer: &mut LeafWriter<'_>,
    slice: &Slice,
    column: usize,
    run: &PageRun,
) -> Result<()> {
    let (field, survey) = (writer.leaf.field, &mut writer.encoder.survey);
    let floats = run.stats.bounds.as_ref().and_then(|(min, max)| float(field, min).zip(float(field, max)));
    let is_nan_free = || spec.task.inputs[slice.file.index].nan_free_fields.contains(&field.id);
    // Writers widen a bound of zero to the outer of the two zeros.
    let is_unsure = floats.is_some_and(|(min, max)| min == 0.0 || max == 0.0 || !is_nan_free());
    if !is_unsure && field.bloom_filter.is_none() {
        floats.into_iter().flat_map(<[f64; 2]>::from).for_each(|bound| survey.floats.add(bound));
        return Ok(());
    }
    column::read(slice, column, &Selection::live(slice), &mut |cells| {
        survey.note(cells.picks.iter().map(|pick| cells.values.get(*pick)));
        Ok(())
    })
}
