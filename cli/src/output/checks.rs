//! What `sinter check` prints.

use sinter_proto::{AccessCheck, AccessReport, EXIT_DONE, EXIT_FAILED, Savings};

use super::TableReport;
use super::text::join;

pub fn checks(report: &AccessReport) -> TableReport {
    let mut lines = Vec::new();
    for AccessCheck { name, result, detail, remedy } in &report.checks {
        let result = if result == "failed" { result.to_uppercase() } else { result.replace('-', " ") };
        lines.push(format!("{name:<16} {result:<10} {detail}"));
        lines.extend(remedy.iter().map(|remedy| format!("{:<16} {:<10} {remedy}", "", "remedy")));
    }
    let (verdict, exit_code) = if report.ok { ("can", EXIT_DONE) } else { ("cannot yet", EXIT_FAILED) };
    lines.extend([
        String::new(),
        format!("Sinter {verdict} work on {}. The table was not changed.", report.table),
    ]);
    TableReport {
        document: serde_json::json!(report),
        text: join(lines),
        exit_code,
        savings: Savings::default(),
    }
}
