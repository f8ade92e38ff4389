//! Sums up the statistics of one leaf column in a whole file.

use parquet::basic::Type as Physical;
use sinter_common::Result;
use sinter_proto::{ColumnStats, Field, Kind};

use super::geo_stats::GeoStats;
use super::leaf::FinishedLeaf;
use super::stats::{FloatStats, Stats};
use super::stats_collector::StatsCollector;
use crate::engine::column::Cells;
use crate::engine::parquet::schema::physical;

#[derive(Clone, Default)]
pub(crate) struct ColumnTotals {
    pub(crate) bytes: u64,
    values: u64,
    stats: Stats,
    floats: FloatStats,
    geo: GeoStats,
    pub(crate) rescaled: bool,
}

impl ColumnTotals {
    pub(super) fn add(&mut self, leaf: &FinishedLeaf, field: &Field) {
        self.bytes += leaf.chunk.close.bytes_written;
        self.values += leaf.chunk.close.metadata.num_values() as u64;
        self.stats.merge(&leaf.chunk.stats, field);
        self.floats.merge(&leaf.floats);
        self.geo.merge(&leaf.geo);
        self.rescaled |= leaf.rescaled;
    }

    /// Sums up the cells that `read` gives to its argument, which must be those of one leaf.
    pub(crate) fn measure(
        field: &Field,
        read: impl FnOnce(&mut dyn FnMut(Cells<'_>) -> Result<()>) -> Result<()>,
    ) -> Result<Self> {
        let (mut collector, mut values) = (StatsCollector::new(field), 0);
        read(&mut |cells| {
            values += cells.len() as u64;
            collector.add_indexed(cells.values, cells.indices, cells.len() - cells.indices.len());
            Ok(())
        })?;
        let StatsCollector { stats, floats, geo, .. } = collector;
        Ok(Self { values, stats, floats, geo, ..Self::default() })
    }

    pub(crate) fn merge(&mut self, other: &Self, field: &Field) {
        self.bytes += other.bytes;
        self.values += other.values;
        self.stats.merge(&other.stats, field);
        self.floats.merge(&other.floats);
        self.geo.merge(&other.geo);
        self.rescaled |= other.rescaled;
    }

    pub(crate) fn report(&self, field: &Field) -> ColumnStats {
        let is_float = matches!(field.kind(), Kind::Float | Kind::Double);
        let (mut min, mut max) = if is_float {
            self.floats.bounds(field)
        } else {
            self.geo.corners(field).or(self.stats.bounds.clone())
        }
        .unzip();
        if field.kind() == Kind::Decimal && matches!(physical(field).0, Physical::INT32 | Physical::INT64) {
            // Reports give every decimal big-endian.
            min.iter_mut().chain(&mut max).for_each(|bound| bound.reverse());
        }
        ColumnStats {
            field_id: field.id,
            bytes: self.bytes,
            values: self.values,
            nulls: self.stats.nulls,
            nans: is_float.then_some(self.floats.nans),
            min,
            max,
            exact: self.stats.exact,
            rescaled: self.rescaled,
        }
    }
}
