//! Every option's key, the places where it may be given, and how its text is read.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use sinter_proto::upkeep_request::OlderThan;
use sinter_proto::{MaintenanceStage, Sorting, UniqueKey, expire_data_request};

use super::{Command, Mode, Options, Place, Strategy, Window};
use crate::units::{parse_duration, parse_size};
use crate::values::{check_sorting, commit_every, count, memory, positive_size, share, switch};
use crate::{Error, JobId, Result};

const LONGEST_MS: u64 = 100 * 365 * 86_400_000;

/// A set of places, with one bit for each.
type Places = u16;

const MAINTAIN: Places = 1;
const COMPACT: Places = 1 << 1 | MAINTAIN;
const REWRITES: Places = 1 << 2 | COMPACT;
const EXPIRE: Places = 1 << 3;
const ORPHANS: Places = 1 << 4;
const PURGE: Places = 1 << 10;
const DELETIONS: Places = EXPIRE | ORPHANS | PURGE;
const ROLLBACK: Places = 1 << 5;
const VERIFY: Places = 1 << 11;
const REPAIR: Places = 1 << 12;
const EXPIRE_DATA: Places = 1 << 13;
/// The commands that can change a table.
const CHANGES: Places = 1 << 6 | REWRITES | DELETIONS | ROLLBACK | REPAIR | EXPIRE_DATA;
const COMMANDS: Places = CHANGES | VERIFY;
const SECTION: Places = 1 << 7;
/// Whoever can set a table's properties must not get to run commands on the coordinator, or to lift its guards.
const CONFIG_ONLY: Places = 1 << 8;
const POLICY: Places = 1 << 9 | CONFIG_ONLY;

pub(super) struct Key {
    pub(super) name: &'static str,
    places: Places,
    /// The value that a policy has unless it is given. An empty one leaves the option unset.
    pub(super) policy_default: &'static str,
    pub(super) set: Setter,
}

type Setter = fn(&mut Options, &str) -> Result<()>;

const fn key(name: &'static str, places: Places, policy_default: &'static str, set: Setter) -> Key {
    Key { name, places, policy_default, set }
}

pub(super) fn of(place: Place) -> impl Iterator<Item = &'static Key> {
    // Each of these sets is contained in the places of exactly the keys that `place` takes.
    let needed = match place {
        Place::Command(Command::Maintain) => MAINTAIN,
        Place::Command(Command::Compact) => COMPACT,
        Place::Command(Command::CompactDeletes) => REWRITES,
        Place::Command(Command::Maintenance(MaintenanceStage::Expire)) => EXPIRE,
        Place::Command(Command::Maintenance(MaintenanceStage::RemoveOrphans)) => ORPHANS,
        Place::Command(Command::Maintenance(MaintenanceStage::Rollback)) => ROLLBACK,
        Place::Command(Command::Maintenance(MaintenanceStage::Purge)) => PURGE,
        Place::Command(Command::Maintenance(_)) => CHANGES,
        Place::Command(Command::Verify) => VERIFY,
        Place::Command(Command::Repair) => REPAIR,
        Place::Command(Command::ExpireData) => EXPIRE_DATA,
        Place::CompactSection => SECTION,
        Place::Policy => CONFIG_ONLY,
        Place::Property => POLICY,
    };
    KEYS.iter().filter(move |key| key.places & needed == needed)
}

