//! Line formats, compression, following and paths.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Read, Write};

use arrow::datatypes::DataType::{Binary, Int64, Utf8};
use flate2::write::GzEncoder;
use freshetdb_formats::{
    FileFormat, FileOptions, FileReader, MAX_RECORD_BYTES, Result, expand_paths,
};

use crate::support::{Contents, assert_mentions, drain, load, rows, schema};

fn json_lines(bytes: impl AsRef<[u8]>) -> Result<Contents> {
    load(bytes, &schema(&[("n", Int64)]), &FileOptions::new(FileFormat::JsonLines))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// A pipe on which these pieces arrive one by one. Where a real one would wait, it fails.
struct Pipe(VecDeque<&'static [u8]>);

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let piece = self.0.front_mut().ok_or_else(|| io::Error::other("would wait"))?;
        let count = piece.read(buffer)?;
        self.0.pop_front_if(|piece| piece.is_empty());
        Ok(count)
    }
}

#[test]
fn json_lines_may_have_a_bom_blank_lines_and_any_line_end() {
    let (rows, rejected) =
        json_lines("\u{FEFF}{\"n\":1}\r\n\n \t\n{\"n\":2}\r{\"n\":x}\r\n{\"n\":3}").unwrap();
    assert_eq!(rows, ["1", "2", "3"]);
    assert_eq!(
        rejected.iter().map(|bad| (bad.line, &*bad.text)).collect::<Vec<_>>(),
        [(5, "{\"n\":x}")]
    );
    assert_eq!(json_lines("").unwrap(), (vec![], vec![]));
}

#[test]
fn other_json_is_refused_as_what_it_is() {
    assert_mentions(json_lines("[{\"n\":1}]").unwrap_err(), &["input, line 1", "JSON array"]);
    assert_mentions(json_lines("\n{\n  \"n\": 1\n}\n").unwrap_err(), &["line 2", "several lines"]);
    assert_mentions(json_lines("{}\n{\"m\":1}\n").unwrap_err(), &["line 2", "\"m\"", "\"n\""]);
    assert_eq!(json_lines("{\"m\":1}\n{\"N\":1}\n").unwrap().0, ["NULL", "1"]);
}

#[test]
fn raw_lines_keep_their_bytes() {
    let options = FileOptions::new(FileFormat::Raw);
    let (rows, _) =
        load(b"\xEF\xBB\xBFa\r\n\n \xFF\rb \nc", &schema(&[("Data!", Binary)]), &options).unwrap();
    assert_eq!(rows, ["61", "20ff0d6220", "63"]);
    assert_mentions(load("1", &schema(&[("n", Int64)]), &options).unwrap_err(), &["binary column"]);
}

#[test]
fn a_large_file_comes_in_chunks_with_exact_line_numbers() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("large.jsonl");
    // The blank first line puts the end of the first mebibyte between a CR and its LF.
    let text = format!("\n{}bad", format!("{:62}\r\n", "{\"n\":1}").repeat(40_000));
    fs::write(&path, &text).unwrap();
    let mut reader =
        FileReader::open(&path, schema(&[("n", Int64)]), &FileOptions::new(FileFormat::JsonLines))
            .unwrap();
    let first = reader.next_chunk().unwrap().unwrap().decode().unwrap();
    assert!(reader.bytes_read() < text.len() as u64 / 2);
    let (rest, rejected) = drain(&mut reader).unwrap();
    assert_eq!(first.batch.num_rows() + rest.len(), 40_000);
    assert_eq!(rejected[0].line, 40_002);
    assert_eq!(reader.bytes_read(), text.len() as u64);
}

#[test]
fn line_length_is_limited() {
    let input = Box::new(b"a\n".chain(io::repeat(b'x').take(MAX_RECORD_BYTES as u64 + 1)));
    let options = FileOptions::new(FileFormat::Raw);
    let mut reader =
        FileReader::from_reader("long", input, schema(&[("Data", Binary)]), &options, false)
            .unwrap();
    assert_mentions(drain(&mut reader).unwrap_err(), &["long, line 2", "64 MiB"]);
}

#[test]
fn compressed_input_is_read_whole_or_not_at_all() {
    for compress in [gzip, zstd] {
        let (first, second) = (compress(b"{\"n\":1}\n{\"n\""), compress(b":2}\n"));
        let both = [&first[..], &second].concat();
        assert_eq!(json_lines(&both).unwrap().0, ["1", "2"]);
        for cut in (4..both.len()).filter(|&cut| cut != first.len()) {
            assert_mentions(json_lines(&both[..cut]).unwrap_err(), &["input", "cut short"]);
        }
    }
}

#[test]
fn following_never_waits_for_more_than_one_record() {
    let follow = |format, data_type, pieces: &[&'static [u8]]| {
        let pipe = Box::new(Pipe(pieces.iter().copied().collect()));
        let mut reader = FileReader::from_reader(
            "pipe",
            pipe,
            schema(&[("n", data_type)]),
            &FileOptions::new(format),
            true,
        )
        .unwrap();
        let chunks = std::iter::from_fn(move || reader.next_chunk().ok()?);
        chunks.map(|chunk| rows(&chunk.decode().unwrap().batch).join(" ")).collect::<Vec<_>>()
    };
    assert_eq!(follow(FileFormat::Raw, Binary, &[b"(\n"]), ["28"]);
    assert_eq!(
        follow(FileFormat::JsonLines, Int64, &[b"\xEF", b"\xBB\xBF{\"n\":1}\n{\"n\"", b":2}\n"]),
        ["1", "2"]
    );
    assert_eq!(follow(FileFormat::Csv, Int64, &[b"\n", b"n\n", b"1\n\"2\n", b"\"\n3"]), ["1", "2"]);
}

