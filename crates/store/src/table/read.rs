//! Reading rows by number.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::{concat, filter_record_batch};
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use super::file::{FileFooter, from_stored};
use super::part::Body;
use super::{Part, RowSet, Table};
use crate::rows::batch_of;
use crate::{Error, Result};

/// When fewer than one in this many of a group's rows are wanted, the others are skipped. When
/// more, decoding all of them and filtering is faster.
const SPARSE: u64 = 64;

/// Some of the rows that are stored together: in one row group, or in one batch of the tail.
#[derive(Clone)]
pub struct Slice {
    part: Arc<Part>,
    group: Option<(Arc<FileFooter>, usize)>,
    /// All the rows that are stored there.
    stored: RowSet,
    wanted: RowSet,
}

impl Slice {
    /// The rows that reading it gives.
    pub fn rows(&self) -> &RowSet {
        &self.wanted
    }

    /// Whether reading it needs no I/O.
    pub fn is_in_memory(&self) -> bool {
        self.group.is_none()
    }

    /// Which of the stored rows are wanted, unless all are.
    fn mask(&self) -> Option<BooleanArray> {
        (self.wanted.len() < self.stored.len()).then(|| {
            let mut wanted = self.wanted.iter().peekable();
            let bits = self.stored.iter().map(|row| wanted.next_if_eq(&row).is_some());
            BooleanArray::new(bits.collect(), None)
        })
    }

    /// The wanted rows' places among the stored ones, if they are few.
    fn selection(&self) -> Option<RowSelection> {
        let (stored, span) = (self.stored.len(), self.stored.span());
        let place = |row: u64| match stored == span.end - span.start {
            true => (row - span.start) as usize,
            false => self.stored.count_within(&(span.start..row)) as usize,
        };
        let places = self.wanted.iter().map(place).map(|place| place..place + 1);
        (self.wanted.len() * SPARSE < stored)
            .then(|| RowSelection::from_consecutive_ranges(places, stored as usize))
    }
}

/// What is known of one column, with one entry for each slice. NULL is unknown. They describe
/// all the rows that are stored with a slice, wanted or not.
#[derive(Debug)]
pub struct ColumnStatistics {
    /// No value is below this.
    pub min: ArrayRef,
    /// No value is above this.
    pub max: ArrayRef,
    /// The number of NULLs.
    pub nulls: ArrayRef,
    /// The number of rows.
    pub rows: ArrayRef,
}

impl Table {
    /// The position that stands for each row's number, a `UInt64`, in a projection.
    pub fn row_number_column(&self) -> usize {
        self.spec.schema.fields().len()
    }

    /// Finds where `rows` are stored, in the order of their numbers unless the table has
    /// partitions. They must be live, or be kept by a hold.
    pub fn slices(&self, rows: &RowSet) -> Result<Vec<Slice>> {
        self.segments.objects.check_open()?;
        let span = rows.span();
        let parts =
            self.parts[self.parts.partition_point(|part| part.span.end <= span.start)..].iter();
        let mut slices = Vec::new();
        for part in parts.take_while(|part| part.span.start < span.end) {
            let mut add = |stored: &RowSet, group| {
                let wanted = stored.among(rows);
                if !wanted.is_empty() {
                    slices.push(Slice {
                        part: part.clone(),
                        group,
                        stored: stored.clone(),
                        wanted,
                    });
                }
            };
            match &part.body {
                _ if rows.count_within(&part.span) == 0 => {}
                Body::Fresh(_) => add(&part.span.clone().into(), None),
                Body::File(file) => {
                    let footer = file.footer()?;
                    for (group, stored) in footer.groups.iter().enumerate() {
                        add(stored, Some((footer.clone(), group)));
                    }
                }
            }
        }
        if slices.iter().map(|slice| slice.wanted.len()).sum::<u64>() != rows.len() {
            return Err(self.spec.invalid("some of the rows asked for are no longer stored"));
        }
        Ok(slices)
    }