#[rustfmt::skip]
static KEYS: &[Key] = &[
    key("mode", POLICY, "on", |o, text| set(&mut o.mode, mode(text))),
    key("check-every", POLICY, "30s", |o, text| set(&mut o.check_every_ms, interval(text))),
    key("target-size", COMPACT | SECTION | POLICY, "", |o, text| set(&mut o.target_size, positive_size(text))),
    key("cold-for", REWRITES | SECTION | POLICY, "1h", |o, text| set(&mut o.cold_for_ms, ms(text))),
    key("lateness", POLICY, "1h", |o, text| set(&mut o.lateness_ms, ms(text))),
    key("small-files", POLICY, "2", |o, text| set(&mut o.small_files, file_count(text))),
    key("hot-small-files", POLICY, "20", |o, text| set(&mut o.hot.small_files, file_count(text))),
    key("max-small-age", POLICY, "1h", |o, text| set(&mut o.max_small_age_ms, ms(text))),
    key("max-log-files", POLICY, "5", |o, text| set(&mut o.max_log_files, count(text))),
    key("max-log-size", POLICY, "128MB", |o, text| set(&mut o.max_log_bytes, positive_size(text))),
    key("max-log-age", POLICY, "1h", |o, text| set(&mut o.max_log_age_ms, ms(text))),
    key("delete-files", POLICY, "1", |o, text| set(&mut o.delete_files, count(text))),
    key("hot-delete-files", POLICY, "20", |o, text| set(&mut o.hot.delete_files, count(text))),
    key("deleted-share", POLICY, "", |o, text| set(&mut o.deleted_share, share(text))),
    key("hot-deleted-share", POLICY, "0.5", |o, text| set(&mut o.hot.deleted_share, share(text))),
    key("plan-time", POLICY, "10s", |o, text| set(&mut o.plan_time_ms, ms(text))),
    key("quiet-for", POLICY, "1m", |o, text| set(&mut o.quiet_for_ms, ms(text))),
    key("max-bytes", POLICY, "20GB", |o, text| set(&mut o.max_bytes, positive_size(text))),
    key("hot-max-bytes", POLICY, "2GB", |o, text| set(&mut o.hot.max_bytes, positive_size(text))),
    key("commit-every", COMPACT | SECTION | POLICY, "5min", |o, text| set(&mut o.commit_every, commit_every(text))),
    key("hot-commit-every", POLICY, "30s", |o, text| set(&mut o.hot.commit_every, commit_every(text))),
    key("windows", POLICY, "", |o, text| set(&mut o.windows, windows(text))),
    key("publish-every", POLICY, "5m", |o, text| set(&mut o.publish_every_ms, ms(text))),
    key("as-folder", COMPACT | POLICY, "false", |o, text| set(&mut o.publishing.as_folder, switch(text))),
    key("repartition", COMPACT | POLICY, "false", |o, text| set(&mut o.repartition, switch(text))),
    key("switch-locations", COMPACT | CONFIG_ONLY, "false", |o, text| set(&mut o.switch_locations, switch(text))),
    key("folder-every", POLICY, "", |o, text| set(&mut o.folder_every_ms, ms(text))),
    key("unique-key", POLICY, "false", |o, text| set(&mut o.unique_key, Ok(policy_unique_key(text)))),
    key("back-off", POLICY, "1m", |o, text| set(&mut o.back_off_ms, interval(text))),
    key("max-conflicts", POLICY, "5", |o, text| set(&mut o.max_conflicts, count(text))),
    key("slow-commit", POLICY, "5s", |o, text| set(&mut o.slow_commit_ms, ms(text))),
    key("check-command", CONFIG_ONLY, "", |o, text| set(&mut o.check_command, optional(text))),
    key("check-timeout", CONFIG_ONLY, "10m", |o, text| set(&mut o.check_timeout_ms, interval(text))),
    key("check-slowdown", CONFIG_ONLY, "3", |o, text| set(&mut o.check_slowdown, factor(text))),
    key("compact", POLICY, "true", |o, text| set(&mut o.stages.compact.is_on, switch(text))),
    key("compact-deletes", POLICY, "true", |o, text| set(&mut o.stages.compact_deletes.is_on, switch(text))),
    key("sort", POLICY, "false", |o, text| set(&mut o.stages.sort.is_on, switch(text))),
    key("rewrite-manifests", POLICY, "true", |o, text| set(&mut o.stages.rewrite_manifests.is_on, switch(text))),
    key("analyze", POLICY, "false", |o, text| set(&mut o.stages.analyze.is_on, switch(text))),
    key("expire", MAINTAIN | POLICY, "false", |o, text| set(&mut o.stages.expire.is_on, switch(text))),
    key("remove-orphans", MAINTAIN | POLICY, "false", |o, text| set(&mut o.stages.remove_orphans.is_on, switch(text))),
    key("verify", POLICY, "true", |o, text| set(&mut o.stages.verify.is_on, switch(text))),
    key("verify-every", POLICY, "1d", |o, text| set(&mut o.stages.verify.every_ms, ms(text))),
    key("verify-bytes", POLICY, "", |o, text| set(&mut o.verify_bytes, unless_empty(text, positive_size))),
    key("expire-data-column", CONFIG_ONLY, "", |o, text| set(&mut o.expire_data.column, optional(text))),
    key("expire-data-older-than", CONFIG_ONLY, "", set_data_age),
    key("expire-data-format", CONFIG_ONLY, "", |o, text| set(&mut o.expire_data.format, unless_empty(text, time_format))),
    key("expire-data-timezone", CONFIG_ONLY, "", |o, text| set(&mut o.expire_data.timezone, unless_empty(text, zone))),
    key("expire-data-max-share", CONFIG_ONLY, "0.5", |o, text| set(&mut o.expire_data.max_delete_share, share(text))),
    key("expire-data-every", CONFIG_ONLY, "1d", |o, text| set(&mut o.stages.expire_data.every_ms, ms(text))),
    key("purge-within", CONFIG_ONLY, "", set_purge_deadline),
    key("versions-kept-for", PURGE | CONFIG_ONLY, "", |o, text| set(&mut o.versions_kept_ms, unless_empty(text, ms))),
    key("compact-every", POLICY, "0", |o, text| set(&mut o.stages.compact.every_ms, ms(text))),
    key("compact-deletes-every", POLICY, "0", |o, text| set(&mut o.stages.compact_deletes.every_ms, ms(text))),
    key("sort-every", POLICY, "0", |o, text| set(&mut o.stages.sort.every_ms, ms(text))),
    key("rewrite-manifests-every", POLICY, "1h", |o, text| set(&mut o.stages.rewrite_manifests.every_ms, ms(text))),
    key("analyze-every", POLICY, "1d", |o, text| set(&mut o.stages.analyze.every_ms, ms(text))),
    key("expire-every", POLICY, "6h", |o, text| set(&mut o.stages.expire.every_ms, ms(text))),
    key("remove-orphans-every", POLICY, "7d", |o, text| set(&mut o.stages.remove_orphans.every_ms, ms(text))),
    key("sort-by", COMPACT | POLICY, "", |o, text| set_order(o, text, Sorting::default())),
    key("zorder-by", COMPACT | POLICY, "", |o, text| set_order(o, text, Sorting { is_z_order: true, ..Sorting::default() })),
    key("cluster-by", COMPACT | POLICY, "", |o, text| set_order(o, text, Sorting { is_hilbert: true, ..Sorting::default() })),
    key("spare-manifests", POLICY, "100", |o, text| set(&mut o.spare_manifests, count(text))),
    key("expire-older-than", POLICY, "", |o, text| set(&mut o.expire_older_than, age(text))),
    key("orphans-older-than", PURGE | POLICY, "", |o, text| set(&mut o.orphans_older_than, age(text))),
    key("retain-last", EXPIRE | PURGE | POLICY, "", |o, text| set(&mut o.retain_last, count(text))),
    key("max-delete-share", ORPHANS | PURGE | POLICY, "0.5", |o, text| set(&mut o.max_delete_share, share(text))),
    key("rollback-window", DELETIONS | POLICY, "3d", |o, text| set(&mut o.rollback_window_ms, ms(text))),
    key("pinned-snapshots", POLICY, "", |o, text| add(&mut o.pinned_snapshots, text, snapshot_id)),
    key("released-writers", POLICY, "", |o, text| add(&mut o.released_writers, text, owned)),
    key("allow-recent", DELETIONS | MAINTAIN | CONFIG_ONLY, "false", |o, text| set(&mut o.allow_recent, switch(text))),
    key("delete-sources", EXPIRE | CONFIG_ONLY, "false", |o, text| set(&mut o.delete_sources, switch(text))),
    key("release-folders-before", EXPIRE | POLICY, "", |o, text| set(&mut o.release_folders_before, folder_number(text))),
    // No policy has the keys from here on, or a policy has them under another name or with another range.
    key("dry-run", CHANGES, "", |o, text| set(&mut o.dry_run, switch(text))),
    key("job-id", COMMANDS, "", |o, text| set(&mut o.job_id, text.parse::<JobId>())),
    key("memory-limit", COMMANDS | SECTION, "", |o, text| set(&mut o.memory_limit, memory(text))),
    key("keep-going", REWRITES | SECTION, "", |o, text| set(&mut o.keep_going, switch(text))),
    key("where", REWRITES | VERIFY | REPAIR, "", |o, text| set(&mut o.filter, owned(text))),
    key("min-file-size", COMPACT | SECTION, "", |o, text| set(&mut o.min_file_size, parse_size(text))),
    key("max-file-size", COMPACT | SECTION, "", |o, text| set(&mut o.max_file_size, positive_size(text))),
    key("min-input-files", COMPACT | SECTION, "", |o, text| set(&mut o.min_input_files, count(text))),
    key("delete-file-threshold", COMPACT | SECTION, "", |o, text| set(&mut o.delete_file_threshold, count(text))),
    key("delete-ratio-threshold", COMPACT | SECTION, "", |o, text| set(&mut o.deleted_share, share(text))),
    key("max-group-size", COMPACT | SECTION, "", |o, text| set(&mut o.max_group_size, positive_size(text))),
    key("max-bytes", COMPACT | SECTION, "", |o, text| set(&mut o.max_bytes, parse_size(text))),
    key("recode-only", COMPACT | SECTION, "", |o, text| set(&mut o.recode_only, switch(text))),
    key("rewrite-all", COMPACT, "", |o, text| set(&mut o.rewrite_all, switch(text))),
    key("trust-files", COMPACT | REPAIR, "", |o, text| set(&mut o.trust_files, switch(text))),
    key("rebuild", COMPACT, "", |o, text| set(&mut o.publishing.rebuild, switch(text))),
    key("drop-missing", COMPACT, "", |o, text| set(&mut o.publishing.drop_missing, switch(text))),
    key("unique-key", COMPACT, "", |o, text| set(&mut o.unique_key, Ok(unique_key(text)))),
    key("strategy", COMPACT, "", |o, text| set(&mut o.strategy, strategy(text))),
    key("sort-tasks", COMPACT, "", |o, text| set(&mut o.sorting.most_tasks, task_count(text))),
    key("older-than", EXPIRE, "", |o, text| set(&mut o.expire_older_than, age_or_time(text))),
    key("older-than", ORPHANS, "", |o, text| set(&mut o.orphans_older_than, age_or_time(text))),
    key("pin", EXPIRE | PURGE, "", |o, text| add(&mut o.pinned_snapshots, text, snapshot_id)),
    key("release", DELETIONS, "", |o, text| add(&mut o.released_writers, text, owned)),
    key("older-than", PURGE, "", |o, text| set(&mut o.purge_older_than, age_or_time(text))),
    key("deep", VERIFY, "", |o, text| set(&mut o.deep, switch(text))),
    key("drop-missing", REPAIR, "", |o, text| set(&mut o.drop_missing, switch(text))),
    key("column", EXPIRE_DATA, "", |o, text| set(&mut o.expire_data.column, owned(text))),
    key("older-than", EXPIRE_DATA, "", |o, text| set(&mut o.expire_data.older_than, age_or_time(text).map(of_rows))),
    key("format", EXPIRE_DATA, "", |o, text| set(&mut o.expire_data.format, time_format(text))),
    key("timezone", EXPIRE_DATA, "", |o, text| set(&mut o.expire_data.timezone, zone(text))),
    key("max-delete-share", EXPIRE_DATA, "", |o, text| set(&mut o.expire_data.max_delete_share, share(text))),
    key("job", ROLLBACK, "", |o, text| set(&mut o.job_to_roll_back, owned(text))),
];

