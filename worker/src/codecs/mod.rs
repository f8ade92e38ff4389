//! File-level encodings that belong to a table format rather than to Parquet.

pub(crate) mod deletion_vector;