    /// The columns at `projection` of a slice's rows, by ascending row number.
    pub fn read(&self, slice: &Slice, projection: &[usize]) -> Result<Vec<RecordBatch>> {
        self.segments.objects.check_open()?;
        let field = |&column: &usize| match self.spec.schema.fields().get(column) {
            Some(field) => Ok(field.clone()),
            None if column == self.row_number_column() => {
                Ok(Arc::new(Field::new("", DataType::UInt64, true)))
            }
            None => Err(self.spec.invalid(format!("column {column} does not exist"))),
        };
        let schema =
            Arc::new(Schema::new(projection.iter().map(field).collect::<Result<Vec<_>>>()?));
        let (fetched, batches) = self.fetch(slice, projection)?;

        let mut numbers = slice.wanted.iter();
        let complete = |batch: RecordBatch| {
            let rows = batch.num_rows();
            let numbers: Option<ArrayRef> = (projection.contains(&self.row_number_column()))
                .then(|| Arc::new(UInt64Array::from_iter_values(numbers.by_ref().take(rows))) as _);
            let column = |(column, field): (&usize, &Arc<Field>)| match (
                fetched.binary_search(column),
                &numbers,
            ) {
                (Ok(at), _) => from_stored(batch.column(at), field.data_type()),
                (_, Some(numbers)) if *column == self.row_number_column() => Ok(numbers.clone()),
                _ => self.spec.fill(&self.codec, *column, rows),
            };
            batch_of(
                &schema,
                projection.iter().zip(schema.fields()).map(column).collect::<Result<_>>()?,
                rows,
            )
        };
        batches.into_iter().filter(|batch| batch.num_rows() > 0).map(complete).collect()
    }

    /// Those of `projection` that the slice's part has, ascending, and their wanted rows.
    fn fetch(&self, slice: &Slice, projection: &[usize]) -> Result<(Vec<usize>, Vec<RecordBatch>)> {
        let width = match (&slice.part.body, &slice.group) {
            (Body::Fresh(batch), _) => batch.num_columns(),
            (_, group) => {
                group.as_ref().map_or(0, |(footer, _)| footer.parquet.schema().fields().len())
            }
        };
        let mut columns: Vec<_> =
            projection.iter().copied().filter(|&column| column < width).collect();
        columns.sort_unstable();
        columns.dedup();
        let whole = match (&slice.part.body, &slice.group) {
            _ if columns.is_empty() => {
                let rows =
                    batch_of(&Arc::new(Schema::empty()), Vec::new(), slice.wanted.len() as usize)?;
                return Ok((columns, vec![rows]));
            }
            (Body::Fresh(batch), _) if slice.wanted.len() == 1 => {
                let row =
                    batch.slice((slice.wanted.span().start - slice.part.span.start) as usize, 1);
                return Ok((columns.clone(), vec![row.project(&columns)?]));
            }
            (Body::Fresh(batch), _) => vec![batch.project(&columns)?],
            (Body::File(file), Some((footer, group))) => match slice.selection() {
                None => file.read(footer, *group, &columns, None)?,
                selection => {
                    return Ok((columns.clone(), file.read(footer, *group, &columns, selection)?));
                }
            },
            (Body::File(_), None) => {
                return Err(Error::InvalidArgument("a slice lacks its row group".to_owned()));
            }
        };
        let (Some(mask), mut start) = (slice.mask(), 0) else {
            return Ok((columns, whole));
        };
        let keep = |batch: RecordBatch| {
            start += batch.num_rows();
            filter_record_batch(&batch, &mask.slice(start - batch.num_rows(), batch.num_rows()))
        };
        Ok((columns, whole.into_iter().map(keep).collect::<Result<_, _>>()?))
    }

    /// The bounds of a column in each of `slices`, of which there must be some.
    pub fn statistics(&self, slices: &[Slice], column: usize) -> Result<ColumnStatistics> {
        let field = self.spec.schema.field(column);
        let unknown = || {
            let bound = new_null_array(field.data_type(), 1);
            [bound.clone(), bound, new_null_array(&DataType::UInt64, 1)]
        };
        let of_slice = |slice: &Slice| -> Result<[ArrayRef; 3]> {
            let Some((FileFooter { parquet, .. }, group)) =
                slice.group.as_ref().map(|(footer, group)| (&**footer, *group))
            else {
                return Ok(unknown());
            };
            let stored = parquet.schema().fields().get(column);
            if field.data_type().is_nested()
                || stored.is_none_or(|stored| stored.data_type() != field.data_type())
            {
                return Ok(unknown());
            }
            let converter = StatisticsConverter::try_new(
                field.name(),
                parquet.schema(),
                parquet.parquet_schema(),
            )?
            .with_missing_null_counts_as_zero(false);
            let group = [parquet.metadata().row_group(group)];
            let nulls = Arc::new(converter.row_group_null_counts(group)?);
            Ok([converter.row_group_mins(group)?, converter.row_group_maxes(group)?, nulls])
        };
        let known = slices.iter().map(of_slice).collect::<Result<Vec<_>>>()?;
        let joined = |which: usize| {
            concat(&known.iter().map(|known| &known[which] as &dyn Array).collect::<Vec<_>>())
        };
        let rows =
            Arc::new(UInt64Array::from_iter_values(slices.iter().map(|slice| slice.stored.len())));
        Ok(ColumnStatistics { min: joined(0)?, max: joined(1)?, nulls: joined(2)?, rows })
    }
}
