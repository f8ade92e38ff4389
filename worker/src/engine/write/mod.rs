//! From slices of the inputs to stored files.
//!
//! An output column chunk is a sequence of page runs. A run is either moved from an input as it
//! is, or encoded from decoded values. The three ways differ only in which runs may be moved:
//!
//! | Way | Moves |
//! |---|---|
//! | copy | the chunks of a large row group, which stays a row group of its own |
//! | splice | chunks without a dictionary, from many row groups into one |
//! | recode | nothing |

mod chunk;
mod dictionary;
mod field;
mod file;
mod leaf;
mod run;
mod spec;
mod stats;

pub(super) use field::RowGroupWriter;
pub(super) use file::FileWriter;
pub(super) use spec::{OutputSpec, Way};
