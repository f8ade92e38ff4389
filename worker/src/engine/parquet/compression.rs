//! Page compression, with Zstandard contexts that each thread keeps.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use parquet::basic::Compression;
use sinter_common::{Error, Result};
use zlib_rs::{DeflateConfig, ReturnCode, Strategy};
use zstd::zstd_safe::{CParameter, ParamSwitch};

/// Hadoop decompresses a frame into a buffer of 256 KiB, and Arrow reads only frames of one block.
const LZ4_FRAME_BYTES: usize = 128 << 10;
const GZIP_FRAME_BYTES: usize = 18;
/// Zstandard's streaming decoders refuse a window of more than 2 to this power.
const MAX_WINDOW_BITS: u8 = 27;

thread_local! {
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    static ZSTD_WRITER: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

pub(super) fn compress(codec: Compression, input: &[u8]) -> Result<Vec<u8>> {
    let output = match codec {
        Compression::UNCOMPRESSED => Ok(input.to_vec()),
        Compression::ZSTD(level) => return compress_with_zstd((level.compression_level(), 0), input),
        Compression::SNAPPY => snap::raw::Encoder::new().compress_vec(input).map_err(io::Error::from),
        Compression::GZIP(level) => {
            let level = flate2::Compression::new(level.compression_level());
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), level);
            gzip.write_all(input).and_then(|()| gzip.finish())
        }
        Compression::BROTLI(level) => {
            let mut brotli = brotli::CompressorWriter::new(Vec::new(), 4096, level.compression_level(), 22);
            brotli.write_all(input).map(|()| brotli.into_inner())
        }
        Compression::LZ4_RAW => Ok(lz4_flex::block::compress(input)),
        Compression::LZ4 => Ok(lz4_frames(input)),
        Compression::LZO => Err(io::ErrorKind::Unsupported.into()),
    };
    output.map_err(cannot_compress)
}

/// A level, which may be negative, and the binary logarithm of the hash table's size, or zero for the level's own.
type ZstdSetting = (i32, u32);

/// A way of compressing that is faster than a codec's usual level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FastLevel {
    Zstd(ZstdSetting),
    Gzip(i32, Strategy),
}

impl FastLevel {
    pub(super) fn compress(self, input: &[u8]) -> Result<Vec<u8>> {
        let config = match self {
            Self::Zstd(setting) => return compress_with_zstd(setting, input),
            // Adding 16 to the window's bits asks for gzip's header and checksum.
            Self::Gzip(level, strategy) => {
                DeflateConfig { level, strategy, window_bits: 15 + 16, ..Default::default() }
            }
        };
        let mut output = vec![0; zlib_rs::compress_bound(input.len()) + GZIP_FRAME_BYTES];
        match zlib_rs::compress_slice(&mut output, input, config) {
            (written, ReturnCode::Ok) => Ok(written.to_vec()),
            (_, code) => Err(cannot_compress(io::Error::other(format!("{code:?}")))),
        }
    }
}

fn compress_with_zstd((level, hash_log): ZstdSetting, input: &[u8]) -> Result<Vec<u8>> {
    let output = ZSTD_WRITER.with_borrow_mut(|zstd| {
        zstd.set_compression_level(level)?;
        zstd.set_parameter(CParameter::HashLog(hash_log))?;
        // The negative levels would otherwise leave out Huffman coding.
        zstd.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
        zstd.compress(input)
    });
    output.map_err(cannot_compress)
}

fn cannot_compress(cause: io::Error) -> Error {
    Error::invalid(format!("cannot compress a page: {cause}"))
}

/// The `parquet` crate, which delta-rs and hudi-rs read with, fails on a frame that is larger than
/// all that follows it. So frames are cut from the end, and halved until they are small enough.
fn lz4_frames(mut input: &[u8]) -> Vec<u8> {
    let (mut frames, mut following, mut length) = (Vec::new(), 0, LZ4_FRAME_BYTES);
    while !input.is_empty() {
        let (rest, last) = input.split_at(input.len().saturating_sub(length));
        let frame = lz4_frame(last);
        if following > 0 && frame.len() > following {
            length = last.len() / 2;
            continue;
        }
        (input, following, length) = (rest, following + frame.len(), LZ4_FRAME_BYTES.min(2 * length));
        frames.push(frame);
    }
    frames.reverse();
    frames.concat()
}

fn lz4_frame(input: &[u8]) -> Vec<u8> {
    let block = lz4_flex::block::compress(input);
    [&(input.len() as u32).to_be_bytes()[..], &(block.len() as u32).to_be_bytes(), &block].concat()
}

