//! Adds what workers have examined to a job's findings.

use sinter_common::Result;
use sinter_common::cancellation::unless_cancelled;
use sinter_formats::verify::{self, path_hash};
use sinter_proto::{AgedFile, Examined, Findings};

use super::Runner;
use crate::core::Event;

impl Runner {
    pub(super) async fn assess(
        &mut self,
        examined: Vec<Examined>,
        mut findings: Box<Findings>,
    ) -> Result<Event> {
        if let Some(verification) = &mut findings.verification {
            unless_cancelled(verify::assess(&*self.head().await?, examined, verification)).await??;
        } else if let Some(ages) = &mut findings.ages {
            for Examined { file, expired_rows, .. } in examined {
                let file = file.unwrap_or_default();
                let young_rows = file.rows.saturating_sub(expired_rows);
                ages.files.push(AgedFile { path: path_hash(&file.path), expired_rows, young_rows });
                ages.was_clear &= expired_rows == 0;
            }
        }
        Ok(Event::Assessed(findings))
    }
}
