//! Values of flags and settings, with the range that makes sense for each.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use sinter_common::units::{MIB, parse_duration, parse_size};
use sinter_common::{Error, Result};
use sinter_proto::CommitEvery;
use sinter_proto::commit_every::Amount;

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

pub fn count(text: &str) -> Result<u64> {
    text.trim()
        .parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| Error::usage(format!("`{text}` is not a whole number from 1 up")))
}

pub fn share(text: &str) -> Result<f64> {
    let number = |text: &str| text.trim().parse::<f64>().ok();
    let share = text.strip_suffix('%').map_or_else(|| number(text), |percent| Some(number(percent)? / 100.0));
    share.filter(|share| *share > 0.0 && *share <= 1.0).ok_or_else(|| {
        Error::usage(format!("`{text}` is not a share above 0 and up to 1; write it like 0.3 or 30%"))
    })
}

/// A count of things that each take memory.
pub fn few(text: &str) -> Result<u16> {
    u16::try_from(count(text)?)
        .map_err(|_| Error::usage(format!("`{text}` is too many; give at most {}", u16::MAX)))
}

/// A time after which something is taken to have failed.
pub fn timeout(text: &str) -> Result<Duration> {
    Some(parse_duration(text)?)
        .filter(|time| (Duration::from_secs(1)..=Duration::from_secs(365 * 86_400)).contains(time))
        .ok_or_else(|| Error::usage(format!("`{text}` is out of range; give from 1s to 365d")))
}

pub fn socket(text: &str) -> Result<SocketAddr> {
    text.trim().to_socket_addrs().ok().and_then(|mut found| found.next()).ok_or_else(|| {
        Error::usage(format!("`{text}` is not an address to listen on; write it like 127.0.0.1:7450"))
    })
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_groups_bytes_or_time_and_never_a_guess() {
        let read = |text| commit_every(text).ok().and_then(|every| every.amount);
        assert_eq!(read(" 10 "), Some(Amount::Groups(10)));
        assert_eq!(read("10MB"), Some(Amount::InputBytes(10 * MIB)));
        assert_eq!(read("10 min"), Some(Amount::Ms(600_000)));
        assert_eq!(["10m", "0", "0s", "0GB", "-1", "often"].map(read), [None; 6]);
    }
}
