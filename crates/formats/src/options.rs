//! Formats and their options, and how both are spelt in SQL.

use std::path::Path;

use arrow::datatypes::TimeUnit;

use crate::{Error, Result};

/// How values and fields are read, whatever the format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DecodeOptions {
    /// What a number bound for a timestamp counts since 1970. Without it such a number is an error.
    pub timestamp_unit: Option<TimeUnit>,
    /// Refuse fields that match no column.
    pub strict: bool,
}

impl DecodeOptions {
    /// The keys that [`set`](Self::set) knows.
    pub const KEYS: &[&str] = &["timestamp_unit", "strict"];

    /// Applies one option, given its lower-case key. Returns `false` if the key is unknown.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool> {
        match key {
            "timestamp_unit" => {
                let units = [
                    ("s", TimeUnit::Second),
                    ("ms", TimeUnit::Millisecond),
                    ("us", TimeUnit::Microsecond),
                    ("ns", TimeUnit::Nanosecond),
                ];
                self.timestamp_unit = Some(choose(key, value, &units)?);
            }
            "strict" => self.strict = flag(key, value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// Which comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
}

/// The layout of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileFormat {
    /// One message of any bytes on each line.
    Raw,
    /// One JSON object on each line.
    JsonLines,
    /// Delimited text, usually by commas.
    Csv,
    /// Delimited text, usually by tabs.
    Tsv,
    /// Apache Parquet.
    Parquet,
}

impl FileFormat {
    /// The format that SQL calls `name`, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "raw" => Some(Self::Raw),
            "json_each_row" | "json" | "jsonl" | "ndjson" => Some(Self::JsonLines),
            "csv" | "csv_with_names" => Some(Self::Csv),
            "tsv" | "tsv_with_names" => Some(Self::Tsv),
            "parquet" => Some(Self::Parquet),
            _ => None,
        }
    }

    /// The format that a file's extension names, looking through `.gz` and `.zst`.
    pub fn from_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let name =
            [".gz", ".zst"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
        Self::from_name(name.rsplit_once('.')?.1)
    }

    /// The format's name in SQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::JsonLines => "json_each_row",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Parquet => "parquet",
        }
    }

    /// Whether one of [`FileOptions::KEYS`] has any effect on this format.
    pub(crate) fn takes(self, key: &str) -> bool {
        match self {
            Self::Raw => false,
            Self::JsonLines | Self::Parquet => {
                key == "date_order" || DecodeOptions::KEYS.contains(&key)
            }
            Self::Csv | Self::Tsv => true,
        }
    }

    pub(crate) fn usual_delimiter(self) -> u8 {
        if self == Self::Tsv { b'\t' } else { b',' }
    }
}

/// How a file is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileOptions {
    /// The file's layout.
    pub format: FileFormat,
    /// How its values and fields are read.
    pub decode: DecodeOptions,
    /// What separates cells. By default it is worked out from the header.
    pub delimiter: Option<u8>,
    /// Whether a line names the columns, as it does by default. If not, cells go by position.
    pub header: Option<bool>,
    /// The cell that stands for NULL. By default an empty one does.
    pub null: Option<String>,
    /// How to read dates that end with the year.
    pub date_order: Option<DateOrder>,
    /// Whether a comma, rather than a point, starts the fraction of a number.
    pub decimal_comma: Option<bool>,
    /// Accept a header that both lacks a column and has an unknown name, as a misspelt one does.
    pub ignore_unknown_columns: bool,
    /// Take off the `'` that [`WriteOptions::escape_formulas`] puts before text.
    pub escape_formulas: bool,
}

impl FileOptions {
    /// The keys that [`set`](Self::set) knows.
    pub const KEYS: &[&str] = &[
        "timestamp_unit",
        "strict",
        "delimiter",
        "csv_delimiter",
        "header",
        "null",
        "date_order",
        "decimal_separator",
        "ignore_unknown_columns",
        "escape_formulas",
    ];

