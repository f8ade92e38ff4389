//! The pages of a column chunk, found by walking their headers.

use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;
use sinter_common::parquet::MAX_PAGE_BYTES;
use sinter_common::parquet::thrift::{STRUCT, TRUE, Thrift};
use sinter_common::units::format_size;
use sinter_common::{Error, Result};

use super::codec::decompress;
use super::frame::Frame;
use crate::engine::column::{count, hybrid};

const BATCH_LEVELS: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum PageKind {
    Dictionary,
    DataV1 { definition: Encoding, repetition: Encoding },
    DataV2 { rows: usize, nulls: usize, definition_bytes: usize, repetition_bytes: usize, compressed: bool },
}

/// The statistics in a page's header.
#[derive(Clone, Debug, Default)]
pub(crate) struct HeaderStats {
    pub(crate) nulls: Option<i64>,
    pub(crate) min: Option<Bytes>,
    pub(crate) max: Option<Bytes>,
}

/// A page as it is stored.
#[derive(Clone, Debug)]
pub(crate) struct RawPage {
    pub(crate) kind: PageKind,
    pub(crate) encoding: Encoding,
    /// Entries of a dictionary, or levels of a data page.
    pub(crate) values: usize,
    /// Header and body, from the start of the chunk.
    pub(crate) range: Range<usize>,
    pub(crate) stats: HeaderStats,
    plain_size: usize,
    checksum: Option<u32>,
    body: Bytes,
}

/// Walks all of a chunk, which must hold `levels` values and nulls.
pub(crate) fn scan(chunk: &Bytes, levels: i64) -> Result<Vec<RawPage>> {
    let (mut pages, mut start, mut found) = (Vec::new(), 0, 0);
    while start < chunk.len() {
        let page = parse(chunk, start)?;
        match page.kind {
            PageKind::Dictionary if start > 0 => {
                return Err(Error::invalid("a dictionary page follows another page"));
            }
            PageKind::Dictionary => {}
            _ => found += page.values as i64,
        }
        start = page.range.end;
        pages.push(page);
    }
    if found != levels {
        return Err(Error::invalid(format!(
            "a column's pages hold {found} values, and its footer says {levels}"
        )));
    }
    Ok(pages)
}

fn parse(chunk: &Bytes, start: usize) -> Result<RawPage> {
    let mut thrift = Thrift::new(&chunk[start..]);
    let (mut page_type, mut plain_size, mut stored_size, mut checksum) = (0, 0, 0, None);
    // Each kind of header is a struct of small integers, which differ only in meaning.
    let (mut numbers, mut compressed, mut stats) = ([0; 7], true, HeaderStats::default());
    thrift.fields(|thrift, id, kind| {
        match (id, kind) {
            (1, _) => page_type = thrift.count()?,
            (2, _) => plain_size = thrift.count()?,
            (3, _) => stored_size = thrift.count()?,
            (4, _) => checksum = Some(thrift.integer()? as u32),
            (5 | 7 | 8, STRUCT) => thrift.fields(|thrift, field, kind| {
                match (id, field, kind) {
                    (5, 5, STRUCT) | (8, 8, STRUCT) => stats = header_stats(thrift, chunk)?,
                    (8, 7, _) => compressed = kind == TRUE,
                    (5, 1..=4, _) | (7, 1..=2, _) | (8, 1..=6, _) => {
                        numbers[field as usize] = thrift.count()?
                    }
                    _ => thrift.skip(kind)?,
                }
                Ok(())
            })?,
            _ => thrift.skip(kind)?,
        }
        Ok(())
    })?;
    let largest = plain_size.max(stored_size) as u64;
    if largest > MAX_PAGE_BYTES {
        let (size, limit) = (format_size(largest), format_size(MAX_PAGE_BYTES));
        return Err(Error::invalid(format!("a page takes {size}, and the limit is {limit}")));
    }
    let body =
        thrift.take(stored_size).map_err(|_| Error::invalid("a page runs past the end of its column"))?;
    let [_, values, second, third, fourth, definition_bytes, repetition_bytes] = numbers;
    let (kind, encoding_id) = match page_type {
        0 => (PageKind::DataV1 { definition: encoding(third)?, repetition: encoding(fourth)? }, second),
        2 if values <= plain_size * 8 => (PageKind::Dictionary, second),
        3 if definition_bytes + repetition_bytes <= plain_size.min(stored_size) => (
            PageKind::DataV2 { rows: third, nulls: second, definition_bytes, repetition_bytes, compressed },
            fourth,
        ),
        _ => return Err(Error::invalid("a page's header is malformed")),
    };
    let (range, body) = (start..start + thrift.position(), chunk.slice_ref(body));
    Ok(RawPage { kind, encoding: encoding(encoding_id)?, values, range, stats, plain_size, checksum, body })
}

fn header_stats(thrift: &mut Thrift<'_>, chunk: &Bytes) -> Result<HeaderStats> {
    let mut stats = HeaderStats::default();
    thrift.fields(|thrift, id, kind| {
        match id {
            3 => stats.nulls = Some(thrift.integer()?),
            5 => stats.max = Some(chunk.slice_ref(thrift.binary()?)),
            6 => stats.min = Some(chunk.slice_ref(thrift.binary()?)),
            _ => thrift.skip(kind)?,
        }
        Ok(())
    })?;
    Ok(stats)
}

fn encoding(id: usize) -> Result<Encoding> {
    Ok(match id {
        0 => Encoding::PLAIN,
        2 => Encoding::PLAIN_DICTIONARY,
        3 => Encoding::RLE,
        #[expect(deprecated, reason = "Java names it for levels that take no bytes")]
        4 => Encoding::BIT_PACKED,
        5 => Encoding::DELTA_BINARY_PACKED,
        6 => Encoding::DELTA_LENGTH_BYTE_ARRAY,
        7 => Encoding::DELTA_BYTE_ARRAY,
        8 => Encoding::RLE_DICTIONARY,
        9 => Encoding::BYTE_STREAM_SPLIT,
        _ => return Err(Error::invalid(format!("a page uses encoding {id}, which Sinter cannot read"))),
    })
}

