//! A hash of rows that is the same in every build, for partitions and key groups.

use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericListArray, GenericListViewArray, OffsetSizeTrait,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{ArrowNativeType, DataType, Float16Type, IntervalUnit};
use twox_hash::XxHash3_64;

use crate::{Error, Result};

/// Changes whenever [`hash_rows`] gives any row another value.
pub const HASH_VERSION: u32 = 1;

const SEED: u64 = 0x9e37_79b9_7f4a_7c15;
const NULL: u64 = 0xd1b5_4a32_d192_ed03;
const NAN: u64 = 0x7ff8_0000_0000_0000;

/// Hashes each of the `rows` rows of `columns`.
///
/// Equal values hash alike whatever their layout: small, large, view, dictionary or run-end
/// encoded, and at any integer or float width. `-0.0` equals `0.0`, all NaNs are equal, and so are
/// all NULLs. Every bit of the result is usable.
pub fn hash_rows(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![SEED; rows];
    for column in columns {
        if column.len() != rows {
            return Err(Error::InvalidArgument(format!(
                "cannot hash {rows} rows of a column that has {}",
                column.len()
            )));
        }
        for (hash, word) in hashes.iter_mut().zip(words(column)?) {
            *hash = absorb(*hash, word);
        }
    }
    Ok(hashes)
}

/// Folds `word` into `hash` with the SplitMix64 finalizer.
#[inline]
fn absorb(hash: u64, word: u64) -> u64 {
    let mut x = hash.wrapping_add(SEED) ^ word;
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// One 64-bit word for each value.
fn words(array: &dyn Array) -> Result<Vec<u64>> {
    let mut words = words_ignoring_nulls(array)?;
    if let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        for row in (!nulls.inner()).set_indices() {
            words[row] = NULL;
        }
    }
    Ok(words)
}

fn words_ignoring_nulls(array: &dyn Array) -> Result<Vec<u64>> {
    use DataType::*;
    let rows = array.len();
    Ok(match array.data_type() {
        Null => vec![NULL; rows],
        Boolean => array.as_boolean().values().iter().map(u64::from).collect(),
        Int8 => numbers(array, |value: i8| value as u64),
        Int16 => numbers(array, |value: i16| value as u64),
        Int32 | Date32 | Time32(_) | Decimal32(..) | Interval(IntervalUnit::YearMonth) => {
            numbers(array, |value: i32| value as u64)
        }
        Int64 | UInt64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..) => {
            numbers(array, |value: u64| value)
        }
        UInt8 => numbers::<u8>(array, u64::from),
        UInt16 => numbers::<u16>(array, u64::from),
        UInt32 => numbers::<u32>(array, u64::from),
        Float16 => {
            let values = array.as_primitive::<Float16Type>().values();
            values.iter().map(|value| float(value.to_f64())).collect()
        }
        Float32 => numbers(array, |value: f32| float(value.into())),
        Float64 => numbers(array, float),
        Interval(IntervalUnit::DayTime) => wide_numbers(array, 8),
        Decimal128(..) | Interval(IntervalUnit::MonthDayNano) => wide_numbers(array, 16),
        Decimal256(..) => wide_numbers(array, 32),
        Utf8 => strings(array.as_string::<i32>().iter()),
        LargeUtf8 => strings(array.as_string::<i64>().iter()),
        Utf8View => strings(array.as_string_view().iter()),
        Binary => strings(array.as_binary::<i32>().iter()),
        LargeBinary => strings(array.as_binary::<i64>().iter()),
        BinaryView => strings(array.as_binary_view().iter()),
        FixedSizeBinary(_) => strings(array.as_fixed_size_binary().iter()),
        List(_) => lists(array.as_list::<i32>())?,
        LargeList(_) => lists(array.as_list::<i64>())?,
        ListView(_) => list_views(array.as_list_view::<i32>())?,
        LargeListView(_) => list_views(array.as_list_view::<i64>())?,
        FixedSizeList(_, size) => {
            let size = *size as usize;
            let items = words(array.as_fixed_size_list().values())?;
            sequences(&items, (0..rows).map(|row| row * size..(row + 1) * size))
        }
        Map(..) => {
            let map = array.as_map();
            delimited(map.entries(), map.value_offsets())?
        }
        Struct(_) => hash_rows(array.as_struct().columns(), rows)?,
        Dictionary(..) => dictionary(array)?,
        RunEndEncoded(_, values) => words(&cast(array, values.data_type())?)?,
        Union(fields, _) => {
            let union = array.as_union();
            let mut members = vec![Vec::new(); 128];
            for (id, _) in fields.iter() {
                members[id as usize] = words(union.child(id))?;
            }
            let word = |row| {
                let id = union.type_id(row) as usize;
                absorb(id as u64, members[id][union.value_offset(row)])
            };
            (0..rows).map(word).collect()
        }
    })
}

fn float(value: f64) -> u64 {
    if value.is_nan() {
        NAN
    } else {
        // Adding zero turns -0.0 into 0.0 and changes nothing else.
        (value + 0.0).to_bits()
    }
}

fn numbers<T: ArrowNativeType>(array: &dyn Array, word: impl Fn(T) -> u64) -> Vec<u64> {
    let data = array.to_data();
    let values = &data.buffer::<T>(0)[..data.len()];
    values.iter().map(|&value| word(value)).collect()
}

fn wide_numbers(array: &dyn Array, width: usize) -> Vec<u64> {
    let data = array.to_data();
    let values = &data.buffers()[0][data.offset() * width..][..data.len() * width];
    values.chunks_exact(width).map(XxHash3_64::oneshot).collect()
}

fn strings(values: impl Iterator<Item = Option<impl AsRef<[u8]>>>) -> Vec<u64> {
    values.map(|value| value.map_or(NULL, |value| XxHash3_64::oneshot(value.as_ref()))).collect()
}

fn dictionary(array: &dyn Array) -> Result<Vec<u64>> {
    let dictionary = array.as_any_dictionary();
    let values = dictionary.values();
    if values.is_empty() || values.len() > array.len() {
        return words(&take(values, dictionary.keys(), None)?);
    }
    let words = words(values)?;
    let keys = dictionary.normalized_keys();
    Ok(keys.into_iter().map(|key| words[key]).collect())
}

fn lists<O: OffsetSizeTrait>(list: &GenericListArray<O>) -> Result<Vec<u64>> {
    delimited(list.values(), list.value_offsets())
}

fn list_views<O: OffsetSizeTrait>(list: &GenericListViewArray<O>) -> Result<Vec<u64>> {
    let bounds = list.offsets().iter().zip(list.sizes());
    let ranges = bounds.map(|(&start, &size)| start.as_usize()..(start + size).as_usize());
    Ok(sequences(&words(list.values())?, ranges))
}

fn delimited<O: OffsetSizeTrait>(items: &dyn Array, offsets: &[O]) -> Result<Vec<u64>> {
    let first = offsets[0].as_usize();
    let end = offsets[offsets.len() - 1].as_usize();
    let ranges =
        offsets.windows(2).map(|pair| pair[0].as_usize() - first..pair[1].as_usize() - first);
    Ok(sequences(&words(&items.slice(first, end - first))?, ranges))
}

fn sequences(items: &[u64], ranges: impl Iterator<Item = Range<usize>>) -> Vec<u64> {
    let fold = |items: &[u64]| items.iter().fold(SEED, |hash, &item| absorb(hash, item));
    ranges.map(|range| fold(&items[range])).collect()
}
