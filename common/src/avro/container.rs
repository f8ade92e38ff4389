//! Avro's object container file: a header, then compressed blocks of records.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use bytes::Bytes;

use super::{Decoder, Encoder, FieldIds, Schema, malformed};
use crate::units::MIB;
use crate::{Error, Result};

const MAGIC: &[u8] = b"Obj\x01";
const BLOCK_BYTES: usize = 256 << 10;
/// Writers make blocks of some kilobytes, or one for a whole manifest.
const LARGEST_BLOCK: u64 = 2048 * MIB;

pub struct Container<'a> {
    metadata: HashMap<&'a [u8], &'a [u8]>,
    sync: &'a [u8],
    file: Decoder<'a>,
    ids: FieldIds,
}

impl<'a> Container<'a> {
    pub fn open(bytes: &'a Bytes) -> Result<Self> {
        let mut file = Decoder::new(bytes);
        if file.take(MAGIC.len()).ok() != Some(MAGIC) {
            return Err(Error::invalid("it is not an Avro file"));
        }
        let mut metadata = HashMap::new();
        file.items(|file| {
            metadata.insert(file.bytes()?, file.bytes()?);
            Ok(())
        })?;
        Ok(Self { metadata, sync: file.take(16)?, file, ids: &[] })
    }

    /// Gives these ids to the fields that have none in the file's schema.
    pub fn with_ids(self, ids: FieldIds) -> Self {
        Self { ids, ..self }
    }

    /// Reads every record with `read`, which is given the writer's schema.
    pub fn records<T>(self, read: impl FnMut(&mut Decoder<'_>, &Schema) -> Result<T>) -> Result<Vec<T>> {
        let stated = Schema::parse(self.header("avro.schema").ok_or_else(malformed)?, self.ids)?;
        // Iceberg's Java library writes a length before each `fixed` partition value, as if it were `bytes`. Such
        // a file has bytes left over if it is read by the schema that it states.
        let fits = |schema: &Schema| self.records_as(schema, |decoder, schema| decoder.skip(schema)).is_ok();
        let of_java = stated.with_fixed_as_bytes().filter(|of_java| !fits(&stated) && fits(of_java));
        self.records_as(&of_java.unwrap_or(stated), read)
    }

    /// Returns how many bytes the header takes.
    pub fn header_length(&self) -> usize {
        self.file.position()
    }

    /// Checks that each of these blocks, which follow this header, holds exactly the records that it counts.
    pub fn check_blocks(&self, blocks: &mut dyn Iterator<Item = Result<Bytes>>) -> Result<()> {
        let schema = Schema::parse(self.header("avro.schema").ok_or_else(malformed)?, self.ids)?;
        for block in blocks {
            let block = block?;
            let alone = Container { file: Decoder::new(&block), metadata: self.metadata.clone(), ..*self };
            alone.records_as(&schema, |decoder, schema| decoder.skip(schema))?;
        }
        Ok(())
    }

    pub fn header(&self, key: &str) -> Option<&'a [u8]> {
        self.metadata.get(key.as_bytes()).copied()
    }

    fn records_as<T>(
        &self,
        schema: &Schema,
        mut read: impl FnMut(&mut Decoder<'_>, &Schema) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (codec, mut file) = (self.header("avro.codec").unwrap_or(b"null"), self.file.clone());
        let mut records = Vec::new();
        while !file.is_at_end() {
            let (count, stored) = (file.long()?, file.bytes()?);
            if file.take(16)? != self.sync {
                return Err(malformed());
            }
            let block = decompress(codec, stored)
                .map_err(|cause| Error::invalid(cause).context("it does not decompress"));
            let block = Bytes::from(block?);
            let mut decoder = Decoder::new(&block);
            for _ in 0..count.min(block.len() as i64) {
                records.push(read(&mut decoder, schema)?);
            }
            if !decoder.is_at_end() {
                return Err(malformed());
            }
        }
        Ok(records)
    }
}

fn deflate(block: &[u8]) -> io::Result<Vec<u8>> {
    let mut deflater = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::new(3));
    deflater.write_all(block)?;
    deflater.finish()
}

