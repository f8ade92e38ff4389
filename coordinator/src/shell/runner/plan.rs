//! Plans a job, protects its files, and stores its groups in the work folder.

use std::sync::Arc;

use sinter_common::cancellation::unless_cancelled;
use sinter_common::{GroupId, PackedGroup, Result, now_ms};
use sinter_proto::Rules;
use uuid::Uuid;

use super::{Runner, maintenance};
use crate::core::{Event, StoredGroup};
use crate::planner::{Plan, replan, request};

/// A plan is stored in pages of about this many inputs or groups. A new leader reads only those with unfinished groups.
const PAGE_INPUTS: u64 = 20_000;
const PAGE_GROUPS: usize = 1000;

impl Runner {
    /// Plans the given pass, or else the job's first.
    pub(super) async fn plan(&mut self, pass: Option<request::PassToPlan>, unique: Uuid) -> Result<Event> {
        let (now_ms, handle) = (now_ms(), self.handle.clone()?);
        let table = unless_cancelled(self.table()).await??;
        if pass.is_none() && maintenance::is_off(&self.request, &*table, &self.policies).await? {
            return Ok(Event::StageOff);
        }
        // The files that dead jobs have reserved must be free again before the head is read.
        if let Some(reservations) = table.capabilities().reservations.filter(|_| !self.request.only_reads()) {
            reservations.recover(self.id).await?;
        }
        // A check must see the metadata as it is stored now.
        if pass.is_none() && self.request.only_reads() {
            table.clear_caches().await;
        }
        let head = unless_cancelled(request::load_head(&self.request, &*table)).await??;
        if !self.request.only_reads() {
            head.check_writable()?;
        }
        if pass.is_none() {
            self.base = head.snapshot();
        }
        let mut groups = Vec::new();
        let mut pack = |group| {
            groups.push(PackedGroup::new(group, groups.last()));
            Ok(())
        };
        let Plan { mut record, new_sources, .. } = request::plan(
            (&self.request, pass.unwrap_or_default()),
            (&*table, &*head),
            &handle.resolved().storage,
            &self.policies,
            now_ms,
            &mut pack,
        )
        .await?;
        let groups = self.protect(groups, record.facts.get_or_insert_default()).await?;
        if let (Some(work), Some(record), Some(files)) = (&self.work, &mut record.new_sources, &new_sources) {
            record.file = format!("run/sources-{}", unique.simple());
            work.put(self.id, &record.file, files).await?;
        }
        self.new_sources = new_sources;
        Ok(Event::Planned(record.into(), self.store_groups(groups, unique).await?))
    }

    pub(super) async fn replan(
        &mut self,
        groups: &[(GroupId, Arc<PackedGroup>)],
        rules: Rules,
        unique: Uuid,
    ) -> Result<Event> {
        let (head, handle) = (self.head().await?, self.handle.clone()?);
        let conflicted: Vec<_> = groups.iter().map(|(_, group)| &**group).collect();
        let again = replan(&*head, &conflicted, &rules).await?;
        again
            .iter()
            .flatten()
            .try_for_each(|group| request::check_allowed(&group.unpack(), &handle.resolved().storage))?;
        let again = self.reserve_replanned(again).await?;
        let counts: Vec<_> = again.iter().map(Vec::len).collect();
        let mut stored = self.store_groups(again.into_iter().flatten().collect(), unique).await?.into_iter();
        let replacements =
            groups.iter().zip(counts).map(|((id, _), count)| (*id, stored.by_ref().take(count).collect()));
        Ok(Event::Replanned(replacements.collect()))
    }

    async fn store_groups(&self, groups: Vec<PackedGroup>, unique: Uuid) -> Result<Vec<StoredGroup>> {
        let (mut groups, mut stored) = (groups.into_iter().peekable(), Vec::new());
        while groups.peek().is_some() {
            let (mut page, mut inputs) = (Vec::new(), 0);
            while let Some(group) = groups.next_if(|_| inputs < PAGE_INPUTS && page.len() < PAGE_GROUPS) {
                inputs += group.inputs.files;
                page.push(group);
            }
            let file = format!("run/groups-{}-{}", unique.simple(), stored.len());
            if let Some(work) = &self.work {
                work.put_groups(self.id, &file, &page).await?;
            }
            stored.extend(page.into_iter().zip(0..).map(|(group, index)| StoredGroup {
                group,
                file: file.clone(),
                index,
            }));
        }
        Ok(stored)
    }
}
