//! The policies of a config file.

use sinter_common::Result;
use sinter_common::options::{Mode, Options, Place};
use sinter_common::values::{count, positive_size, unknown_key};
use sinter_proto::TableName;

use super::complete::{AGE_KEYS, check_age};
use super::pattern::Pattern;

const DEFAULT_JOBS: u64 = 4;

/// A key, its value, and where they were given.
type GivenSetting = [String; 3];

/// The sections `[policy]`, `[tables."pattern"]` and `[budget]`. Each value is checked as it is added.
#[derive(Clone, Default)]
pub struct Policies {
    defaults: Vec<GivenSetting>,
    /// The patterns are in the file's order.
    patterns: Vec<(Pattern, Vec<GivenSetting>)>,
    jobs: Option<u64>,
    pub(crate) bytes_per_hour: Option<u64>,
}

fn checked(key: &str, value: &str, source: &str) -> Result<GivenSetting> {
    Options::default().set(Place::Policy, key, value, source)?;
    Ok([key, value, source].map(str::to_owned))
}

impl Policies {
    /// Adds a key of `[policy]`. A list's items are joined by commas.
    pub fn set_default(&mut self, key: &str, value: &str, source: &str) -> Result<()> {
        checked(key, value, source).map(|given| self.defaults.push(given))
    }

    /// Adds a pattern if it is new, and one of its keys with its value.
    pub fn set_for(&mut self, pattern: &str, setting: Option<(&str, &str)>, source: &str) -> Result<()> {
        let pattern = pattern.parse()?;
        let given = setting.map(|(key, value)| checked(key, value, source)).transpose()?;
        match self.patterns.last_mut().filter(|(last, _)| *last == pattern) {
            Some((_, all)) => all.extend(given),
            None => self.patterns.push((pattern, Vec::from_iter(given))),
        }
        Ok(())
    }

    pub fn set_budget(&mut self, key: &str, value: &str) -> Result<()> {
        let (field, parse): (_, fn(&str) -> Result<u64>) = match key {
            "jobs" => (&mut self.jobs, count),
            "bytes-per-hour" => (&mut self.bytes_per_hour, positive_size),
            _ => return Err(unknown_key(key, &["jobs", "bytes-per-hour"])),
        };
        *field = Some(parse(value).map_err(|error| error.context(format!("`{key}`")))?);
        Ok(())
    }

    /// Refuses settings that are each in range, but together would fail on every table of a pattern. Only a
    /// coordinator checks this, because a command may give `--allow-recent` for the same file.
    pub(crate) fn check(&self) -> Result<()> {
        let of_pattern = |covered: &Pattern| self.settings_of(|pattern| pattern.covers(covered));
        let mut all: Vec<_> = self.patterns().map(of_pattern).collect();
        if all.is_empty() {
            all.push(self.settings_of(|_| false));
        }
        if let Some(own) =
            all.iter().find(|own| own.stages.expire_data.is_on && own.expire_data.column.is_none())
        {
            let source = own.source_of("expire-data-older-than");
            return Err(sinter_common::Error::usage(format!(
                "{source}: `expire-data-older-than` needs a column; set `expire-data-column` beside it"
            )));
        }
        for (stage, key) in AGE_KEYS {
            for settings in &all {
                // While the stage is off here, the age may be meant for another pattern that switches it on.
                let is_on = settings.mode != Mode::Off && settings.stages.is_on(stage.name());
                let suits = |other: &Options| {
                    other.source_of(key) == settings.source_of(key) && check_age(other, stage).is_ok()
                };
                if is_on || !all.iter().any(suits) {
                    check_age(settings, stage)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn jobs(&self) -> u64 {
        self.jobs.unwrap_or(DEFAULT_JOBS)
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.patterns.iter().map(|(pattern, _)| pattern)
    }

    pub(crate) fn settings_of(&self, applies: impl Fn(&Pattern) -> bool) -> Options {
        let matching = self.patterns.iter().filter(|(pattern, _)| applies(pattern));
        let mut settings = Options::policy_defaults();
        for [key, value, source] in self.defaults.iter().chain(matching.flat_map(|(_, given)| given)) {
            // This cannot fail, because each value was checked when it was added.
            let _ = settings.set(Place::Policy, key, value, source);
        }
        settings
    }

    /// Returns a table's settings before its properties are applied.
    pub(crate) fn settings(&self, name: &TableName) -> Options {
        self.settings_of(|pattern| pattern.matches(name))
    }

    /// Returns the shortest interval between listings that any of the scope's patterns asks for.
    pub(crate) fn list_every_ms(&self, scope: &Pattern) -> u64 {
        let patterns = self.patterns().filter(|pattern| pattern.listing_scope() == *scope);
        let interval = |pattern: &Pattern| self.settings_of(|other| other == pattern).check_every_ms;
        patterns.map(interval).min().unwrap_or(u64::MAX)
    }
}
