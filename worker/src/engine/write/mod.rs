//! Writes slices of the inputs to stored files.
//!
//! An output column chunk is a sequence of page runs. A run is either checked and moved from an
//! input, or encoded from cells.
//!
//! | Way | What becomes of an input's chunk |
//! |---|---|
//! | copy | It moves with its large row group, which stays a row group of its own |
//! | splice | Its plain pages join those of other chunks, and are compressed again if the codec differs |
//! | remap | Its indices are translated to the output's dictionary, or give way to plain values |
//! | recode | Each of its values is decoded and encoded |

mod bloom;
mod chunk;
mod codec;
mod dictionary;
mod encoder;
mod field;
mod file;
mod fork;
mod geo_stats;
mod leaf;
mod movable_pages;
mod page;
mod page_buffer;
mod page_reuse;
mod page_run;
mod row_group;
mod sizing;
mod spec;
mod stats;
mod stats_collector;
mod stored_leaf;
mod totals;

pub(super) use codec::output_codec;
pub(super) use file::FileWriter;
pub(super) use row_group::{CellSource, FinishedRowGroup, RowGroupWriter, RowSource};
pub(super) use sizing::Sizing;
pub(super) use spec::{LeafSpec, OutputSpec, Way};
pub(super) use totals::ColumnTotals;
