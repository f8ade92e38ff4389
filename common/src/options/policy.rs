//! The options as the settings of one table's policy.

use sinter_proto::{CommitEvery, SettingFacts, Sorting, StageRecord};

use super::{Options, Place, keys};
use crate::{Error, Properties, Result};

const PROPERTY_PREFIX: &str = "sinter.";
const ENABLED: &str = "sinter.enabled";

/// The stages of a policy, in the order in which they run.
pub const POLICY_STAGES: [&str; 10] = [
    "compact",
    "compact-deletes",
    "sort",
    "verify",
    "expire-data",
    "rewrite-manifests",
    "expire",
    "remove-orphans",
    "purge",
    "analyze",
];

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Mode {
    #[default]
    On,
    Observe,
    Off,
}

/// The settings that differ between cold and hot partitions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Thresholds {
    pub small_files: u64,
    pub delete_files: u64,
    pub deleted_share: Option<f64>,
    pub max_bytes: u64,
    pub commit_every: CommitEvery,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::On => "on",
            Self::Observe => "observe",
            Self::Off => "off",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    pub is_on: bool,
    pub every_ms: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Schedules {
    pub compact: Schedule,
    pub compact_deletes: Schedule,
    pub sort: Schedule,
    pub rewrite_manifests: Schedule,
    pub analyze: Schedule,
    pub expire: Schedule,
    pub remove_orphans: Schedule,
    pub verify: Schedule,
    pub expire_data: Schedule,
    pub purge: Schedule,
}

impl Schedules {
    /// A stage that no policy runs, such as a rollback, cannot be switched off.
    fn of(&self, stage: &str) -> Schedule {
        let all = [
            self.compact,
            self.compact_deletes,
            self.sort,
            self.verify,
            self.expire_data,
            self.rewrite_manifests,
            self.expire,
            self.remove_orphans,
            self.purge,
            self.analyze,
        ];
        let index = POLICY_STAGES.iter().position(|name| *name == stage);
        index.map_or(Schedule { is_on: true, every_ms: 0 }, |index| all[index])
    }

    pub fn is_on(&self, stage: &str) -> bool {
        self.of(stage).is_on
    }

    /// Whether the stage may have a job now, after its `last` one.
    pub fn is_scheduled(&self, stage: &str, last: Option<&StageRecord>, now_ms: u64) -> bool {
        let Schedule { is_on, every_ms } = self.of(stage);
        is_on
            && match last {
                None => true,
                Some(last) if last.error.is_some() => last.retry_ms <= now_ms,
                Some(last) => every_ms == 0 || last.ended_ms + every_ms <= now_ms,
            }
    }
}

impl Options {
    pub fn policy_defaults() -> Self {
        let mut options = Self::default();
        for key in keys::of(Place::Policy).filter(|key| !key.policy_default.is_empty()) {
            // A test shows that every default can be read.
            let _ = (key.set)(&mut options, key.policy_default);
        }
        options
    }

    /// Keeps those of a table's properties that are Sinter's.
    pub fn own_properties(mut properties: Properties) -> Properties {
        properties.retain(|key, _| key.starts_with(PROPERTY_PREFIX));
        properties
    }

    pub fn with_properties(mut self, properties: &Properties) -> Result<Self> {
        let takes = |place, key: &str| Self::keys(place).any(|name| name == key);
        for (name, value) in properties.iter().filter(|(name, _)| *name != ENABLED) {
            let Some(key) = name.strip_prefix(PROPERTY_PREFIX) else { continue };
            let source = format!("table property {name}");
            if takes(Place::Policy, key) && !takes(Place::Property, key) {
                return Err(Error::usage(format!(
                    "{source}: `{key}` can be set only in the config file; remove the property"
                )));
            }
            self.set(Place::Property, key, value, &source).map_err(|error| error.context(source))?;
        }
        if crate::flag(properties, ENABLED)? == Some(false) {
            self.set(Place::Property, "mode", "off", &format!("table property {ENABLED}"))?;
        }
        Ok(self)
    }

    pub fn thresholds(&self, is_hot: bool) -> Thresholds {
        if is_hot {
            return self.hot;
        }
        Thresholds {
            small_files: self.small_files,
            delete_files: self.delete_files,
            deleted_share: self.deleted_share,
            max_bytes: self.max_bytes.unwrap_or(u64::MAX),
            commit_every: self.commit_every.unwrap_or_default(),
        }
    }

    /// Returns the order that the policy sorts by, or `None` while that stage is off.
    pub fn policy_order(&self) -> Option<&Sorting> {
        self.stages.sort.is_on.then_some(&self.sorting)
    }

    /// Returns the order that the policy's compactions keep.
    pub fn kept_order(&self) -> Sorting {
        Sorting { is_default: true, ..self.sorting.clone() }
    }

    /// Lists the policy's settings for people. The check command is hidden, because it may hold a secret.
    pub fn facts(&self) -> Vec<SettingFacts> {
        let facts = |&keys::Key { name: key, policy_default, .. }| {
            let value = match (key, self.text_of(key).unwrap_or(policy_default)) {
                ("check-command", text) if !text.is_empty() => "set",
                (
                    "target-size" | "deleted-share" | "expire-older-than" | "orphans-older-than"
                    | "retain-last",
                    "",
                ) => "the table's",
                ("windows", "") => "always",
                ("folder-every", "") => "24h, or 0 on local disk",
                (_, "") => "none",
                (_, text) => text,
            };
            SettingFacts {
                name: key.to_owned(),
                value: value.to_owned(),
                source: self.source_of(key).to_owned(),
            }
        };
        keys::of(Place::Policy).map(facts).collect()
    }
}
