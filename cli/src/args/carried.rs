//! Repeats the flags that reach a table, so that a command which Sinter prints runs as it is printed.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};
use sinter_common::table_name::quoted;

const FLAGS: [&str; 10] = [
    "config",
    "catalog-uri",
    "catalog-property",
    "storage-property",
    "coordinator",
    "token",
    "token-file",
    "tls-ca",
    "tls-cert",
    "tls-key",
];
const SECRET_WORDS: [&str; 9] = [
    "secret",
    "token",
    "password",
    "credential",
    "access-key",
    "access.key",
    "account-key",
    "header.",
    "sse.key",
];

/// Whether a setting must not be printed or written down.
pub fn is_secret(key: &str, value: &str) -> bool {
    let has_password = value
        .rsplit_once('@')
        .is_some_and(|(start, _)| start.rsplit("//").next().is_some_and(|user| user.contains(':')));
    let query = value.split_once('?').map_or("", |(_, query)| query);
    let is_named = |text: &str| SECRET_WORDS.iter().any(|word| text.to_lowercase().contains(word));
    has_password
        || is_named(query)
        || (is_named(key) && !key.ends_with("-file") && !key.ends_with("-credentials"))
}

/// Returns the flags that reach the table.
pub fn carried_flags(command: &str, matches: &ArgMatches) -> String {
    typed_flags(command, matches, |flag| FLAGS.contains(&flag))
}

/// Returns a command's flags as they were typed, each after a space, with `...` in the place of a secret.
pub fn typed_flags(command: &str, matches: &ArgMatches, is_wanted: impl Fn(&str) -> bool) -> String {
    let parser = super::command();
    let own = parser.find_subcommand(command).into_iter().flat_map(clap::Command::get_arguments);
    let is_typed = |arg: &&Arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let mut flags = String::new();
    for arg in parser.get_arguments().chain(own).filter(is_typed) {
        let Some(flag) = arg.get_long().filter(|flag| is_wanted(flag)) else { continue };
        if !arg.get_action().takes_values() {
            flags += &format!(" --{flag}");
            continue;
        }
        let values = matches.get_raw(arg.get_id().as_str()).into_iter().flatten();
        let values = Vec::from_iter(values.map(|value| value.to_string_lossy()));
        // One value of a property flag can hold several properties, as lines.
        let is_property = flag.ends_with("property");
        for value in values.iter().flat_map(|value| value.split(|c| is_property && c == '\n')) {
            let shown = match value.split_once('=').filter(|_| is_property) {
                Some((key, own)) if is_secret(key, own) => format!("{key}=..."),
                None if is_secret(flag, value) => "...".to_owned(),
                _ => value.to_owned(),
            };
            flags += &format!(" --{flag} {}", quoted(&shown));
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::is_secret;

    #[test]
    fn a_password_is_found_wherever_a_uri_has_it() {
        for rest in
            ["user:word@host/db", "user@server:word@host/db", "user:wo@rd@host/db", "host/db?password=word"]
        {
            assert!(is_secret("uri", &format!("postgresql://{rest}")), "{rest}");
        }
        assert!(!is_secret("uri", "postgresql://user@host:5432/db"));
    }
}
