//! Methods of the messages that count the results of tasks, maintenance stages and inspections.

use crate::{Amount, BytesByWay, Inspection, KeyOverlap, MaintenanceReport, Report, Rows, Share, Skipped};

impl std::ops::AddAssign for BytesByWay {
    fn add_assign(&mut self, other: Self) {
        self.copied += other.copied;
        self.spliced += other.spliced;
        self.recoded += other.recoded;
        self.remapped += other.remapped;
    }
}

impl BytesByWay {
    pub fn total(&self) -> u64 {
        self.copied + self.spliced + self.remapped + self.recoded
    }
}

impl std::ops::AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        self.rows = self.rows.wrapping_add(other.rows);
        self.own = self.own.wrapping_add(other.own);
        self.all = self.all.wrapping_add(other.all);
    }
}

impl std::ops::AddAssign for Rows {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.deleted += other.deleted;
        self.written += other.written;
    }
}

impl Report {
    pub fn rows(&self) -> Rows {
        Rows {
            read: self.inputs.iter().map(|input| input.read).sum(),
            deleted: self.inputs.iter().map(|input| input.deleted).sum(),
            written: self.outputs.iter().map(|output| output.rows).sum(),
        }
    }
}

impl Skipped {
    /// Counts a file under its reason.
    pub fn add(list: &mut Vec<Self>, reason: &str, path: &str, size: u64) {
        match list.iter_mut().find(|skipped| skipped.reason == reason) {
            Some(skipped) => (skipped.files, skipped.bytes) = (skipped.files + 1, skipped.bytes + size),
            None => {
                list.push(Self { reason: reason.to_owned(), files: 1, bytes: size, example: path.to_owned() })
            }
        }
    }
}

impl Amount {
    /// Adds one file of this size.
    #[must_use]
    pub fn with(self, size: u64) -> Self {
        Self { files: self.files + 1, bytes: self.bytes.saturating_add(size) }
    }
}

impl crate::FileRows {
    /// Adds one file.
    pub fn add(&mut self, bytes: u64, rows: u64) {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        self.rows = self.rows.saturating_add(rows);
    }
}

impl Inspection {
    /// Returns a key for which a compaction would spare a lookup at least a tenth of its files.
    pub fn badly_clustered_key(&self) -> Option<&KeyOverlap> {
        self.clustering.iter().find(|key| key.files_per_lookup_after <= 0.9 * key.files_per_lookup)
    }

    pub fn bytes_to_rewrite(&self) -> u64 {
        self.advice.as_ref().and_then(|advice| advice.rewritten).unwrap_or_default().bytes
    }

    /// Returns the storage that only old snapshots hold.
    pub fn bytes_to_free(&self) -> u64 {
        self.history.and_then(|history| history.retained).unwrap_or_default().bytes
    }

    /// Returns how many fewer data files the table would have if the advice were followed.
    pub fn spare_files(&self) -> u64 {
        let expected = self.advice.as_ref().and_then(|advice| advice.expected);
        expected.map_or(0, |after| self.totals.unwrap_or_default().data_files.saturating_sub(after.files))
    }
}

impl MaintenanceReport {
    /// Adds the deletions of a step of the same run.
    pub fn absorb(&mut self, step: Self) {
        self.has_work |= step.has_work;
        self.expired_snapshots += step.expired_snapshots;
        for (kind, amount) in step.deleted {
            let sum = self.deleted.entry(kind).or_default();
            (sum.files, sum.bytes) = (sum.files + amount.files, sum.bytes + amount.bytes);
        }
        self.removed_refs.extend(step.removed_refs);
        self.holds.extend(step.holds);
        self.files.extend(step.files);
        self.spared.extend(step.spared);
        self.warnings.extend(step.warnings);
        self.warnings.dedup();
        self.refusal = self.refusal.take().or(step.refusal);
    }

    pub fn total_deleted(&self) -> Amount {
        let add =
            |sum: Amount, own: &Amount| Amount { files: sum.files + own.files, bytes: sum.bytes + own.bytes };
        self.deleted.values().fold(Amount::default(), add)
    }
}
