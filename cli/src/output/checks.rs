//! What `sinter check` prints.

use sinter_common::Result;
use sinter_formats::check::{Finding, Verdict};

use super::line;
use super::text::printable;

pub fn checks(table: &str, findings: &[Finding], is_ok: bool, json: bool) -> Result<()> {
    if json {
        return line(serde_json::json!({"table": table, "ok": is_ok, "checks": findings}));
    }
    for Finding { name, result, detail, remedy } in findings {
        let result = match result {
            Verdict::Ok => "ok",
            Verdict::Failed => "FAILED",
            Verdict::Warning => "warning",
            Verdict::NotTried => "not tried",
        };
        line(format!("{name:<16} {result:<10} {}", printable(detail)))?;
        if let Some(remedy) = remedy {
            line(format!("{:<16} {:<10} {}", "", "remedy", printable(remedy)))?;
        }
    }
    let verdict = if is_ok { "can" } else { "cannot yet" };
    line(format!("\nSinter {verdict} work on {}. The table was not changed.", printable(table)))
}
