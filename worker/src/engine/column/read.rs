//! Decodes a stored column chunk into cells, without looking a dictionary's entries up.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;
use parquet::basic::{Compression, Encoding};
use sinter_common::{Error, Result};

use super::hybrid::{Decoder, width};
use super::{Batch, Cells, Shape, Values, count};
use crate::engine::parquet::page::{self, PageKind, RawPage};
use crate::engine::read::Slice;

const BATCH_CELLS: usize = 16 << 10;

/// Some rows of a row group.
pub(crate) struct Selection<'a> {
    pub(crate) rows: Range<usize>,
    /// Which of those are wanted, unless all are.
    pub(crate) keep: Option<&'a BooleanBuffer>,
}

impl<'a> Selection<'a> {
    pub(crate) fn live(slice: &'a Slice) -> Self {
        Self { rows: slice.rows.clone(), keep: slice.keep.as_ref() }
    }

    #[inline]
    fn has(&self, row: usize) -> bool {
        self.rows.contains(&row) && self.keep.is_none_or(|keep| keep.value(row - self.rows.start))
    }

    fn count_in(&self, rows: Range<usize>) -> usize {
        let both = rows.start.max(self.rows.start)..rows.end.min(self.rows.end);
        match self.keep.filter(|_| !both.is_empty()) {
            Some(keep) => keep.slice(both.start - self.rows.start, both.len()).count_set_bits(),
            None => both.len(),
        }
    }
}

/// Whether [`read`] knows all of a chunk's encodings.
pub(crate) fn is_readable(slice: &Slice, column: usize) -> Result<bool> {
    let is_readable = || {
        let (chunk, bytes) = slice.chunk(column)?;
        let pages = page::scan(&bytes, chunk.num_values())?;
        let has_dictionary = pages.first().is_some_and(|page| page.kind == PageKind::Dictionary);
        Ok(pages.iter().all(|page| page.is_usual(chunk.column_descr(), has_dictionary)))
    };
    is_readable().map_err(|error| slice.file.blame(error))
}

/// Gives `sink` the cells of the selected rows, in order.
pub(crate) fn read(
    slice: &Slice,
    column: usize,
    selection: &Selection<'_>,
    sink: &mut dyn FnMut(Cells<'_>) -> Result<()>,
) -> Result<()> {
    let mut failure = None;
    let mut read = || {
        let (chunk, bytes) = slice.chunk(column)?;
        let shape = Shape::of(chunk.column_descr())?;
        let mut reader = Reader {
            shape,
            codec: chunk.compression(),
            selection,
            rows: 0,
            dictionary: Values::new(shape.width),
            plain: Values::new(shape.width),
            batch: Batch::default(),
            kept: Batch::default(),
        };
        let mut sink = |cells: Cells<'_>| sink(cells).inspect_err(|error| failure = Some(error.clone()));
        for page in page::scan(&bytes, chunk.num_values())? {
            if reader.rows > selection.rows.end && selection.rows.end < slice.metadata().num_rows() as usize {
                return Ok(());
            }
            reader.page(&page, &mut sink)?;
        }
        if reader.rows as i64 == slice.metadata().num_rows() { Ok(()) } else { Err(miscounted()) }
    };
    let outcome = read();
    // The sink's own errors are not the file's.
    outcome.map_err(|error| failure.unwrap_or_else(|| slice.file.blame(error)))
}

fn miscounted() -> Error {
    Error::invalid("a column does not hold the number of rows that its footer says")
}

fn too_few_values() -> Error {
    Error::invalid("a page names values that it and its dictionary do not hold")
}

struct Reader<'a> {
    shape: Shape,
    codec: Compression,
    selection: &'a Selection<'a>,
    /// How many have begun.
    rows: usize,
    dictionary: Values,
    plain: Values,
    batch: Batch,
    kept: Batch,
}

