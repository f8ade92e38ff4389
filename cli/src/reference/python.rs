//! Writes the Python package's functions from the command line, and its result types from the API's schemas.

use std::collections::BTreeSet;

use clap::{Arg, ArgAction};
use schemars::generate::SchemaSettings;
use serde_json::Value;
use sinter::documents::{AllStages, Job, Jobs, PatternResult, Ranking, Tables, Workers};
use sinter_proto::{AccessReport, FileList, TableStatus};

use super::{all_commands, flags, help, name, value_name};

const NOTICE: &str = "# scripts/generate writes this file from the Rust code.";
/// These commands run servers or print no JSON.
const LEFT_OUT: [&str; 4] = ["coordinator", "worker", "probe", "completions"];
/// The package sets these flags itself.
const OWN_FLAGS: [&str; 3] = ["json", "log-format", "progress-json"];

fn result_type(command: &str) -> &'static str {
    match command {
        "demo" | "compact" | "compact_deletes" => "Compaction",
        "init" => "Document",
        "inspect" => "Inspection",
        "check" => "AccessReport",
        "files" => "FileList",
        "verify" | "repair" => "DamageReport",
        "expire_data" => "DataExpiry",
        "maintain" => "AllStages",
        "jobs_list" => "Jobs",
        "jobs_show" | "jobs_cancel" => "Job",
        "tables_list" => "Tables",
        "tables_show" | "pause" | "resume" => "TableStatus",
        "workers_list" | "workers_drain" => "Workers",
        _ => "Maintenance",
    }
}

fn keyword(flag: &Arg) -> String {
    name(flag).replace("-property", "-properties").replace('-', "_")
}

fn flag_type(flag: &Arg) -> &'static str {
    match (name(flag), &value_name(flag)[..]) {
        ("unique-key", _) => "bool | str | Sequence[str]",
        ("pin", _) => "int | str | Sequence[int | str]",
        _ if matches!(flag.get_action(), ArgAction::Count) => "int",
        (_, "") => "bool",
        (_, "N") => "int",
        (_, "SHARE") => "float | str",
        (_, "SIZE") => "int | str",
        (_, "N|SIZE|TIME") => "int | str | timedelta",
        (_, "AGE" | "TIME") => "str | timedelta",
        (_, "AGE|TIME") => "str | timedelta | date",
        (_, "FILE" | "FOLDER") => "str | PathLike[str]",
        (_, "UUID") => "str | UUID",
        (_, "KEY=VALUE") => "Mapping[str, object]",
        (_, list) if list.contains(',') => "str | Sequence[str]",
        _ => "str",
    }
}

pub(super) fn commands() -> String {
    let commands =
        Vec::from_iter(all_commands().into_iter().filter(|(words, _)| !LEFT_OUT.contains(&&words[0][..])));
    let names = Vec::from_iter(commands.iter().map(|(words, _)| words.join("_").replace('-', "_")));
    let (_, compact) = commands.iter().find(|(words, _)| words[0] == "compact").unwrap();
    let settings = flags(compact).filter(|flag| flag.is_global_set() && !OWN_FLAGS.contains(&name(flag)));
    let settings = String::from_iter(settings.map(|flag| {
        format!("    {}: {} | None\n    \"\"\"{}\"\"\"\n", keyword(flag), flag_type(flag), help(flag))
    }));
    let mut text = format!(
        r#""""A function for each command, whose keyword arguments are its flags."""

{NOTICE}

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from os import PathLike
from typing import TypedDict, Unpack
from uuid import UUID

from sinter_lake import results
from sinter_lake._invocation import keywords
from sinter_lake._progress import OnProgress
from sinter_lake._run import run
from sinter_lake._tables import TableLike

__all__ = {names:?}


class Settings(TypedDict, total=False):
    """The arguments that every function takes."""

    check: bool
    """With False, damage, failed tables of a pattern and unfinished work raise no exception"""
    progress: bool | OnProgress
    """Whether to draw a progress bar, or a callback for each Progress [default: in terminals and notebooks]"""
{settings}"#
    );
    for ((words, command), function) in commands.iter().zip(&names) {
        let own = Vec::from_iter(flags(command).filter(|flag| !flag.is_global_set()));
        let positional = command.get_positionals().next().map(|argument| {
            let (name, is_required) = (argument.get_id().as_str(), argument.is_required_set());
            let kind = match name {
                "table" if function != "init" => "TableLike",
                "workers" => "str | Sequence[str]",
                "dir" => "str | PathLike[str]",
                _ => "str",
            };
            (name, format!("    {name}: {kind}{},\n", if is_required { "" } else { " | None = None" }))
        });
        let (argument, declared) = positional.unwrap_or(("None", String::new()));
        let parameters = String::from_iter(
            own.iter().map(|flag| format!("    {}: {} | None = None,\n", keyword(flag), flag_type(flag))),
        );
        let explained =
            own.iter().map(|flag| format!("\n    {}: {}", keyword(flag), help(flag).replace('"', "\\\"")));
        let given = own.iter().map(|flag| format!("{:?}: {}", keyword(flag), keyword(flag)));
        let (star, end) = if own.is_empty() { ("", "") } else { ("    *,\n", "\n") };
        text += &format!(
            "\n\ndef {function}(\n{declared}{star}{parameters}    **settings: Unpack[Settings],\n) -> results.{result}:\n    \"\"\"{about}.{end}{explained}\n    \"\"\"\n    return run(results.{result}, {words:?}, {argument}, keywords({{{given}}}, settings, Settings))\n",
            result = result_type(function),
            about = command.get_about().unwrap(),
            explained = String::from_iter(explained),
            given = Vec::from_iter(given).join(", "),
        );
    }
    text
}

