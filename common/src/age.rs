//! Decides whether a row is too old, for the planner and for the workers alike.

use std::fmt::Write;

use chrono::format::{Item, Parsed, StrftimeItems, parse};
use chrono::{DateTime, FixedOffset};
use sinter_proto::{AgeLimit, Kind};

use crate::{Error, Result};

pub const ISO: &str = "iso";
const ISO_PATTERNS: [&str; 8] = [
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f %#z",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%dT%H:%M%#z",
    "%Y-%m-%dT%H:%M",
    "%Y-%m-%d %H:%M",
    ISO_DATE,
];
const ISO_DATE: &str = "%Y-%m-%d";
const MICROS_PER_DAY: i64 = 86_400_000_000;
const EPOCHS: [(&str, i64); 4] = [
    ("epoch-seconds", 1),
    ("epoch-millis", 1000),
    ("epoch-micros", 1_000_000),
    ("epoch-nanos", 1_000_000_000),
];

/// How a text or integer column holds its times.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum TimeFormat {
    /// The column counts from 1970, with this many units in a second.
    Epoch(i64),
    /// This is a `strftime` pattern, or [`ISO`].
    Pattern(String),
}

impl std::str::FromStr for TimeFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some((_, units)) = EPOCHS.iter().find(|(name, _)| text.eq_ignore_ascii_case(name)) {
            return Ok(Self::Epoch(*units));
        }
        if text.eq_ignore_ascii_case(ISO) {
            return Ok(Self::Pattern(ISO.to_owned()));
        }
        if text == "%s" {
            return Ok(Self::Epoch(1));
        }
        let pattern = if text.contains('%') { Some(text.to_owned()) } else { from_java(text) };
        // A pattern may leave out only the finest parts of this time. Two digits would not tell its century.
        let gives_times = |pattern: &String| {
            let Ok(example) = DateTime::parse_from_rfc3339("2984-11-23T17:43:29Z") else { return false };
            let since_last = [0, 29, 43 * 60, 17 * 3600, 22 * 86_400, 305 * 86_400];
            let mut losses =
                (1..=since_last.len()).map(|parts| since_last[..parts].iter().sum::<i64>() * 1_000_000);
            let lost = truncation(pattern, example);
            !pattern.contains("%s") && losses.any(|loss| Some(loss) == lost)
        };
        pattern.filter(gives_times).map(Self::Pattern).ok_or_else(|| {
            Error::usage(format!(
                "`{text}` is not a format of times with their whole year and no gap, in which MM is the month and mm the minute; write iso, epoch-seconds, epoch-millis, \
                 epoch-micros, epoch-nanos, or a pattern such as yyyy-MM-dd or %Y-%m-%d"
            ))
        })
    }
}

/// Translates a pattern as Spark and Java write it.
fn from_java(text: &str) -> Option<String> {
    let mut pattern = String::new();
    for (index, part) in text.split('\'').enumerate() {
        if index % 2 == 1 {
            pattern += part;
            continue;
        }
        for run in Vec::from_iter(part.chars()).chunk_by(char::eq) {
            let literal = String::from_iter(run);
            let field = match (run[0], run.len()) {
                ('y' | 'u', 4) => "%Y",
                ('M', 1 | 2) => "%m",
                ('M', 3) => "%b",
                ('d', 1 | 2) => "%d",
                ('H', 1 | 2) => "%H",
                ('h', 1 | 2) => "%I",
                ('a', 1) => "%p",
                ('m', 1 | 2) => "%M",
                ('s', 1 | 2) => "%S",
                ('S', _) if pattern.ends_with('.') => {
                    pattern.pop();
                    "%.f"
                }
                ('S', 3) => "%3f",
                ('X' | 'x' | 'Z', 1..=3) => "%#z",
                (letter, _) if letter.is_ascii_alphabetic() => return None,
                _ => &literal,
            };
            pattern += field;
        }
    }
    Some(pattern)
}

/// Writes a time in a pattern. Returns `None` if the pattern is malformed.
pub fn spell(pattern: &str, time: DateTime<FixedOffset>) -> Option<String> {
    let mut text = String::new();
    write!(text, "{}", time.format(&pattern.replace("%#z", "%:z"))).ok().map(|()| text)
}

/// Returns how many microseconds a time loses when it is written in a pattern, such as the hours in `%Y-%m-%d`.
pub fn truncation(pattern: &str, time: DateTime<FixedOffset>) -> Option<i64> {
    let (local, _) = read(&StrftimeItems::new(pattern).parse().ok()?, &spell(pattern, time)?)?;
    Some(time.naive_local().and_utc().timestamp_micros() - local)
}

/// Returns a text's local time in microseconds, and its offset from UTC in seconds if it has one.
fn read(items: &[Item<'_>], text: &str) -> Option<(i64, Option<i32>)> {
    let mut parsed = Parsed::new();
    parse(&mut parsed, text, items.iter()).ok()?;
    // Setting a field fails, and changes nothing, if the text has given it another value.
    if parsed.ordinal().is_none() && parsed.timestamp().is_none() {
        let _ = (parsed.set_month(1), parsed.set_day(1), parsed.set_minute(0));
    }
    if parsed.hour_mod_12().is_none() && parsed.timestamp().is_none() {
        let _ = (parsed.set_hour(0), parsed.set_minute(0));
    }
    let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
    let local = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).ok()?;
    Some((local.and_utc().timestamp_micros(), offset))
}