impl RawPage {
    /// The size of header and body once decompressed.
    pub(crate) fn uncompressed_size(&self) -> usize {
        self.range.len() - self.body.len() + self.plain_size
    }

    /// Checks the CRC, where the writer stored one.
    pub(crate) fn check(&self) -> Result<()> {
        match self.checksum {
            Some(checksum) if checksum != crc32fast::hash(&self.body) => {
                Err(Error::invalid("a page fails its checksum"))
            }
            _ => Ok(()),
        }
    }

    /// Whether its levels are run lengths, and its values are plain or indices.
    pub(crate) fn is_usual(&self, column: &ColumnDescriptor, has_dictionary: bool) -> bool {
        let has_usual_levels = match self.kind {
            PageKind::DataV1 { definition, repetition } => {
                (definition == Encoding::RLE || column.max_def_level() == 0)
                    && (repetition == Encoding::RLE || column.max_rep_level() == 0)
            }
            _ => true,
        };
        match self.encoding {
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => has_usual_levels && has_dictionary,
            encoding => has_usual_levels && encoding == Encoding::PLAIN,
        }
    }

    /// The repetition levels, definition levels and values in a usual data page's plain body.
    pub(crate) fn parts(&self, mut body: Bytes, repeats: bool, has_nulls: bool) -> Result<[Bytes; 3]> {
        let mut levels = |is_there: bool, stated: Option<usize>| {
            let length = match stated {
                None if is_there => body.try_get_u32_le().ok()? as usize,
                stated => stated.unwrap_or(0),
            };
            (length <= body.len()).then(|| body.split_to(length))
        };
        // Version 1 puts the length of each before it.
        let (repetition, definition) = match self.kind {
            PageKind::DataV2 { repetition_bytes, definition_bytes, .. } => {
                (Some(repetition_bytes), Some(definition_bytes))
            }
            _ => (None, None),
        };
        let both = levels(repeats, repetition).zip(levels(has_nulls, definition));
        let (repetition, definition) =
            both.ok_or_else(|| Error::invalid("a page's levels run past its end"))?;
        Ok([repetition, definition, body])
    }

    /// Where in the body the compressed part begins, if there is one.
    fn compressed_from(&self, codec: Compression) -> Option<usize> {
        match self.kind {
            _ if codec == Compression::UNCOMPRESSED => None,
            PageKind::DataV2 { definition_bytes, repetition_bytes, compressed, .. } => {
                compressed.then_some(definition_bytes + repetition_bytes)
            }
            _ => Some(0),
        }
    }

    /// The compressed part, if that is Zstandard's.
    pub(crate) fn frame(&self, codec: Compression, plain_body: &Bytes) -> Option<Frame> {
        let start = self.compressed_from(codec).filter(|_| matches!(codec, Compression::ZSTD(_)))?;
        Some(Frame { stored: self.body.slice(start..), content: plain_body.slice(start..) })
    }

    pub(crate) fn plain_body(&self, codec: Compression) -> Result<Bytes> {
        self.check()?;
        let Some(levels) = self.compressed_from(codec) else { return Ok(self.body.clone()) };
        let values = decompress(codec, &self.body[levels..], self.plain_size - levels)?;
        Ok(if levels == 0 { values } else { [&self.body[..levels], &values].concat() }.into())
    }

    /// The page as the `parquet` crate's decoders take it.
    pub(crate) fn decompress(&self, codec: Compression) -> Result<Page> {
        let (buf, num_values, encoding) = (self.plain_body(codec)?, self.values as u32, self.encoding);
        Ok(match self.kind {
            PageKind::Dictionary => Page::DictionaryPage { buf, num_values, encoding, is_sorted: false },
            PageKind::DataV1 { definition, repetition } => Page::DataPage {
                buf,
                num_values,
                encoding,
                def_level_encoding: definition,
                rep_level_encoding: repetition,
                statistics: None,
            },
            PageKind::DataV2 { rows, nulls, definition_bytes, repetition_bytes, compressed } => {
                Page::DataPageV2 {
                    buf,
                    num_values,
                    encoding,
                    num_nulls: nulls as u32,
                    num_rows: rows as u32,
                    def_levels_byte_len: definition_bytes as u32,
                    rep_levels_byte_len: repetition_bytes as u32,
                    is_compressed: compressed,
                    statistics: None,
                }
            }
        })
    }

    /// The rows in a data page with RLE levels, or `None` if it begins inside a row.
    pub(crate) fn rows(&self, codec: Compression, max_repetition: i16) -> Result<Option<usize>> {
        if max_repetition == 0 {
            return Ok(Some(self.values));
        }
        let levels = match self.kind {
            // Version 2 never compresses levels.
            PageKind::DataV2 { repetition_bytes, .. } => self.body.slice(..repetition_bytes),
            _ => self.parts(self.plain_body(codec)?, true, false).map(|[levels, ..]| levels)?,
        };
        let mut decoder = hybrid::Decoder::new(&levels, hybrid::width(max_repetition as u16))?;
        let (mut rows, mut batch) = (0, Vec::new());
        for first in (0..self.values).step_by(BATCH_LEVELS) {
            decoder.read(BATCH_LEVELS.min(self.values - first), &mut batch)?;
            if first == 0 && batch[0] != 0 {
                return Ok(None);
            }
            rows += count(&batch, 0);
        }
        Ok(Some(rows))
    }
}