/// Stores a parsed value in a field of its type, or in an optional one.
fn set<T>(field: &mut impl From<T>, value: Result<T>) -> Result<()> {
    *field = value?.into();
    Ok(())
}

/// Adds a list's items to those that earlier places gave.
fn add<T>(list: &mut Vec<T>, text: &str, parse: fn(&str) -> Result<T>) -> Result<()> {
    list.extend(items(text).map(parse).collect::<Result<Vec<_>>>()?);
    Ok(())
}

/// Takes `a, b`, and also `["a", "b"]`, as people write a list in a table property.
fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(|item| item.trim_matches([' ', '[', ']', '"'])).filter(|item| !item.is_empty())
}

/// `kind` is an order without keys, which says whether they form a curve.
fn set_order(options: &mut Options, text: &str, kind: Sorting) -> Result<()> {
    // Spark writes a Z-order as a sort by `zorder(a, b)`.
    if let Some((name, columns)) = text.strip_suffix(')').and_then(|call| call.split_once('('))
        && name.trim().eq_ignore_ascii_case("zorder")
    {
        return set_order(options, columns, Sorting { is_z_order: true, ..Sorting::default() });
    }
    // A column's name may be in quotes with a direction after it, so quotes are left to the sort key's parser.
    let keys = text.trim_matches(['[', ']']).split(',').map(str::trim).filter(|key| !key.is_empty());
    let keys: Vec<_> = keys
        .map(|key| key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).unwrap_or(key).to_owned())
        .collect();
    let kind = if keys.is_empty() { Sorting::default() } else { kind };
    options.sorting = Sorting { keys, most_tasks: options.sorting.most_tasks, ..kind };
    check_sorting(&options.sorting)
}

