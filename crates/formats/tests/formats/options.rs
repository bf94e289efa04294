//! The names of formats and options.

use std::path::Path;

use freshetdb_formats::{FileFormat, FileOptions};

use crate::support::assert_mentions;

#[test]
fn the_extension_names_the_format() {
    let format = |path| FileFormat::from_path(Path::new(path));
    assert_eq!(format("a.b/Events.NDJSON.GZ"), Some(FileFormat::JsonLines));
    assert_eq!(format("a.tsv.zst"), Some(FileFormat::Tsv));
    assert_eq!([format("csv"), format("a.csv/b.gz"), format("a.txt")], [None; 3]);
}

#[test]
fn an_option_is_applied_or_refused() {
    let mut csv = FileOptions::new(FileFormat::Csv);
    assert!(csv.set("csv_delimiter", "\\t").unwrap());
    assert_eq!(csv.delimiter, Some(b'\t'));
    assert!(!csv.set("colour", "red").unwrap());
    assert_mentions(csv.set("delimiter", "::").unwrap_err(), &["DELIMITER", "'::'"]);
    assert_mentions(
        csv.set("timestamp_unit", "days").unwrap_err(),
        &["TIMESTAMP_UNIT", "'ms'", "'days'"],
    );
    let mut json = FileOptions::new(FileFormat::JsonLines);
    assert_mentions(json.set("header", "true").unwrap_err(), &["HEADER", "json_each_row"]);
}
