//! Hudi's dynamic bloom filter, with the sizes that its writers use by default.

use std::sync::atomic::{AtomicU32, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rayon::prelude::*;

const HASHES: u32 = 30;
const BITS: u32 = 2_587_966;
/// The filter grows by a row after this many keys, once. Further keys go to both rows in turn.
const KEYS_PER_ROW: u64 = 60_000;
const ROWS: usize = 2;
const MURMUR: u8 = 1;

pub(super) struct KeyFilter {
    rows: [Vec<AtomicU32>; ROWS],
    keys: u64,
}

impl Default for KeyFilter {
    fn default() -> Self {
        let row = |_| (0..BITS.div_ceil(32)).map(|_| AtomicU32::new(0)).collect();
        Self { rows: std::array::from_fn(row), keys: 0 }
    }
}

/// MurmurHash2 as Hadoop has it, which takes the last bytes in reverse and with their signs.
fn murmur(key: &[u8], seed: u32) -> u32 {
    const M: u32 = 0x5BD1_E995;
    let ((words, tail), mut hash) = (key.as_chunks(), seed ^ key.len() as u32);
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M);
    }
    if !tail.is_empty() {
        let last = tail.iter().fold(0, |bits, byte| bits << 8 ^ *byte as i8 as u32);
        hash = (hash ^ last).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    hash ^ hash >> 15
}

/// For the key with this number.
fn row_of(number: u64) -> usize {
    match number.checked_sub(ROWS as u64 * KEYS_PER_ROW) {
        None => (number / KEYS_PER_ROW) as usize,
        Some(beyond) => beyond.saturating_sub(1) as usize % ROWS,
    }
}

impl KeyFilter {
    /// Call it on the thread pool.
    pub(super) fn add(&mut self, keys: &[&[u8]]) {
        if !self.is_full() {
            keys.par_iter().enumerate().for_each(|(index, key)| {
                let (row, mut hash) = (&self.rows[row_of(self.keys + index as u64)], 0);
                for _ in 0..HASHES {
                    hash = murmur(key, hash);
                    let bit = hash.cast_signed().unsigned_abs() % BITS;
                    let (word, mask) = (&row[bit as usize / 32], 1 << (bit % 32));
                    // Most bits are soon set, and a read leaves the other cores' caches alone.
                    if word.load(Ordering::Relaxed) & mask == 0 {
                        word.fetch_or(mask, Ordering::Relaxed);
                    }
                }
            });
        }
        self.keys += keys.len() as u64;
    }

    /// A few million keys set every bit, and the rest of a large file's need not be hashed.
    fn is_full(&self) -> bool {
        let is_set = |(word, first): (&AtomicU32, u32)| {
            word.load(Ordering::Relaxed).count_ones() == 32.min(BITS - first)
        };
        self.rows.iter().all(|row| row.iter().zip((0..BITS).step_by(32)).all(is_set))
    }

    pub(super) fn encode(&self) -> String {
        let header =
            [&(-1_i32).to_be_bytes()[..], &HASHES.to_be_bytes(), &[MURMUR], &BITS.to_be_bytes()].concat();
        let rows = self.keys.div_ceil(KEYS_PER_ROW).clamp(1, ROWS as u64);
        let counts = [KEYS_PER_ROW, self.keys - (rows - 1) * KEYS_PER_ROW, rows];
        let mut bytes = header.clone();
        bytes.extend(counts.into_iter().flat_map(|count| (count as u32).to_be_bytes()));
        for row in &self.rows[..rows as usize] {
            let bits = row.iter().flat_map(|word| word.load(Ordering::Relaxed).to_le_bytes());
            bytes.extend(header.iter().copied().chain(bits.take(BITS.div_ceil(8) as usize)));
        }
        STANDARD.encode(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_fill_one_row_then_the_other_and_then_take_turns() {
        let numbers = [0, 59_999, 60_000, 119_999, 120_000, 120_001, 120_002, 120_003];
        assert_eq!(numbers.map(row_of), [0, 0, 1, 1, 0, 0, 1, 0]);
    }

    #[test]
    fn it_is_full_only_with_every_bit_set() {
        let filter = KeyFilter::default();
        for row in &filter.rows {
            assert!(!filter.is_full());
            (0..BITS).for_each(|bit| _ = row[bit as usize / 32].fetch_or(1 << (bit % 32), Ordering::Relaxed));
        }
        assert!(filter.is_full());
    }
}