/// Returns whether every reader of the codec can decompress `input`, given that [`decompress`] can.
pub(super) fn is_portable(codec: Compression, input: &[u8]) -> bool {
    match (codec, input) {
        // Writers frame LZ4 in three ways, and no reader knows them all.
        (Compression::LZ4, _) | (_, []) => false,
        (Compression::ZSTD(_), [_, _, _, _, descriptor, window, ..]) => {
            let is_one_segment = descriptor & 0x20 != 0;
            is_one_segment || *window <= (MAX_WINDOW_BITS - 10) << 3
        }
        _ => true,
    }
}

/// Decompresses `input`, which must give exactly `size` bytes.
pub(super) fn decompress(codec: Compression, input: &[u8], size: usize) -> Result<Vec<u8>> {
    let streamed = |reader: &mut dyn Read| {
        let mut output = Vec::with_capacity(size);
        reader.take(size as u64 + 1).read_to_end(&mut output).map(|_| output)
    };
    let output = match codec {
        _ if size == 0 && input.is_empty() => Ok(Vec::new()),
        Compression::UNCOMPRESSED => Ok(input.to_vec()),
        Compression::ZSTD(_) => ZSTD.with_borrow_mut(|zstd| zstd.decompress(input, size)),
        Compression::SNAPPY => {
            filled(size, |output| Ok(snap::raw::Decoder::new().decompress(input, output)?))
        }
        Compression::GZIP(_) => streamed(&mut flate2::bufread::MultiGzDecoder::new(input)),
        Compression::BROTLI(_) => streamed(&mut brotli::Decompressor::new(input, 4096)),
        Compression::LZ4_RAW => filled(size, |output| lz4_block(input, output)),
        // Older C++ writers put a bare block under the name of Hadoop's framing.
        Compression::LZ4 => {
            filled(size, |output| lz4_hadoop(input, output).or_else(|_| lz4_block(input, output)))
        }
        Compression::LZO => {
            return Err(Error::unsupported("it is compressed with LZO, which Sinter cannot read"));
        }
    };
    match output {
        Ok(output) if output.len() == size => Ok(output),
        Ok(_) => Err(Error::invalid("a page does not decompress to its stated size")),
        Err(cause) => Err(Error::invalid(format!("a page does not decompress: {cause}"))),
    }
}

fn filled(size: usize, fill: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> io::Result<Vec<u8>> {
    let mut output = vec![0; size];
    let written = fill(&mut output)?;
    output.truncate(written);
    Ok(output)
}

fn lz4_block(input: &[u8], output: &mut [u8]) -> io::Result<usize> {
    lz4_flex::block::decompress_into(input, output).map_err(io::Error::other)
}

/// Reads Hadoop's frames: a big-endian plain size, then size-prefixed blocks until that size is reached.
/// Hadoop writes no block in an empty frame, and Arrow writes one.
fn lz4_hadoop(mut input: &[u8], output: &mut [u8]) -> io::Result<usize> {
    fn size(input: &mut &[u8]) -> io::Result<usize> {
        let mut bytes = [0; 4];
        input.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes) as usize)
    }
    let mut written = 0;
    while !input.is_empty() {
        let frame_end = written + size(&mut input)?;
        while !input.is_empty() {
            let length = size(&mut input)?;
            let (block, rest) = input.split_at_checked(length).ok_or(io::ErrorKind::UnexpectedEof)?;
            written += lz4_block(block, &mut output[written..])?;
            input = rest;
            if written >= frame_end {
                break;
            }
        }
    }
    Ok(written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lz4_frames_suit_hadoop_and_the_parquet_crate() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let mut page = Vec::new();
            for _ in 0..3 {
                let (length, greatest) =
                    (random.usize(..2 * LZ4_FRAME_BYTES), random.choice([0, 255]).unwrap());
                page.extend((0..length).map(|_| random.u8(..=greatest)));
            }
            let stored = lz4_frames(&page);
            assert!(decompress(Compression::LZ4, &stored, page.len()) == Ok(page));
            let mut rest = &stored[..];
            while !rest.is_empty() {
                let [plain, block] =
                    [0, 4].map(|at| u32::from_be_bytes(rest[at..at + 4].try_into().unwrap()));
                rest = &rest[8 + block as usize..];
                assert!(
                    plain as usize <= LZ4_FRAME_BYTES && (rest.is_empty() || rest.len() > block as usize)
                );
            }
        }
    }

    #[test]
    fn an_empty_lz4_page_is_read_as_each_writer_frames_it() {
        for page in [&[][..], &[0], &[0; 4], &lz4_frame(&[])] {
            assert_eq!(decompress(Compression::LZ4, page, 0), Ok(Vec::new()), "{page:?}");
        }
    }
}