fn decompress(codec: &[u8], stored: &[u8]) -> io::Result<Vec<u8>> {
    let all = |reader: &mut dyn Read| {
        let mut block = Vec::with_capacity(stored.len() * 4);
        reader.take(LARGEST_BLOCK).read_to_end(&mut block)?;
        block.shrink_to_fit();
        Ok(block)
    };
    match codec {
        b"null" => Ok(stored.to_vec()),
        b"deflate" => all(&mut flate2::bufread::DeflateDecoder::new(stored)),
        b"zstandard" => all(&mut zstd::Decoder::with_buffer(stored)?),
        b"snappy" => {
            let (body, checksum) = stored.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
            // The declared size is allocated at once, and Snappy never shrinks data by more than 32 times.
            if snap::raw::decompress_len(body)? > 32 * body.len() {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let block = snap::raw::Decoder::new().decompress_vec(body)?;
            let is_intact = crc32fast::hash(&block) == u32::from_be_bytes(*checksum);
            if is_intact { Ok(block) } else { Err(io::Error::other("wrong checksum")) }
        }
        _ => Err(io::Error::other(format!("Sinter cannot read the codec `{}`", codec.escape_ascii()))),
    }
}

/// Builds a container file in memory.
pub struct ContainerWriter {
    file: Encoder,
    sync: [u8; 16],
    block: Encoder,
    records: i64,
    is_deflated: bool,
}

impl ContainerWriter {
    /// Starts a file whose blocks are deflated.
    pub fn new(schema: &serde_json::Value, metadata: &[(&str, String)]) -> Self {
        let header = [("avro.schema", schema.to_string()), ("avro.codec", "deflate".to_owned())];
        Self::with_header(&[&header, metadata].concat(), true)
    }

    /// Starts a file whose header has only the schema. Without a codec, blocks are not compressed.
    pub fn uncompressed(schema: &serde_json::Value) -> Self {
        Self::with_header(&[("avro.schema", schema.to_string())], false)
    }

    fn with_header(header: &[(&str, String)], is_deflated: bool) -> Self {
        let (mut file, sync) = (Encoder::default(), uuid::Uuid::new_v4().into_bytes());
        file.raw(MAGIC);
        file.items(header, |file, (key, value)| {
            file.bytes(key);
            file.bytes(value);
        });
        file.raw(&sync);
        Self { file, sync, block: Encoder::default(), records: 0, is_deflated }
    }

    /// Returns the number of bytes written, without the open block.
    pub fn size(&self) -> u64 {
        self.file.0.len() as u64
    }

    pub fn append(&mut self, write: impl FnOnce(&mut Encoder) -> Result<()>) -> Result<()> {
        write(&mut self.block)?;
        self.records += 1;
        if self.block.0.len() >= BLOCK_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.records > 0 {
            self.file.long(std::mem::take(&mut self.records));
            match self.is_deflated {
                true => self.file.bytes(deflate(&self.block.0).map_err(Error::invalid)?),
                false => self.file.bytes(&self.block.0),
            }
            self.file.raw(&self.sync);
            self.block.0.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Bytes> {
        self.flush()?;
        Ok(self.file.0.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn write(values: &[i64]) -> Bytes {
        let mut writer = ContainerWriter::new(&"long".into(), &[]);
        for value in values {
            let write = |block: &mut Encoder| {
                block.long(*value);
                Ok(())
            };
            writer.append(write).unwrap();
        }
        writer.finish().unwrap()
    }

    fn read(file: &Bytes) -> Result<Vec<i64>> {
        Container::open(file)?.records(|decoder, schema| decoder.integer(schema))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn records_read_back_and_a_cut_block_is_refused(values in prop::collection::vec(any::<i64>(), 1..50), cut in 1_usize..20) {
            let file = write(&values);
            prop_assert_eq!(read(&file), Ok(values));
            prop_assert!(read(&file.slice(..file.len() - cut)).is_err());
        }
    }
}
