//! A time zone, as people name it.

use chrono::{DateTime, FixedOffset, Offset, TimeZone, Utc};
use chrono_tz::Tz;

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub enum Zone {
    Named(Tz),
    Fixed(FixedOffset),
}

impl Zone {
    pub fn parse(text: &str) -> Result<Self> {
        text.parse().map(Self::Named).ok().or_else(|| text.parse().map(Self::Fixed).ok()).ok_or_else(|| {
            Error::usage(format!(
                "`{text}` is not a time zone; give a name such as UTC or America/Chicago, or an offset such as +05:30"
            ))
        })
    }

    /// Turns a local time in this zone into an instant. Both are in microseconds since 1970.
    pub fn instant_micros(self, local: i64) -> i64 {
        let offset_at = |micros: i64| {
            let offset = self.offset_at(DateTime::from_timestamp_micros(micros).unwrap_or_default());
            i64::from(offset.local_minus_utc()) * 1_000_000
        };
        local.saturating_sub(offset_at(local.saturating_sub(offset_at(local))))
    }

    pub fn offset_at(self, moment: DateTime<Utc>) -> FixedOffset {
        match self {
            Self::Named(zone) => zone.offset_from_utc_datetime(&moment.naive_utc()).fix(),
            Self::Fixed(offset) => offset,
        }
    }
}
