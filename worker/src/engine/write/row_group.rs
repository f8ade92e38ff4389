//! Builds a row group, its top-level fields in parallel.

use rayon::prelude::*;
use sinter_common::Result;

use super::field::FieldWriter;
use super::leaf::{FinishedLeaf, LeafWriter};
use super::spec::{LeafSpec, OutputSpec, Way};
use crate::engine::Progress;
use crate::engine::column::Cells;
use crate::engine::proof::RowGroupEvidence;
use crate::engine::read::Slice;

/// Call its methods on the thread pool.
pub(crate) struct RowGroupWriter<'a> {
    fields: Vec<FieldWriter<'a>>,
    rows: usize,
}

impl<'a> RowGroupWriter<'a> {
    pub(crate) fn new(spec: &'a OutputSpec<'a>) -> Result<Self> {
        let fields = (0..spec.leaves.len()).map(|top| FieldWriter::new(spec, top)).collect::<Result<_>>()?;
        Ok(Self { fields, rows: 0 })
    }

    /// Appends the live rows of `slices`.
    pub(crate) fn append(&mut self, slices: &[Slice], way: Way, progress: &Progress) -> Result<()> {
        let first_row = self.rows;
        self.rows += slices.iter().map(Slice::live_rows).sum::<usize>();
        self.fields
            .par_iter_mut()
            .with_max_len(1)
            .try_for_each(|field| field.append(slices, first_row, way, progress))
    }

    /// Appends rows whose cells `source` gives for each leaf. It also says whether times were rescaled.
    pub(crate) fn append_cells(
        &mut self,
        rows: usize,
        source: impl Fn(&LeafSpec<'_>, &mut dyn FnMut(Cells<'_>) -> Result<()>) -> Result<bool> + Sync,
    ) -> Result<()> {
        let rows = self.rows..self.rows + rows;
        self.rows = rows.end;
        let writers: Vec<_> = self.fields.iter_mut().flat_map(|field| &mut field.leaves).collect();
        writers.into_par_iter().with_max_len(1).try_for_each(|writer| {
            writer.note_rows(rows.clone());
            writer.rescaled |= source(writer.leaf, &mut |cells| writer.append_cells(cells, false))?;
            Ok(())
        })
    }

    pub(crate) fn estimated_bytes(&self) -> u64 {
        self.fields.iter().flat_map(|field| &field.leaves).map(LeafWriter::estimated_bytes).sum()
    }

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
