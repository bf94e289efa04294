//! Turns list items into rows, and struct fields into columns.

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, LargeListArray, UInt32Array, UInt64Array,
};
use datafusion::arrow::compute::{cast, is_null, nullif, take};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{UnnestOptions, exec_err};
use datafusion::error::Result;

use crate::Chunk;
use crate::arrays::batch_of;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Unnest {
    /// Each input column that is a list to unnest, with the number of levels to open.
    pub lists: Vec<(usize, usize)>,
    pub structs: Vec<usize>,
    pub options: UnnestOptions,
    pub schema: SchemaRef,
}

/// A column on its way to the output.
struct Opening {
    input: usize,
    depth: usize,
    values: ArrayRef,
}

impl Unnest {
    pub(super) fn apply(&self, chunk: Chunk) -> Result<Chunk> {
        let mut columns = Vec::new();
        for (input, values) in chunk.batch.columns().iter().enumerate() {
            let depths: Vec<_> =
                self.lists.iter().filter(|list| list.0 == input).map(|list| list.1).collect();
            let depths = if depths.is_empty() { vec![0] } else { depths };
            columns.extend(depths.into_iter().map(|depth| Opening {
                input,
                depth,
                values: values.clone(),
            }));
        }
        let mut rows = Chunk { batch: chunk.batch.project(&[])?, ..chunk };
        let deepest = columns.iter().map(|column| column.depth).max().unwrap_or(0);
        for level in (1..=deepest).rev() {
            rows = rows.take(&self.open_level(&mut columns, level, rows.len())?)?;
        }
        let mut output = Vec::new();
        for Opening { input, values, .. } in columns {
            match values.as_struct_opt().filter(|_| self.structs.contains(&input)) {
                Some(fields) => {
                    let absent = is_null(fields)?;
                    for field in fields.columns() {
                        output.push(nullif(field, &absent)?);
                    }
                }
                None => output.push(values),
            }
        }
        let batch = batch_of(&self.schema, output, rows.len())?;
        Ok(rows.with_batch(batch))
    }

    /// Opens the lists that are at least `level` deep side by side, padding the shorter with NULL.
    /// Returns the input row of each output row.
    fn open_level(
        &self,
        columns: &mut [Opening],
        level: usize,
        rows: usize,
    ) -> Result<UInt32Array> {
        let lists = columns
            .iter()
            .map(|column| (column.depth >= level).then(|| as_lists(&column.values)).transpose());
        let lists = lists.collect::<Result<Vec<_>>>()?;
        let length = |list: &LargeListArray, row| match list.is_valid(row) {
            true => {
                (list.value_length(row) as usize).max(self.options.expand_empty_as_null().into())
            }
            false => self.options.preserve_nulls().into(),
        };
        let longest = |row| lists.iter().flatten().map(|list| length(list, row)).max().unwrap_or(0);
        let slots: Vec<_> = (0..rows)
            .flat_map(|row| (0..longest(row)).map(move |item| (row, item as i64)))
            .collect();
        let repeats = UInt32Array::from_iter_values(slots.iter().map(|&(row, _)| row as u32));
        for (column, list) in columns.iter_mut().zip(&lists) {
            column.values = match list {
                None => take(&column.values, &repeats, None)?,
                Some(list) => {
                    let items = slots.iter().map(|&(row, item)| {
                        (list.is_valid(row) && item < list.value_length(row))
                            .then(|| (list.value_offsets()[row] + item) as u64)
                    });
                    take(list.values(), &items.collect::<UInt64Array>(), None)?
                }
            };
        }
        Ok(repeats)
    }
}

fn as_lists(values: &ArrayRef) -> Result<LargeListArray> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match values.data_type() {
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => Ok(cast(values, &LargeList(item.clone()))?.as_list().clone()),
        other => exec_err!("cannot unnest a value of type {other}"),
    }
}
