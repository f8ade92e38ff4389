//! The keys with which Spark's catalogs and Hadoop's S3A are set up, under the names that Sinter has for them.

use sinter_common::values::switch;
use sinter_common::{Error, Properties, Result};

const VIRTUAL_ADDRESSING: &str = "s3.force-virtual-addressing";
const PREFIXES: [&str; 2] = ["spark.hadoop.", "hadoop."];

/// Each of Spark's keys, with Sinter's. An empty name stands for a key that chooses or tunes a Java class.
const KEYS: [(&str, &str); 20] = [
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
    ("fs.s3a.impl", ""),
    ("fs.s3a.fast.upload", ""),
    ("fs.s3a.connection.maximum", ""),
];

/// Returns Sinter's name for one of Spark's keys. It is empty for a key that Sinter has no need of.
pub(super) fn own_name(key: &str) -> Option<&'static str> {
    let key = PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(key);
    KEYS.iter().find(|(theirs, _)| *theirs == key).map(|(_, own)| *own)
}

/// Replaces Spark's keys by Sinter's, unless those are given too.
pub(crate) fn translate(properties: &mut Properties) -> Result<()> {
    let theirs = Vec::from_iter(properties.extract_if(.., |key, _| own_name(key).is_some()));
    for (key, value) in theirs {
        let Some(own) = own_name(&key).filter(|own| !own.is_empty()) else { continue };
        let value = own_value(own, value).map_err(|error| error.context(format!("`{key}`")))?;
        properties.entry(own.to_owned()).or_insert(value);
    }
    Ok(())
}

fn own_value(own: &str, value: String) -> Result<String> {
    Ok(match own {
        VIRTUAL_ADDRESSING => (!switch(&value)?).to_string(),
        "s3.endpoint" if !value.contains("://") => format!("https://{value}"),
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
