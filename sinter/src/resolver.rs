//! Finds the address, the storage and the credentials that go with a table's name.

use std::sync::Arc;

use sinter_common::aws::Identity;
use sinter_common::storage::{Storage, StorageSettings};
use sinter_common::table_name::no_table;
use sinter_common::values::closest;
use sinter_common::{ColumnReader, Error, Properties, Result};
use sinter_coordinator::settings::{Pattern, Policies};
use sinter_coordinator::{ResolvedTable, TableHandle, TableResolver};
use sinter_formats::{Address, with_default_declarations};
use sinter_proto::TableName;

use crate::config::{self, Allow, Config, check_catalog_key, check_storage_key};
use crate::reader::InProcessReader;

/// The settings that win over the config file.
#[derive(Clone, Default)]
pub struct Overrides {
    pub catalog_uri: Option<String>,
    /// Each catalog or storage property is written as `KEY=VALUE`.
    pub catalog_properties: Vec<String>,
    pub storage_properties: Vec<String>,
    /// What is declared of the writers of every table that is named by its path.
    pub declarations: TableName,
}

/// The order of precedence is: the overrides, `sinter.toml`, PyIceberg's settings, and the clouds' own
/// environment variables.
pub struct Resolver {
    config: Config,
    catalog_flags: Properties,
    storage_flags: Properties,
    declarations: TableName,
}

impl Resolver {
    pub fn new(config: Config, overrides: &Overrides) -> Result<Self> {
        let storage_flags =
            parse_properties(&overrides.storage_properties, "--storage-property", check_storage_key)?;
        let mut catalog_flags =
            parse_properties(&overrides.catalog_properties, "--catalog-property", check_catalog_key)?;
        catalog_flags.extend(overrides.catalog_uri.clone().map(|uri| ("uri".to_owned(), uri)));
        let mut declarations =
            with_default_declarations(overrides.declarations.clone(), &config.declarations);
        declarations.conditional_puts |= sinter_common::flag(&config.storage, config::CONDITIONAL_PUTS)
            .map_err(Error::usage)?
            == Some(true);
        Ok(Self { config, catalog_flags, storage_flags, declarations })
    }

    /// Returns the storage for files that belong to no catalog.
    pub fn storage(&self) -> Storage {
        self.storage_with(self.config.storage.clone())
    }

    fn storage_with(&self, mut properties: Properties) -> Storage {
        add_layer(&mut properties, &self.storage_flags);
        Storage::new(StorageSettings::resolve(&properties, |name| std::env::var(name).ok()))
    }

    pub fn resolve(&self, name: &TableName) -> Result<ResolvedTable> {
        let unknown = || match closest(&name.catalog, self.config.catalogs.keys().map(String::as_str)) {
            Some(close) => {
                Error::not_found(format!("there is no catalog `{}`; did you mean `{close}`?", name.catalog))
            }
            None => no_table(&name.to_string()),
        };
        self.try_resolve(name, "")?.ok_or_else(unknown)
    }

    /// Refuses a pattern whose catalog is unknown.
    pub(crate) fn check_pattern(&self, pattern: &str) -> Result<()> {
        match pattern.parse()? {
            Pattern::Name { catalog, rest } => {
                self.resolve(&TableName { catalog, name: rest, ..TableName::default() }).map(drop)
            }
            Pattern::Path { .. } => Ok(()),
        }
    }

    /// Uses the stage's own credentials, if it has any. Returns `None` if the table's catalog is unknown.
    fn try_resolve(&self, name: &TableName, stage: &str) -> Result<Option<ResolvedTable>> {
        let for_stage = |mut properties: Properties| {
            for (_, encryption) in
                self.config.encryptions.iter().filter(|(pattern, _)| pattern.matches_location(name))
            {
                StorageSettings::overlay(&mut properties, encryption);
            }
            if let Some(credentials) = self.config.stages.get(stage) {
                add_stage_layer(&mut properties, &credentials.storage);
                if let Some(layer) = credentials.catalog.get(&name.catalog) {
                    add_stage_layer(&mut properties, layer);
                }
            }
            properties
        };
        let TableName { location, catalog, namespace, name: table, branch, conditional_puts, output, hudi } =
            with_default_declarations(name.clone(), &self.declarations);
        if !location.is_empty() {
            let address = Address::Path { location, conditional_puts, output, hudi };
            return Ok(Some(ResolvedTable {
                address,
                storage: self.storage_with(for_stage(self.config.storage.clone())),
                branch,
            }));
        }
        if output.is_some() {
            return Err(Error::usage(
                "--output is for plain Parquet folders, and this is a catalog's table; leave it out",
            ));
        }
        let (own, inherited) = (self.config.catalogs.get(&catalog), config::pyiceberg::catalog(&catalog)?);
        if own.is_none() && inherited.is_empty() && self.catalog_flags.is_empty() {
            return Ok(None);
        }
        let mut properties = inherited;
        add_layer(&mut properties, &self.config.storage);
        if let Some(own) = own {
            add_layer(&mut properties, own);
        }
        let mut properties = for_stage(properties);
        add_layer(&mut properties, &self.catalog_flags);
        add_layer(&mut properties, &self.storage_flags);
        let storage = self.storage_with(properties.clone());
        let address = Address::Catalog { catalog, properties, namespace, table, conditional_puts };
        Ok(Some(ResolvedTable { storage: sinter_formats::storage_of(&address, storage)?, address, branch }))
    }
}

