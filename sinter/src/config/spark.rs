//! The keys with which Spark's catalogs and Hadoop's S3A are set up, under the names that Sinter has for them.

use sinter_common::values::switch;
use sinter_common::{Error, Properties, Result};

const VIRTUAL_ADDRESSING: &str = "s3.force-virtual-addressing";
/// This key has no name of its own in Sinter, but chooses the scheme of an endpoint that has none.
const HAS_TLS: &str = "fs.s3a.connection.ssl.enabled";
const PREFIXES: [&str; 2] = ["spark.hadoop.", "hadoop."];

/// Each of Spark's keys, with Sinter's. An empty name stands for a key that chooses or tunes a Java class.
const KEYS: [(&str, &str); 23] = [
    ("catalog-impl", "type"),
    ("s3.path-style-access", VIRTUAL_ADDRESSING),
    ("fs.s3a.path.style.access", VIRTUAL_ADDRESSING),
    ("fs.s3a.endpoint", "s3.endpoint"),
    ("fs.s3a.endpoint.region", "s3.region"),
    ("fs.s3a.access.key", "s3.access-key-id"),
    ("fs.s3a.secret.key", "s3.secret-access-key"),
    ("fs.s3a.session.token", "s3.session-token"),
    ("fs.s3a.assumed.role.arn", "s3.role-arn"),
    ("client.assume-role.region", "client.region"),
    ("io-impl", ""),
    ("cache-enabled", ""),
    ("cache.expiration-interval-ms", ""),
    ("clients", ""),
    ("default-namespace", ""),
    ("http-client.type", ""),
    ("jdbc.schema-version", ""),
    (HAS_TLS, ""),
    ("fs.s3a.aws.credentials.provider", ""),
    ("fs.s3a.committer.name", ""),
    ("fs.s3a.impl", ""),
    ("fs.s3a.fast.upload", ""),
    ("fs.s3a.connection.maximum", ""),
];

/// Returns Sinter's name for one of Spark's keys. It is empty for a key that Sinter has no need of.
fn own_name(key: &str) -> Option<&'static str> {
    KEYS.iter().find(|(theirs, _)| *theirs == without_prefix(key)).map(|(_, own)| *own)
}

pub(super) fn without_prefix(key: &str) -> &str {
    PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(key)
}

/// Lists those of Spark's keys that are accepted wherever the `known` keys are.
pub(super) fn keys_beside(known: &[&str]) -> Vec<&'static str> {
    let is_accepted = |own: &str| own.is_empty() || known.contains(&own);
    KEYS.iter().filter(|(_, own)| is_accepted(own)).map(|(theirs, _)| *theirs).collect()
}

/// Replaces Spark's keys by Sinter's, unless those are given too.
pub(crate) fn translate(properties: &mut Properties) -> Result<()> {
    let theirs = Vec::from_iter(properties.extract_if(.., |key, _| own_name(key).is_some()));
    let has_tls = theirs.iter().find(|(key, _)| without_prefix(key) == HAS_TLS);
    let has_tls = has_tls
        .map_or(Ok(true), |(key, value)| switch(value).map_err(|error| error.context(format!("`{key}`"))))?;
    for (key, value) in theirs {
        let Some(own) = own_name(&key).filter(|own| !own.is_empty()) else { continue };
        let value = own_value(own, value, has_tls).map_err(|error| error.context(format!("`{key}`")))?;
        properties.entry(own.to_owned()).or_insert(value);
    }
    Ok(())
}

fn own_value(own: &str, value: String, has_tls: bool) -> Result<String> {
    Ok(match own {
        VIRTUAL_ADDRESSING => (!switch(&value)?).to_string(),
        "s3.endpoint" if !value.contains("://") => {
            format!("{}://{value}", if has_tls { "https" } else { "http" })
        }
        "type" => {
            let class = value.strip_prefix("org.apache.iceberg.").and_then(|class| class.rsplit('.').next());
            let kind = class.and_then(|class| class.strip_suffix("Catalog")).map(str::to_ascii_lowercase);
            kind.ok_or_else(|| {
                Error::usage("Sinter cannot load a Java class; set `type` to rest, sql, hive or glue")
            })?
        }
        _ => value,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_without_a_scheme_follows_the_switch_for_tls() {
        for (has_tls, expected) in [("true", "https://store:9000"), ("false", "http://store:9000")] {
            let given = [("spark.hadoop.fs.s3a.endpoint", "store:9000"), (HAS_TLS, has_tls)];
            let mut properties = Properties::from(given.map(|(key, value)| (key.into(), value.into())));
            translate(&mut properties).unwrap();
            assert_eq!(properties, Properties::from([("s3.endpoint".into(), expected.into())]));
        }
    }
}
