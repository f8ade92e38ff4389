//! Opens Parquet files: reads their footers, and matches their columns with the fields to read.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::SchemaDescPtr;
use sinter_common::parquet::footer::{self, Footer};
use sinter_common::parquet::stored;
use sinter_common::storage::Storage;
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::{Field, NameMapping, PartitionValue, Task};

use super::foreign::convert;
use super::matching::Siblings;
use super::nesting::{Ancestor, ancestors};
use super::projection::Projection;
use super::{ByteWindow, ListedFile, Repager, Slice};
use crate::engine::attempt::{Attempt, SpillFile, Spool};
use crate::engine::parquet::schema::leaves;

/// The size of the first read of a large file, which usually holds the footer and the page indexes.
const TAIL_BYTES: u64 = 256 << 10;
/// A decoded footer and page index take about this much for each column chunk.
const FOOTER_BYTES_PER_CHUNK: u64 = 1024;

/// The projections and nesting that all files of one schema share.
pub(crate) struct SchemaLayout {
    schema: SchemaDescPtr,
    /// One projection for each of the opener's fields.
    pub(crate) projections: Vec<Projection>,
    /// The ancestors of each stored leaf.
    pub(super) ancestors: Vec<Vec<Ancestor>>,
    takes_partition_values: bool,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum ReadScope {
    FewColumns,
    Pages,
    PagesAndIndexes,
}

/// Opens files for reading a given list of fields.
pub(crate) struct FileOpener {
    fields: Vec<Field>,
    mapping: Vec<NameMapping>,
    trusts_files: bool,
    scope: ReadScope,
    repager: Arc<Repager>,
    layouts: Mutex<HashMap<Vec<u8>, Arc<SchemaLayout>>>,
}

pub(crate) struct OpenedFile {
    /// The index of the file in the list of files that are being read.
    pub(crate) index: usize,
    pub(crate) path: String,
    pub(super) size: u64,
    pub(crate) metadata: ParquetMetaData,
    pub(crate) layout: Arc<SchemaLayout>,
    pub(super) is_trusted: bool,
    pub(super) repager: Arc<Repager>,
}

impl FileOpener {
    pub(crate) fn with_scope(
        task: &Task,
        fields: Vec<Field>,
        scope: ReadScope,
        repager: Repager,
    ) -> Arc<Self> {
        let (mapping, trusts_files, repager) =
            (task.name_mapping.clone(), task.trusts_files, Arc::new(repager));
        Arc::new(Self { fields, mapping, trusts_files, scope, repager, layouts: Mutex::default() })
    }

    fn of_attempt(attempt: &Attempt<'_>, fields: Vec<Field>, scope: ReadScope) -> Arc<Self> {
        let repager = Repager::new(attempt.spill_folder.to_owned(), attempt.budget.wave_bytes / 2);
        Self::with_scope(attempt.task, fields, scope, repager)
    }

    pub(crate) fn new(attempt: &Attempt<'_>, fields: Vec<Field>) -> Arc<Self> {
        Self::of_attempt(attempt, fields, ReadScope::Pages)
    }

    /// Returns an opener that fetches only the byte range of `fields` from large files.
    pub(crate) fn narrow(attempt: &Attempt<'_>, fields: Vec<Field>) -> Arc<Self> {
        Self::of_attempt(attempt, fields, ReadScope::FewColumns)
    }

    pub(crate) fn with_page_indexes(attempt: &Attempt<'_>, fields: Vec<Field>) -> Arc<Self> {
        Self::of_attempt(attempt, fields, ReadScope::PagesAndIndexes)
    }

    pub(crate) fn is_narrow(&self) -> bool {
        self.scope == ReadScope::FewColumns
    }

    /// Estimates the memory for the decoded footer of a file with one row group.
    pub(crate) fn footer_bytes(&self) -> u64 {
        FOOTER_BYTES_PER_CHUNK * self.fields.iter().map(|field| field.walk().len() as u64).sum::<u64>()
    }

