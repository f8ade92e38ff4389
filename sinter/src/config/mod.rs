//! `sinter.toml`. A key that Sinter does not know is an error, never ignored.

mod access;
mod document;
pub mod pyiceberg;
pub(crate) mod spark;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use sinter_common::options::{Options, Place};
use sinter_common::storage::{ENCRYPTION_KEYS, StorageSettings};
use sinter_common::values::{did_you_mean, unknown_key};
use sinter_common::{Error, Properties, Result};
use sinter_coordinator::settings::{Pattern, Policies};
use sinter_formats::{CATALOG_KEYS, HUDI_OPTIONS, set_table_option};
use sinter_proto::{MaintenanceStage, TableName};
use toml::Spanned;

use access::TokenSection;
pub use access::{Allow, read_secret};
use document::Document;

pub const DEFAULT_FILE: &str = "sinter.toml";
pub const CONDITIONAL_PUTS: &str = "conditional-puts";

/// A map whose keys remember their place in the file.
type Ordered<T> = BTreeMap<Spanned<String>, T>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    allow: Option<Allow>,
    budget: Ordered<String>,
    catalog: BTreeMap<String, Properties>,
    compact: Ordered<String>,
    hudi: Ordered<String>,
    policy: Ordered<String>,
    stage: BTreeMap<String, StageCredentials>,
    storage: StorageSection,
    tables: Ordered<Ordered<String>>,
    token: Ordered<TokenSection>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StorageSection {
    tables: Ordered<Properties>,
    #[serde(flatten)]
    properties: Properties,
}

/// The credentials that only one maintenance stage uses.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StageCredentials {
    pub catalog: BTreeMap<String, Properties>,
    pub storage: Properties,
}

#[derive(Default)]
pub struct Config {
    pub catalogs: BTreeMap<String, Properties>,
    pub storage: Properties,
    /// The sections `[storage.tables."PATTERN"]` in the file's order, because later patterns win.
    pub encryptions: Vec<(Pattern, Properties)>,
    /// What `[hudi]` declares about the writers.
    pub declarations: TableName,
    pub allow: Option<Allow>,
    pub policies: Policies,
    pub stages: BTreeMap<String, StageCredentials>,
    pub compact: Options,
    /// Each token's name, its place in the file, and its section.
    tokens: Vec<(String, String, TokenSection)>,
}

impl Config {
    /// Without `path`, `sinter.toml` in the current folder is read if it exists.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        match path.or(Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists())) {
            Some(path) => Self::parse(&read_text(path)?, &path.display().to_string()),
            None => Ok(Self::default()),
        }
    }

    fn parse(text: &str, name: &str) -> Result<Self> {
        let document = Document { name, text };
        let file: ConfigFile = document.deserialize()?;
        let mut config = Self {
            catalogs: file.catalog.into_iter().filter(|(_, properties)| !properties.is_empty()).collect(),
            storage: file.storage.properties,
            allow: file.allow,
            stages: file.stage,
            ..Self::default()
        };
        let of_stages =
            config.stages.values_mut().flat_map(|own| own.catalog.values_mut().chain([&mut own.storage]));
        let mut sections = config.catalogs.values_mut().chain([&mut config.storage]).chain(of_stages);
        sections.try_for_each(spark::translate).map_err(|error| error.context(name))?;
        drop(sections);
        let Self { compact, declarations, encryptions, policies, tokens, .. } = &mut config;
        document
            .each(file.compact, |key, value, line| compact.set(Place::CompactSection, key, value, line))?;
        document.each(file.hudi, |key, value, _| set_table_option(declarations, key, value))?;
        document.each(file.budget, |key, value, _| policies.set_budget(key, value))?;
        document.each(file.policy, |key, value, line| policies.set_default(key, value, line))?;
        for (pattern, line, section) in document.in_order(file.tables) {
            policies.set_for(&pattern, None, &line).map_err(|error| error.context(line))?;
            document
                .each(section, |key, value, line| policies.set_for(&pattern, Some((key, value)), line))?;
        }
        for (pattern, line, properties) in document.in_order(file.storage.tables) {
            encryptions.push((pattern.parse::<Pattern>().map_err(|error| error.context(line))?, properties));
        }
        *tokens = document.in_order(file.token);
        Ok(config)
    }
}

/// Refuses an unknown key in the sections whose keys no struct or `set` method checks.
fn check_key(section: &[&str], key: &str) -> Result<()> {
    const STAGE_SECTIONS: [&str; 2] = ["storage", "catalog"];
    let stages = MaintenanceStage::ALL.map(MaintenanceStage::name);
    match section {
        ["stage", stage, ..] if !stages.contains(stage) => Err(Error::usage(format!(
            "`{stage}` is not a stage with credentials of its own; those are {}, and compaction uses the usual ones",
            stages.join(", ")
        ))),
        ["stage", _, other, ..] if !STAGE_SECTIONS.contains(other) => {
            Err(unknown_key(other, &STAGE_SECTIONS))
        }
        ["catalog", _] | ["stage", _, "catalog", _] => check_catalog_key(key),
        ["storage"] if key == CONDITIONAL_PUTS => Ok(()),
        ["storage"] | ["stage", _, "storage"] => check_storage_key(key),
        ["storage", "tables", _] => require_known(key, ENCRYPTION_KEYS),
        ["hudi"] => require_known(key, HUDI_OPTIONS),
        _ => Ok(()),
    }
}

