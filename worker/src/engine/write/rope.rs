//! The finished pages of a column chunk, in memory or on the local disk, to be read as one.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use sinter_common::Result;

use crate::engine::scratch::{Extent, Scratch};

#[derive(Clone, Default)]
pub(super) struct Rope(VecDeque<Part>);

#[derive(Clone)]
enum Part {
    Held(Bytes),
    Spilled(Arc<Scratch>, Extent),
}

impl Part {
    fn len(&self) -> usize {
        match self {
            Self::Held(bytes) => bytes.len(),
            Self::Spilled(_, extent) => extent.len,
        }
    }
}

impl Rope {
    pub(super) fn push_front(&mut self, bytes: Bytes) {
        self.0.push_front(Part::Held(bytes));
    }

    pub(super) fn push_back(&mut self, bytes: Bytes) {
        self.0.push_back(Part::Held(bytes));
    }

    /// After an error it still has all its bytes.
    pub(super) fn spill(&mut self, scratch: &Arc<Scratch>) -> Result<()> {
        for part in self.0.iter_mut().rev() {
            let Part::Held(bytes) = part else { break };
            *part = Part::Spilled(scratch.clone(), scratch.put(bytes)?);
        }
        Ok(())
    }
}

impl Read for Rope {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(front) = self.0.front_mut() {
            match front {
                Part::Held(bytes) if bytes.is_empty() => _ = self.0.pop_front(),
                Part::Held(bytes) => return bytes.reader().read(buffer),
                Part::Spilled(scratch, extent) => {
                    *front = Part::Held(scratch.get(*extent).map_err(io::Error::other)?.into());
                }
            }
        }
        Ok(0)
    }
}

impl Length for Rope {
    fn len(&self) -> u64 {
        self.0.iter().map(|part| part.len() as u64).sum()
    }
}

impl ChunkReader for Rope {
    type T = Self;

    fn get_read(&self, start: u64) -> Result<Self, ParquetError> {
        let (mut rope, mut left) = (self.clone(), start as usize);
        while let Some(part) = rope.0.pop_front_if(|part| part.len() <= left) {
            left -= part.len();
        }
        match rope.0.front_mut() {
            Some(Part::Held(bytes)) => bytes.advance(left),
            _ => _ = io::copy(&mut rope.by_ref().take(left as u64), &mut io::sink())?,
        }
        Ok(rope)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