fn set_data_age(options: &mut Options, text: &str) -> Result<()> {
    options.expire_data.older_than = unless_empty(text, age)?.map(of_rows);
    options.stages.expire_data.is_on = options.expire_data.older_than.is_some();
    Ok(())
}

fn of_rows(older_than: OlderThan) -> expire_data_request::OlderThan {
    match older_than {
        OlderThan::AgeMs(ms) => expire_data_request::OlderThan::AgeMs(ms),
        OlderThan::TimeMs(ms) => expire_data_request::OlderThan::TimeMs(ms),
    }
}

/// A policy purges ten times within its deadline.
fn set_purge_deadline(options: &mut Options, text: &str) -> Result<()> {
    options.purge_within_ms = unless_empty(text, interval)?;
    options.stages.purge.is_on = options.purge_within_ms.is_some();
    options.stages.purge.every_ms = options.purge_within_ms.unwrap_or(0) / 10;
    Ok(())
}

/// An empty value takes back what an earlier place gave.
fn unless_empty<T>(text: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    (!text.is_empty()).then(|| parse(text)).transpose()
}

fn time_format(text: &str) -> Result<String> {
    text.parse::<crate::age::TimeFormat>().and(owned(text))
}

fn zone(text: &str) -> Result<String> {
    crate::zone::Zone::parse(text).and(owned(text))
}

