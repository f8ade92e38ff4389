//! Prepares, sends and discards a job's commits.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::{Error, ErrorKind, GroupId, Result, Rewrite};
use sinter_formats::verify::staying_stand_in;
use sinter_formats::{
    CommitOutcome, Conflict, MarkerGuard, Preparation, PreparedCommit, Proposal, commit_id,
};
use sinter_proto::Intent;
use uuid::Uuid;

use super::{REQUESTS_IN_FLIGHT, Runner};
use crate::core::Event;

fn intent_file(intent: &Intent) -> String {
    format!("run/intent-{}{}", intent.snapshot, intent.id)
}

impl Runner {
    pub(super) async fn prepare(
        &mut self,
        rewrites: &[Rewrite],
        edits: &[sinter_proto::Finding],
        unique: Uuid,
    ) -> Result<Event> {
        let missing = self.missing_outputs(rewrites).await?;
        if !missing.is_empty() {
            return Ok(Event::Conflicts(missing));
        }
        let groups = rewrites.iter().flat_map(|rewrite| &rewrite.groups);
        let repairs =
            groups.filter(|(_, group)| group.outline.repair.is_some()).map(|(_, group)| group.task());
        if let Some((path, other)) = staying_stand_in(Vec::from_iter(repairs).iter()) {
            let cause =
                format!("{path} can only be mended together with {other}, which another writer has changed");
            return Err(Error::invalid(cause).remedy("run it again"));
        }
        let head = self.head().await?;
        let commit = commit_id(self.id, unique);
        let proposal = Proposal {
            job: self.id,
            commit,
            rewrites,
            new_sources: self.new_sources.as_ref(),
            edits,
            job_base: self.base,
        };
        let (intent, prepared) = match head.prepare(proposal).await? {
            Preparation::Ready(intent, prepared) => (intent, prepared),
            Preparation::Conflicts(conflicts) => return Ok(Event::Conflicts(conflicts)),
            Preparation::Needless => return Ok(Event::Needless),
        };
        let file = intent_file(&intent);
        if let Some(work) = &self.work
            && let Err(error) = work.put_intent(self.id, &file, &intent).await
        {
            // The core never learns of this commit, so nobody can send it.
            prepared.discard().await;
            return Err(error);
        }
        self.prepared = Some((file.clone(), prepared));
        Ok(Event::Prepared(Arc::new(intent), file))
    }

    pub(super) async fn commit_of(&mut self, intent: &Intent) -> Result<Arc<dyn PreparedCommit>> {
        match &self.prepared {
            Some((file, prepared)) if *file == intent_file(intent) => Ok(prepared.clone()),
            Some(_) | None => self.table().await?.resume(intent).await,
        }
    }

    pub(super) async fn send(&mut self, intent: &Intent) -> Result<CommitOutcome> {
        // Between two leaders, or after a long outage, no marker kept the files from being removed as orphans.
        let is_taken_over = self.prepared.is_none();
        if self.marker.as_ref().is_some_and(|marker| is_taken_over || marker.may_have_lapsed()) {
            let (handle, paths) = (&self.handle.clone()?, [&intent.outputs[..], &intent.staged].concat());
            let check = |path: String| async move { handle.resolved().storage.size(&path).await.map(drop) };
            stream::iter(paths).map(check).buffered(REQUESTS_IN_FLIGHT).try_collect::<()>().await?;
        }
        Ok(self.commit_of(intent).await?.send().await)
    }

    pub(super) async fn discard_commit(&mut self, intent: &Intent) {
        // The intent goes first, so that state from a backup cannot send a commit whose files are gone.
        if let Some(work) = &self.work {
            work.discard(self.id, &intent_file(intent)).await;
        }
        match self.commit_of(intent).await {
            Ok(commit) => commit.discard().await,
            Err(error) => tracing::warn!(job = %self.id, "left unused metadata behind: {error}"),
        }
    }

    /// Checks that the outputs exist. A report can be hours old, or come from a worker that has another disk at the same path.
    async fn missing_outputs(&mut self, rewrites: &[Rewrite]) -> Result<Vec<Conflict>> {
        if self.marker.as_ref().is_some_and(MarkerGuard::may_have_lapsed) {
            self.seen_outputs.clear();
        }
        let handle = &self.handle.clone()?;
        let outputs = rewrites.iter().flat_map(|rewrite| &rewrite.outputs);
        let unseen: Vec<_> = outputs
            .filter(|output| !self.seen_outputs.contains(&output.path))
            .map(|output| (output.path.clone(), output.size))
            .collect();
        let look = |(path, size): (String, u64)| async move {
            match handle.resolved().storage.size(&path).await {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                found => Ok((found == Ok(size)).then_some(path)),
            }
        };
        let found: Vec<_> = stream::iter(unseen).map(look).buffered(REQUESTS_IN_FLIGHT).try_collect().await?;
        self.seen_outputs.extend(found.into_iter().flatten());
        let mut conflicts = Vec::new();
        for rewrite in rewrites {
            let Some(output) =
                rewrite.outputs.iter().find(|output| !self.seen_outputs.contains(&output.path))
            else {
                continue;
            };
            let reason = format!("the coordinator does not find {} as its worker wrote it", output.path);
            let conflict = |(group, _): &(GroupId, _)| Conflict {
                group: *group,
                reason: reason.clone(),
                is_final: false,
            };
            conflicts.extend(rewrite.groups.iter().map(conflict));
        }
        Ok(conflicts)
    }
}