/// A resolver that refuses the tables outside `[allow]`.
pub(crate) struct AllowListResolver {
    pub resolver: Resolver,
    /// With `None`, every table is allowed.
    pub allow: Option<Allow>,
}

impl TableResolver for AllowListResolver {
    fn find(&self, name: &TableName) -> Result<Arc<dyn TableHandle>> {
        self.find_for(name, "")
    }

    fn column_reader(&self) -> Result<Arc<dyn ColumnReader>> {
        Ok(Arc::new(InProcessReader))
    }

    fn policies(&self) -> Policies {
        self.resolver.config.policies.clone()
    }

    fn find_for(&self, name: &TableName, stage: &str) -> Result<Arc<dyn TableHandle>> {
        let (catalog, is_path) = (&name.catalog, !name.location.is_empty());
        if !is_path && self.allow.as_ref().is_some_and(|allow| !allow.catalogs.contains(catalog)) {
            return Err(Error::invalid(format!("the coordinator does not allow the catalog `{catalog}`"))
                .remedy("add it to `catalogs` under [allow] in the coordinator's sinter.toml"));
        }
        let mut target = self.resolver.try_resolve(name, stage)?.ok_or_else(|| {
            Error::usage(format!(
                "the coordinator knows no catalog `{catalog}`; name it in the coordinator's sinter.toml"
            ))
        })?;
        if let Some(allow) = &self.allow {
            target.storage = target.storage.confined_to(&allow.locations);
        }
        if is_path {
            target.storage.locate(&name.location)?;
        }
        Ok(Arc::new(target))
    }
}

/// A key's id may be given in one place and its secret in another, but a whole credential or a profile
/// replaces an earlier one.
fn add_layer(base: &mut Properties, layer: &Properties) {
    let has = |end: &str| layer.keys().any(|key| key.ends_with(end));
    if has(".access-key-id") && !has(".secret-access-key") {
        base.extend(layer.clone());
    } else {
        StorageSettings::overlay(base, layer);
    }
}

/// Adds a stage's own credentials, so that no part of a usual credential is mixed with them.
fn add_stage_layer(base: &mut Properties, layer: &Properties) {
    const REST_LOGINS: [&str; 2] = ["token", "credential"];
    const GCS_KEYS: [&str; 2] = ["gcs.service-account-path", "gcs.oauth2.token"];
    const AZURE_KEYS: [&str; 3] = ["adls.account-key", "adls.sas-token", "adls.client-id"];
    let has_any = |keys: &[&str]| keys.iter().any(|key| layer.contains_key(*key));
    if has_any(&REST_LOGINS) {
        base.retain(|key, _| !REST_LOGINS.contains(&key.as_str()));
    }
    // Vended credentials would take the place of the keys that were given for this stage.
    let has_aws_keys = ["s3", "client"].iter().any(|prefix| Identity::is_chosen(layer, prefix));
    if has_aws_keys || has_any(&GCS_KEYS) || has_any(&AZURE_KEYS) {
        base.insert("vended-credentials".to_owned(), "false".to_owned());
    }
    StorageSettings::overlay(base, layer);
}

fn parse_properties(flags: &[String], flag: &str, check_key: fn(&str) -> Result<()>) -> Result<Properties> {
    let pair = |text: &str| {
        // The text may be a secret, so it is not shown.
        let (key, value) = text
            .split_once('=')
            .filter(|(key, _)| !key.contains([':', ' ']))
            .ok_or_else(|| Error::usage(format!("{flag} takes KEY=VALUE")))?;
        check_key(key).map_err(|error| error.context(flag))?;
        Ok((key.to_owned(), value.to_owned()))
    };
    // A variable holds several properties as lines.
    let mut properties = flags.iter().flat_map(|text| text.lines()).map(pair).collect::<Result<_>>()?;
    config::spark::translate(&mut properties).map_err(|error| error.context(flag))?;
    Ok(properties)
}
