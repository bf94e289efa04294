//! The layers between a stored file and its content: counting and decompression.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::read::MultiGzDecoder;

pub(super) type Input = Box<dyn Read + Send>;

pub(super) const UTF8_BOM: &[u8] = "\u{FEFF}".as_bytes();

const GZIP: &[u8] = &[0x1F, 0x8B];
const ZSTD: &[u8] = &[0x28, 0xB5, 0x2F, 0xFD];
/// Parallel zstd compressors start with a frame of metadata.
const ZSTD_SKIPPABLE: &[u8] = &[0x50, 0x2A, 0x4D, 0x18];

/// How files that are not lines of text start, and what they are. No text starts like these.
const NOT_LINES: &[(&[&[u8]], &str)] = &[
    (&[b"\xFD7zXZ\0"], "compressed with xz; decompress it, or use gzip or zstd"),
    (
        &[b"BZh?1AY&SY", b"BZh?\x17rE8P\x90"],
        "compressed with bzip2; decompress it, or use gzip or zstd",
    ),
    (
        &[b"\x04\x22\x4D\x18", b"\x02\x21\x4C\x18"],
        "compressed with lz4; decompress it, or use gzip or zstd",
    ),
    (&[b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08"], "a zip archive; extract its files"),
    (&[b"PAR1\x15"], "Parquet; load it with FORMAT = parquet, into a topic that has columns"),
    (&[GZIP, ZSTD, ZSTD_SKIPPABLE], "compressed twice; decompress it once"),
    (&[b"\xFF\xFE", b"\xFE\xFF"], "UTF-16, which raw and FOLLOW do not read; save it as UTF-8"),
];

/// Counts the bytes that pass through it, for whoever holds the other reference.
pub(super) struct Counted(pub Input, pub Arc<AtomicU64>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// Whether `head` and `magic` are the same as far as both go. A `?` stands for any digit.
fn agrees(head: &[u8], magic: &[u8]) -> bool {
    head.iter().zip(magic).all(|(byte, wanted)| match wanted {
        b'?' => byte.is_ascii_digit(),
        _ => byte == wanted,
    })
}

/// Whether a file that starts with `text` is taken to have a byte-order mark, or not to be lines.
pub(crate) fn is_signature(text: &[u8]) -> bool {
    let mut magics = NOT_LINES.iter().flat_map(|(magics, _)| *magics);
    text.starts_with(UTF8_BOM)
        || magics.any(|magic| magic.len() <= text.len() && agrees(text, magic))
}

/// The first bytes of `input`, and whether it ended before they could be told from `magics`.
fn read_head(input: &mut Input, magics: &[&[u8]]) -> io::Result<(Vec<u8>, bool)> {
    // A byte at a time and only while in doubt, so as not to wait for a second line.
    let mut head = Vec::new();
    while magics.iter().any(|magic| magic.len() > head.len() && agrees(&head, magic)) {
        if input.by_ref().take(1).read_to_end(&mut head)? == 0 {
            return Ok((head, true));
        }
    }
    Ok((head, false))
}

/// `input`, unless its first bytes show that cutting it into lines would give garbage.
pub(super) fn expect_lines(mut input: Input) -> io::Result<Input> {
    let magics: Vec<_> = NOT_LINES.iter().flat_map(|(magics, _)| *magics).copied().collect();
    let (head, _) = read_head(&mut input, &magics)?;
    let is_found = |magic: &&[u8]| magic.len() <= head.len() && agrees(&head, magic);
    match NOT_LINES.iter().find(|(magics, _)| magics.iter().any(is_found)) {
        Some((_, what)) => Err(io::Error::new(io::ErrorKind::InvalidData, format!("it is {what}"))),
        None => Ok(Box::new(Cursor::new(head).chain(input))),
    }
}

/// The content of `input`, decompressed if its first bytes say so.
pub(super) fn decompress(name: &str, mut input: Input) -> io::Result<Input> {
    let (head, ended) = read_head(&mut input, &[GZIP, ZSTD, ZSTD_SKIPPABLE])?;
    let name = name.to_ascii_lowercase();
    if ended && (name.ends_with(".gz") || name.ends_with(".zst")) {
        let cause = "the compressed data is cut short";
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
    }
    let whole = Cursor::new(head.clone()).chain(input);
    Ok(match &head[..] {
        GZIP => Box::new(Decompressed("gzip", MultiGzDecoder::new(whole))),
        ZSTD | ZSTD_SKIPPABLE => Box::new(Decompressed("zstd", zstd::Decoder::new(whole)?)),
        _ => Box::new(whole),
    })
}

/// Names the codec in its decoder's errors, which are terse.
struct Decompressed<R>(&'static str, R);

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            // The zstd crate keeps only the text of its errors.
            None if error.to_string().contains("requires too much memory") => io::Error::other(
                "its zstd window is larger than the limit of 128 MiB; decompress it with \
                 `zstd -d --long=31`, or compress it with `--long=27` or less",
            ),
            None => io::Error::new(
                error.kind(),
                format!("the {} data is damaged or cut short ({error})", self.0),
            ),
        })
    }
}
