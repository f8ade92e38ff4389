//! Reads Avro's binary encoding, led by the writer's schema.

use bytes::Bytes;

use super::{RecordField, Schema, malformed};
use crate::Result;

#[derive(Clone)]
pub struct Decoder<'a> {
    buffer: &'a Bytes,
    position: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(buffer: &'a Bytes) -> Self {
        Self { buffer, position: 0 }
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.position == self.buffer.len()
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        let bytes = self.buffer[self.position..].get(..count).ok_or_else(malformed)?;
        self.position += count;
        Ok(bytes)
    }

    pub fn array_of<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| malformed())
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64> {
        let mut zigzag = 0;
        for (index, byte) in self.buffer[self.position..].iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7F) << (7 * index);
            if *byte < 0x80 {
                self.position += index + 1;
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(malformed())
    }

    pub fn position(&self) -> usize {
        self.position
    }

    #[inline]
    fn skip_long(&mut self) -> Result<()> {
        let last = self.buffer[self.position..].iter().take(10).position(|byte| *byte < 0x80);
        self.position += last.ok_or_else(malformed)? + 1;
        Ok(())
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?.try_into().map_err(|_| malformed())?;
        self.take(length)
    }

    /// Visits each item of an array or a map.
    pub fn items(&mut self, mut visit: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.long()?;
            if count < 0 {
                self.long()?;
            }
            match count.unsigned_abs() {
                0 => return Ok(()),
                count if count > self.buffer.len() as u64 => return Err(malformed()),
                count => (0..count).try_for_each(|_| visit(self))?,
            }
        }
    }

    /// Returns the schema of the value that follows, or `None` if the value is null.
    fn present<'s>(&mut self, schema: &'s Schema) -> Result<Option<&'s Schema>> {
        let schema = match schema {
            Schema::Union(branches) => {
                let index = usize::try_from(self.long()?).map_err(|_| malformed())?;
                branches.get(index).ok_or_else(malformed)?
            }
            schema => schema,
        };
        Ok((*schema != Schema::Null).then_some(schema))
    }

    /// Visits each field of a record that is not null, with its position, id and type. `visit` must
    /// read or skip the value.
    pub fn record(
        &mut self,
        schema: &Schema,
        mut visit: impl FnMut(&mut Self, usize, Option<i32>, &Schema) -> Result<()>,
    ) -> Result<()> {
        let Schema::Record(fields) = schema else { return Err(malformed()) };
        for (index, RecordField { id, schema }) in fields.iter().enumerate() {
            if let Some(schema) = self.present(schema)? {
                visit(self, index, *id, schema)?;
            }
        }
        Ok(())
    }

    pub fn integer<T: TryFrom<i64>>(&mut self, schema: &Schema) -> Result<T> {
        if *schema != Schema::Integer {
            return Err(malformed());
        }
        self.long()?.try_into().map_err(|_| malformed())
    }

    pub fn boolean(&mut self, schema: &Schema) -> Result<bool> {
        if *schema == Schema::Boolean { Ok(self.take(1)? != [0]) } else { Err(malformed()) }
    }

    pub fn binary(&mut self, schema: &Schema) -> Result<Vec<u8>> {
        if matches!(schema, Schema::Bytes(_)) { Ok(self.bytes()?.to_vec()) } else { Err(malformed()) }
    }

    pub fn string(&mut self, schema: &Schema) -> Result<String> {
        String::from_utf8(self.binary(schema)?).map_err(|_| malformed())
    }

    pub fn list<T>(
        &mut self,
        schema: &Schema,
        mut read: impl FnMut(&mut Self, &Schema) -> Result<T>,
    ) -> Result<Vec<T>> {
        let Schema::Array(item) = schema else { return Err(malformed()) };
        let mut values = Vec::new();
        self.items(|decoder| {
            let item = decoder.present(item)?.ok_or_else(malformed)?;
            read(decoder, item).map(|value| values.push(value))
        })?;
        Ok(values)
    }

    /// Returns the encoded form of a map from field ids to values, which Iceberg stores as an array.
    pub fn raw_map(&mut self, schema: &Schema, value: fn(&Schema) -> bool) -> Result<Bytes> {
        let is_pair = |fields: &[RecordField]| matches!(fields, [key, item] if key.schema == Schema::Integer && value(&item.schema));
        if !matches!(schema, Schema::Array(item) if matches!(&**item, Schema::Record(fields) if is_pair(fields)))
        {
            return Err(malformed());
        }
        let start = self.position;
        // Most of a manifest is in these maps, so they are skipped without a look at the schema for each pair.
        if value(&Schema::Integer) {
            self.items(|decoder| decoder.skip_long().and_then(|()| decoder.skip_long()))?;
        } else {
            self.items(|decoder| decoder.skip_long().and_then(|()| decoder.bytes().map(drop)))?;
        }
        Ok(self.buffer.slice(start..self.position))
    }

    pub fn skip(&mut self, schema: &Schema) -> Result<()> {
        match schema {
            Schema::Null => Ok(()),
            Schema::Boolean => self.take(1).map(drop),
            Schema::Integer => self.long().map(drop),
            Schema::Float => self.take(4).map(drop),
            Schema::Double => self.take(8).map(drop),
            Schema::Bytes(_) => self.bytes().map(drop),
            Schema::Fixed(size, _) => self.take(*size).map(drop),
            Schema::Record(fields) => fields.iter().try_for_each(|field| self.skip(&field.schema)),
            Schema::Array(item) => self.items(|decoder| decoder.skip(item)),
            Schema::Map(item) => self.items(|decoder| decoder.bytes().and_then(|_| decoder.skip(item))),
            Schema::Union(_) => self.present(schema)?.map_or(Ok(()), |schema| self.skip(schema)),
        }
    }
}
