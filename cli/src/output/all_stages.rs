//! Collects the stages of `sinter maintain` into one report.

use serde_json::json;
use sinter::documents::{AllStages, Failure};
use sinter::{Maintained, Outcome};
use sinter_common::Result;
use sinter_proto::{EXIT_DONE, EXIT_FAILED, EXIT_PARTIAL, Savings, TableName};

use super::{TableReport, failure, line, outcome};

pub struct MaintainReport {
    all: AllStages,
    /// Whether each stage's text is printed when the stage ends, and not kept.
    prints_at_once: bool,
    texts: Vec<String>,
    savings: Savings,
}

impl MaintainReport {
    pub fn new(table: &TableName, prints_at_once: bool) -> Self {
        let all = AllStages { table: table.to_string(), outcome: "done", stages: Vec::new() };
        Self { all, prints_at_once, texts: Vec::new(), savings: Savings::default() }
    }

    pub fn add(&mut self, stage: &str, result: Result<&Outcome>, flags: &str) -> Result<()> {
        let (mut document, text) = match result.and_then(|own| outcome(own, flags)) {
            Ok(report) => {
                self.savings += report.savings;
                (report.document, report.text)
            }
            Err(error) => {
                failure(&error.clone().context(stage).context(&self.all.table), false);
                (json!(Failure::from(&error)), "Failed.".to_owned())
            }
        };
        document["stage"] = stage.into();
        if self.prints_at_once {
            line(format!("== {stage}\n{text}\n"))?;
        } else if !["off", "nothing-to-do"].contains(&document["outcome"].as_str().unwrap_or_default()) {
            self.texts.push(format!("-- {stage}\n{text}"));
        }
        self.all.stages.push(document);
        Ok(())
    }

    pub fn finish(mut self, maintained: Maintained, is_dry_run: bool) -> TableReport {
        let exit_code = match maintained {
            Maintained::Done => EXIT_DONE,
            Maintained::Partial => EXIT_PARTIAL,
            Maintained::Failed => EXIT_FAILED,
        };
        if exit_code == EXIT_FAILED || is_dry_run {
            self.all.outcome = if exit_code == EXIT_FAILED { "failed" } else { "dry-run" };
        }
        if self.texts.is_empty() && !self.prints_at_once {
            self.texts.push("Nothing to do.".to_owned());
        }
        TableReport {
            document: json!(self.all),
            text: self.texts.join("\n"),
            exit_code,
            savings: self.savings,
        }
    }
}
