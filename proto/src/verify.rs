//! Methods of the messages that describe damage.

use crate::{Damage, Finding, Mend, Verification, VerifyRequest};

impl Damage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::WrongSize => "wrong-size",
            Self::Unreadable => "unreadable",
            Self::Replaced => "replaced",
            Self::WrongMetrics => "wrong-metrics",
            Self::ListedTwice => "listed-twice",
        }
    }
}

impl Mend {
    pub fn name(self) -> Option<&'static str> {
        Some(match self {
            Self::None => return None,
            Self::Restore => "restore",
            Self::Correct => "correct",
            Self::Deduplicate => "deduplicate",
            Self::Salvage => "salvage",
            Self::Drop => "drop",
        })
    }

    pub fn loses_rows(self) -> bool {
        matches!(self, Self::Salvage | Self::Drop)
    }
}

impl Finding {
    /// Whether the job's commit is still to change this file's entries in the metadata, with no worker's help.
    pub fn awaits_edit(&self) -> bool {
        self.is_planned && !self.is_mended && matches!(self.mend(), Mend::Correct | Mend::Deduplicate)
    }
}

impl VerifyRequest {
    /// Whether a repair with these options carries the mend out.
    pub fn allows(&self, mend: Mend) -> bool {
        mend != Mend::None && (self.drop_missing || !mend.loses_rows())
    }
}

impl Verification {
    /// Returns what a job's status shows, with at most this many findings. Those that are not mended come first.
    pub fn abridged(&self, most_findings: usize) -> Self {
        let with = |is_mended: bool| self.findings.iter().filter(move |own| own.is_mended == is_mended);
        let shown =
            |own: &Finding| Finding { damaged_rows: Vec::new(), measured: None, fits: None, ..own.clone() };
        Self {
            findings: with(false).chain(with(true)).take(most_findings).map(shown).collect(),
            skipped: self.skipped.clone(),
            damaged_files: with(false).count() as u64,
            mended_files: with(true).count() as u64,
            ..*self
        }
    }
}

impl crate::Verification {
    /// Whether a repair has dropped a file whose rows the metadata does not count.
    pub fn has_uncounted_loss(&self) -> bool {
        self.findings.iter().any(|own| own.is_mended && own.mend().loses_rows() && own.rows.is_none())
    }
}