fn python_type(schema: &Value) -> String {
    if let Some(reference) = schema["$ref"].as_str() {
        return reference.rsplit('/').next().unwrap().to_owned();
    }
    if let Some(choices) = schema["anyOf"].as_array() {
        return Vec::from_iter(choices.iter().map(python_type)).join(" | ");
    }
    let of_kind = |kind: &Value| match kind.as_str() {
        Some("string") => "str".to_owned(),
        Some("integer") => "int".to_owned(),
        Some("number") => "float".to_owned(),
        Some("boolean") => "bool".to_owned(),
        Some("null") => "None".to_owned(),
        Some("array") => format!("list[{}]", python_type(&schema["items"])),
        Some("object") => format!("dict[str, {}]", python_type(&schema["additionalProperties"])),
        _ => "Any".to_owned(),
    };
    schema["type"].as_array().map_or_else(
        || of_kind(&schema["type"]),
        |kinds| Vec::from_iter(kinds.iter().map(of_kind)).join(" | "),
    )
}

pub(super) fn results() -> String {
    let mut generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    generator.subschema_for::<(
        Job,
        Jobs,
        Tables,
        TableStatus,
        Workers,
        Ranking,
        AccessReport,
        FileList,
        AllStages,
        PatternResult,
    )>();
    let (mut classes, mut unions) = (String::new(), String::new());
    let docstring = |schema: &Value| {
        schema["description"].as_str().map(|text| format!("    \"\"\"{}\"\"\"\n", text.replace('\n', " ")))
    };
    for (name, schema) in generator.take_definitions(true) {
        let Some(properties) = schema["properties"].as_object() else {
            unions += &format!("\n\n{name} = {}\n", python_type(&schema));
            continue;
        };
        classes += &format!(
            "\n\nclass {name}(Document):\n{}",
            docstring(&schema).map(|text| text + "\n").unwrap_or_default()
        );
        for (key, own) in properties {
            classes += &format!("    {key}: {}\n{}", python_type(own), docstring(own).unwrap_or_default());
        }
    }
    format!(
        r#""""The types of what the functions return. A dry run and a pattern give other keys, as with `--json`."""

{NOTICE}

from __future__ import annotations

from typing import Any

from sinter_lake._document import Document as Document
{classes}{unions}"#
    )
}

pub(super) fn keys() -> String {
    let keys = String::from_iter(
        BTreeSet::from_iter(sinter::catalog_keys()).iter().map(|key| format!("    {key:?},\n")),
    );
    format!(
        "\"\"\"The keys that Sinter takes for a catalog and its storage.\"\"\"\n\n{NOTICE}\n\nCATALOG_KEYS = {{\n{keys}}}\n"
    )
}
