//! Builds one column chunk from moved pages and decoded values, in any alternation.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::Schema;
use bytes::Bytes;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory};
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;
use sinter_common::parquet::footer::chunk_range;
use sinter_common::{Error, Result};
use sinter_proto::BytesByWay;

use super::chunk::{Chunk, assemble};
use super::dictionary::Sample;
use super::run::{PageRun, StoredChunk};
use super::spec::{LeafSpec, OutputSpec, Way};
use super::stats::{FloatStats, Stats};
use crate::engine::schema::arrow_field;

pub(super) struct LeafWriter<'a> {
    spec: &'a OutputSpec<'a>,
    pub(super) leaf: &'a LeafSpec<'a>,
    runs: Vec<PageRun>,
    open: Open,
    bloom_filter: Option<Sbbf>,
    pub(super) floats: FloatStats,
    pub(super) rescaled: bool,
    bytes_by_way: BytesByWay,
}

/// The run being encoded.
#[derive(Default)]
enum Open {
    #[default]
    Nothing,
    /// Values wait here until they show whether a dictionary pays.
    Sampling(Sample, Vec<ArrowLeafColumn>),
    Encoding(Box<Encoder>),
}

/// The `parquet` crate hands encoded pages only to a file, so each run gets a scratch file.
struct Encoder {
    scratch: SerializedFileWriter<Vec<u8>>,
    column: ArrowColumnWriter,
}

pub(super) struct FinishedLeaf {
    pub(super) chunk: Chunk,
    pub(super) floats: FloatStats,
    pub(super) rescaled: bool,
    pub(super) bytes_by_way: BytesByWay,
}

fn unencodable(cause: ParquetError) -> Error {
    Error::invalid(format!("cannot encode a column: {cause}"))
}

impl<'a> LeafWriter<'a> {
    pub(super) fn new(spec: &'a OutputSpec<'a>, leaf: &'a LeafSpec<'a>) -> Self {
        Self {
            spec,
            leaf,
            runs: Vec::new(),
            open: Open::Nothing,
            bloom_filter: None,
            floats: FloatStats::default(),
            rescaled: false,
            bytes_by_way: BytesByWay::default(),
        }
    }

    /// Whether it is too late for the chunk to get a dictionary.
    pub(super) fn has_pages(&self) -> bool {
        !self.runs.is_empty()
    }

    pub(super) fn estimated_bytes(&self) -> u64 {
        let open = match &self.open {
            Open::Nothing => 0,
            Open::Sampling(sample, _) => sample.encoded_bytes(),
            Open::Encoding(encoder) => encoder.column.get_estimated_total_bytes(),
        };
        open as u64 + self.bytes_by_way.copied + self.bytes_by_way.spliced + self.bytes_by_way.recoded
    }

    pub(super) fn append_pages(&mut self, mut run: PageRun, way: Way) -> Result<()> {
        self.close_run()?;
        match way {
            Way::Copy => self.bytes_by_way.copied += run.bytes.len() as u64,
            Way::Merge => {
                // A copy lets go of the rest of the input file.
                run.bytes = Bytes::copy_from_slice(&run.bytes);
                self.bytes_by_way.spliced += run.bytes.len() as u64;
            }
        }
        self.runs.push(run);
        Ok(())
    }

    /// `values` are those of `column`'s `rows` rows that are not null.
    pub(super) fn append_values(
        &mut self,
        column: ArrowLeafColumn,
        values: &ArrayRef,
        rows: usize,
    ) -> Result<()> {
        if matches!(self.open, Open::Nothing) {
            self.open = match self.spec.allows_dictionaries() && !self.has_pages() {
                true => Open::Sampling(Sample::default(), Vec::new()),
                false => Open::Encoding(self.encoder(false)?),
            };
        }
        match &mut self.open {
            Open::Encoding(encoder) => return encoder.column.write(&column).map_err(unencodable),
            Open::Sampling(sample, waiting) => {
                sample.add(values, rows);
                waiting.push(column);
                if !sample.is_enough() {
                    return Ok(());
                }
            }
            Open::Nothing => {}
        }
        self.open = self.take_encoder()?.map_or(Open::Nothing, Open::Encoding);
        Ok(())
    }

    fn encoder(&self, dictionary: bool) -> Result<Box<Encoder>> {
        let properties = self.spec.leaf_properties(self.leaf, dictionary);
        let scratch = SerializedFileWriter::new(Vec::new(), self.leaf.alone.clone(), properties)
            .map_err(unencodable)?;
        let factory =
            ArrowRowGroupWriterFactory::new(&scratch, Arc::new(Schema::new([arrow_field(self.leaf.field)])));
        let column = factory.create_column_writers(0).map_err(unencodable)?.swap_remove(0);
        Ok(Box::new(Encoder { scratch, column }))
    }

    /// The open run's encoder, with any sampled values written to it.
    fn take_encoder(&mut self) -> Result<Option<Box<Encoder>>> {
        match std::mem::take(&mut self.open) {
            Open::Nothing => Ok(None),
            Open::Encoding(encoder) => Ok(Some(encoder)),
            Open::Sampling(sample, waiting) => {
                let mut encoder = self.encoder(sample.favours_dictionary())?;
                waiting.iter().try_for_each(|column| encoder.column.write(column)).map_err(unencodable)?;
                Ok(Some(encoder))
            }
        }
    }

    fn close_run(&mut self) -> Result<()> {
        let Some(encoder) = self.take_encoder()? else { return Ok(()) };
        let Encoder { mut scratch, column } = *encoder;
        let mut encoded = column.close().map_err(unencodable)?;
        self.bloom_filter = encoded.close_mut().bloom_filter.take();
        let close = encoded.close().clone();
        scratch.inner_mut().reserve_exact(close.bytes_written as usize + (16 << 10));
        let mut row_group = scratch.next_row_group().map_err(unencodable)?;
        encoded.append_to_row_group(&mut row_group).map_err(unencodable)?;
        let range = chunk_range(row_group.close().map_err(unencodable)?.column(0))?;
        scratch.flush().map_err(Error::invalid)?;
        let bytes =
            Bytes::from(std::mem::take(scratch.inner_mut())).slice(range.start as usize..range.end as usize);

        self.bytes_by_way.recoded += bytes.len() as u64;
        let chunk = StoredChunk {
            metadata: &close.metadata,
            bytes,
            rows: close.rows_written as usize,
            column_index: close.column_index.as_ref(),
            offset_index: close.offset_index.as_ref(),
        };
        let run = Stats::of(&close.metadata)
            .map(|stats| PageRun::describe(chunk, self.leaf.field, stats))
            .transpose()?;
        self.runs.push(
            run.flatten().ok_or_else(|| Error::proof("the encoder's pages do not match its metadata"))?,
        );
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<FinishedLeaf> {
        self.close_run()?;
        let chunk = assemble(self.leaf, self.spec.codec, self.runs, self.bloom_filter, self.floats.nans > 0)?;
        Ok(FinishedLeaf {
            chunk,
            floats: self.floats,
            rescaled: self.rescaled,
            bytes_by_way: self.bytes_by_way,
        })
    }
}
