//! The calls that work on a table, in this process or through a cluster.

use std::sync::Arc;

use sinter_common::options::{Command, Options};
use sinter_common::units::format_size;
use sinter_common::{Error, Result};
use sinter_coordinator::shell::dry_run;
use sinter_coordinator::{TableHandle, TableResolver, check_access, check_job};
use sinter_formats::spill;
use sinter_proto::{
    AccessQuery, AccessReport, FileList, InspectRequest, Inspections, JobRequest, Queries, SettingFacts,
    TableName,
};
use sinter_worker::Resources;

use crate::resolver::{AllowListResolver, Resolver};
use crate::{Cluster, Observer, Outcome, job};

pub struct Client(pub(crate) Backend);

pub(crate) enum Backend {
    Local(Arc<AllowListResolver>, Resources),
    Cluster(Cluster),
}

impl Client {
    /// Runs each job in this process, with a coordinator and a worker of its own.
    pub fn local(resolver: Resolver, resources: Resources) -> Self {
        Self(Backend::Local(Arc::new(AllowListResolver { resolver, allow: None }), resources))
    }

    pub fn cluster(cluster: Cluster) -> Self {
        Self(Backend::Cluster(cluster))
    }

    pub fn is_in_cluster(&self) -> bool {
        matches!(self.0, Backend::Cluster(_))
    }

    fn request(&self, command: Command, table: TableName, options: &Options) -> Result<JobRequest> {
        let request = options.job_request(command, table, self.is_in_cluster())?;
        check_job(&request)?;
        Ok(request)
    }

    /// Runs one stage on a table, and follows it to its end. With `options.dry_run`, it only plans.
    pub async fn run(
        &self,
        command: Command,
        table: TableName,
        options: &Options,
        observer: &impl Observer,
    ) -> Result<Outcome> {
        if options.job_id.is_some() {
            self.require_cluster()?;
        }
        self.run_request(self.request(command, table, options)?, options, observer).await
    }

    /// Submits a job to the cluster, and returns without waiting for its end.
    pub async fn detach(
        &self,
        command: Command,
        table: TableName,
        options: &Options,
        observer: &impl Observer,
    ) -> Result<Outcome> {
        let (cluster, request) = (self.require_cluster()?, self.request(command, table, options)?);
        match options.dry_run && !request.only_reads() {
            true => self.run_request(request, options, observer).await,
            false => job::submit(cluster, &request, observer).await.map(Outcome::Detached),
        }
    }

    fn require_cluster(&self) -> Result<&Cluster> {
        let Backend::Cluster(cluster) = &self.0 else {
            return Err(Error::usage(
                "--detach and --job-id are for jobs in a cluster; name one with --coordinator",
            ));
        };
        Ok(cluster)
    }

    pub(crate) async fn run_request(
        &self,
        request: JobRequest,
        options: &Options,
        observer: &impl Observer,
    ) -> Result<Outcome> {
        // The dry run of a repair needs workers, so it is a job.
        let only_plans = options.dry_run && !request.only_reads();
        let (tables, resources) = match &self.0 {
            Backend::Local(tables, resources) => (tables, resources),
            Backend::Cluster(cluster) if only_plans => {
                return Ok(Outcome::Planned(Box::new(cluster.dry_run(&request).await?), request));
            }
            Backend::Cluster(cluster) => return job::run_in_cluster(cluster, &request, observer).await,
        };
        let storage = tables.resolver.resolve(&request.table.clone().unwrap_or_default())?.storage;
        let memory = options.memory_limit.unwrap_or(resources.memory);
        spill::configure(memory, &resources.spill_folder);
        if !only_plans {
            let resources = Resources { memory, ..resources.clone() };
            return job::run_here(request, tables.clone(), storage, resources, observer).await;
        }
        let mut preview = dry_run(&request, &**tables).await?;
        preview.settings.push(SettingFacts {
            name: "memory-limit".to_owned(),
            value: format_size(memory),
            source: options.source_of("memory-limit").to_owned(),
        });
        Ok(Outcome::Planned(Box::new(preview), request))
    }

    /// Fails if a table cannot be found from this process. A cluster finds that out for each job itself.
    pub(crate) async fn check_exists(&self, table: &TableName) -> Result<()> {
        if let Backend::Local(tables, _) = &self.0 {
            tables.resolver.resolve(table)?.open().await?.check_exists().await?;
        }
        Ok(())
    }

    /// Says whether a table needs compaction, or ranks the tables of a catalog or a namespace. With `queries`, it
    /// also recommends an order. With a `pattern`, it ranks the tables that match, and `table` has only their options.
    pub async fn inspect(
        &self,
        (table, pattern): (TableName, Option<String>),
        options: &Options,
        queries: Option<Queries>,
    ) -> Result<Inspections> {
        let compact = Some(options.compact_request(false)?);
        let request = InspectRequest { table: Some(table.clone()), compact, queries, pattern };
        match &self.0 {
            Backend::Cluster(cluster) => cluster.inspect(&request).await,
            Backend::Local(tables, resources) => {
                spill::configure(options.memory_limit.unwrap_or(resources.memory), &resources.spill_folder);
                match &request.pattern {
                    Some(pattern) => tables.resolver.check_pattern(pattern)?,
                    None => _ = tables.resolver.resolve(&table)?,
                }
                sinter_coordinator::inspect(&request, &(tables.clone() as Arc<dyn TableResolver>)).await
            }
        }
    }

    /// Lists a table's live data files.
    pub async fn files(&self, table: &TableName) -> Result<FileList> {
        match &self.0 {
            Backend::Cluster(cluster) => cluster.files(table).await,
            Backend::Local(tables, _) => tables.resolver.resolve(table)?.files().await,
        }
    }

    /// Tries each permission that a stage needs, without changing the table.
    pub async fn check(&self, table: &TableName, stage: &str) -> Result<AccessReport> {
        match &self.0 {
            Backend::Cluster(cluster) => {
                cluster.check(&AccessQuery { table: Some(table.clone()), stage: stage.to_owned() }).await
            }
            Backend::Local(tables, _) => {
                tables.resolver.resolve(table)?;
                check_access(table, stage, &**tables).await
            }
        }
    }
}