    /// `tail` is the end of a file of `size` bytes, and holds its footer.
    fn open(&self, listed: &ListedFile, size: u64, tail: &[u8]) -> Result<OpenedFile> {
        let (index, path) = (listed.index, listed.path.clone());
        let (layout, metadata) = self
            .decode_footer(tail, size, &listed.partition_values)
            .map_err(|error| unreadable(&path, error))?;
        listed.check_footer(&metadata, size, self.trusts_files)?;
        let (is_trusted, repager) = (self.trusts_files, self.repager.clone());
        Ok(OpenedFile { index, path, size, metadata, layout, is_trusted, repager })
    }

    /// Opens a file that is in memory, and returns its row groups.
    pub(crate) fn open_whole(&self, listed: &ListedFile, content: Bytes) -> Result<Vec<Slice>> {
        self.open_window(listed, ByteWindow::new(0, content))
    }

    /// Converts an ORC or Avro file in about `memory` bytes, and returns its row groups. They are in memory too
    /// unless a folder is given.
    pub(super) fn open_foreign(
        &self,
        listed: &ListedFile,
        content: ByteWindow,
        (memory, folder): (usize, Option<&Path>),
    ) -> Result<Vec<Slice>> {
        let failed = |error: Error| unreadable(&listed.path, error);
        // An Avro file that is cut between two blocks looks whole.
        if content.end() < listed.size {
            return Err(failed(listed.changed_size(content.end())));
        }
        let window = match folder {
            Some(folder) => {
                let mut spool = Spool::new(Arc::new(SpillFile::new(folder)?));
                convert(listed.format, content, memory, &mut spool).map_err(failed)?;
                spool.finish(0)?.0
            }
            None => {
                let mut bytes = Vec::new();
                convert(listed.format, content, memory, &mut bytes).map_err(failed)?;
                ByteWindow::new(0, bytes.into())
            }
        };
        self.open_window(&ListedFile { size: window.end(), ..listed.clone() }, window)
    }

    pub(crate) fn open_window(&self, listed: &ListedFile, window: ByteWindow) -> Result<Vec<Slice>> {
        let size = window.end();
        let length = listed.footer_length(&window.get(size.saturating_sub(TAIL_BYTES)..size)?, size)?;
        let file = Arc::new(self.open(listed, size, &window.get(size - length..size)?)?);
        Ok(file.row_groups().map(|group| Slice::new(file.clone(), group, window.clone())).collect())
    }

    /// Opens a file without reading its pages.
    pub(crate) async fn open_by_tail(
        &self,
        storage: &Storage,
        listed: &ListedFile,
    ) -> Result<Arc<OpenedFile>> {
        let (path, size) = (&listed.path, storage.size(&listed.path).await?);
        let mut tail = storage.get_range(path, size.saturating_sub(TAIL_BYTES)..size).await?;
        let needed = listed.footer_length(&tail, size)?;
        if needed > tail.len() as u64 {
            tail = storage.get_range(path, size - needed..size).await?;
        }
        let mut file = self.open(listed, size, &tail)?;
        if self.scope == ReadScope::PagesAndIndexes
            && let Some(start) = footer::index_start(&file.metadata, size)
        {
            if size - start > tail.len() as u64 {
                tail = storage.get_range(path, start..size).await?;
            }
            file.metadata =
                footer::with_indexes(file.metadata, &tail, size).map_err(|error| unreadable(path, error))?;
        }
        Ok(Arc::new(file))
    }

