//! Parses and checks the values that flags, the config file and table properties share.

use sinter_proto::commit_every::Amount;
use sinter_proto::{CommitEvery, SortKey, Sorting};

use crate::units::{MIB, parse_duration, parse_size};
use crate::{Error, Result};

/// With more columns than this, each would have hardly any effect on a Z-order.
const MAX_CURVE_COLUMNS: usize = 16;
const MAX_SORT_TASKS: u32 = 256;

pub fn positive_size(text: &str) -> Result<u64> {
    Some(parse_size(text)?)
        .filter(|size| *size >= 1024)
        .ok_or_else(|| Error::usage(format!("`{text}` is under 1 KiB; add a unit, as in 128MB")))
}

pub fn memory(text: &str) -> Result<u64> {
    Some(parse_size(text)?)
        .filter(|size| *size >= 32 * MIB)
        .ok_or_else(|| Error::usage(format!("`{text}` is too little memory; give at least 32 MiB")))
}

pub fn switch(text: &str) -> Result<bool> {
    text.to_ascii_lowercase().parse().map_err(|_| Error::usage(format!("`{text}` is not true or false")))
}

pub fn count(text: &str) -> Result<u64> {
    let count = text.trim().parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| Error::usage(format!("`{text}` is not a whole number from 1 up")))
}

/// Parses a share such as `0.3` or `30%`.
pub fn share(text: &str) -> Result<f64> {
    let number = |text: &str| text.trim().parse::<f64>().ok();
    let share = text.strip_suffix('%').map_or_else(|| number(text), |percent| Some(number(percent)? / 100.0));
    share.filter(|share| *share > 0.0 && *share <= 1.0).ok_or_else(|| {
        Error::usage(format!("`{text}` is not a share above 0 and up to 1; write it like 0.3 or 30%"))
    })
}

/// Returns the one of the known words that `word` is most likely a misspelling of, if any is close.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let similarity =
        |known: &str| (1000.0 * strsim::jaro_winkler(&word.to_lowercase(), &known.to_lowercase())) as u32;
    known.into_iter().max_by_key(|known| similarity(known)).filter(|known| similarity(known) > 850)
}

/// Returns a remedy that suggests the closest of the known words, or else `otherwise`.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    closest(word, known).map_or_else(|| otherwise.to_owned(), |close| format!("did you mean `{close}`?"))
}

/// Returns the error for an unknown key, which suggests the most similar of the known ones.
pub fn unknown_key(key: &str, known: &[&str]) -> Error {
    let all = match known.len() {
        0..=40 => format!("the keys here are {}", known.join(", ")),
        _ => "see the keys in docs/keys.md".to_owned(),
    };
    Error::usage(format!("unknown key `{key}`")).remedy(did_you_mean(key, known.iter().copied(), &all))
}

/// Parses the size of a batch, which is a number of groups, a size in bytes or a duration.
pub fn commit_every(text: &str) -> Result<CommitEvery> {
    let amount = match (text.trim().parse(), parse_size(text), parse_duration(text)) {
        (Ok(groups @ 1..), ..) => Amount::Groups(groups),
        (_, Ok(1..), Ok(_)) => {
            return Err(Error::usage(format!(
                "`{text}` could be a size or a time; write the unit as MB or min"
            )));
        }
        (_, Ok(bytes @ 1..), _) => Amount::InputBytes(bytes),
        (_, _, Ok(time)) if time.as_millis() > 0 => Amount::Ms(time.as_millis() as u64),
        _ => {
            return Err(Error::usage(format!(
                "`{text}` is not a number of groups, a size or a time above zero; write it like 100, 500GB or 15min"
            )));
        }
    };
    Ok(CommitEvery { amount: Some(amount) })
}

/// Parses `COLUMN [asc|desc] [nulls first|last]`. As in Spark, nulls are the least values by default.
pub fn sort_key(text: &str) -> Result<SortKey> {
    let mut name = text.trim();
    let mut take = |word: &str| {
        let split = name.rsplit_once(char::is_whitespace).filter(|(_, last)| last.eq_ignore_ascii_case(word));
        split.inspect(|(rest, _)| name = rest.trim_end()).is_some()
    };
    let nulls_first =
        [("first", true), ("last", false)].into_iter().find(|(word, _)| take(word)).map(|(_, is)| is);
    let is_whole = take("nulls") == nulls_first.is_some();
    let descending = !take("asc") && take("desc");
    let name = name.trim_matches(['`', '"']);
    if name.is_empty() || !is_whole {
        return Err(Error::usage(format!(
            "`{text}` is no key to sort by; write it like `ts` or `ts desc nulls last`"
        )));
    }
    let (path, nulls_first) = (vec![name.to_owned()], nulls_first.unwrap_or(!descending));
    Ok(SortKey { path, descending, nulls_first, ..SortKey::default() })
}

/// Refuses a sort order that would be invalid for any table.
pub fn check_sorting(sorting: &Sorting) -> Result<()> {
    let keys = sorting.keys.iter().map(|text| sort_key(text)).collect::<Result<Vec<_>>>()?;
    let has_directions = keys.iter().any(|key| key.descending || !key.nulls_first);
    let is_curve = sorting.is_z_order || sorting.is_hilbert;
    if is_curve && (has_directions || !(1..=MAX_CURVE_COLUMNS).contains(&keys.len())) {
        return Err(Error::usage(format!(
            "a Z-order or a Hilbert curve has no direction; name from 1 to {MAX_CURVE_COLUMNS} columns, and nothing else"
        )));
    }
    match sorting.most_tasks {
        None | Some(1..=MAX_SORT_TASKS) => Ok(()),
        _ => Err(Error::usage(format!("--sort-tasks is out of range; give from 1 to {MAX_SORT_TASKS}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sort_key_is_read_from_its_end() {
        let read = |text| sort_key(text).ok().map(|key| (key.path.concat(), key.descending, key.nulls_first));
        assert_eq!(read(" ts "), Some(("ts".into(), false, true)));
        assert_eq!(read("unit price  DESC"), Some(("unit price".into(), true, false)));
        assert_eq!(read("desc asc Nulls last"), Some(("desc".into(), false, false)));
        assert_eq!(read("`seen last` desc nulls first"), Some(("seen last".into(), true, true)));
        assert_eq!(["", "ts nulls", "ts last"].map(read), [None, None, None]);
    }

    #[test]
    fn a_batch_is_groups_bytes_or_time_and_never_a_guess() {
        let read = |text| commit_every(text).ok().and_then(|every| every.amount);
        assert_eq!(read(" 10 "), Some(Amount::Groups(10)));
        assert_eq!(read("10MB"), Some(Amount::InputBytes(10 * MIB)));
        assert_eq!(read("10 min"), Some(Amount::Ms(600_000)));
        assert_eq!(["10m", "0", "0s", "0GB", "-1", "often"].map(read), [None; 6]);
    }
}
