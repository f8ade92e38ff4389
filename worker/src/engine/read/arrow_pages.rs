//! Presents column chunks of many files as one column, so that a single decoder reads them all.

use std::vec::IntoIter;

use parquet::arrow::arrow_reader::RowGroups;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use sinter_common::Error;
use sinter_common::parquet::guarded;

use super::Slice;
use super::chunk::{PageStream, wrong_row_count};
use crate::engine::parquet::{PageHeader, PageKind};

#[derive(Clone)]
pub(super) struct ChunkPages {
    pub(super) pages: PageStream,
    /// The rows before the first data page. They pass for one page, which the decoder must skip.
    pub(super) rows_before: usize,
}

impl ChunkPages {
    /// The decoders would take a data page without values for the end of the column, so none is shown.
    fn next_header(&mut self) -> Option<PageHeader> {
        while self
            .pages
            .next_header()
            .is_some_and(|page| page.values == 0 && page.kind != PageKind::Dictionary)
        {
            self.pages.skip_page();
        }
        self.pages.next_header().copied()
    }

    fn is_at_rows_before(&mut self) -> bool {
        self.rows_before > 0 && self.next_header().is_none_or(|page| page.kind != PageKind::Dictionary)
    }
}

/// For each leaf column, its chunks in the order of their rows.
pub(super) struct Chunks<'a> {
    pub(super) columns: Vec<Vec<ChunkPages>>,
    pub(super) rows: usize,
    /// The decoders ask for a footer, and use it only for virtual columns.
    pub(super) any_footer: &'a ParquetMetaData,
}

impl RowGroups for Chunks<'_> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(ColumnChunks(self.columns[column].clone().into_iter())))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.any_footer
    }
}

struct ColumnChunks(IntoIter<ChunkPages>);

impl Iterator for ColumnChunks {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.next()?)))
    }
}

impl PageIterator for ColumnChunks {}

impl Iterator for ChunkPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_at_rows_before() {
            return Some(Err(ParquetError::General("the decoder reads rows that it should skip".to_owned())));
        }
        self.next_header()?;
        let page = self.pages.next()?.and_then(|page| page.decompress());
        Some(page.map_err(|error| ParquetError::External(error.into())))
    }
}

impl PageReader for ChunkPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.next().transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        if self.is_at_rows_before() {
            return Ok(Some(PageMetadata {
                num_rows: Some(self.rows_before),
                num_levels: None,
                is_dict: false,
            }));
        }
        Ok(self.next_header().map(|page| PageMetadata {
            num_rows: if let PageKind::DataV2 { rows, .. } = page.kind { Some(rows) } else { None },
            num_levels: (page.kind != PageKind::Dictionary).then_some(page.values),
            is_dict: page.kind == PageKind::Dictionary,
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        if self.is_at_rows_before() {
            self.rows_before = 0;
        } else if self.next_header().is_some() {
            self.pages.skip_page();
        }
        Ok(())
    }
}

/// Decodes all pages of a stored column in any encoding, and keeps nothing.
pub(crate) fn check_pages(slice: &Slice, column: usize) -> sinter_common::Result<()> {
    fn count<T: DataType>(mut reader: ColumnReaderImpl<T>) -> Result<usize> {
        let (mut definitions, mut repetitions, mut values, mut all) = (Vec::new(), Vec::new(), Vec::new(), 0);
        loop {
            let (rows, ..) =
                reader.read_records(4096, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
            if rows == 0 {
                return Ok(all);
            }
            all += rows;
            definitions.clear();
            repetitions.clear();
            values.clear();
        }
    }
    let chunk = slice.chunk(column)?;
    let pages = Box::new(ChunkPages { pages: chunk.read(&chunk.all()), rows_before: 0 });
    let rows = guarded(|| {
        match get_column_reader(slice.metadata().column(column).column_descr_ptr(), pages) {
            ColumnReader::BoolColumnReader(reader) => count(reader),
            ColumnReader::Int32ColumnReader(reader) => count(reader),
            ColumnReader::Int64ColumnReader(reader) => count(reader),
            ColumnReader::Int96ColumnReader(reader) => count(reader),
            ColumnReader::FloatColumnReader(reader) => count(reader),
            ColumnReader::DoubleColumnReader(reader) => count(reader),
            ColumnReader::ByteArrayColumnReader(reader) => count(reader),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => count(reader),
        }
        .map_err(Error::invalid)
    })?;
    if rows == slice.rows.len() { Ok(()) } else { Err(wrong_row_count()) }
}
