//! Streams row groups into one stored file, and sums up its statistics.

use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;
use sinter_common::parquet::footer::row_group_range;
use sinter_common::storage::PART_BYTES;
use sinter_common::{Error, Result};
use sinter_proto::Output;

use super::leaf::LeafWriter;
use super::row_group::FinishedRowGroup;
use super::spec::OutputSpec;
use super::totals::ColumnTotals;
use crate::engine::attempt::{Attempt, UploadSink};
use crate::engine::proof::{FileEvidence, RowGroupEvidence};
use crate::engine::table_formats::hudi_base_file::{
    FILE_NAME_COLUMN, RECORD_KEY_COLUMN, RecordKeys, name_of,
};

pub(crate) struct FileWriter<'a> {
    attempt: &'a Attempt<'a>,
    spec: &'a OutputSpec<'a>,
    path: String,
    writer: SerializedFileWriter<UploadSink>,
    columns: Vec<ColumnTotals>,
    evidence: Vec<RowGroupEvidence>,
    record_keys: Option<RecordKeys>,
}

impl<'a> FileWriter<'a> {
    pub(crate) fn create(attempt: &'a Attempt<'a>, spec: &'a OutputSpec<'a>, path: String) -> Result<Self> {
        let sink = UploadSink::new(attempt, &path, attempt.budget.open_bytes as usize / PART_BYTES)?;
        let writer = SerializedFileWriter::new(sink, spec.schema.clone(), spec.file_properties())
            .map_err(Error::invalid)?;
        Ok(Self {
            attempt,
            spec,
            record_keys: spec.file_name.is_some().then(RecordKeys::default),
            path,
            writer,
            columns: vec![ColumnTotals::default(); spec.leaf_count()],
            evidence: Vec::new(),
        })
    }

    pub(crate) fn append(
        &mut self,
        FinishedRowGroup { mut leaves, evidence }: FinishedRowGroup,
    ) -> Result<()> {
        for ((totals, leaf), spec) in
            self.columns.iter_mut().zip(&leaves).zip(self.spec.leaves.iter().flatten())
        {
            totals.add(leaf, spec.field);
        }
        if let (Some(record_keys), Some(name_leaf)) = (&mut self.record_keys, &self.spec.file_name) {
            let Attempt { pool, progress, .. } = self.attempt;
            let (keys, rows) = (&leaves[RECORD_KEY_COLUMN].chunk, evidence.rows);
            let name = name_of(&self.path);
            let names = pool.install(|| {
                record_keys.add_chunk(keys.bytes.clone(), &keys.close.metadata, rows, progress)?;
                LeafWriter::new(self.spec, name_leaf).fill_with(name.as_bytes(), rows)
            })?;
            leaves.insert(FILE_NAME_COLUMN, names);
        }
        self.evidence.push(evidence);
        let write = || {
            let mut row_group = self.writer.next_row_group()?;
            for leaf in leaves {
                row_group.append_column(&leaf.chunk.bytes, leaf.chunk.close)?;
            }
            row_group.close()
        };
        write().map(drop).map_err(|cause| self.failure(cause))
    }

    /// Completes the file in the store. The output has no proof yet.
    pub(crate) fn finish(mut self) -> Result<(Output, FileEvidence)> {
        for pair in self.record_keys.take().into_iter().flat_map(RecordKeys::footer) {
            self.writer.append_key_value_metadata(pair);
        }
        let metadata = self.writer.finish().map_err(|cause| self.failure(cause))?;
        let checksum = self.writer.inner_mut().finish()?;
        let starts =
            metadata.row_groups().iter().map(|group| row_group_range(group).map(|range| range.start));
        let columns = self.columns.iter().zip(self.spec.leaves.iter().flatten());
        let output = Output {
            deletes: Vec::new(),
            path: self.path,
            size: self.writer.bytes_written() as u64,
            rows: self.evidence.iter().map(|group| group.rows as u64).sum(),
            split_offsets: starts.collect::<Result<_>>()?,
            columns: columns.map(|(totals, leaf)| totals.report(leaf.field)).collect(),
            proof: None,
            partition: Vec::new(),
            index_blocks: Vec::new(),
        };
        Ok((output, FileEvidence { row_groups: self.evidence, checksum }))
    }

    fn failure(&self, cause: ParquetError) -> Error {
        let of_store = self.writer.inner().failure.clone();
        of_store.unwrap_or_else(|| Error::proof(format!("cannot assemble {}: {cause}", self.path)))
    }
}
