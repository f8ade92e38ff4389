//! Reads stored files into cells or Arrow arrays in the task's schema.

mod arrow_pages;
mod binary_form;
mod cells;
mod chunk;
mod convert;
mod decode;
mod fallback;
mod file;
mod foreign;
mod keys;
mod listed_file;
mod matching;
pub(super) mod nesting;
mod prefetch;
mod projection;
mod repage;
mod slice;
mod variant;

pub(super) use arrow_pages::check_pages;
pub(super) use binary_form::in_binary_form;
pub(super) use cells::{Selection, read_cells};
pub(super) use chunk::{PageSpan, StoredChunk, wrong_row_count};
pub(super) use convert::big_endian;
pub(super) use decode::{decode, decode_rows};
#[cfg(feature = "fuzzing")]
pub(super) use file::ReadScope;
pub(super) use file::{FileOpener, OpenedFile, unreadable};
pub(super) use keys::{each_key, key_converter, key_leaf};
pub(super) use listed_file::ListedFile;
pub(super) use prefetch::{FetchedSlices, Prefetch};
pub(super) use projection::LeafOrigin;
pub(super) use repage::Repager;
pub(super) use slice::Slice;

pub(super) use super::attempt::ByteWindow;
