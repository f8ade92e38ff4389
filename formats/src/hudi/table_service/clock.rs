//! Makes the times of instants. They are wall-clock times without a zone, and are compared as text.

use std::collections::HashSet;

use chrono::{DateTime, FixedOffset, NaiveDateTime, TimeDelta, Utc};
use sinter_common::zone::Zone;
use sinter_common::{Error, Result};

use super::timezone::{InstantTimes, ObservedOffset, SAMPLES};
use crate::hudi::table::{TableContext, TableState};

const TIME_FORMAT: &str = "%Y%m%d%H%M%S%3f";
/// If the timeline is further ahead than this, the zone is wrong. A clock is not that far off.
const MAX_AHEAD: TimeDelta = TimeDelta::minutes(10);
/// A compaction's time is set back by up to this much.
const MAX_SET_BACK: TimeDelta = TimeDelta::minutes(5);

/// Old instants have no milliseconds.
fn parse(time: &str) -> Option<NaiveDateTime> {
    NaiveDateTime::parse_from_str(&format!("{time:0<17.17}"), TIME_FORMAT).ok()
}

/// Table services are left out, because Sinter's own show only what it was told.
fn observe(state: &TableState) -> Option<ObservedOffset> {
    let rewrites = state.commits.iter().filter(|(_, commit)| commit.is_rewrite()).map(|(time, _)| time);
    let services: HashSet<_> = rewrites.chain(state.plans.keys()).collect();
    let writes = state.timeline.writes.iter().rev().filter(|(time, _)| !services.contains(time));
    let samples = writes.filter_map(|(time, write)| {
        let stored = DateTime::from_timestamp_millis(write.requested.as_ref()?.modified_ms)?;
        Some(InstantTimes { named: parse(time)?, stored })
    });
    ObservedOffset::of(&samples.take(SAMPLES).collect::<Vec<_>>())
}

/// Returns the writers' offset from UTC. What their files show outweighs the table's property and the flag.
fn offset(table: &TableContext, state: &TableState, now: DateTime<Utc>) -> Result<FixedOffset> {
    let recorded = state.config.is("hoodie.table.timeline.timezone", "UTC").then_some("UTC");
    let name = recorded.or(table.terms.timeline_timezone.as_deref());
    match (observe(state), name.map(Zone::parse).transpose()?) {
        (None, Some(zone)) => Ok(zone.offset_at(now)),
        (Some(observed), Some(zone @ Zone::Named(_))) if observed.fits(zone) => Ok(zone.offset_at(now)),
        (Some(observed), Some(zone)) if !observed.fits(zone) && recorded.is_none() => {
            Err(Error::invalid(format!(
                "--timeline-timezone is {}, but the times of the Hudi table's files show that its writers are at {}, and an \
             instant in another zone could hide their later updates; leave the setting out, or name the writers' zone",
                name.unwrap_or_default(),
                observed.offset
            )))
        }
        (Some(observed), _) => Ok(observed.offset_at(now)),
        (None, None) => Err(Error::invalid(
            "the Hudi table's timeline is in its writers' local time, and neither the table nor the times of its files show \
             their zone, as happens in a copy; pass it with --timeline-timezone, such as UTC or America/Chicago",
        )),
    }
}

/// Returns a time that is later than all those on the timeline.
pub(crate) fn next(table: &TableContext, state: &TableState) -> Result<String> {
    later_than(table, state, &state.timeline.newest)
}

/// Returns an early time for a compaction. If a writer's clock were behind that time, its next logs would fall into
/// the slice that the compaction replaces, and be lost.
pub(crate) fn soon_after(table: &TableContext, state: &TableState, newest: &str) -> Result<String> {
    let latest = later_than(table, state, newest)?;
    Ok(parse(&latest).and_then(|latest| after(newest, latest - MAX_SET_BACK)).unwrap_or(latest))
}

/// Returns an instant's time in milliseconds since the epoch.
pub(crate) fn epoch_ms(table: &TableContext, state: &TableState, time: &str) -> Result<i64> {
    let local = parse(time).unwrap_or_default();
    Ok((local - offset(table, state, Utc::now())?).and_utc().timestamp_millis())
}

pub(crate) fn later_than(table: &TableContext, state: &TableState, newest: &str) -> Result<String> {
    let now = Utc::now();
    let offset = offset(table, state, now)?;
    let now = now.with_timezone(&offset).naive_local();
    after(newest, now).ok_or_else(|| {
        Error::invalid(format!(
            "the Hudi table's timeline has the time {newest}, and at {offset} it is only {}; check --timeline-timezone and the \
             clocks, or wait if they were just set back for winter",
            now.format(TIME_FORMAT)
        ))
    })
}

fn after(newest: &str, now: NaiveDateTime) -> Option<String> {
    let stamp = now.format(TIME_FORMAT).to_string();
    if *stamp > *newest {
        return Some(stamp);
    }
    let next = parse(newest)? + TimeDelta::milliseconds(1);
    (next - now <= MAX_AHEAD).then(|| next.format(TIME_FORMAT).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_time_passes_the_newest_unless_that_is_far_ahead() {
        let now = parse("20250701070000500").unwrap();
        for (newest, next) in [
            ("", Some("20250701070000500")),
            ("20250701070000500", Some("20250701070000501")),
            ("20250701070159999", Some("20250701070200000")),
            ("20250701070300", Some("20250701070300001")),
            ("20250701080000000", None),
        ] {
            assert_eq!(after(newest, now).as_deref(), next, "{newest}");
        }
    }
}
