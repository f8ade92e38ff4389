//! Just enough of Thrift's compact protocol to read page headers and to vet footers.

use crate::{Error, Result};

/// Parquet's own structures nest about ten deep.
const MAX_DEPTH: usize = 32;

/// The type of a field that is true.
pub const TRUE: u8 = 1;
const FALSE: u8 = 2;
pub(super) const LIST: u8 = 9;
/// The type of a field that is a struct.
pub const STRUCT: u8 = 12;

fn malformed() -> Error {
    Error::invalid("its Thrift metadata is malformed")
}

/// A cursor over untrusted bytes.
pub struct Thrift<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Thrift<'a> {
    /// Starts at the first byte.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// How many bytes were read.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The next bytes as they are.
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        let bytes = self.bytes[self.position..].get(..count).ok_or_else(malformed)?;
        self.position += count;
        Ok(bytes)
    }

    fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// An unsigned integer.
    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed())
    }

    /// A signed integer.
    pub fn integer(&mut self) -> Result<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A 32-bit integer that must not be negative.
    pub fn count(&mut self) -> Result<usize> {
        i32::try_from(self.integer()?)
            .ok()
            .and_then(|count| usize::try_from(count).ok())
            .ok_or_else(malformed)
    }

    /// Bytes behind their length.
    pub fn binary(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.varint()?).map_err(|_| malformed())?;
        self.take(length)
    }

    /// The length and element type of a list.
    pub fn list(&mut self) -> Result<(u64, u8)> {
        let head = self.byte()?;
        Ok((if head >> 4 == 15 { self.varint()? } else { u64::from(head >> 4) }, head & 15))
    }

    /// Calls `visit` with the id and type of each field of a struct. It must consume the value.
    pub fn fields(&mut self, mut visit: impl FnMut(&mut Self, i64, u8) -> Result<()>) -> Result<()> {
        let mut id = 0_i64;
        loop {
            let head = self.byte()?;
            if head == 0 {
                return Ok(());
            }
            id = if head >> 4 == 0 { self.integer()? } else { id.saturating_add(i64::from(head >> 4)) };
            visit(self, id, head & 15)?;
        }
    }

    /// Passes over a field's value, and so checks that all it claims to hold is there.
    pub fn skip(&mut self, kind: u8) -> Result<()> {
        self.skip_nested(kind, 0)
    }

    fn skip_nested(&mut self, kind: u8, depth: usize) -> Result<()> {
        match kind {
            _ if depth > MAX_DEPTH => Err(malformed()),
            TRUE | FALSE => Ok(()),
            3 => self.byte().map(drop),
            4..=6 => self.varint().map(drop),
            7 => self.take(8).map(drop),
            8 => self.binary().map(drop),
            LIST | 10 => {
                let (length, element) = self.list()?;
                // In a list, a boolean takes a byte.
                let element = if matches!(element, TRUE | FALSE) { 3 } else { element };
                (0..length).try_for_each(|_| self.skip_nested(element, depth + 1))
            }
            STRUCT => self.fields(|thrift, _, kind| thrift.skip_nested(kind, depth + 1)),
            _ => Err(malformed()),
        }
    }
}
