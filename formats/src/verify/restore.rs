//! Plans how the lost outputs of a compaction are written again from its inputs.
//!
//! If the commit has recorded the outputs' origins, each row gets its old position, so that later position deletes
//! apply. Otherwise the lost rows are those of all inputs in the partition, without those of the other outputs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::origins::file_id;
use sinter_common::{Error, Group, PartitionKey, Result};
use sinter_proto::{DeleteFile, Field, Origin, Repair, RowRange, Task};

use super::{REQUESTS_IN_FLIGHT, check_places_exist, stored_size};
use crate::api::{Editor, FileFacts, Head, PastRewrite, SurveyScope, SurveyedPartition, TaskOptions};

const NO_COMPACTION: &str = "the table's history has no compaction that wrote it";
const EXPIRED: &str = "the snapshot before its compaction has expired";
const UNKNOWN_INPUTS: &str = "the inputs of its compaction cannot be told from the table's history";
const DROPPED_KEY: &str = "an equality delete applies to it by a column that has been dropped";
const CHANGED_ROWS: &str =
    "the commit that wrote it has another number of rows than the files that it replaced";
const UNKNOWN_POSITIONS: &str =
    "rows of it were deleted by position, and its compaction has not recorded the order of its rows";

/// Some partitions of a snapshot, from whose files groups can be made.
pub(super) struct Parts<'a> {
    parts: Vec<SurveyedPartition<'a>>,
    /// The index of the part that has each file.
    places: HashMap<String, usize>,
    /// One reason for which the survey has left files out.
    pub(super) skip_reason: Option<String>,
}

impl<'a> Parts<'a> {
    async fn of(
        head: &'a dyn Head,
        partitions: Option<&BTreeSet<PartitionKey>>,
        is_wanted: impl Fn(&SurveyedPartition<'_>) -> bool + Send + Sync,
    ) -> Result<Self> {
        let mut survey =
            head.survey(SurveyScope { partitions, takes_all: true, ..SurveyScope::default() }).await?;
        let (mut parts, mut places) = (Vec::new(), HashMap::new());
        while let Some(part) = survey.partitions.try_next().await? {
            if is_wanted(&part) {
                places.extend(part.facts.files.iter().map(|file| (file.path.clone(), parts.len())));
                parts.push(part);
            }
        }
        let skip_reason =
            survey.left_out.lock().skipped.first().map(|own| format!("{} is {}", own.example, own.reason));
        Ok(Self { parts, places, skip_reason })
    }

    pub(super) async fn with_any(head: &'a dyn Head, paths: &HashSet<String>) -> Result<Self> {
        Self::of(head, None, |part| part.facts.files.iter().any(|file| paths.contains(&file.path))).await
    }

    async fn with_keys(head: &'a dyn Head, keys: &BTreeSet<PartitionKey>) -> Result<Self> {
        Self::of(head, Some(keys), |part| keys.contains(&part.facts.key)).await
    }

    fn key_of(&self, path: &str) -> Option<&PartitionKey> {
        Some(&self.parts[*self.places.get(path)?].facts.key)
    }

    fn files<'b>(&'b self, key: &'b PartitionKey) -> impl Iterator<Item = &'b FileFacts> {
        self.parts.iter().filter(move |part| part.facts.key == *key).flat_map(|part| &part.facts.files)
    }

    /// Returns `None` unless one part has all the files.
    pub(super) async fn group(&self, paths: &[&str], options: TaskOptions) -> Result<Option<Group>> {
        let places: Option<BTreeSet<_>> = paths.iter().map(|path| self.places.get(*path)).collect();
        let Some(&index) = places.filter(|all| all.len() == 1).and_then(|all| all.first().copied()) else {
            return Ok(None);
        };
        let part = &self.parts[index];
        part.builder.group(&part.facts.key, paths, options).await.map(Some)
    }
}

#[derive(Default)]
pub(super) struct Restorations {
    pub(super) groups: Vec<Group>,
    /// Why a file cannot be restored, by its path.
    pub(super) refusals: HashMap<String, String>,
}

struct Planner<'a> {
    head: &'a dyn Head,
    editor: &'a dyn Editor,
    parts: &'a Parts<'a>,
    options: TaskOptions,
    found: Restorations,
}