    fn decode_footer(
        &self,
        tail: &[u8],
        size: u64,
        values: &[PartitionValue],
    ) -> Result<(Arc<SchemaLayout>, ParquetMetaData)> {
        let footer = Footer::vet(tail, size)?;
        let layouts = || self.layouts.lock().unwrap_or_else(PoisonError::into_inner);
        let known = layouts().get(footer.schema_bytes()).cloned();
        let layout = match known {
            Some(layout) => layout,
            None => {
                let layout = self.layout(footer.schema()?, values)?;
                // A layout that takes a partition's value suits no other partition's files.
                match layout.takes_partition_values {
                    true => Arc::new(layout),
                    false => {
                        layouts().entry(footer.schema_bytes().to_vec()).or_insert(Arc::new(layout)).clone()
                    }
                }
            }
        };
        let metadata = footer.decode(layout.schema.clone())?;
        Ok((layout, metadata))
    }

    fn layout(&self, schema: SchemaDescPtr, values: &[PartitionValue]) -> Result<SchemaLayout> {
        let columns = match self.fields.iter().all(|field| field.by_name) {
            true => stored::columns(&schema)?,
            false => stored::columns_with_ids(&schema, &self.mapping)?,
        };
        let columns = Siblings::new(&columns);
        let (mut projections, mut takes_partition_values) = (Vec::new(), false);
        for field in &self.fields {
            let field = with_values(field, values);
            let projection = Projection::new(&field, &columns, self.trusts_files)?;
            let has_value = |leaf: &Field| values.iter().any(|own| own.field_id == leaf.id);
            let mut origins = leaves(&field).into_iter().zip(&projection.origins);
            takes_partition_values |=
                origins.any(|(leaf, origin)| origin.column.is_none() && has_value(leaf));
            projections.push(projection);
        }
        Ok(SchemaLayout { ancestors: ancestors(&schema), schema, projections, takes_partition_values })
    }
}

/// Returns the field with a file's partition values as its leaves' fallbacks.
fn with_values(field: &Field, values: &[PartitionValue]) -> Field {
    let children = field.children.iter().map(|child| with_values(child, values)).collect();
    match values.iter().find(|own| own.field_id == field.id) {
        Some(own) => Field { fallback: own.value.clone(), is_partition_value: true, ..field.clone() },
        None => Field { children, ..field.clone() },
    }
}

/// Names the file in an error about its content.
pub(crate) fn unreadable(path: &str, error: Error) -> Error {
    match error.kind() {
        ErrorKind::Invalid => Error::new(ErrorKind::Unreadable, format!("cannot read {path}: {error}")),
        ErrorKind::Unsupported if !error.to_string().contains(path) => {
            error.context(format!("cannot read {path}"))
        }
        _ => error,
    }
}

impl OpenedFile {
    /// Returns the index and the first row's position for each row group that holds rows.
    pub(crate) fn row_groups(&self) -> impl Iterator<Item = (usize, u64)> {
        let counts = self.metadata.row_groups().iter().map(|group| group.num_rows() as u64);
        let ends = counts.scan(0, |end, rows| {
            *end += rows;
            Some((rows, *end))
        });
        ends.enumerate().filter(|(_, (rows, _))| *rows > 0).map(|(index, (rows, end))| (index, end - rows))
    }

    pub(crate) fn byte_range(&self, row_group: usize) -> Result<Range<u64>> {
        footer::row_group_range(self.metadata.row_group(row_group)).map_err(|error| self.read_error(error))
    }

    /// Returns the byte range of a row group that holds the opener's fields.
    pub(crate) fn projected_range(&self, row_group: usize) -> Result<Range<u64>> {
        let chunks = self.metadata.row_group(row_group).columns();
        let columns = self.layout.projections.iter().flat_map(|projection| &projection.columns);
        let ranges = columns.filter_map(|column| chunks.get(*column)).map(footer::chunk_range);
        let ranges: Vec<_> = ranges.collect::<Result<_>>().map_err(|error| self.read_error(error))?;
        let span = ranges.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        span.map_or_else(|| self.byte_range(row_group), Ok)
    }

    /// Names this file in an error that its content caused.
    pub(crate) fn read_error(&self, error: Error) -> Error {
        unreadable(&self.path, error)
    }
}
