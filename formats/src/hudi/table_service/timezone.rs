//! Finds the time zone of a table's writers. An instant is named after the wall clock of its writer, and its
//! first file is stored moments later, so the difference between the two is the writer's offset from UTC.

use chrono::{DateTime, FixedOffset, NaiveDateTime, TimeDelta, Utc};
use chrono_tz::TZ_VARIANTS;
use sinter_common::zone::Zone;

/// The number of newest instants that are examined.
pub(crate) const SAMPLES: usize = 10;
/// A file may be stored this long after it is named, or `MAX_SKEW` before if the clocks differ.
const MAX_DELAY: TimeDelta = TimeDelta::seconds(150);
const MAX_SKEW: TimeDelta = TimeDelta::seconds(60);

/// The time in an instant's name, and when its first file was stored.
#[derive(Clone, Copy)]
pub(crate) struct InstantTimes {
    pub(crate) named: NaiveDateTime,
    pub(crate) stored: DateTime<Utc>,
}

/// The offset that a writer had at some moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ObservedOffset {
    pub(crate) offset: FixedOffset,
    pub(crate) at: DateTime<Utc>,
}

fn zones() -> impl Iterator<Item = Zone> {
    TZ_VARIANTS.into_iter().map(Zone::Named)
}

impl InstantTimes {
    /// Returns `None` unless the difference between the two times is the offset of a real zone.
    fn observed(self) -> Option<ObservedOffset> {
        let fits = |offset: &FixedOffset| {
            let delay = self.stored.with_timezone(offset).naive_local() - self.named;
            (-MAX_SKEW..=MAX_DELAY).contains(&delay)
        };
        let offset = zones().map(|zone| zone.offset_at(self.stored)).find(fits)?;
        Some(ObservedOffset { offset, at: self.stored })
    }

    /// Whether the two files were stored much closer together than they were named, as in a copy.
    fn was_copied_with(self, other: Self) -> bool {
        let (named, stored) = ((self.named - other.named).abs(), (self.stored - other.stored).abs());
        named > TimeDelta::seconds(10) && stored < named / 10
    }
}

impl ObservedOffset {
    /// Expects the newest sample first. Returns `None` if the files' times show no zone.
    pub(crate) fn of(samples: &[InstantTimes]) -> Option<Self> {
        let is_original =
            |sample: &&InstantTimes| !samples.iter().any(|other| sample.was_copied_with(*other));
        let found: Vec<_> = samples.iter().filter(is_original).map(|sample| sample.observed()).collect();
        let is_steady = 2 * found.iter().flatten().count() >= found.len();
        if is_steady { found.into_iter().flatten().next() } else { None }
    }

    pub(crate) fn fits(self, zone: Zone) -> bool {
        zone.offset_at(self.at) == self.offset
    }

    /// The writer's clocks may have been set back since. Of the zones that fit, this takes the one that is
    /// now furthest west, because only an instant in the writer's future can hide its next commits.
    pub(crate) fn offset_at(self, now: DateTime<Utc>) -> FixedOffset {
        let offsets = zones().filter(|zone| self.fits(*zone)).map(|zone| zone.offset_at(now));
        offsets.min_by_key(FixedOffset::local_minus_utc).unwrap_or(self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moment(text: &str) -> DateTime<Utc> {
        format!("{text}Z").parse().unwrap()
    }

    /// Each pair is a name and the time of its file, on one day in summer.
    fn observed(pairs: &[(&str, &str)]) -> Option<ObservedOffset> {
        let on_the_day = |time: &str| moment(&format!("2025-07-01T{time}"));
        let sample = |(named, stored): &(&str, &str)| InstantTimes {
            named: on_the_day(named).naive_utc(),
            stored: on_the_day(stored),
        };
        ObservedOffset::of(&pairs.iter().map(sample).collect::<Vec<_>>())
    }

    #[test]
    fn only_files_that_were_stored_as_they_were_named_show_a_zone() {
        for (pairs, offset) in [
            (&[("07:00:00", "12:00:02"), ("06:00:00", "11:00:01")][..], Some("-05:00")),
            (&[("17:45:00", "12:00:00")], Some("+05:45")),
            (&[("07:00:00", "12:08:00"), ("06:00:00", "11:00:01")], Some("-05:00")),
            (&[("11:45:00", "12:00:00")], None),
            (&[("07:00:00", "12:00:00"), ("06:00:00", "12:00:01")], None),
            (&[("09:00:00", "14:00:00"), ("07:00:00", "12:20:00"), ("06:00:00", "12:20:01")], Some("-05:00")),
        ] {
            assert_eq!(observed(pairs).map(|found| found.offset.to_string()).as_deref(), offset, "{pairs:?}");
        }
    }

    #[test]
    fn an_offset_from_summer_is_not_used_in_winter() {
        let summer = observed(&[("07:00:00", "12:00:00")]).unwrap();
        assert_eq!(summer.offset_at(moment("2025-07-02T00:00:00")).to_string(), "-05:00");
        assert_eq!(summer.offset_at(moment("2025-12-01T00:00:00")).to_string(), "-06:00");
    }
}