/// An [`AgeLimit`] that is ready to test values.
pub struct AgeTest {
    before: i64,
    before_instant: i64,
    is_text: bool,
    /// Each pattern comes with the time that is added to its values.
    patterns: Vec<(Vec<Item<'static>>, i64)>,
}

impl AgeTest {
    pub fn new(limit: &AgeLimit) -> Result<Self> {
        let patterns = match &limit.pattern[..] {
            "" => Vec::new(),
            // A date among times is too old only once its whole day is.
            ISO => ISO_PATTERNS.map(|own| (own, if own == ISO_DATE { MICROS_PER_DAY - 1 } else { 0 })).into(),
            pattern => vec![(pattern, 0)],
        };
        let compile = |(pattern, added)| {
            Ok((StrftimeItems::new(pattern).parse_to_owned().map_err(Error::invalid)?, added))
        };
        let is_text = limit.field.iter().flat_map(|field| field.walk()).any(|own| own.kind() == Kind::String);
        let patterns = patterns.into_iter().map(compile).collect::<Result<_>>()?;
        Ok(Self { before: limit.before, before_instant: limit.before_instant, is_text, patterns })
    }

    /// Tests a value in Iceberg's binary form.
    pub fn is_expired(&self, value: &[u8]) -> bool {
        match (self.is_text, <[u8; 4]>::try_from(value), <[u8; 8]>::try_from(value)) {
            (true, ..) => str::from_utf8(value).is_ok_and(|text| self.is_text_expired(text.trim())),
            (_, Ok(narrow), _) => self.is_number_expired(i32::from_le_bytes(narrow).into()),
            (_, _, wide) => wide.is_ok_and(|wide| self.is_number_expired(i64::from_le_bytes(wide))),
        }
    }

    pub fn is_number_expired(&self, number: i64) -> bool {
        if self.patterns.is_empty() {
            number < self.before
        } else {
            self.is_text_expired(&number.to_string())
        }
    }

    fn is_text_expired(&self, text: &str) -> bool {
        if self.patterns.is_empty() {
            return text.parse::<i64>().is_ok_and(|number| number < self.before);
        }
        match self.patterns.iter().find_map(|(items, added)| Some((read(items, text)?, added))) {
            Some(((local, Some(offset)), _)) => local - i64::from(offset) * 1_000_000 < self.before_instant,
            Some(((local, None), added)) => local + added < self.before,
            None => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use sinter_proto::Field;

    use super::*;

    /// The cutoff is 2025-03-10 12:00 in a zone that is two hours ahead of UTC.
    fn expires(format: &str, text: &str) -> bool {
        let cutoff = DateTime::parse_from_rfc3339("2025-03-10T12:00:00+02:00").unwrap();
        let TimeFormat::Pattern(pattern) = format.parse().unwrap() else { panic!("{format}") };
        let lost = if pattern == ISO { 0 } else { truncation(&pattern, cutoff).unwrap() };
        let limit = AgeLimit {
            field: Some(Field { kind: Kind::String.into(), ..Field::default() }),
            before: cutoff.naive_local().and_utc().timestamp_micros() - lost,
            before_instant: cutoff.timestamp_micros() - lost,
            pattern,
            keeps_old: false,
        };
        AgeTest::new(&limit).unwrap().is_expired(text.as_bytes())
    }

    #[test]
    fn text_expires_only_when_all_of_its_period_is_before_the_cutoff() {
        for (format, last_expired, first_kept) in [
            ("yyyy-MM-dd", "2025-03-09", "2025-03-10"),
            ("yyyyMMddHH", "2025031011", "2025031012"),
            ("yyyy-MM", "2025-02", "2025-03"),
            ("dd/MMM/yyyy:HH:mm:ss Z", "10/Mar/2025:09:59:59 +0000", "10/Mar/2025:05:00:00 -0500"),
            ("M/d/yyyy h:mm a", "3/10/2025 11:59 AM", "3/10/2025 12:00 PM"),
            ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2025-03-10T09:59:59.999Z", "2025-03-10T10:00:00.000Z"),
            ("%Y-%j", "2025-068", "2025-069"),
            ("iso", "2025-03-09", "2025-03-10"),
            ("iso", "2025-03-10 11:59:59.5", "2025-03-10T12:00"),
            ("iso", "2025-03-10T09:59:59Z", "2025-03-10 11:00:00+01:00"),
        ] {
            assert!(expires(format, last_expired), "{format} {last_expired}");
            for kept in [first_kept, "", "unknown", "1999-13-45"] {
                assert!(!expires(format, kept), "{format} {kept}");
            }
        }
    }

    #[test]
    fn a_format_without_a_whole_year_or_with_a_gap_is_refused() {
        for text in ["yyyy-mm-dd", "yyyy-dd", "yyyy-MM HH", "yyyy-MM-dd mm", "yyyy-MM-dd HH:ss", "%s%.f"] {
            assert!(text.parse::<TimeFormat>().is_err(), "{text}");
        }
        for text in ["", "MM-dd", "yy-MM-dd", "%y%m%d", "YYYY-MM-DD", "yyyy-MM-dd hh:mm", "%Q", "epoch"] {
            assert!(text.parse::<TimeFormat>().is_err(), "{text}");
        }
    }
}
