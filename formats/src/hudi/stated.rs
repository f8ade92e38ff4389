//! Lists a table's files for `verify`, with the sizes and row counts that their commits state.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use sinter_common::Result;
use sinter_common::storage::Storage;
use sinter_proto::{Examination, FileFormat, Task};

use super::head::HudiHead;
use super::table::names;
use crate::api::{Editor, FileClass, FileVisitor, Inventory, StatedFile};
use crate::filter::Filter;
use crate::footer_schema::stated;
use crate::shared::hive_paths;

#[async_trait]
impl Inventory for HudiHead {
    fn storage(&self) -> &Storage {
        &self.table.storage
    }

    fn folders(&self) -> Vec<String> {
        vec![self.table.root.clone()]
    }

    async fn check_metadata(&self) -> Result<()> {
        self.table.read_commits(&self.state.timeline.completed()).await.map(drop)
    }

    async fn each_file(&self, filter: Option<&Filter>, visit: FileVisitor) -> Result<()> {
        // Several commits may have appended to one log file.
        let mut written = HashMap::<&str, (u64, u64)>::new();
        for (path, figures) in self.state.commits.iter().flat_map(|(_, commit)| &commit.sizes) {
            let known = written.entry(path).or_default();
            *known = (*known).max(*figures);
        }
        let listed =
            self.state.files().map(|(partition, file)| (hive_paths::join(partition, &file.name), file.size));
        let lost = self.state.lost_files().map(|(path, _)| (path.to_owned(), 0));
        let paths: BTreeMap<_, _> = lost.chain(listed).collect();
        let files = Vec::from_iter(paths.iter().map(|(path, size)| {
            (path, *size, self.table.url("", path), self.state.config.label(names::split(path).0))
        }));
        let described = files.iter().map(|(path, listed_size, url, label)| {
            let (size, rows) = written.get(&path[..]).copied().filter(|(size, _)| *size > 0).unzip();
            let file = StatedFile { rows, ..StatedFile::new(url, size.unwrap_or(*listed_size)) };
            let file = match names::split(path).1 {
                name if name.starts_with('.') => StatedFile {
                    may_be_larger: true,
                    class: FileClass::Log,
                    format: FileFormat::HudiLog,
                    ..file
                },
                name if name.ends_with(".parquet") => file,
                _ => StatedFile { unsupported: Some("it is not a Parquet file".to_owned()), ..file },
            };
            (&label[..], file)
        });
        stated::visit_all(described, filter, &visit)
    }

    fn examination(&self, _: FileClass) -> Result<Task> {
        let instants = Some(self.state.timeline.committed_instants());
        Ok(stated::examination(Examination { instants, ..Examination::default() }))
    }

    fn editor(&self) -> Result<&dyn Editor, &'static str> {
        Err("have Hudi restore the table to a savepoint or roll back the file's commit")
    }
}
