//! The formats of messages and their options, and how both are spelt in SQL.

use crate::options::{inapplicable, invalid};
use crate::value::Conventions;
use crate::{DecodeOptions, FileFormat, FileOptions, Result, WriteOptions};

/// What one message holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MessageFormat {
    /// Any bytes, as one value.
    Raw,
    /// One JSON object.
    JsonEachRow,
    /// A JSON array, with an object for each row.
    JsonList,
    /// JSON objects, in an array or one after the other, each as one value.
    JsonAsString,
    /// One record, whose cells go by position.
    Csv,
    /// A header and any number of records.
    CsvWithNames,
    /// The same, with tabs.
    TsvWithNames,
    /// A whole Parquet file.
    Parquet,
}

impl MessageFormat {
    /// Every format.
    pub const ALL: [Self; 8] = [
        Self::Raw,
        Self::JsonEachRow,
        Self::JsonList,
        Self::JsonAsString,
        Self::Csv,
        Self::CsvWithNames,
        Self::TsvWithNames,
        Self::Parquet,
    ];

    /// The format's name in SQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::JsonEachRow => "json_each_row",
            Self::JsonList => "json_list",
            Self::JsonAsString => "json_as_string",
            Self::Csv => "csv",
            Self::CsvWithNames => "csv_with_names",
            Self::TsvWithNames => "tsv_with_names",
            Self::Parquet => "parquet",
        }
    }

    /// Whether every good message gives exactly one row.
    pub fn has_one_row(self) -> bool {
        matches!(self, Self::Raw | Self::JsonEachRow | Self::Csv)
    }

    /// The format of the files whose values and options follow the same rules.
    pub(crate) fn of_files(self) -> FileFormat {
        match self {
            Self::Raw | Self::JsonAsString => FileFormat::Raw,
            Self::JsonEachRow | Self::JsonList => FileFormat::JsonLines,
            Self::Csv | Self::CsvWithNames => FileFormat::Csv,
            Self::TsvWithNames => FileFormat::Tsv,
            Self::Parquet => FileFormat::Parquet,
        }
    }
}

/// How messages are read or written. What is written with some options reads back with the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MessageOptions {
    format: MessageFormat,
    pub(crate) file: FileOptions,
}

impl MessageOptions {
    /// The keys that bear on reading.
    pub const READ_KEYS: &[&str] = &[
        "timestamp_unit",
        "strict",
        "date_order",
        "csv_delimiter",
        "delimiter",
        "null",
        "decimal_separator",
        "ignore_unknown_columns",
        "escape_formulas",
    ];

    /// The keys that bear on writing.
    pub const WRITE_KEYS: &[&str] = &["csv_delimiter", "delimiter", "null", "escape_formulas"];

    /// The defaults for `format`.
    pub fn new(format: MessageFormat) -> Self {
        // With a marker, even an empty one, `""` is empty text and not NULL.
        let file = FileOptions { null: Some(String::new()), ..FileOptions::new(format.of_files()) };
        Self { format, file }
    }

    /// The format.
    pub fn format(&self) -> MessageFormat {
        self.format
    }

    /// Applies one option, given its lower-case key. One that would have no effect is an error.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let needs_names = matches!(key, "strict" | "ignore_unknown_columns");
        if !Self::READ_KEYS.contains(&key)
            || !self.file.format.takes(key)
            || (needs_names && self.format == MessageFormat::Csv)
        {
            return Err(inapplicable(key, self.format.name()));
        }
        if key.ends_with("delimiter") && self.file.delimiter.is_some() {
            return Err(invalid(key, "give DELIMITER or CSV_DELIMITER, not both".to_owned()));
        }
        self.file.set(key, value).map(drop)
    }

    /// It is never guessed, so that no message is read differently from its neighbours.
    pub(crate) fn delimiter(&self) -> u8 {
        self.file.delimiter.unwrap_or(self.file.format.usual_delimiter())
    }

    pub(crate) fn decode(&self) -> &DecodeOptions {
        &self.file.decode
    }

    pub(crate) fn conventions(&self) -> Conventions {
        Conventions::new(self.decode(), self.file.date_order)
    }

    pub(crate) fn for_writing(&self) -> WriteOptions {
        WriteOptions {
            delimiter: self.delimiter(),
            null: self.file.null.clone().unwrap_or_default(),
            escape_formulas: self.file.escape_formulas,
            ..WriteOptions::new(self.file.format)
        }
    }
}
