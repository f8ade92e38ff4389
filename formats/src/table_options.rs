//! The options that go with a table's name. Only the formats know what they mean.

use sinter_common::Result;
use sinter_common::values::{switch, unknown_key};
use sinter_proto::TableName;

pub const HUDI_OPTIONS: [&str; 3] = ["no-other-writers", "storage-lock", "timeline-timezone"];
pub const TABLE_OPTIONS: [&str; 6] =
    ["branch", "output", "conditional-puts", HUDI_OPTIONS[0], HUDI_OPTIONS[1], HUDI_OPTIONS[2]];

/// Sets one of [`TABLE_OPTIONS`] from its text.
pub fn set_table_option(table: &mut TableName, key: &str, text: &str) -> Result<()> {
    let switch = || switch(text).map_err(|error| error.context(format!("`{key}`")));
    match key {
        "branch" => table.branch = Some(text.to_owned()),
        "output" => table.output = Some(text.to_owned()),
        "conditional-puts" => table.conditional_puts = switch()?,
        "no-other-writers" => table.hudi.get_or_insert_default().no_other_writers = switch()?,
        "storage-lock" => table.hudi.get_or_insert_default().storage_lock = switch()?,
        "timeline-timezone" => {
            sinter_common::zone::Zone::parse(text)?;
            table.hudi.get_or_insert_default().timeline_timezone = Some(text.to_owned());
        }
        _ => return Err(unknown_key(key, &TABLE_OPTIONS)),
    }
    Ok(())
}

/// Takes from `defaults` what `table` does not declare of its writers.
pub fn with_default_declarations(mut table: TableName, defaults: &TableName) -> TableName {
    table.conditional_puts |= defaults.conditional_puts;
    if let Some(default) = &defaults.hudi {
        let own = table.hudi.get_or_insert_default();
        // These are two answers to one question, so they are never mixed from both places.
        if !own.no_other_writers && !own.storage_lock {
            own.no_other_writers = default.no_other_writers;
            own.storage_lock = default.storage_lock;
        }
        own.timeline_timezone = own.timeline_timezone.take().or_else(|| default.timeline_timezone.clone());
    }
    table
}

/// Returns the table's name with each declaration that might let Sinter commit to it, and what that declaration says.
pub fn possible_declarations(table: &TableName) -> Vec<(TableName, &'static str)> {
    let with_puts = TableName { conditional_puts: true, ..table.clone() };
    let mut alone = table.clone();
    alone.hudi.get_or_insert_default().no_other_writers = true;
    vec![
        (with_puts, "every writer commits with conditional puts, as --conditional-puts declares"),
        (
            alone,
            "nothing else writes meanwhile, as --no-other-writers declares. If all writers take Hudi's storage-based lock, pass --storage-lock instead",
        ),
    ]
}