#[test]
fn a_pattern_is_a_file_or_a_glob() {
    let directory = tempfile::tempdir().unwrap();
    let at = |name: &str| directory.path().join(name);
    let expand = |name: &str| expand_paths(at(name).to_str().unwrap());
    for name in ["b.csv", "a[1].csv", "a1.csv", ".hidden.csv"] {
        fs::write(at(name), "").unwrap();
    }
    fs::create_dir(at("folder.csv")).unwrap();
    assert_eq!(expand("*.csv").unwrap(), ["a1.csv", "a[1].csv", "b.csv"].map(at));
    assert_eq!(expand("a[1].csv").unwrap(), [at("a[1].csv")]);
    assert_mentions(expand("*.json").unwrap_err(), &["*.json", "no file matches"]);
    assert_mentions(expand("c.csv").unwrap_err(), &["cannot read", "c.csv"]);
    assert_mentions(expand("folder.csv").unwrap_err(), &["directory"]);
}

#[test]
fn a_bad_first_line_is_only_a_bad_line() {
    for first in ["{", "[", "{\"n\":", "{\"n\":[", "[]", "[{\"n\":1}]", "{\"n\":\"a"] {
        for rest in [&["1"][..], &["1", "2", "3"]] {
            let lines: String = rest.iter().map(|n| format!("{{\"n\":{n}}}\n")).collect();
            let (rows, rejected) = json_lines(format!("{first}\n{lines}")).unwrap();
            assert_eq!(rows, rest, "{first}");
            assert_eq!(rejected.iter().map(|bad| &*bad.text).collect::<Vec<_>>(), [first]);
        }
    }
    assert_mentions(json_lines("{\"n\":1,\n\"m\":2}").unwrap_err(), &["several lines"]);
    let long = format!("[\n{}{{}}]", "{\"n\":1},\n".repeat(200_000));
    assert_mentions(json_lines(long).unwrap_err(), &["JSON array"]);
}

#[test]
fn followed_lines_are_bad_until_one_matches_however_they_arrive() {
    let text: &[u8] = b"{\"z\":1}\n{\n{\"z\":2}\n{\"n\":3}\n{\"z\":4}\n";
    for cut in 0..text.len() {
        let input = Box::new(text[..cut].chain(&text[cut..]));
        let options = FileOptions::new(FileFormat::JsonLines);
        let reader =
            FileReader::from_reader("pipe", input, schema(&[("n", Int64)]), &options, true);
        let (rows, rejected) = drain(&mut reader.unwrap()).unwrap();
        assert_eq!(rows, ["3", "NULL"]);
        assert_eq!(rejected.iter().map(|bad| bad.line).collect::<Vec<_>>(), [1, 2, 3]);
        assert_mentions(&rejected[0].cause, &["\"z\"", "\"n\""]);
    }
}

#[test]
fn what_is_not_lines_is_refused_by_name() {
    let read =
        |bytes: &[u8], format| load(bytes, &schema(&[("n", Binary)]), &FileOptions::new(format));
    for (start, name) in [
        (&b"\xFD7zXZ\0\0\x04"[..], "xz"),
        (b"BZh91AY&SY\x01", "bzip2"),
        (b"PK\x03\x04\x14", "zip"),
        (b"\x04\x22\x4D\x18\x64", "lz4"),
        (b"PAR1\x15\x04", "Parquet"),
    ] {
        for format in [FileFormat::Raw, FileFormat::JsonLines, FileFormat::Csv, FileFormat::Tsv] {
            assert_mentions(read(start, format).unwrap_err(), &["input", name]);
            assert_mentions(read(&gzip(start), format).unwrap_err(), &["input", name]);
        }
    }
    for utf16 in [b"\xFF\xFEa\0", b"\xFE\xFF\0a"] {
        assert_mentions(read(utf16, FileFormat::Raw).unwrap_err(), &["UTF-16"]);
    }
    assert_mentions(read(&gzip(&zstd(b"a")), FileFormat::Raw).unwrap_err(), &["twice"]);
    for text in ["PAR1,PAR2", "PAR1", "BZh9 is text", "PK"] {
        assert_eq!(read(text.as_bytes(), FileFormat::Raw).unwrap().0.len(), 1);
    }
}

#[test]
fn a_zstd_window_beyond_the_limit_is_not_called_damage() {
    // A frame that declares a window of 2^log bytes and holds one stored block.
    let frame = |log: u8| {
        [&[0x28, 0xB5, 0x2F, 0xFD, 0, (log - 10) << 3, 7 << 3 | 1, 0, 0][..], b"{\"n\":1}"].concat()
    };
    assert_eq!(json_lines(frame(27)).unwrap().0, ["1"]);
    assert_mentions(json_lines(frame(30)).unwrap_err(), &["window", "128 MiB"]);
}

#[test]
fn a_raw_line_has_to_be_utf8_to_fill_a_text_column() {
    let text = schema(&[("v", Utf8)]);
    let (rows, rejected) =
        load(b"a\n\n\xFF\nb", &text, &FileOptions::new(FileFormat::Raw)).unwrap();
    assert_eq!(rows, ["a", "b"]);
    assert_eq!(rejected.iter().map(|bad| bad.line).collect::<Vec<_>>(), [3]);
}
