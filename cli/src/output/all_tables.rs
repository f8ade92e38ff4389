//! Prints the tables of a pattern as each ends, and then their totals. As JSON they are one document.

use serde_json::json;
use sinter::documents::{Failure, LakeTotals, PatternResult};
use sinter_common::Result;
use sinter_common::units::{counted, format_count, format_size};
use sinter_proto::{EXIT_DONE, EXIT_FAILED, EXIT_PARTIAL, EXIT_USAGE, Savings};

use super::text::printable;
use super::{TableReport, exit_code, failure, line};

const FAILURES_NAMED: usize = 10;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Content {
    Reports,
    DryRuns,
    /// Only the paths go to standard output, so that another program can read them.
    Paths,
}

pub struct PatternReport {
    content: Content,
    all: PatternResult,
    json: bool,
    /// The tables that failed or are damaged, each with its exit code.
    failures: Vec<(String, u8)>,
}

impl PatternReport {
    pub fn new(pattern: String, tables: usize, content: Content, json: bool) -> Self {
        let totals = LakeTotals { tables: tables as u64, not_tried: tables as u64, ..LakeTotals::default() };
        Self {
            content,
            all: PatternResult { pattern, outcome: "done", tables: Vec::new(), totals },
            json,
            failures: Vec::new(),
        }
    }

    pub fn add(&mut self, table: &str, report: Result<TableReport>) -> Result<()> {
        let mut report = report.unwrap_or_else(|error| {
            failure(&error.clone().context(table), false);
            let text = if self.content == Content::Paths { "" } else { "Failed." }.to_owned();
            let document = json!(Failure::from(&error));
            TableReport { document, text, exit_code: exit_code(&error), savings: Savings::default() }
        });
        let totals = &mut self.all.totals;
        totals.not_tried -= 1;
        totals.savings += report.savings;
        match report.exit_code {
            EXIT_DONE => {}
            EXIT_PARTIAL => totals.partial += 1,
            code => {
                totals.failed += 1;
                self.failures.push((printable(table), code));
            }
        }
        if !self.json {
            return match self.content {
                Content::Paths => report.print(false).map(drop),
                _ => line(format!("== {}\n{}\n", printable(table), report.text)),
            };
        }
        if report.document["table"].is_null() {
            report.document["table"] = table.into();
        }
        self.all.tables.push(report.document);
        Ok(())
    }

    /// Prints the totals, and returns the exit code.
    pub fn finish(mut self) -> Result<u8> {
        let is_dry_run = self.content == Content::DryRuns;
        let LakeTotals { tables, failed, partial, not_tried, .. } = self.all.totals;
        let (outcome, code) = match (failed + not_tried, partial) {
            _ if failed == tables && self.failures.iter().all(|(_, code)| *code == EXIT_USAGE) => {
                ("failed", EXIT_USAGE)
            }
            (1.., _) => ("failed", EXIT_FAILED),
            (_, 1..) => ("partial", EXIT_PARTIAL),
            _ => (if is_dry_run { "dry-run" } else { "done" }, EXIT_DONE),
        };
        self.all.outcome = outcome;
        match (self.json, self.content) {
            (true, _) => line(json!(self.all))?,
            (false, Content::Paths) => eprintln!("{}", self.totals(is_dry_run)),
            (false, _) => line(self.totals(is_dry_run))?,
        }
        Ok(code)
    }

    fn totals(&self, is_dry_run: bool) -> String {
        let LakeTotals { tables, failed, partial, not_tried, savings } = self.all.totals;
        let listed = |facts: &[(u64, String)]| {
            let texts = facts.iter().filter(|(amount, _)| *amount > 0).map(|(_, text)| &text[..]);
            match &Vec::from_iter(texts)[..] {
                [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
                one_or_none => one_or_none.concat(),
            }
        };
        let counts = [
            (tables - failed - partial - not_tried, "succeeded"),
            (partial, "with work left"),
            (failed, "failed or damaged"),
            (not_tried, "not tried"),
        ];
        let counts = listed(&counts.map(|(count, what)| (count, format!("{} {what}", format_count(count)))));
        let mut text = format!("Total of {}: {counts}.", counted(tables, "table"));
        let verb = |done, planned| if is_dry_run { planned } else { done };
        let removed = savings.files_removed.max(0) as u64;
        let achieved = listed(&[
            (removed, format!("removed {}", counted(removed, "file"))),
            (
                savings.bytes_rewritten,
                format!("{} {}", verb("rewrote", "would rewrite"), format_size(savings.bytes_rewritten)),
            ),
            (
                savings.bytes_freed,
                format!("{} {}", verb("freed", "would free"), format_size(savings.bytes_freed)),
            ),
            (
                savings.rows_dropped,
                format!(
                    "{} {}",
                    verb("dropped", "would drop at least"),
                    counted(savings.rows_dropped, "row")
                ),
            ),
        ]);
        if !achieved.is_empty() {
            text += &format!("\nSinter {achieved}.");
        }
        if failed > 0 {
            let names =
                Vec::from_iter(self.failures.iter().take(FAILURES_NAMED).map(|(table, _)| &table[..]));
            let more = if self.failures.len() > FAILURES_NAMED { ", and more" } else { "" };
            text += &format!("\nLook at: {}{more}", names.join(", "));
        }
        text
    }
}
