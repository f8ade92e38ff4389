//! Keeps secrets out of messages, even when a server repeats one in its refusal.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A shorter one would match ordinary words.
const SHORTEST: usize = 8;
/// Temporary ones keep coming, so the least recent of those are dropped.
const MOST_TEMPORARY: usize = 4096;

/// The lasting ones, and the temporary ones.
fn known() -> MutexGuard<'static, [VecDeque<String>; 2]> {
    static KNOWN: Mutex<[VecDeque<String>; 2]> = Mutex::new([VecDeque::new(), VecDeque::new()]);
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn add(known: &mut VecDeque<String>, secret: &str) {
    let secret = secret.trim();
    let in_form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    for spelling in [secret.to_owned(), in_form].into_iter().filter(|_| secret.len() >= SHORTEST) {
        known.retain(|other| *other != spelling);
        known.push_front(spelling);
    }
}

/// From now on, no [`crate::Error`] of this process shows it.
pub fn remember(secret: &str) {
    add(&mut known()[0], secret);
}

/// Like [`remember`], for one that will be replaced.
pub fn remember_for_now(secret: &str) {
    let temporary = &mut known()[1];
    add(temporary, secret);
    temporary.truncate(MOST_TEMPORARY);
}

/// The text with a mark in the place of each remembered secret.
pub fn scrub(text: String) -> String {
    let mut found: Vec<_> =
        known().iter().flatten().filter(|secret| text.contains(&secret[..])).cloned().collect();
    // One may be part of another.
    found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    found.iter().fold(text, |text, secret| text.replace(secret, "[secret]"))
}

/// The start of what a server said, fit for a message.
pub fn quote(said: &str) -> String {
    scrub(said.to_owned()).lines().next().unwrap_or_default().chars().take(300).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_is_left_by_another_secret_or_by_a_cut() {
        remember("hunter2-hunter2-and-more");
        remember("hunter2-hunter2");
        let error = crate::Error::invalid("hunter2-hunter2-and-more is wrong");
        assert_eq!(error.to_string(), "[secret] is wrong");
        assert!(!quote(&format!("{}hunter2-hunter2", "x".repeat(290))).contains("hunter"));
    }
}
