//! Checks a file against the size and row count that the table's metadata lists for it.

use parquet::file::metadata::ParquetMetaData;
use sinter_common::parquet::footer;
use sinter_common::{Error, Result};
use sinter_proto::{FileFormat, PartitionValue, Task};

use super::file::unreadable;

#[derive(Clone)]
pub(crate) struct ListedFile {
    pub(crate) index: usize,
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) format: FileFormat,
    /// The listed row count, or `None` if it is not to be checked.
    pub(crate) rows: Option<u64>,
    /// Whether Sinter itself measured the size, so that another size means another file.
    pub(crate) has_exact_size: bool,
    /// The indices of the row groups to read, ascending, or `None` for all of them.
    pub(crate) row_groups: Option<Vec<usize>>,
    /// The values that stand in for columns in this file, in place of the fields' own fallbacks.
    pub(crate) partition_values: Vec<PartitionValue>,
}

impl ListedFile {
    pub(crate) fn inputs(task: &Task) -> impl Iterator<Item = Self> {
        task.inputs.iter().enumerate().map(|(index, input)| Self {
            index,
            path: input.stand_in.as_ref().map_or(&input.path, |own| &own.path).clone(),
            size: input.stand_in.as_ref().map_or(input.size, |own| own.size),
            format: if input.stand_in.is_some() { FileFormat::Parquet } else { input.format() },
            rows: Some(input.rows),
            has_exact_size: !input.etag.is_empty(),
            row_groups: None,
            partition_values: input.partition_values.clone(),
        })
    }

    /// Describes a Parquet file that no metadata lists.
    pub(crate) fn unlisted(index: usize, path: &str, size: u64) -> Self {
        Self {
            index,
            path: path.to_owned(),
            size,
            format: FileFormat::Parquet,
            rows: None,
            has_exact_size: true,
            row_groups: None,
            partition_values: Vec::new(),
        }
    }

    pub(super) fn wants(&self, row_group: usize) -> bool {
        self.row_groups.as_ref().is_none_or(|wanted| wanted.binary_search(&row_group).is_ok())
    }

    /// Returns how many bytes the footer takes, given the end of a file of `size` bytes.
    pub(super) fn footer_length(&self, tail: &[u8], size: u64) -> Result<u64> {
        let mut length = footer::length(tail, size);
        if size != self.size && (self.has_exact_size || length.is_err()) {
            length = Err(self.changed_size(size));
        }
        length.map_err(|error| unreadable(&self.path, error))
    }

    pub(super) fn changed_size(&self, size: u64) -> Error {
        let fault = if size < self.size { "is truncated" } else { "was changed" };
        Error::invalid(format!(
            "it {fault}: it has {size} bytes, and the table's metadata says {}",
            self.size
        ))
    }

    /// Compares the footer of a complete file of `size` bytes with the table's metadata. A wrong listed size
    /// does no harm, unless engines that split the file by that size never reach some row group.
    pub(super) fn check_footer(&self, metadata: &ParquetMetaData, size: u64, is_trusted: bool) -> Result<()> {
        let impossible = || unreadable(&self.path, Error::invalid("its footer has impossible row counts"));
        let rows = footer::rows(metadata).ok_or_else(impossible)?;
        if let Some(listed) = self.rows.filter(|listed| *listed != rows) {
            return Err(self.contradicted(format!("{listed} rows, but the file is whole and has {rows}")));
        }
        let is_beyond = |group| footer::row_group_range(group).is_ok_and(|range| range.end > self.size);
        if size > self.size && !is_trusted && metadata.row_groups().iter().any(is_beyond) {
            let figures = format!("{} bytes, but the file is whole and has {size}", self.size);
            return Err(self.contradicted(figures));
        }
        Ok(())
    }

    fn contradicted(&self, figures: String) -> Error {
        Error::invalid(format!("the table's manifest or log says that {} has {figures}", self.path))
            .remedy(footer::TRUST_FILES_REMEDY)
    }
}
