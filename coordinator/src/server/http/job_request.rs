//! Reads a job from the API's parameters, which have the names of the command's flags.

use serde_json::{Map, Value};
use sinter_common::options::{Command, Options, Place};
use sinter_common::values::unknown_key;
use sinter_common::{Error, Result, table_name};
use sinter_formats::{TABLE_OPTIONS, set_table_option};
use sinter_proto::JobRequest;

use super::call::{required, text};

/// This option is about the machine on which a command is typed, so the API does not take it.
const LOCAL_OPTION: &str = "memory-limit";

/// Returns the request, and whether only its plan is asked for. The dry run of a repair is a job of its own.
pub(super) fn read(parameters: &Map<String, Value>) -> Result<(JobRequest, bool)> {
    let get = |key: &str| parameters.get(key).map(|value| text(key, value)).transpose();
    let (name, stage) = (required("table", get("table")?)?, get("stage")?.unwrap_or("compact".to_owned()));
    let command = Command::stages().find(|command| command.name() == stage).ok_or_else(|| {
        let known: Vec<_> = Command::stages().map(Command::name).collect();
        Error::usage(format!("`{stage}` is not a stage; write one of {}", known.join(", ")))
    })?;
    let place = Place::Command(command);
    let option_keys: Vec<_> = Options::keys(place).filter(|key| *key != LOCAL_OPTION).collect();
    let mut table = table_name::require_table(table_name::parse(&name)?, &name)?;
    let mut options = Options::default();
    for (key, value) in parameters {
        match &key[..] {
            "table" | "stage" => {}
            key if TABLE_OPTIONS.contains(&key) => set_table_option(&mut table, key, &text(key, value)?)?,
            key if option_keys.contains(&key) => {
                options.set(place, key, &text(key, value)?, &format!("--{key}"))?
            }
            key => {
                return Err(unknown_key(
                    key,
                    &[&["table", "stage"][..], &TABLE_OPTIONS, &option_keys].concat(),
                ));
            }
        }
    }
    let request = options.job_request(command, table, true)?;
    let is_preview = options.dry_run && !request.only_reads();
    Ok((request, is_preview))
}
