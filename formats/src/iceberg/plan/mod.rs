//! Surveys a snapshot's files for the planner, and builds the tasks for the files that it chooses.

mod examination;
mod fields;
mod order;
mod prune;
mod repartition;
mod spec_proposal;
mod survey;
mod task;

pub(super) use examination::{examination, stored_fields};
pub(super) use fields::{LAST_UPDATED_ID, ROW_ID};
pub(super) use order::declared_order;
pub(super) use prune::Pruner;
pub(super) use spec_proposal::coarser_partitioning;
pub(super) use survey::survey;
pub(super) use task::{GroupFiles, by_path};
