//! Columns under construction. Unlike Arrow's builders, they can take back a half-written row.

mod finish;
mod kind;

pub use kind::sql_name;

use std::sync::Arc;

use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, FieldRef, Fields, i256,
};

pub(crate) use self::finish::finish_batch;
pub(crate) use self::kind::{Kind, is_binary};
use crate::json::ObjectKeys;
use crate::value::number::{parse_float, parse_scaled};
use crate::value::{Conventions, Flaw, grouping, interval, parse_boolean, time};
use crate::{Error, Result};

/// The values of one field. Decoders keep an empty one and clone it for each batch.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub field: FieldRef,
    pub kind: Kind,
    pub conventions: Conventions,
    /// One for each row: the bits of its value or, if [`Kind::has_content`], where its content ends.
    words: Vec<i64>,
    /// The content of text, binary, decimal and interval values.
    pub bytes: Vec<u8>,
    /// The items of a list, the keys and values of a map, or the fields of a struct.
    pub children: Vec<Column>,
    /// How the keys of a JSON object find the children of a struct.
    pub keys: Option<Box<ObjectKeys>>,
    /// The rows that are NULL, ascending.
    nulls: Vec<usize>,
    /// The rows that were given no value, ascending, if the column has a default for them.
    pub absent: Option<Vec<usize>>,
}

impl Column {
    /// An empty column, or an error that blames `format` if values of this type cannot be read.
    pub fn try_new(
        field: &FieldRef,
        conventions: Conventions,
        format: &'static str,
    ) -> Result<Self> {
        Self::new(field, conventions).ok_or_else(|| Error::unsupported(field, format))
    }

    fn new(field: &FieldRef, conventions: Conventions) -> Option<Self> {
        let kind = Kind::of(field.data_type())?;
        let mut keys = None;
        let child_fields = match field.data_type() {
            DataType::List(item) | DataType::LargeList(item) => Fields::from([Arc::clone(item)]),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) if pair.len() == 2 && !pair[0].data_type().is_nested() => {
                    pair.clone()
                }
                _ => return None,
            },
            DataType::Struct(fields) => {
                let all: Vec<_> = (0..fields.len()).collect();
                keys = Some(Box::new(ObjectKeys::new(fields, &all, conventions.strict)));
                fields.clone()
            }
            _ => Fields::empty(),
        };
        let children = child_fields
            .iter()
            .map(|child| Self::new(child, conventions))
            .collect::<Option<_>>()?;
        let field = Arc::clone(field);
        Some(Self {
            field,
            kind,
            conventions,
            words: Vec::new(),
            bytes: Vec::new(),
            children,
            keys,
            nulls: Vec::new(),
            absent: None,
        })
    }

    /// Copies of the empty `columns` with room for `rows`.
    pub fn start_batch(columns: &[Self], rows: usize) -> Vec<Self> {
        columns
            .iter()
            .map(|empty| Self { words: Vec::with_capacity(rows), ..empty.clone() })
            .collect()
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.words.len()
    }

    #[inline(always)]
    pub fn push_word(&mut self, word: i64) {
        self.words.push(word);
    }

    #[inline(always)]
    pub fn push_bytes(&mut self, content: &[u8]) {
        self.bytes.extend_from_slice(content);
        self.words.push(self.bytes.len() as i64);
    }

    /// Adds a NULL, even under `NOT NULL`: a NULL struct needs one in each of its fields.
    pub fn push_null(&mut self) {
        self.nulls.push(self.len());
        self.words.push(self.content_end() as i64);
        if self.kind == Kind::Struct {
            self.children.iter_mut().for_each(Self::push_null);
        }
    }

    /// Converts `text` to the column's type and adds it. On failure nothing is added.
    pub fn push_text(&mut self, text: &[u8]) -> Result<(), Flaw> {
        if self.kind == Kind::Bytes {
            self.push_bytes(text);
            return Ok(());
        }
        let text = text.trim_ascii();
        let mark = self.conventions.decimal_mark;
        let word = match self.kind {
            Kind::Boolean => parse_boolean(text)?.into(),
            Kind::Integer { min, max } => {
                let value: i128 = grouping::parse_with(text, mark, |plain| parse_scaled(plain, 0))?;
                check_range((min.into()..=max.into()).contains(&value))?;
                value as i64
            }
            Kind::Float32 => grouping::parse_with(text, mark, parse_float::<f32>)?.to_bits().into(),
            Kind::Float64 => grouping::parse_with(text, mark, parse_float::<f64>)?.to_bits() as i64,
            Kind::Decimal128 { precision, scale } => {
                let value: i128 =
                    grouping::parse_with(text, mark, |plain| parse_scaled(plain, scale))?;
                check_range(Decimal128Type::is_valid_decimal_precision(value, precision))?;
                self.append_content(&value.to_le_bytes())
            }
            Kind::Decimal256 { precision, scale } => {
                let value: i256 =
                    grouping::parse_with(text, mark, |plain| parse_scaled(plain, scale))?;
                check_range(Decimal256Type::is_valid_decimal_precision(value, precision))?;
                self.append_content(&value.to_le_bytes())
            }
            Kind::Date => time::parse_date(text, self.conventions.date_order)?,
            Kind::Time(unit) => time::parse_time(text, unit)?,
            Kind::Timestamp(unit) => time::parse_timestamp_in(text, unit, &self.conventions)?,
            Kind::Duration(unit) => interval::parse_duration(text, unit)?,
            Kind::Interval => {
                let value = interval::parse_interval(text)?;
                self.append_content(&value.months.to_le_bytes());
                self.append_content(&value.days.to_le_bytes());
                self.append_content(&value.nanoseconds.to_le_bytes())
            }
            Kind::Bytes | Kind::List | Kind::Map | Kind::Struct => return Err(Flaw::WrongKind),
        };
        self.words.push(word);
        Ok(())
    }

    /// Keeps the first `rows` rows and drops all else, a half-written value included.
    pub fn truncate(&mut self, rows: usize) {
        self.words.truncate(rows);
        self.nulls.truncate(self.nulls.partition_point(|&row| row < rows));
        if let Some(absent) = &mut self.absent {
            absent.truncate(absent.partition_point(|&row| row < rows));
        }
        let content_end = self.content_end();
        self.bytes.truncate(content_end);
        let child_rows = if self.kind == Kind::Struct { rows } else { content_end };
        self.children.iter_mut().for_each(|child| child.truncate(child_rows));
    }

    pub fn is_binary(&self) -> bool {
        is_binary(self.field.data_type())
    }

    /// Says that the value written as `shown` does not fit this column.
    pub fn misfit(&self, shown: &str, flaw: Flaw) -> String {
        format!("cannot read {shown} as {}: {flaw}", sql_name(self.field.data_type()))
    }

    fn append_content(&mut self, content: &[u8]) -> i64 {
        self.bytes.extend_from_slice(content);
        self.bytes.len() as i64
    }

    fn content_end(&self) -> usize {
        match self.words.last() {
            Some(&end) if self.kind.has_content() => end as usize,
            _ => 0,
        }
    }
}

fn check_range(in_range: bool) -> Result<(), Flaw> {
    if in_range { Ok(()) } else { Err(Flaw::OutOfRange) }
}
