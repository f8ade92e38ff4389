//! The flags that make a compaction sort.

use clap::{Args, ValueEnum};
use sinter_common::values::check_sorting;
use sinter_common::{Error, Result};
use sinter_proto::Sorting;

use super::listed;
use super::values::few;

#[derive(Clone, Copy, Eq, PartialEq, ValueEnum)]
enum Strategy {
    /// Keep the rows in the order in which they were written
    Binpack,
    /// Sort them, by default as the table declares
    Sort,
}

#[derive(Args)]
pub struct SortArgs {
    /// How rows are ordered in the new files [default: binpack]
    #[arg(long, env = "SINTER_STRATEGY")]
    strategy: Option<Strategy>,
    /// Sort by these columns, such as "region, ts desc nulls last"
    #[arg(
        long,
        env = "SINTER_SORT_BY",
        value_name = "COLUMN,COLUMN",
        value_delimiter = ',',
        conflicts_with = "zorder_by"
    )]
    sort_by: Option<Vec<String>>,
    /// Cluster by all of these columns at once
    #[arg(long, env = "SINTER_ZORDER_BY", value_name = "COLUMN,COLUMN", value_delimiter = ',')]
    zorder_by: Option<Vec<String>>,
    /// The most tasks that sort one group together [default: 8 in a cluster, and otherwise 1]
    #[arg(long, env = "SINTER_SORT_TASKS", value_name = "N", value_parser = few)]
    sort_tasks: Option<u16>,
}

impl SortArgs {
    pub fn sorting(&self, is_in_cluster: bool) -> Result<Option<Sorting>> {
        let keys =
            match (self.sort_by.as_ref().or(self.zorder_by.as_ref()).map(|keys| listed(keys)), self.strategy)
            {
                (Some(_), Some(Strategy::Binpack)) => {
                    return Err(Error::usage(
                        "--strategy binpack keeps the order of the rows; leave it out to sort them",
                    ));
                }
                (Some(keys), _) if keys.is_empty() => {
                    return Err(Error::usage("name at least one column to sort by"));
                }
                (Some(keys), _) => keys.iter().map(|key| key.trim().to_owned()).collect(),
                (None, Some(Strategy::Sort)) => Vec::new(),
                (None, _) => return Ok(None),
            };
        let most_tasks = self.sort_tasks.map(u32::from).or((!is_in_cluster).then_some(1));
        let sorting = Sorting { keys, is_z_order: self.zorder_by.is_some(), most_tasks };
        check_sorting(&sorting).map(|()| Some(sorting))
    }
}
