//! What `verify` needs of the formats whose metadata has no schema and no statistics.

use sinter_common::Result;
use sinter_proto::{Examination, TASK_VERSION, Task};

use super::prune::Pruner;
use crate::api::{FileVisitor, StatedFile};
use crate::filter::Filter;

/// Returns a task without fields, which decodes every column as its file stores it.
pub(crate) fn examination(examination: Examination) -> Task {
    Task { version: TASK_VERSION, examination: Some(examination), ..Task::default() }
}

/// Visits files that each come with the directory that names their partition.
pub(crate) fn visit_all<'a>(
    files: impl Iterator<Item = (&'a str, StatedFile<'a>)> + Clone,
    filter: Option<&Filter>,
    visit: &FileVisitor,
) -> Result<()> {
    let pruner = filter
        .map(|filter| Pruner::bind(filter, files.clone().map(|(directory, _)| directory)))
        .transpose()?;
    files.into_iter().try_for_each(|(directory, file)| {
        visit(&StatedFile {
            matches_filter: pruner.as_ref().is_none_or(|own| own.may_match(directory)),
            ..file
        })
    })
}
