//! What protects a running job in its table. That is either a marker, which keeps expiry and orphan
//! removal away from the job's files, or a reservation, which keeps other writers off its inputs.

use sinter_common::{PackedGroup, Result};
use sinter_formats::Reserved;
use sinter_proto::{PlanFacts, Skipped};

use super::Runner;

impl Runner {
    /// Protects a new plan. Returns the groups that the job may go on with.
    pub(super) async fn protect(
        &mut self,
        groups: Vec<PackedGroup>,
        facts: &mut PlanFacts,
    ) -> Result<Vec<PackedGroup>> {
        if groups.is_empty() || self.request.only_reads() {
            return Ok(groups);
        }
        if self.table().await?.capabilities().reservations.is_none() {
            self.write_marker(facts.snapshot).await?;
            return Ok(groups);
        }
        let groups: Vec<_> = self.reserve(groups, &mut facts.skipped).await?.into_iter().flatten().collect();
        facts.groups = groups.iter().filter(|group| !group.outline.is_later_range()).count() as u64;
        Ok(groups)
    }

    /// Reserves the groups that take the place of each group in conflict.
    pub(super) async fn reserve_replanned(
        &mut self,
        again: Vec<Vec<PackedGroup>>,
    ) -> Result<Vec<Vec<PackedGroup>>> {
        let counts: Vec<_> = again.iter().map(Vec::len).collect();
        let mut groups =
            self.reserve(again.into_iter().flatten().collect(), &mut Vec::new()).await?.into_iter();
        Ok(counts.into_iter().map(|count| groups.by_ref().take(count).flatten().collect()).collect())
    }

    /// Takes over the protection of a job that another leader planned.
    pub(super) async fn resume_protection(&mut self, base: Option<i64>) -> Result<()> {
        match self.table().await?.capabilities().reservations {
            _ if self.request.only_reads() => {}
            Some(reservations) => self.heartbeat = reservations.resume(self.id).await?,
            None => self.write_marker(base).await?,
        }
        Ok(())
    }

    async fn reserve(
        &mut self,
        groups: Vec<PackedGroup>,
        skipped: &mut Vec<Skipped>,
    ) -> Result<Vec<Option<PackedGroup>>> {
        let table = self.table().await?;
        let Some(reservations) = table.capabilities().reservations else {
            return Ok(groups.into_iter().map(Some).collect());
        };
        self.may_have_reservation = true;
        let groups = groups.iter().map(PackedGroup::unpack).collect();
        let Reserved { groups, skipped: taken, heartbeat } = reservations.reserve(self.id, groups).await?;
        self.heartbeat = heartbeat.or(self.heartbeat.take());
        for more in taken {
            match skipped.iter_mut().find(|known| known.reason == more.reason) {
                Some(known) => {
                    known.files += more.files;
                    known.bytes += more.bytes;
                }
                None => skipped.push(more),
            }
        }
        Ok(groups.into_iter().map(|group| group.map(PackedGroup::from)).collect())
    }

    async fn write_marker(&mut self, base: Option<i64>) -> Result<()> {
        if self.marker.is_none()
            && let Some(maintenance) = self.table().await?.capabilities().maintenance
        {
            self.marker = Some(maintenance.sinter_folder().await?.protect_job(self.id, base).await?);
        }
        Ok(())
    }

    /// Stops renewing the protection. Without `release`, it stays in the table until it lapses.
    pub(super) async fn end_protection(&mut self, release: bool) {
        self.heartbeat = None;
        let marker = self.marker.take();
        let may_have_reservation = std::mem::take(&mut self.may_have_reservation);
        if !release {
            return;
        }
        if let Some(marker) = marker {
            marker.release().await;
        }
        if may_have_reservation
            && let Ok(table) = self.table().await
            && let Some(reservations) = table.capabilities().reservations
            && let Err(error) = reservations.release(self.id).await
        {
            tracing::warn!(job = %self.id, "may have left its plan in the table, which the next job removes: {error}");
        }
    }
}
