//! Makes the times of instants. They are wall-clock times without a zone, and are compared as text.

use chrono::{DateTime, FixedOffset, NaiveDateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use sinter_common::{Error, Result};

use super::Shared;
use super::config::Config;
use super::timeline::Timeline;

const FORM: &str = "%Y%m%d%H%M%S%3f";
/// A timeline that is further ahead shows a wrong zone, not a clock that is a little off.
const MOST_AHEAD: TimeDelta = TimeDelta::minutes(10);

fn wall_clock(zone: &str, now: DateTime<Utc>) -> Result<NaiveDateTime> {
    match (zone.parse::<Tz>(), zone.parse::<FixedOffset>()) {
        (Ok(zone), _) => Ok(now.with_timezone(&zone).naive_local()),
        (_, Ok(offset)) => Ok(now.with_timezone(&offset).naive_local()),
        _ => Err(Error::usage(format!(
            "`{zone}` is not a time zone; give a name such as UTC or America/Chicago, or an offset such as +05:30"
        ))),
    }
}

/// Refuses what is neither an IANA time zone nor an offset.
pub fn check_timezone(zone: &str) -> Result<()> {
    wall_clock(zone, Utc::now()).map(drop)
}

/// A time after all those on the timeline.
pub(super) fn next(table: &Shared, config: &Config, timeline: &Timeline) -> Result<String> {
    let recorded = config.is("hoodie.table.timeline.timezone", "UTC").then_some("UTC");
    let zone = recorded.or(table.terms.timeline_timezone.as_deref()).ok_or_else(|| {
        Error::invalid(
            "the Hudi table's timeline is in its writers' local time, and the table does not record their zone; pass it with \
             --timeline-timezone, such as UTC or America/Chicago",
        )
    })?;
    let now = wall_clock(zone, Utc::now())?;
    after(&timeline.newest, now).ok_or_else(|| {
        Error::invalid(format!(
            "the Hudi table's timeline has the time {}, and in {zone} it is only {}; check --timeline-timezone and the clocks, \
             or wait if they were just set back for winter",
            timeline.newest,
            now.format(FORM)
        ))
    })
}

fn after(newest: &str, now: NaiveDateTime) -> Option<String> {
    let stamp = now.format(FORM).to_string();
    if *stamp > *newest {
        return Some(stamp);
    }
    // Old instants have no milliseconds.
    let next =
        NaiveDateTime::parse_from_str(&format!("{newest:0<17.17}"), FORM).ok()? + TimeDelta::milliseconds(1);
    (next - now <= MOST_AHEAD).then(|| next.format(FORM).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_time_passes_the_newest_unless_that_is_far_ahead() {
        let noon = DateTime::parse_from_rfc3339("2025-07-01T12:00:00.5Z").unwrap().to_utc();
        let now = wall_clock("America/Chicago", noon).unwrap();
        assert_eq!(wall_clock("-05:00", noon), Ok(now));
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