    /// The defaults for `format`.
    pub fn new(format: FileFormat) -> Self {
        Self {
            format,
            decode: DecodeOptions::default(),
            delimiter: None,
            header: None,
            null: None,
            date_order: None,
            decimal_comma: None,
            ignore_unknown_columns: false,
            escape_formulas: false,
        }
    }

    /// Applies one option of `COPY`, given its lower-case key. Returns `false` if the key is
    /// unknown, and an error if the option would have no effect on this format.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool> {
        if !Self::KEYS.contains(&key) {
            return Ok(false);
        }
        if !self.format.takes(key) {
            return Err(inapplicable(key, self.format.name()));
        }
        match key {
            "delimiter" | "csv_delimiter" => self.delimiter = Some(delimiter(key, value)?),
            "header" => self.header = Some(flag(key, value)?),
            "null" => self.null = Some(value.to_owned()),
            "date_order" => {
                self.date_order =
                    Some(choose(key, value, &[("dmy", DateOrder::Dmy), ("mdy", DateOrder::Mdy)])?);
            }
            "decimal_separator" => {
                self.decimal_comma = Some(choose(key, value, &[(".", false), (",", true)])?)
            }
            "ignore_unknown_columns" => self.ignore_unknown_columns = flag(key, value)?,
            "escape_formulas" => self.escape_formulas = flag(key, value)?,
            _ => return self.decode.set(key, value),
        }
        Ok(true)
    }
}

/// How a file is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteOptions {
    /// The file's layout.
    pub format: FileFormat,
    /// What separates cells: by default a tab in TSV, and a comma in CSV.
    pub delimiter: u8,
    /// Whether the first line names the columns, as it does by default.
    pub header: bool,
    /// The cell that stands for NULL. By default an empty one does.
    pub null: String,
    /// Whether a file that is already there is replaced. By default it is an error.
    pub overwrite: bool,
    /// Whether text that a spreadsheet would run as a formula gets a `'`, as it does by default.
    pub escape_formulas: bool,
}

impl WriteOptions {
    /// The keys that [`set`](Self::set) knows.
    pub const KEYS: &[&str] = &["delimiter", "header", "null", "overwrite", "escape_formulas"];

    /// The defaults for `format`.
    pub fn new(format: FileFormat) -> Self {
        Self {
            format,
            delimiter: format.usual_delimiter(),
            header: true,
            null: String::new(),
            overwrite: false,
            escape_formulas: true,
        }
    }

    /// Applies one option of `COPY ... TO`, given its lower-case key. Returns `false` if the key is
    /// unknown, and an error if the option would have no effect on this format.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool> {
        let is_delimited = matches!(self.format, FileFormat::Csv | FileFormat::Tsv);
        match key {
            "overwrite" => self.overwrite = flag(key, value)?,
            _ if !is_delimited && Self::KEYS.contains(&key) => {
                return Err(inapplicable(key, self.format.name()));
            }
            "delimiter" => self.delimiter = delimiter(key, value)?,
            "header" => self.header = flag(key, value)?,
            "null" => self.null = value.to_owned(),
            "escape_formulas" => self.escape_formulas = flag(key, value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn delimiter(key: &str, value: &str) -> Result<u8> {
    match value.as_bytes() {
        b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(byte),
        _ => Err(invalid(
            key,
            format!(
                "expected one ASCII character other than a quote or line end, or '\\t', not '{value}'"
            ),
        )),
    }
}

fn flag(key: &str, value: &str) -> Result<bool> {
    choose(key, value, &[("true", true), ("false", false)])
}

fn choose<T: Copy>(key: &str, value: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    chosen.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
        invalid(key, format!("expected {}, not '{value}'", names.join(" or ")))
    })
}

pub(crate) fn inapplicable(key: &str, format: &str) -> Error {
    invalid(key, format!("it does not apply to the {format} format"))
}

pub(crate) fn invalid(key: &str, cause: String) -> Error {
    Error::InvalidOption { key: key.to_owned(), cause }
}