fn owned(text: &str) -> Result<String> {
    Ok(text.to_owned())
}

fn optional(text: &str) -> Result<Option<String>> {
    Ok((!text.is_empty()).then(|| text.to_owned()))
}

fn mode(text: &str) -> Result<Mode> {
    let known =
        [Mode::On, Mode::Observe, Mode::Off].into_iter().find(|mode| text.eq_ignore_ascii_case(mode.name()));
    known.ok_or_else(|| Error::usage(format!("`{text}` is not a mode; write on, observe or off")))
}

fn strategy(text: &str) -> Result<Strategy> {
    match text {
        "binpack" => Ok(Strategy::Binpack),
        "sort" => Ok(Strategy::Sort),
        _ => Err(Error::usage(format!("`{text}` is not a strategy; write binpack or sort"))),
    }
}

fn ms(text: &str) -> Result<u64> {
    Ok(parse_duration(text)?.as_millis().min(LONGEST_MS.into()) as u64)
}

/// Reads the time between two tries of something.
fn interval(text: &str) -> Result<u64> {
    Some(ms(text)?)
        .filter(|ms| *ms >= 100)
        .ok_or_else(|| Error::usage(format!("`{text}` is too short; give at least 100ms")))
}

fn factor(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|factor| *factor > 1.0)
        .ok_or_else(|| Error::usage(format!("`{text}` is not a number above 1")))
}