pub(super) async fn plan<'a>(
    head: &'a dyn Head,
    editor: &'a dyn Editor,
    parts: &'a Parts<'a>,
    lost: HashSet<String>,
    options: TaskOptions,
) -> Result<Restorations> {
    let mut planner = Planner { head, editor, parts, options, found: Restorations::default() };
    planner.refuse(&Vec::from_iter(lost.iter().map(String::as_str)), NO_COMPACTION);
    for rewrite in editor.past_rewrites(lost).await? {
        let origins: HashMap<_, _> = rewrite.origins.iter().map(|origin| (origin.output, origin)).collect();
        let (mut by_base, mut others) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for path in rewrite.paths.iter().map(String::as_str) {
            match origins.get(&file_id(path)) {
                Some(origin) => by_base.entry(origin.base).or_default().push((path, *origin)),
                None => others.push(path),
            }
        }
        for (base, files) in by_base {
            others.extend(planner.by_origins(base, files).await?);
        }
        if !others.is_empty() {
            planner.by_difference(&rewrite, others).await?;
        }
    }
    Ok(planner.found)
}

impl Planner<'_> {
    fn refuse(&mut self, paths: &[&str], why: &str) {
        self.found.refusals.extend(paths.iter().map(|path| ((*path).to_owned(), why.to_owned())));
    }

    fn keys(&self, paths: &[&str]) -> BTreeSet<PartitionKey> {
        paths.iter().filter_map(|path| self.parts.key_of(path)).cloned().collect()
    }

    /// Returns the files for which the origins are of no use.
    async fn by_origins<'p>(&mut self, base: i64, files: Vec<(&'p str, &Origin)>) -> Result<Vec<&'p str>> {
        let paths: Vec<_> = files.iter().map(|(path, _)| *path).collect();
        let Some(head) = self.editor.at(base).await? else { return Ok(paths) };
        let (then, mut left) = (Parts::with_keys(&*head, &self.keys(&paths)).await?, Vec::new());
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for path in then.places.keys() {
            by_id.entry((then.key_of(path), file_id(path))).or_default().push(&path[..]);
        }
        for (path, origin) in files {
            let only = |id: &u32| {
                by_id.get(&(self.parts.key_of(path), *id)).filter(|all| all.len() == 1).map(|all| all[0])
            };
            let inputs: Vec<_> = origin.inputs.iter().map(only).collect::<Option<_>>().unwrap_or_default();
            let Some(Group { mut task, .. }) = then.group(&inputs, self.options).await? else {
                left.push(path);
                continue;
            };
            for (index, input) in (0..).zip(&mut task.inputs) {
                let Some(RowRange { start, end }) = origin.parts.get(&index).copied() else { continue };
                let around = [RowRange { start: 0, end: start }, RowRange { start: end, end: input.rows }];
                input.skipped = around.into_iter().filter(|rows| rows.start < rows.end).collect();
            }
            self.add(&[path], task, true).await?;
        }
        Ok(left)
    }

    async fn by_difference(&mut self, rewrite: &PastRewrite, paths: Vec<&str>) -> Result<()> {
        self.refuse(&paths, EXPIRED);
        let (editor, keys) = (self.editor, self.keys(&paths));
        let (Some(before), Some(after), Some(base)) = (
            editor.at(rewrite.parent).await?,
            editor.at(rewrite.snapshot).await?,
            editor.at(rewrite.base).await?,
        ) else {
            return Ok(());
        };
        self.refuse(&paths, UNKNOWN_INPUTS);
        let (before, after) =
            (Parts::with_keys(&*before, &keys).await?, Parts::with_keys(&*after, &keys).await?);
        let base = Parts::with_keys(&*base, &keys).await?;
        for key in &keys {
            let lost: Vec<_> =
                paths.iter().copied().filter(|path| self.parts.key_of(path) == Some(key)).collect();
            let inputs =
                before.files(key).map(|file| &file.path[..]).filter(|path| !after.places.contains_key(*path));
            let Some(Group { mut task, .. }) = base.group(&Vec::from_iter(inputs), self.options).await?
            else {
                continue;
            };
            let is_sibling = |file: &&FileFacts| {
                !before.places.contains_key(&file.path) && !lost.contains(&&file.path[..])
            };
            let siblings = Vec::from_iter(after.files(key).filter(is_sibling).map(|file| &file.path[..]));
            for input in
                after.group(&siblings, self.options).await?.map(|own| own.task.inputs).unwrap_or_default()
            {
                let file = DeleteFile {
                    path: input.path,
                    size: input.size,
                    rows: input.rows,
                    format: input.format,
                    ..DeleteFile::default()
                };
                task.held.get_or_insert_default().files.push(file);
            }
            task.inputs.iter_mut().for_each(|input| input.may_repeat = !siblings.is_empty());
            self.add(&lost, task, false).await?;
        }
        Ok(())
    }

    /// Adds the group that replaces `lost` with the rows of `source`, if all that it reads is still stored.
    async fn add(&mut self, lost: &[&str], source: Task, keeps_positions: bool) -> Result<()> {
        let Some(mut group) = self.parts.group(lost, self.options).await? else { return Ok(()) };
        let has_positions = !group.task.position_deletes.is_empty()
            || group.task.inputs.iter().any(|input| input.deletion_vector.is_some());
        if has_positions && !keeps_positions {
            self.refuse(lost, UNKNOWN_POSITIONS);
            return Ok(());
        }
        let ids =
            |fields: &[Field]| BTreeSet::from_iter(fields.iter().flat_map(Field::walk).map(|own| own.id));
        if !ids(&group.task.key_fields).is_subset(&ids(&source.fields)) {
            self.refuse(lost, DROPPED_KEY);
            return Ok(());
        }
        // Some tools change rows in a commit that they call a compaction.
        let held_rows: u64 = source.held.iter().flat_map(|held| &held.files).map(|file| file.rows).sum();
        let (had, wrote) = (source.input_rows(), held_rows + group.task.input_rows());
        if !keeps_positions && (had < wrote || (had > wrote && source.delete_files() == 0)) {
            self.refuse(lost, CHANGED_ROWS);
            return Ok(());
        }
        let held = source.held.iter().flat_map(|held| &held.files).map(|file| (&file.path[..], file.size));
        let sizes: HashMap<_, _> =
            source.inputs.iter().map(|input| (&input.path[..], input.size)).chain(held).collect();
        let needed = Vec::from_iter(
            source
                .paths()
                .filter(|path| !path.is_empty())
                .map(|path| (path.to_owned(), sizes.get(path).copied())),
        );
        let inventory = self.head.inventory();
        let look = |(path, size): (String, Option<u64>)| async move {
            let is_there = stored_size(inventory, &path)
                .await?
                .is_some_and(|found| size.is_none_or(|size| size == found));
            Ok::<_, Error>(Vec::from_iter((!is_there).then_some(path)))
        };
        let gone = stream::iter(needed).map(look).buffered(REQUESTS_IN_FLIGHT).try_concat().await?;
        check_places_exist(inventory, gone.iter().map(String::as_str).collect()).await?;
        if let Some(path) = gone.first() {
            self.refuse(lost, &format!("that needs {path}, which is missing or has another size"));
            return Ok(());
        }
        let source = Some(Box::new(source));
        group.task.repair = Some(Box::new(Repair { source, keeps_positions, is_lossy: false }));
        lost.iter().for_each(|path| _ = self.found.refusals.remove(*path));
        self.found.groups.push(group);
        Ok(())
    }
}
