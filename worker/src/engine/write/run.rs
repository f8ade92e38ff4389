//! A run of finished pages, with all that a footer and a page index must say of them.

use bytes::Bytes;
use parquet::basic::{Encoding, PageType};
use parquet::data_type::AsBytes;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::column_index::{ColumnIndexMetaData, PrimitiveColumnIndex};
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use sinter_common::Result;
use sinter_proto::Field;

use super::stats::{Bounds, Stats, are_sound};
use crate::engine::parquet::page::{self, PageKind, RawPage};

pub(super) struct PageRun {
    pub(super) bytes: Bytes,
    /// The size and encoding of the dictionary page that opens the run.
    pub(super) dictionary: Option<(usize, Encoding)>,
    pub(super) pages: Vec<DataPage>,
    pub(super) values: i64,
    pub(super) uncompressed_bytes: i64,
    pub(super) stats: Stats,
}

pub(super) struct DataPage {
    pub(super) size: usize,
    pub(super) rows: usize,
    pub(super) page_type: PageType,
    pub(super) encoding: Encoding,
    /// `None` if the writer left no statistics for the page.
    pub(super) summary: Option<PageSummary>,
}

pub(super) struct PageSummary {
    pub(super) nulls: i64,
    /// `None` if the page holds only nulls.
    pub(super) bounds: Option<Bounds>,
}

/// A stored column chunk with its entries in the page index, where it has them.
pub(super) struct StoredChunk<'a> {
    pub(super) metadata: &'a ColumnChunkMetaData,
    pub(super) bytes: Bytes,
    pub(super) rows: usize,
    pub(super) column_index: Option<&'a ColumnIndexMetaData>,
    pub(super) offset_index: Option<&'a OffsetIndexMetaData>,
}

impl PageRun {
    /// `None` unless every page begins with a row, and is plain or dictionary-encoded.
    pub(super) fn describe(chunk: StoredChunk<'_>, field: &Field, stats: Stats) -> Result<Option<Self>> {
        let column = chunk.metadata.column_descr();
        let all = page::scan(&chunk.bytes, chunk.metadata.num_values())?;
        all.iter().try_for_each(RawPage::check)?;
        let dictionary = all.first().filter(|page| page.kind == PageKind::Dictionary);
        let data = &all[usize::from(dictionary.is_some())..];

        let locations = chunk.offset_index.map(|index| &index.page_locations()[..]).filter(|locations| {
            locations
                .iter()
                .map(|location| location.compressed_page_size as usize)
                .eq(data.iter().map(|page| page.range.len()))
        });
        let column_index = chunk.column_index.filter(|index| {
            locations.is_some()
                && !matches!(index, ColumnIndexMetaData::NONE)
                && index.num_pages() == data.len() as u64
        });
        let mut pages = Vec::with_capacity(data.len());
        for (index, page) in data.iter().enumerate() {
            if !page.is_usual(column, dictionary.is_some()) || page.values == 0 {
                return Ok(None);
            }
            let rows = match locations.filter(|_| column.max_rep_level() > 0) {
                Some(locations) => {
                    let end = locations.get(index + 1).map_or(chunk.rows as i64, |next| next.first_row_index);
                    end.checked_sub(locations[index].first_row_index)
                        .and_then(|rows| usize::try_from(rows).ok())
                }
                None => page.rows(chunk.metadata.compression(), column.max_rep_level())?,
            };
            let Some(rows) = rows.filter(|rows| (1..=page.values).contains(rows)) else { return Ok(None) };
            let summary = column_index
                .map_or_else(|| from_header(page), |column_index| from_index(column_index, index));
            let summary = summary.filter(|summary| match &summary.bounds {
                Some(bounds) => are_sound(field, bounds),
                None => summary.nulls == page.values as i64,
            });
            let is_v2 = matches!(page.kind, PageKind::DataV2 { .. });
            let page_type = if is_v2 { PageType::DATA_PAGE_V2 } else { PageType::DATA_PAGE };
            pages.push(DataPage {
                size: page.range.len(),
                rows,
                page_type,
                encoding: page.encoding,
                summary,
            });
        }
        Ok((pages.iter().map(|page| page.rows).sum::<usize>() == chunk.rows).then(|| Self {
            dictionary: dictionary.map(|page| (page.range.len(), page.encoding)),
            pages,
            values: chunk.metadata.num_values(),
            uncompressed_bytes: all.iter().map(|page| page.uncompressed_size() as i64).sum(),
            bytes: chunk.bytes,
            stats,
        }))
    }
}

fn from_header(page: &RawPage) -> Option<PageSummary> {
    let bounds =
        page.stats.min.as_ref().zip(page.stats.max.as_ref()).map(|(min, max)| (min.to_vec(), max.to_vec()));
    Some(PageSummary { nulls: page.stats.nulls?, bounds })
}

fn from_index(index: &ColumnIndexMetaData, page: usize) -> Option<PageSummary> {
    fn primitive<T: AsBytes>(index: &PrimitiveColumnIndex<T>, page: usize) -> Option<Bounds> {
        Some((index.min_value(page)?.as_bytes().to_vec(), index.max_value(page)?.as_bytes().to_vec()))
    }
    let bounds = match index {
        ColumnIndexMetaData::BOOLEAN(index) => primitive(index, page),
        ColumnIndexMetaData::INT32(index) => primitive(index, page),
        ColumnIndexMetaData::INT64(index) => primitive(index, page),
        ColumnIndexMetaData::FLOAT(index) => primitive(index, page),
        ColumnIndexMetaData::DOUBLE(index) => primitive(index, page),
        ColumnIndexMetaData::BYTE_ARRAY(index) | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(index) => {
            index.min_value(page).zip(index.max_value(page)).map(|(min, max)| (min.to_vec(), max.to_vec()))
        }
        ColumnIndexMetaData::NONE | ColumnIndexMetaData::INT96(_) => return None,
    };
    Some(PageSummary { nulls: *index.null_counts()?.get(page)?, bounds })
}
