//! Short bounds for a table's statistics.

use crate::value::{Primitive, Value};

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Side {
    Lower,
    Upper,
}

/// A bound of at most `length` characters or bytes, or `None` if there is no valid one.
pub(crate) fn shorten(bound: &[u8], kind: Primitive, length: usize, side: Side) -> Option<Vec<u8>> {
    /// Cuts `items`, and for an upper bound raises the last item that can be raised.
    fn cut<T: Copy>(
        mut items: Vec<T>,
        length: usize,
        side: Side,
        next: impl Fn(T) -> Option<T>,
    ) -> Option<Vec<T>> {
        let was_cut = items.len() > length;
        items.truncate(length);
        if was_cut && side == Side::Upper {
            let raised = std::iter::from_fn(|| items.pop()).find_map(next)?;
            items.push(raised);
        }
        Some(items)
    }
    match kind {
        Primitive::String => {
            let characters = std::str::from_utf8(bound).ok()?.chars().collect();
            Some(
                cut(characters, length, side, |c| (c..=char::MAX).nth(1))?
                    .into_iter()
                    .collect::<String>()
                    .into(),
            )
        }
        Primitive::Binary => cut(bound.to_vec(), length, side, |byte| byte.checked_add(1)),
        _ => Some(Value::from_bytes(bound, kind)?.to_bytes(kind)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn shortened_bounds_still_enclose_the_value(text in "[aé\u{D7FF}\u{10FFFF}]{0,6}", length in 1_usize..4) {
            for kind in [Primitive::String, Primitive::Binary] {
                let [lower, upper] = [Side::Lower, Side::Upper].map(|side| shorten(text.as_bytes(), kind, length, side));
                prop_assert!(lower.is_some_and(|lower| lower[..] <= *text.as_bytes()));
                prop_assert!(upper.map_or(text.starts_with(char::MAX), |upper| upper[..] >= *text.as_bytes() && upper.len() <= 4 * length));
            }
        }
    }
}
