//! Tells a rebuild's workers which rows of a directory's new files its outputs may hold already.

use sinter_common::{Error, Result};
use sinter_proto::{DeleteFile, HeldRows};

use super::Shared;
use super::classes::{Class, Member};
use super::inspect::Found;
use super::layout::Layout;
use super::version::{Version, directory};

/// For each class with both outputs and new files: the outputs' rows, less those that the unchanged
/// sources in `remainder` account for. Those came once from each source, and are no copies of new rows.
pub(super) async fn held_rows(
    folder: &Shared,
    remainder: &Version,
    of: &str,
    classes: &[Class],
) -> Result<Vec<Option<HeldRows>>> {
    let place = &folder.place;
    let has_outputs = |class: &Class| class.outputs().next().is_some();
    let described = |Member { file, .. }: &Member| DeleteFile {
        path: place.url(true, &file.path),
        size: file.size,
        rows: file.rows.unwrap_or(0),
        ..DeleteFile::default()
    };
    let needed = |class: &Class| {
        let is_needed = has_outputs(class) && class.members.values().any(|member| member.is_new);
        is_needed.then(|| HeldRows { files: class.outputs().map(described).collect(), except: Vec::new() })
    };
    let mut held: Vec<_> = classes.iter().map(needed).collect();
    if held.iter().all(Option::is_none) {
        return Ok(held);
    }
    let class_of = |url: &str, layout: &Layout| {
        let fits = |(_, class): &(usize, &Class)| has_outputs(class) && class.layout.merge(layout).is_ok();
        match classes.iter().enumerate().filter(fits).map(|(index, _)| index).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [index] => Ok(Some(index)),
            _ => Err(Error::invalid(format!(
                "{url} fits the columns of several outputs that cannot be merged, so a rebuild cannot tell which of them \
                 hold its rows; restore the changed files, or pass --rebuild --drop-missing to publish the folder's rows alone"
            ))),
        }
    };
    for member in classes.iter().flat_map(|class| class.members.values()).filter(|member| member.is_new) {
        class_of(&place.url(false, &member.file.path), &member.make.layout)?;
    }
    let merged =
        remainder.present_sources().filter(|source| source.is_merged && directory(&source.path) == of);
    let files: Vec<_> = merged.map(|source| (place.url(false, &source.path), source.size)).collect();
    for ((path, size), found) in files.clone().into_iter().zip(folder.inspector.inspect(files).await?) {
        let Found::Finished { rows: Some(rows), make: Ok(make) } = found else {
            return Err(Error::unavailable(format!("{path} changed while it was read")));
        };
        let class = if rows > 0 { class_of(&path, &make.layout)? } else { None };
        if let Some(held) = class.and_then(|index| held[index].as_mut()) {
            held.except.push(DeleteFile { path, size, rows, ..DeleteFile::default() });
        }
    }
    Ok(held)
}
