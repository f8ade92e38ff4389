//! Plans `verify` and `repair`. The first pass has workers examine files, and the second mends them.

use sinter_common::Result;
use sinter_common::options::Options;
use sinter_formats::{Head, Table, verify};
use sinter_proto::{Findings, Limits, PassKind, Verification, VerifyRequest};

use super::{EXAMINATION, GroupSink, Plan, rules};

pub(super) struct DamageJob<'a> {
    pub(super) request: VerifyRequest,
    pub(super) is_repair: bool,
    pub(super) settings: &'a Options,
}

impl DamageJob<'_> {
    /// `found` is what the first pass has found, if this is the second.
    pub(super) async fn plan(
        mut self,
        (table, head): (&dyn Table, &dyn Head),
        found: Option<Verification>,
        sink: GroupSink<'_>,
    ) -> Result<Plan> {
        self.request.deep |= self.is_repair;
        if let Some(found) = found {
            return self.conclude(head, found, sink).await;
        }
        let ((mut found, sizes), mut groups) = (verify::check(head).await?, 0);
        let mut count = |group| {
            groups += 1;
            sink(group)
        };
        verify::plan_examination(head, &self.request, (&mut found, sizes), &mut count).await?;
        if groups > 0 {
            let findings = Findings { verification: Some(found), ages: None };
            return Ok(Plan::of_step(head, groups, findings, EXAMINATION).followed_by(PassKind::NextStep));
        }
        match found.findings.is_empty() {
            true => self.conclude(head, found, sink).await,
            false => self.conclude(&*table.head().await?, found, sink).await,
        }
    }

    /// `head` must have been loaded after the findings were made.
    async fn conclude(&self, head: &dyn Head, mut found: Verification, sink: GroupSink<'_>) -> Result<Plan> {
        let (commits, mut groups) = (self.is_repair && !self.request.is_dry_run, Vec::new());
        if !found.findings.is_empty() {
            verify::keep_current(head, &mut found.findings).await?;
            let rules = rules::of_table(&head.settings(), self.settings)
                .or_else(|error| if commits { Err(error) } else { Ok(Default::default()) })?;
            groups =
                verify::plan_mends(head, &self.request, rules::task_options(&rules), &mut found.findings)
                    .await?;
        }
        groups.retain(|_| commits);
        for finding in &mut found.findings {
            finding.is_planned = commits && self.request.allows(finding.mend());
        }
        if let (true, Ok(editor)) =
            (groups.iter().any(|group| group.task.loses_rows()), head.inventory().editor())
        {
            editor.check_deletable()?;
        }
        // Files that have taken each other's places can only be mended together.
        let keep_going = groups.iter().flat_map(|group| &group.task.inputs).all(|own| own.stand_in.is_none());
        let (count, limits) = (groups.len() as u64, Limits { keep_going, ..Limits::default() });
        groups.into_iter().try_for_each(sink)?;
        Ok(Plan::of_step(head, count, Findings { verification: Some(found), ages: None }, limits))
    }
}
