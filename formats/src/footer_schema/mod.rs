//! Plans rewrites for tables whose metadata says nothing about each file: plain Parquet folders and Hudi.
//! A file's footer tells which files it can be merged with, and its directory gives its partition values.

mod arrow;
mod calendar;
pub(crate) mod classes;
pub(crate) mod column;
mod groups;
mod inspect;
mod layout;
mod merge;
mod prune;

pub(crate) use classes::SchemaClass;
pub(crate) use column::Column;
pub(crate) use groups::{GroupTemplate, SurveyBuilder};
pub(crate) use inspect::{FileProfile, Inspection, Inspector, NOT_PARQUET};
pub(crate) use layout::{FileLayout, FooterRules};
pub(crate) use prune::Pruner;
pub(crate) mod stated;
