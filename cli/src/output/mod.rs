//! What the commands print: text for people, or one JSON document.

mod bar;
mod json;
mod text;

use std::io::{self, Write};
use std::time::Duration;

pub use bar::Bar;
use sinter_common::storage::Location;
use sinter_common::{Error, Result};
use sinter_coordinator::{Plan, Summary};

/// Prints a line. A reader that has gone away, such as `head`, is no failure.
pub fn line(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("cannot write the output: {cause}")))
        }
        _ => Ok(()),
    }
}

pub fn failure(error: &Error, json: bool) {
    if json {
        // The message below goes out whatever becomes of this one.
        let _ = line(json::failure(error));
    }
    eprintln!("error: {}", text::printable(&error.to_string()));
}

/// Local files are given as plain paths, which every tool can open.
pub fn files(paths: &[String], json: bool) -> Result<()> {
    let plain =
        |path: &String| Location::parse(path).ok()?.local_path().map(|path| path.display().to_string());
    let paths: Vec<String> = paths.iter().map(|path| plain(path).unwrap_or_else(|| path.clone())).collect();
    match (json, paths.is_empty()) {
        (true, _) => line(serde_json::json!({ "files": paths })),
        (false, true) => Ok(()),
        (false, false) => line(paths.join("\n")),
    }
}

pub fn plan(table: &str, plan: &Plan, json: bool) -> Result<()> {
    if json { line(json::plan(table, plan)) } else { line(text::plan(table, plan)) }
}

pub fn summary(table: &str, summary: &Summary, elapsed: Duration, json: bool) -> Result<()> {
    if json {
        line(json::summary(table, summary, elapsed))
    } else {
        line(text::summary(table, summary, elapsed))
    }
}
