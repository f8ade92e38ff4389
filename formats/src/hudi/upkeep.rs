//! Hudi's writers clean and archive the table themselves, so the chores say so and change nothing.

use async_trait::async_trait;
use sinter_common::{Error, Result};
use sinter_proto::UpkeepReport;

use super::{AUXILIARY, HudiTable};
use crate::{Errand, Home, Upkeep};

fn left(warning: &str) -> Result<UpkeepReport> {
    Ok(UpkeepReport { warnings: vec![warning.to_owned()], ..UpkeepReport::default() })
}

#[async_trait]
impl Upkeep for HudiTable {
    async fn home(&self) -> Result<Home> {
        Ok(Home::new(&self.0.storage, &self.0.meta(AUXILIARY)))
    }

    async fn rewrite_manifests(&self, _: &Errand) -> Result<UpkeepReport> {
        left("a Hudi table has no manifests, and its writers archive its timeline")
    }

    async fn expire(&self, _: &Errand) -> Result<UpkeepReport> {
        left(
            "a Hudi table's old and replaced files are left to Hudi's own cleaner, which runs with its writers; set \
             `hoodie.cleaner.commits.retained` there",
        )
    }

    async fn remove_orphans(&self, _: &Errand) -> Result<UpkeepReport> {
        left(
            "a Hudi table's unused files are left to Hudi's own cleaner and its rollback of failed writes; `compact` removes \
             what a dead job of Sinter's has left",
        )
    }

    async fn rollback(&self, _: &Errand) -> Result<UpkeepReport> {
        Err(Error::invalid(
            "Sinter cannot roll back a job on a Hudi table; restore a savepoint with Hudi, which undoes later writes too. The \
             table is unchanged",
        ))
    }
}