fn age(text: &str) -> Result<OlderThan> {
    ms(text).map(OlderThan::AgeMs)
}

fn age_or_time(text: &str) -> Result<OlderThan> {
    let time = text.trim().replacen(' ', "T", 1);
    let zoned = DateTime::parse_from_rfc3339(&time).map(|time| time.naive_utc());
    let found = zoned
        .or_else(|_| time.parse())
        .or_else(|_| NaiveDateTime::parse_from_str(&time, "%Y-%m-%dT%H:%M"))
        .or_else(|_| time.parse().map(|day: NaiveDate| day.and_time(NaiveTime::MIN)));
    match (found, parse_duration(text)) {
        (Ok(time), _) => Ok(OlderThan::TimeMs(time.and_utc().timestamp_millis())),
        (_, Ok(age)) => Ok(OlderThan::AgeMs(age.as_millis().try_into().unwrap_or(u64::MAX))),
        _ => Err(Error::usage(format!(
            "`{text}` is neither an age nor a time; write it like 7d, 2025-01-31 or 2025-01-31T12:00:00Z"
        ))),
    }
}

/// It takes at least two files to merge.
fn file_count(text: &str) -> Result<u64> {
    Ok(count(text)?.max(2))
}

fn task_count(text: &str) -> Result<u32> {
    Ok(count(text)?.try_into().unwrap_or(u32::MAX))
}

fn folder_number(text: &str) -> Result<i64> {
    count(text)?.try_into().map_err(Error::usage)
}

fn snapshot_id(text: &str) -> Result<i64> {
    text.parse().map_err(|_| Error::usage(format!("`{text}` is not the id of a snapshot")))
}

fn windows(text: &str) -> Result<Vec<Window>> {
    items(text).map(str::parse).collect()
}

/// A key without columns stands for the table's identifier columns.
fn unique_key(text: &str) -> UniqueKey {
    UniqueKey { columns: items(text).map(str::to_owned).collect() }
}

fn policy_unique_key(text: &str) -> Option<UniqueKey> {
    match switch(text) {
        Ok(is_on) => is_on.then(UniqueKey::default),
        Err(_) => Some(unique_key(text)).filter(|key| !key.columns.is_empty()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_of_a_policy_can_be_read() {
        for Key { name, policy_default, .. } in of(Place::Policy) {
            assert!(
                policy_default.is_empty() || Options::check(Place::Policy, name, policy_default).is_ok(),
                "{name}"
            );
        }
    }

    #[test]
    fn no_place_has_a_key_twice() {
        let commands = Command::all().map(Place::Command);
        for place in commands.chain([Place::CompactSection, Place::Policy, Place::Property]) {
            let names = Vec::from_iter(Options::keys(place));
            assert_eq!(std::collections::BTreeSet::from_iter(&names).len(), names.len(), "{place:?}");
        }
    }

    #[test]
    fn no_property_can_name_a_command_or_lift_a_guard() {
        for key in [
            "check-command",
            "check-timeout",
            "check-slowdown",
            "allow-recent",
            "delete-sources",
            "purge-within",
            "expire-data-column",
            "expire-data-older-than",
        ] {
            let properties = crate::Properties::from([(format!("sinter.{key}"), "2".to_owned())]);
            let error = Options::policy_defaults().with_properties(&properties).unwrap_err();
            assert!(error.to_string().contains("only in the config file"));
        }
    }

    #[test]
    fn a_cut_off_is_an_age_or_a_time_and_never_a_bare_number() {
        for text in ["1970-01-02", "1970-01-02 00:00", "1970-01-02 00:00:00.000", "1970-01-02T01:00:00+01:00"]
        {
            assert_eq!(age_or_time(text), Ok(OlderThan::TimeMs(86_400_000)), "{text}");
        }
        assert_eq!(age_or_time("1 day"), Ok(OlderThan::AgeMs(86_400_000)));
        assert!(["7", "20250131", "yesterday", "2025-02-30"].iter().all(|text| age_or_time(text).is_err()));
    }
}
