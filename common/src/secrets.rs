//! Keeps secrets out of messages, even when a server repeats one in its refusal.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A shorter one would match ordinary words.
const SHORTEST: usize = 8;
/// Temporary ones keep coming, so the least recent are dropped.
const MOST: usize = 4096;

fn known() -> MutexGuard<'static, VecDeque<String>> {
    static KNOWN: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on, no [`crate::Error`] of this process shows it.
pub fn remember(secret: &str) {
    let (secret, mut known) = (secret.trim(), known());
    if secret.len() >= SHORTEST {
        known.retain(|other| other != secret);
        known.push_front(secret.to_owned());
        known.truncate(MOST);
    }
}

/// The text with a mark in the place of each remembered secret.
pub fn scrub(text: String) -> String {
    let mut found: Vec<_> = known().iter().filter(|secret| text.contains(&secret[..])).cloned().collect();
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
