//! The one set of options that flags, `sinter.toml`, table properties, the JSON API and policies fill.
//!
//! `keys.rs` lists each key with its parser and the places where it may be given. Options are applied in
//! order, so a later one replaces an earlier one.

mod help;
mod keys;
mod maintain;
mod policy;
mod request;
mod window;

use std::collections::BTreeMap;

pub use help::{Flag, PolicyKey};
pub use policy::{Mode, POLICY_STAGES, Schedules, Thresholds};
use sinter_proto::upkeep_request::OlderThan;
use sinter_proto::{CommitEvery, MaintenanceStage, Publishing, Sorting, UniqueKey};
pub use window::Window;

use crate::values::unknown_key;
use crate::{Error, JobId, Result};

/// Where an option is given.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Place {
    /// A flag of this command, or a key of the same stage in the JSON API.
    Command(Command),
    /// The section `[compact]` of the config file.
    CompactSection,
    /// The sections `[policy]` and `[tables."PATTERN"]`.
    Policy,
    /// A table property, whose name is the key with `sinter.` in front.
    Property,
}

/// The commands that run jobs.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Command {
    Compact,
    CompactDeletes,
    Verify,
    Repair,
    ExpireData,
    Maintenance(MaintenanceStage),
    /// Runs every stage in turn.
    Maintain,
}

impl Command {
    /// Lists the commands that run one job each.
    pub fn stages() -> impl Iterator<Item = Self> {
        [Self::Compact, Self::CompactDeletes, Self::Verify, Self::Repair, Self::ExpireData]
            .into_iter()
            .chain(MaintenanceStage::ALL.map(Self::Maintenance))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::stages().chain([Self::Maintain])
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::all().find(|command| command.name() == name).ok_or_else(|| {
            let known: Vec<_> = Self::stages().map(Self::name).collect();
            Error::usage(format!("`{name}` is not a stage; write one of {}", known.join(", ")))
        })
    }

    /// Whether the stage deletes files or rows, other than damaged ones.
    pub fn deletes(self) -> bool {
        use MaintenanceStage::{Expire, Purge, RemoveOrphans};
        matches!(self, Self::ExpireData | Self::Maintenance(Expire | RemoveOrphans | Purge))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Compact => "compact",
            Self::CompactDeletes => "compact-deletes",
            Self::Verify => "verify",
            Self::Repair => "repair",
            Self::ExpireData => "expire-data",
            Self::Maintenance(stage) => stage.name(),
            Self::Maintain => "maintain",
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Strategy {
    Binpack,
    Sort,
}

/// The manual explains each field under the name of its key. A field that a job leaves unset comes from
/// the table's policy settings, then from the table, and then from the defaults.
#[derive(Clone, Debug, Default)]
pub struct Options {
    // These say how a job is run.
    pub dry_run: bool,
    pub job_id: Option<JobId>,
    pub memory_limit: Option<u64>,

    // These say what a compaction takes, and what it writes.
    pub filter: Option<String>,
    pub target_size: Option<u64>,
    pub min_file_size: Option<u64>,
    pub max_file_size: Option<u64>,
    pub min_input_files: Option<u64>,
    pub delete_file_threshold: Option<u64>,
    pub deleted_share: Option<f64>,
    pub max_group_size: Option<u64>,
    pub cold_for_ms: Option<u64>,
    pub max_bytes: Option<u64>,
    pub commit_every: Option<CommitEvery>,
    pub rewrite_all: bool,
    pub recode_only: bool,
    pub trust_files: bool,
    pub repartition: bool,
    pub switch_locations: bool,
    pub keep_going: Option<bool>,
    pub publishing: Publishing,
    pub unique_key: Option<UniqueKey>,
    pub strategy: Option<Strategy>,
    pub sorting: Sorting,

    // These are for the maintenance stages.
    pub expire_older_than: Option<OlderThan>,
    pub orphans_older_than: Option<OlderThan>,
    pub allow_recent: bool,
    pub rollback_window_ms: Option<u64>,
    pub retain_last: Option<u64>,
    pub pinned_snapshots: Vec<i64>,
    pub released_writers: Vec<String>,
    pub max_delete_share: Option<f64>,
    pub delete_sources: bool,
    pub release_folders_before: Option<i64>,
    pub job_to_roll_back: Option<String>,
    pub purge_older_than: Option<OlderThan>,
    pub purge_within_ms: Option<u64>,
    pub versions_kept_ms: Option<u64>,

    // These are for `verify`, `repair` and `expire-data`.
    pub deep: bool,
    pub verify_bytes: Option<u64>,
    pub drop_missing: bool,
    pub expire_data: sinter_proto::ExpireDataRequest,

    // These say when a policy starts a job, and when it stops one.
    pub mode: Mode,
    pub stages: Schedules,
    pub check_every_ms: u64,
    pub lateness_ms: u64,
    pub small_files: u64,
    pub delete_files: u64,
    pub hot: Thresholds,
    pub max_small_age_ms: u64,
    pub max_log_files: u64,
    pub max_log_bytes: u64,
    pub max_log_age_ms: u64,
    pub plan_time_ms: u64,
    pub quiet_for_ms: u64,
    pub spare_manifests: u64,
    pub windows: Vec<Window>,
    pub publish_every_ms: u64,
    pub folder_every_ms: Option<u64>,
    pub back_off_ms: u64,
    pub max_conflicts: u64,
    pub slow_commit_ms: u64,
    pub check_command: Option<String>,
    pub check_timeout_ms: u64,
    pub check_slowdown: f64,

    /// The text and the source of each key that was given.
    given: BTreeMap<&'static str, (String, String)>,
}

impl Options {
    /// Lists the keys that may be given in a place.
    pub fn keys(place: Place) -> impl Iterator<Item = &'static str> {
        keys::of(place).map(|key| key.name)
    }

    /// Sets one option from its text, in which a list's items are joined by commas. `source` says where
    /// it was given, such as `--target-size` or `sinter.toml line 3`.
    pub fn set(&mut self, place: Place, key: &str, text: &str, source: &str) -> Result<()> {
        let key = find(place, key)?;
        (key.set)(self, text.trim()).map_err(|error| error.context(format!("`{}`", key.name)))?;
        self.given.insert(key.name, (text.to_owned(), source.to_owned()));
        Ok(())
    }

    /// Refuses what [`Options::set`] would refuse, with a message that does not repeat the key.
    pub fn check(place: Place, key: &str, text: &str) -> Result<()> {
        (find(place, key)?.set)(&mut Self::default(), text.trim())
    }

    /// Returns a key's value as it was written, if it was given.
    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.given.get(key).map(|(text, _)| &text[..])
    }

    pub fn source_of(&self, key: &str) -> &str {
        self.given.get(key).map_or("default", |(_, source)| source)
    }
}

fn find(place: Place, name: &str) -> Result<&'static keys::Key> {
    // The manual also shows this one key of a policy with an underscore.
    let is_policy = matches!(place, Place::Policy | Place::Property);
    let name = if is_policy && name == "unique_key" { "unique-key" } else { name };
    let found = keys::of(place).find(|key| key.name == name);
    found.ok_or_else(|| match name {
        "min-input-files" if is_policy => {
            Error::usage("unknown key `min-input-files`; in a policy, write `small-files`")
        }
        _ => unknown_key(name, &Vec::from_iter(Options::keys(place))),
    })
}
