//! Reads a job from the API with the command line's own parser, so that the two cannot differ.

use clap::{Arg, Command, FromArgMatches, Subcommand};
use serde_json::{Map, Value};
use sinter_common::values::unknown_key;
use sinter_common::{Error, Result};
use sinter_proto::job_request::Stage;
use sinter_proto::{JobRequest, TableName};

use super::call::{required, text};
use crate::args::{StageCommand, misuse};
use crate::config::{CONDITIONAL_PUTS, Config, hudi};
use crate::job;
use crate::stages::Asked;
use crate::target::{remote_place, whole};

/// Flags that are about the machine on which a command is typed.
const LOCAL: [&str; 10] = [
    "coordinator",
    "detach",
    "memory-limit",
    "spill-dir",
    "tls-ca",
    "tls-cert",
    "tls-key",
    "token",
    "token-file",
    "wait-for-leader",
];

/// The request, and whether it is for a dry run.
pub(super) fn job(mut parameters: Map<String, Value>) -> Result<(JobRequest, bool)> {
    let mut take = |key: &str| parameters.remove(key).map(|value| text(key, &value)).transpose();
    let (table, stage) = (required("table", take("table")?)?, take("stage")?.unwrap_or("compact".to_owned()));
    let conditional_puts =
        take(CONDITIONAL_PUTS)?.map(|value| switch(CONDITIONAL_PUTS, &value)).transpose()?;
    let keep_going = take("keep-going")?.map(|value| switch("keep-going", &value)).transpose()?;
    let mut terms = None;
    for key in hudi::KEYS {
        take(key)?.map(|value| hudi::set(&mut terms, key, &value)).transpose()?;
    }
    // The coordinator's own variables are not the caller's.
    let program = StageCommand::augment_subcommands(Command::new("sinter").no_binary_name(true))
        .mut_subcommands(|command| command.mut_args(|flag| flag.env(None)));
    let command = program.find_subcommand(&stage).ok_or_else(|| {
        let known: Vec<_> = program.get_subcommands().map(Command::get_name).collect();
        Error::usage(format!("`{stage}` is not a stage; write one of {}", known.join(", ")))
    })?;
    let mut words = vec![stage.clone(), "TABLE".to_owned(), "--coordinator=here".to_owned()];
    for (key, value) in &parameters {
        words.extend(flag(command, key, value)?);
    }
    let matches = program.clone().try_get_matches_from(words).map_err(misuse)?;
    let command = StageCommand::from_arg_matches(&matches).map_err(misuse)?;
    let mut asked =
        Asked::of(&command, matches.subcommand().map_or(&matches, |(_, own)| own), &Config::default())?;
    // A flag can only switch it on, which it is in a cluster.
    if let Stage::Compact(options) | Stage::CompactDeletes(options) = &mut asked.stage {
        options.all_or_nothing = keep_going == Some(false);
    }
    let name = TableName {
        branch: asked.table.branch.clone(),
        output: asked.table.output.clone(),
        conditional_puts: conditional_puts == Some(true),
        hudi: terms,
        ..whole(remote_place(&table)?, &table)?
    };
    Ok((job::request(name, asked.stage, asked.submission.job_id), asked.submission.dry_run))
}

pub(super) fn switch(key: &str, value: &str) -> Result<bool> {
    value.parse().map_err(|_| Error::usage(format!("`{key}` must be true or false")))
}

/// `None` for a switch that is off.
fn flag(command: &Command, key: &str, value: &Value) -> Result<Option<String>> {
    let usable =
        || command.get_arguments().filter(|own| own.get_long().is_some_and(|name| !LOCAL.contains(&name)));
    let Some(found) = usable().find(|own| own.get_long() == Some(key)) else {
        let known = ["table", "stage", CONDITIONAL_PUTS]
            .into_iter()
            .chain(hudi::KEYS)
            .chain(usable().filter_map(Arg::get_long));
        return Err(unknown_key(key, &known.collect::<Vec<_>>()));
    };
    match (found.get_action().takes_values(), text(key, value)?) {
        (true, _) if *value == Value::Array(Vec::new()) => Ok(Some(format!("--{key}"))),
        (true, value) => Ok(Some(format!("--{key}={value}"))),
        (false, value) => Ok(switch(key, &value)?.then(|| format!("--{key}"))),
    }
}