impl Reader<'_> {
    fn page(&mut self, page: &RawPage, sink: &mut impl FnMut(Cells<'_>) -> Result<()>) -> Result<()> {
        let Shape { max_repetition, max_definition, .. } = self.shape;
        if page.kind == PageKind::Dictionary {
            let body = page.plain_body(self.codec)?;
            load(&mut self.dictionary, &body, page.values, self.shape);
            self.dictionary.frame = page.frame(self.codec, &body);
            return if self.dictionary.len() == page.values { Ok(()) } else { Err(too_few_values()) };
        }
        if page.values == 0
            || (max_repetition == 0 && self.selection.count_in(self.rows..self.rows + page.values) == 0)
        {
            self.rows += page.values;
            return Ok(());
        }
        let whole = page.plain_body(self.codec)?;
        let [repetition, definition, body] =
            page.parts(whole.clone(), max_repetition > 0, max_definition > 0)?;
        let mut repetition = Decoder::new(&repetition, width(max_repetition))?;
        let mut definition = Decoder::new(&definition, width(max_definition))?;
        let mut indices = match (page.encoding, body.split_first()) {
            (Encoding::PLAIN, _) => {
                load(&mut self.plain, &body, page.values, self.shape);
                self.plain.frame = page.frame(self.codec, &whole);
                None
            }
            (_, Some((width, runs))) => Some(Decoder::new(runs, usize::from(*width))?),
            // A page of nulls may lack even the width.
            (_, None) => Some(Decoder::new(&[], 1)?),
        };
        let mut taken = 0;
        for first in (0..page.values).step_by(BATCH_CELLS) {
            let (cells, batch) = (BATCH_CELLS.min(page.values - first), &mut self.batch);
            repetition.read(if max_repetition > 0 { cells } else { 0 }, &mut batch.repetition)?;
            definition.read(cells, &mut batch.definition)?;
            let highest = |levels: &[u8]| levels.iter().fold(0, |highest, level| highest.max(*level));
            if highest(&batch.repetition) > max_repetition || highest(&batch.definition) > max_definition {
                return Err(Error::invalid("a page has levels that its column cannot have"));
            }
            let present = count(&batch.definition, max_definition);
            match &mut indices {
                Some(indices) => indices.read(present, &mut batch.picks)?,
                None => {
                    batch.picks.clear();
                    batch.picks.extend(taken..taken + present as u32);
                    taken += present as u32;
                }
            }
            self.hand_over(indices.is_some(), sink)?;
        }
        Ok(())
    }

    fn hand_over(&mut self, is_indexed: bool, sink: &mut impl FnMut(Cells<'_>) -> Result<()>) -> Result<()> {
        let cells = self.batch.cells(if is_indexed { &self.dictionary } else { &self.plain });
        let highest = cells.picks.iter().fold(0, |highest, pick| highest.max(*pick));
        if !cells.picks.is_empty() && highest as usize >= cells.values.len() {
            return Err(too_few_values());
        }
        let mut begun = self.rows;
        let first = begun.checked_sub(usize::from(!cells.opens_row(0))).ok_or_else(miscounted)?;
        self.rows += cells.rows();
        match self.selection.count_in(first..self.rows) {
            0 => return Ok(()),
            wanted if wanted == self.rows - first => return sink(cells),
            _ => self.kept.clear(),
        }
        let mut picks = cells.picks.iter();
        for (cell, definition) in cells.definition.iter().enumerate() {
            begun += usize::from(cells.opens_row(cell));
            let pick = if *definition == self.shape.max_definition { picks.next() } else { None };
            if self.selection.has(begun - 1) {
                self.kept.repetition.extend(cells.repetition.get(cell));
                self.kept.definition.push(*definition);
                self.kept.picks.extend(pick);
            }
        }
        sink(self.kept.cells(cells.values))
    }
}

fn load(values: &mut Values, plain: &[u8], most: usize, shape: Shape) {
    values.truncate(0);
    if shape.is_boolean {
        let bytes: Vec<u8> =
            plain.iter().flat_map(|bits| std::array::from_fn::<_, 8, _>(|bit| bits >> bit & 1)).collect();
        values.extend_plain(&bytes, most);
    } else {
        values.extend_plain(plain, most);
    }
}
