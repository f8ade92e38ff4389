//! `sinter init`, which writes a first config file for the tables that it finds.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use sinter::{Client, Config, Error, Options, Resolver, Resources, Result};
use sinter_common::table_name::{self, quoted};
use sinter_common::units::{counted, format_count};
use sinter_proto::Inspection;

use crate::args::{Global, InitArgs, is_secret};
use crate::output::{self, Bar};

const WARNINGS_SHOWN: usize = 5;
const POLICY: &str = r#"[policy]
# Sinter only reports what it would do. Change this to "on" to let it work.
mode = "observe"
# Compaction deletes nothing. These two free the storage of old snapshots and of failed writes.
# expire = true
# remove-orphans = true
"#;

fn toml_text(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// Writes a section from the flags, without their secrets. Also returns the keys that it has left out.
fn section<'a>(heading: &str, settings: impl Iterator<Item = (&'a str, &'a str)>) -> (String, Vec<&'a str>) {
    // Of two values for one key, the later wins.
    let settings = BTreeMap::from_iter(settings).into_iter();
    let (secrets, plain): (Vec<_>, Vec<_>) = settings.partition(|(key, value)| is_secret(key, value));
    let mut text = String::from_iter(
        plain.iter().map(|(key, value)| format!("{} = {}\n", toml_text(key), toml_text(value))),
    );
    text.extend(secrets.iter().map(|(key, _)| {
        format!("# {} is a secret. Add it here, or keep giving it as a variable.\n", toml_text(key))
    }));
    (
        if text.is_empty() { text } else { format!("{heading}\n{text}\n") },
        secrets.into_iter().map(|(key, _)| key).collect(),
    )
}

fn pairs(flags: &[String]) -> impl Iterator<Item = (&str, &str)> {
    flags.iter().flat_map(|text| text.lines()).filter_map(|text| text.split_once('='))
}

/// Returns the file's text, and the secret settings that it lacks.
fn draft<'a>(
    global: &'a Global,
    (catalog, pattern): (&str, Option<&str>),
    tables: &[Inspection],
) -> (String, Vec<&'a str>) {
    let uri = global.catalog_uri.as_deref().map(|uri| ("uri", uri));
    let of_catalog = pairs(&global.catalog_property).chain(uri).filter(|_| !catalog.is_empty());
    let of_storage = pairs(&global.storage_property)
        .chain(global.conditional_puts.then_some(("conditional-puts", "true")));
    let declared = global.overrides().declarations.hudi.unwrap_or_default();
    let switches = [("no-other-writers", declared.no_other_writers), ("storage-lock", declared.storage_lock)];
    let of_hudi = switches.into_iter().filter(|(_, is_on)| *is_on).map(|(key, _)| (key, "true"));
    let (hudi, _) = section(
        "[hudi]",
        of_hudi.chain(declared.timeline_timezone.as_deref().map(|zone| ("timeline-timezone", zone))),
    );
    let (mut text, mut secrets) = section(&format!("[catalog.{}]", toml_text(catalog)), of_catalog);
    let (storage, more_secrets) = section("[storage]", of_storage);
    secrets.extend(more_secrets);
    text += &format!("{storage}{hudi}{POLICY}");

    let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
    for found in tables {
        let namespace = || {
            Some(table_name::argument(&sinter_proto::TableName {
                name: "*".to_owned(),
                ..table_name::parse(&found.table).ok()?
            }))
        };
        // A policy takes in a catalog's Delta table only by its full name.
        let in_full = (found.format == "Delta" && !catalog.is_empty()).then(|| found.table.clone());
        let section = in_full.or(pattern.map(str::to_owned)).or_else(namespace);
        by_pattern.entry(section.unwrap_or_default()).or_default().push(found);
    }
    for (pattern, tables) in by_pattern {
        let due = format_count(tables.iter().filter(|found| found.advice.is_some()).count() as u64);
        let all = counted(tables.len() as u64, "table");
        text += &format!(
            "\n# {all} today, with work to do on {due}. Keys under this line apply to these tables only.\n"
        );
        text += &format!("[tables.{}]\n", toml_text(&pattern));
    }
    (text, secrets)
}

/// Names the first things that would keep a policy from working, such as a declaration that a table needs.
fn warn_of(tables: &[Inspection]) {
    let mut all = tables.iter().flat_map(|found| {
        found.error.iter().chain(&found.warnings).map(|warning| format!("{}: {warning}", found.table))
    });
    all.by_ref().take(WARNINGS_SHOWN).for_each(|warning| tracing::warn!("{warning}"));
    if let more @ 1.. = all.count() {
        tracing::warn!("{} not shown; see `sinter inspect`", counted(more as u64, "more warning"));
    }
}

pub async fn run(args: &InitArgs, global: &Global) -> Result<()> {
    let file = global.config.as_deref().unwrap_or(Path::new("sinter.toml"));
    if file.exists() && !args.dry_run {
        let remedy = "name another with --config, or print a new one with --dry-run";
        return Err(Error::usage(format!("{} exists already; {remedy}", file.display())));
    }
    let config = if file.exists() { global.config()? } else { Config::default() };
    let client = Client::local(Resolver::new(config, &global.overrides())?, Resources::for_threads(None));
    let mut scope = global.overrides().declarations;
    let mut pattern = sinter::pattern(&args.table)?;
    if pattern.is_none() {
        scope = sinter::table_or_namespace(&args.table, &scope)?;
        // A folder without a `*` could be a table or hold many, so a pattern must say which.
        pattern = (!scope.location.is_empty()).then(|| scope.location.trim_end_matches('/').to_owned());
    }
    let (bar, options) = (Bar::new("reading metadata", global.json), Options::default());
    let found = client.inspect((scope, pattern.clone()), &options, None).await?;
    drop(bar);
    let Some(first) = found.tables.first() else {
        return Err(Error::not_found(format!(
            "{} has no table; check its name and its settings",
            args.table
        )));
    };
    crate::inspect::check_any_was_read(&found)?;
    warn_of(&found.tables);
    let pattern = pattern.or_else(|| (!found.is_ranking).then(|| first.table.clone()));
    let (text, secrets) =
        draft(global, (&table_name::parse(&first.table)?.catalog, pattern.as_deref()), &found.tables);
    if !args.dry_run {
        let written = std::fs::File::create_new(file).and_then(|mut new| new.write_all(text.as_bytes()));
        written.map_err(|cause| Error::invalid(format!("cannot write {}: {cause}", file.display())))?;
    }
    let path = (!args.dry_run).then(|| file.display().to_string());
    if global.json {
        let document = serde_json::json!({"path": path, "config": text, "tables": found.tables.len(), "secrets_left_out": secrets});
        return output::line(document);
    }
    let Some(path) = path else { return output::line(text.trim_end()) };
    output::line(format!(
        "Wrote {path}, which observes {} and changes none.",
        counted(found.tables.len() as u64, "table")
    ))?;
    if !secrets.is_empty() {
        output::line(format!(
            "It leaves out these secrets, so add them or give them as variables: {}",
            secrets.join(", ")
        ))?;
    }
    let flag = global.config.as_ref().map(|_| format!(" --config {}", quoted(&path))).unwrap_or_default();
    output::line(format!(
        "\nStart Sinter, and open http://localhost:7451 to see what it would do:\n  sinter coordinator --local-workers 2{flag}"
    ))
}
