//! Finds the partition of a stored file from its rows, and proves that every row is in it.
//!
//! The rows were cut into files by the sort's own transforms. These are the `iceberg` crate's, so a fault in either
//! shows as a file with rows of two partitions, or fails the commit's check of the file's bounds.

use iceberg::spec::{Datum, PrimitiveLiteral, PrimitiveType, Transform as IcebergTransform};
use iceberg::transform::{BoxedTransformFunction, create_transform_function};
use sinter_common::{Error, Result};
use sinter_proto::{Field, Kind, NullableValue, SortKey, Task, Transform};

use crate::engine::parquet::rle::padded;
use crate::engine::parquet::schema::leaves;
use crate::engine::read::{Slice, decode_rows, in_binary_form, key_leaf};

/// The check of one field of a task's partitioning.
pub(crate) struct PartitionCheck {
    key: SortKey,
    /// The top-level field, with only the leaf that the key names.
    pub(crate) field: Field,
    function: BoxedTransformFunction,
    /// The last value that was transformed, which the next row is likely to repeat.
    last: Option<Option<Vec<u8>>>,
    /// The value that all rows so far have given.
    found: Option<Option<Vec<u8>>>,
}

impl PartitionCheck {
    pub(crate) fn of_task(task: &Task) -> Result<Vec<Self>> {
        Self::of_keys(task, task.partitioning.as_ref().map_or(&[], |partitioning| &partitioning.fields))
    }

    pub(crate) fn of_keys(task: &Task, keys: &[SortKey]) -> Result<Vec<Self>> {
        let new = |key: &SortKey| {
            let field = Field::pruned(&task.fields, &key.path)
                .ok_or_else(|| Error::proof(format!("the task has no column `{}`", key.path.join("."))))?;
            let transform = match key.transform() {
                Transform::None => IcebergTransform::Identity,
                Transform::Bucket => IcebergTransform::Bucket(key.width),
                Transform::Truncate => IcebergTransform::Truncate(key.width),
                Transform::Year => IcebergTransform::Year,
                Transform::Month => IcebergTransform::Month,
                Transform::Day => IcebergTransform::Day,
                Transform::Hour => IcebergTransform::Hour,
            };
            let function = create_transform_function(&transform).map_err(Error::proof)?;
            Ok(Self { key: key.clone(), field, function, last: None, found: None })
        };
        keys.iter().map(new).collect()
    }

    /// Checks all rows of a row group, in which the opener has this check's field at `index`.
    pub(crate) fn add(&mut self, slice: &Slice, index: usize) -> Result<()> {
        let leaf = leaves(&self.field)[0].clone();
        decode_rows(slice, index, std::slice::from_ref(&slice.rows), |array| {
            in_binary_form(&key_leaf(array)?, &leaf, |values| {
                if self.units_per_hour(&leaf).is_none() {
                    return values.iter().try_for_each(|value| self.add_value(*value, &leaf));
                }
                // A period that holds the least and the greatest time holds all between them. Null is the least.
                let times = || values.iter().map(|value| value.map(|time| i64::from_le_bytes(padded(time))));
                let mut ends = times().min().into_iter().chain(times().max());
                ends.try_for_each(|time| {
                    self.add_value(time.map(i64::to_le_bytes).as_ref().map(|time| &time[..]), &leaf)
                })
            })
        })
    }

    fn add_value(&mut self, value: Option<&[u8]>, leaf: &Field) -> Result<()> {
        // The crate copies a fault of Java's, which puts a few instants before 1970 into the day before. The start
        // of an instant's hour is in the same partition, and is not among them.
        let hour = value.zip(self.units_per_hour(leaf)).map(|(time, units)| {
            let time = i64::from_le_bytes(padded(time));
            time.checked_sub(time.rem_euclid(units)).unwrap_or(time).to_le_bytes()
        });
        let value = hour.as_ref().map(|hour| &hour[..]).or(value);
        if self.last.as_ref().is_some_and(|last| last.as_deref() == value) {
            return Ok(());
        }
        let result = value.map(|value| self.transform(value, leaf)).transpose()?;
        if *self.found.get_or_insert_with(|| result.clone()) != result {
            let name = self.key.path.join(".");
            return Err(Error::proof(format!("its rows belong to more than one partition by `{name}`")));
        }
        self.last = Some(value.map(Vec::from));
        Ok(())
    }

    /// Returns `None` unless the key takes a period of a timestamp.
    fn units_per_hour(&self, leaf: &Field) -> Option<i64> {
        match (self.key.transform(), leaf.kind()) {
            (Transform::None | Transform::Bucket | Transform::Truncate, _) => None,
            (_, Kind::TimestampMicros) => Some(3_600_000_000),
            (_, Kind::TimestampNanos) => Some(3_600_000_000_000),
            _ => None,
        }
    }

    fn transform(&self, value: &[u8], leaf: &Field) -> Result<Vec<u8>> {
        let kind = match (self.key.transform(), leaf.kind()) {
            // Every NaN is in the same partition.
            (Transform::None, Kind::Float) if f32::from_le_bytes(padded(value)).is_nan() => {
                return Ok(f32::NAN.to_le_bytes().into());
            }
            (Transform::None, Kind::Double) if f64::from_le_bytes(padded(value)).is_nan() => {
                return Ok(f64::NAN.to_le_bytes().into());
            }
            (Transform::None, _) => return Ok(value.into()),
            // The crate does not truncate single binary values.
            (Transform::Truncate, Kind::Binary) => {
                return Ok(value[..value.len().min(self.key.width as usize)].into());
            }
            (_, Kind::Int) => PrimitiveType::Int,
            (_, Kind::Long) => PrimitiveType::Long,
            (_, Kind::Decimal) => PrimitiveType::Decimal { precision: leaf.width, scale: leaf.scale },
            (_, Kind::Date) => PrimitiveType::Date,
            (_, Kind::TimeMicros) => PrimitiveType::Time,
            (_, Kind::TimestampMicros) => PrimitiveType::Timestamp,
            (_, Kind::TimestampNanos) => PrimitiveType::TimestampNs,
            (_, Kind::String) => PrimitiveType::String,
            _ => PrimitiveType::Binary,
        };
        // The crate's errors may quote the value, so they are not passed on.
        let failed = || Error::proof(format!("a value of `{}` has no partition", self.key.path.join(".")));
        let datum = Datum::try_from_bytes(value, kind).map_err(|_| failed())?;
        let result = self.function.transform_literal(&datum).ok().flatten().ok_or_else(failed)?;
        match result.literal() {
            PrimitiveLiteral::Int128(unscaled) => Ok(unscaled.to_be_bytes().into()),
            _ => result.to_bytes().map(|bytes| bytes.into_vec()).map_err(|_| failed()),
        }
    }

    pub(crate) fn finish(self) -> NullableValue {
        NullableValue { value: self.found.flatten() }
    }
}