pub fn check_storage_key(key: &str) -> Result<()> {
    require_own_or_sparks(key, StorageSettings::keys())
}

/// Lists the keys that a catalog takes, which include those of the stores.
pub fn catalog_keys() -> impl Iterator<Item = &'static str> {
    CATALOG_KEYS.iter().copied().chain(StorageSettings::keys())
}

pub fn check_catalog_key(key: &str) -> Result<()> {
    if key.starts_with("header.") { Ok(()) } else { require_own_or_sparks(key, catalog_keys()) }
}

fn require_own_or_sparks(key: &str, known: impl IntoIterator<Item = &'static str>) -> Result<()> {
    let known = Vec::from_iter(known);
    let (sparks, unprefixed) = (spark::keys_beside(&known), spark::without_prefix(key));
    if sparks.contains(&unprefixed) || known.contains(&key) {
        return Ok(());
    }
    let remedy = match key.strip_prefix("spark.sql.catalog.").and_then(|rest| rest.split_once('.')) {
        Some((catalog, own)) => format!("write it as `{own}` under [catalog.{catalog}]"),
        None => did_you_mean(
            unprefixed,
            known.into_iter().chain(sparks),
            "leave it out, or see the keys in docs/configuration.md and docs/catalogs.md",
        ),
    };
    Err(Error::usage(format!("unknown key `{key}`")).remedy(remedy))
}

fn require_known(key: &str, known: impl IntoIterator<Item = &'static str>) -> Result<()> {
    let known = Vec::from_iter(known);
    if known.contains(&key) { Ok(()) } else { Err(unknown_key(key, &known)) }
}

/// Reads a text file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let unreadable =
        |cause: &dyn std::fmt::Display| Error::usage(format!("cannot read {}: {cause}", path.display()));
    let bytes = std::fs::read(path).map_err(|cause| unreadable(&cause))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(unreadable(&"it is not UTF-8; save it in that encoding")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_may_be_dotted_or_quoted_in_any_case_and_values_keep_their_line() {
        let text = "[Catalog.Lake]\r\nS3.Region = 'eu'\r\n\"Header.X-A\" = 1\r\n[COMPACT]\r\nTarget-Size = 1_048_576\r\n";
        let config = Config::parse(text, "f").unwrap();
        assert_eq!(["header.X-A", "s3.region"].map(|key| &config.catalogs["Lake"][key][..]), ["1", "eu"]);
        assert_eq!(
            (config.compact.target_size, config.compact.source_of("target-size")),
            (Some(1 << 20), "f line 5")
        );
    }

    #[test]
    fn mistakes_are_named_with_their_line_and_without_values() {
        for (text, expected) in [
            (
                "\n[compact]\ntarget_size = 1",
                "f line 3: unknown key `target_size`; did you mean `target-size`?",
            ),
            ("[compaction]", "f line 1: unknown key `compaction`; did you mean `compact`?"),
            ("target-size = 1", "belongs under [compact]"),
            ("[catalog]\nuri = 'secret'", "[catalog.NAME]"),
            ("[storage]\ns3.secret-access-key = secret!", "f line 2: "),
            ("[compact]\ncold-for = [1]", "must be a string"),
            ("[policy]\ncold_for = '1h'", "f line 2: unknown key `cold_for`; did you mean `cold-for`?"),
            ("[tables.'lake.*']\n\nwindows = ['soon']", "f line 3: `windows`: `soon` is not a window"),
            ("[tables.lake.db.t]", "in quotes"),
            ("[tables.'*.db.t']", "must name its catalog"),
            ("[hudi]\nstorage_lock = true", "did you mean `storage-lock`?"),
            ("[hudi]\ntimeline-timezone = 'Mars'", "f line 2: `Mars` is not a time zone"),
            ("[budget]\njobs = 0", "f line 2: `jobs`"),
            ("[allow]\ncatalog = []", "f line 2: unknown key `catalog`; did you mean `catalogs`?"),
            ("[allow]\ncatalogs = 'secret'", "f line 2: the value must be a list"),
            ("\nstorage = 'secret, expected secret'", "f line 2: this must be a section"),
            ("[token.a]\nrole = ['secret']", "f line 2: `role` must be a string"),
            ("[stage.expire]\ntoken = 'secret'", "f line 2: a stage's credentials go under"),
        ] {
            let message = Config::parse(text, "f").err().unwrap().to_string();
            assert!(message.contains(expected) && !message.contains("secret"), "{message}");
        }
    }
}
