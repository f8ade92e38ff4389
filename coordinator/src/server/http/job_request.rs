//! Reads a command from the API's parameters, which have the names of its flags.

use sinter_common::Result;
use sinter_common::options::{Command, Flag, Options, Place};
use sinter_formats::{TABLE_OPTIONS, set_table_option};
use sinter_proto::TableName;

use super::call::{ApiCall, text};

/// Returns the flags that the API takes. One is about the machine on which a command is typed, and is left out.
pub(super) fn flags(command: Command) -> impl Iterator<Item = Flag> {
    command.flags().filter(|flag| flag.name != "memory-limit")
}

/// Adds the options that go with a table's name.
pub(super) fn with_table_options(mut table: TableName, call: &ApiCall) -> Result<TableName> {
    for key in TABLE_OPTIONS {
        call.get(key)?.map(|text| set_table_option(&mut table, key, &text)).transpose()?;
    }
    Ok(table)
}

pub(super) fn read(call: &ApiCall) -> Result<(Command, Options)> {
    let command = Command::named(call.get("stage")?.as_deref().unwrap_or("compact"))?;
    let own = Vec::from_iter(flags(command).map(|flag| flag.name));
    call.check_keys(&[&["table", "stage"][..], &TABLE_OPTIONS, &own].concat())?;
    let mut options = Options::default();
    for (key, value) in call.parameters.iter().filter(|(key, _)| own.contains(&&key[..])) {
        options.set(Place::Command(command), key, &text(key, value)?, &format!("--{key}"))?;
    }
    Ok((command, options))
}
