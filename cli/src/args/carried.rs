//! Repeats the flags that reach a table, so that a command which Sinter prints runs as it is printed.

use clap::ArgMatches;
use clap::parser::ValueSource;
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

/// Returns those flags as they were typed, each after a space, with `...` in the place of a secret.
pub fn carried_flags(matches: &ArgMatches) -> String {
    typed_flags(matches, &FLAGS)
}

pub fn typed_flags(matches: &ArgMatches, names: &[&str]) -> String {
    let mut flags = String::new();
    for &flag in names {
        let id = flag.replace('-', "_");
        if matches.value_source(&id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if matches.try_get_one::<bool>(&id).is_ok() {
            flags += &format!(" --{flag}");
            continue;
        }
        for value in matches.get_raw(&id).into_iter().flatten().map(|value| value.to_string_lossy()) {
            let shown = match value.split_once('=').filter(|_| flag.ends_with("property")) {
                Some((key, own)) if is_secret(key, own) => format!("{key}=..."),
                None if is_secret(flag, &value) => "...".to_owned(),
                _ => value.into_owned(),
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
