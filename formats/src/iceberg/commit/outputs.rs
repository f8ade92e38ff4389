//! Describes a worker's output as a manifest does, with the metrics that the table asks for.

use std::sync::Arc;

use sinter_common::Result;
use sinter_proto::{ColumnStats, Output};

use crate::iceberg::manifest::{Bounds, Counts, DataFile, Metrics};
use crate::iceberg::model::{Metadata, Partition, Primitive, Value};
use crate::iceberg::plan::{LAST_UPDATED_ID, ROW_ID};
use crate::iceberg::properties::{MetricsMode, MetricsModes, metrics_modes};

pub(crate) struct OutputDescriber {
    columns: MetricsModes,
}

impl OutputDescriber {
    pub(crate) fn new(metadata: &Metadata) -> Result<Self> {
        let (mut columns, lineage_mode) = metrics_modes(metadata)?;
        columns.extend([ROW_ID, LAST_UPDATED_ID].map(|id| (id, (lineage_mode, Primitive::Long))));
        Ok(Self { columns })
    }

    pub(crate) fn describe(&self, output: &Output, partition: &Arc<Partition>) -> DataFile {
        let recorded =
            output.columns.iter().filter_map(|stats| Some((stats, *self.columns.get(&stats.field_id)?)));
        let recorded = recorded.filter(|(_, (mode, _))| *mode != MetricsMode::None);
        let counts = |count: fn(&ColumnStats) -> Option<u64>| {
            Counts::new(
                &recorded
                    .clone()
                    .filter_map(|(stats, _)| Some((stats.field_id, count(stats)?)))
                    .collect::<Vec<_>>(),
            )
        };
        let bounds = |side: Side| {
            let bound = |(stats, (mode, kind)): (&ColumnStats, (MetricsMode, Primitive))| {
                let MetricsMode::Bounds(length) = mode else { return None };
                // Java orders UUIDs as signed numbers, and would find such bounds inverted.
                let top_bit = |bound: &Option<Vec<u8>>| Some(bound.as_ref()?.first()? >> 7);
                if kind == Primitive::Uuid && top_bit(&stats.min) != top_bit(&stats.max) {
                    return None;
                }
                let bytes = if side == Side::Lower { &stats.min } else { &stats.max };
                Some((stats.field_id, shorten(bytes.as_deref()?, kind, length, side)?))
            };
            Bounds::new(&recorded.clone().filter_map(bound).collect::<Vec<_>>())
        };
        DataFile {
            path: output.path.clone(),
            format: "PARQUET".to_owned(),
            partition: partition.clone(),
            records: output.rows,
            size: output.size,
            metrics: Metrics {
                column_sizes: counts(|stats| Some(stats.bytes)),
                values: counts(|stats| Some(stats.values)),
                nulls: counts(|stats| Some(stats.nulls)),
                nans: counts(|stats| stats.nans),
                lower: bounds(Side::Lower),
                upper: bounds(Side::Upper),
            },
            split_offsets: Some(output.split_offsets.iter().map(|offset| *offset as i64).collect()),
            // Sorted files, joined end to end, are not sorted.
            sort_order_id: Some(0),
            ..DataFile::default()
        }
    }
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Side {
    Lower,
    Upper,
}

/// A bound of at most `length` characters or bytes, or `None` if there is no valid one.
fn shorten(bound: &[u8], kind: Primitive, length: usize, side: Side) -> Option<Vec<u8>> {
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
