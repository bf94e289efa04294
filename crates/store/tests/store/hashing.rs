use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int32Type};
use freshetdb_store::{HASH_VERSION, hash_rows};

use crate::types::every_type;

fn hashes(column: &ArrayRef) -> Vec<u64> {
    hash_rows(std::slice::from_ref(column), column.len()).unwrap()
}

#[test]
fn the_hash_is_pinned_to_its_version() {
    let number: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None]));
    let text: ArrayRef = Arc::new(StringArray::from(vec!["freshet", ""]));
    let plain = hash_rows(&[number, text], 2).unwrap();
    let all_types = hash_rows(&every_type(), 4).unwrap();
    assert_eq!(HASH_VERSION, 1);
    assert_eq!(plain, [11623034247218169487, 15875119077672319966]);
    assert_eq!(all_types[..2], [14645302998767971776, 17875146643417845451]);
}

#[test]
fn layout_does_not_matter() {
    use DataType::*;
    let long = "longer than the twelve bytes of a view";
    let text = StringArray::from(vec![Some("a"), None, Some(long), Some(""), Some("a")]);
    let numbers = Int8Array::from(vec![Some(-1), None, Some(7)]);
    let lists = [Some(vec![Some(1), None]), None, Some(vec![Some(2), Some(3)])];
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>(lists);
    let item = Arc::new(Field::new_list_field(Int64, true));
    let dictionary = |values| Dictionary(Box::new(Int16), Box::new(values));
    let cases: [(ArrayRef, _); 3] = [
        (Arc::new(text), vec![LargeUtf8, Utf8View, dictionary(Utf8)]),
        (Arc::new(numbers), vec![Int32, Int64, dictionary(Int8)]),
        (Arc::new(lists), vec![LargeList(item.clone()), FixedSizeList(item, 2)]),
    ];
    for (column, layouts) in cases {
        for layout in layouts {
            let other = cast(&column, &layout).unwrap();
            assert_eq!(hashes(&other), hashes(&column), "{layout}");
        }
    }
}

#[test]
fn every_type_hashes_its_rows_apart_and_the_same_when_sliced() {
    for column in every_type() {
        let (whole, data_type) = (hashes(&column), column.data_type());
        for start in 0..=4 {
            let slice = column.slice(start, 4 - start);
            assert_eq!(hashes(&slice), whole[start..], "{data_type}");
        }
        assert_eq!(whole[0] == whole[2], data_type.is_null(), "{data_type}");
    }
}

#[test]
fn zeros_and_nans_are_equal_among_themselves() {
    let odd_nan = f64::from_bits(f64::NAN.to_bits() | 1 << 63 | 5);
    let floats: ArrayRef = Arc::new(Float64Array::from(vec![0.0, -0.0, f64::NAN, odd_nan]));
    let hashes = hashes(&floats);
    assert!(hashes[0] == hashes[1] && hashes[2] == hashes[3] && hashes[0] != hashes[2]);
}

#[test]
fn regular_keys_spread_over_high_and_low_bits() {
    let left: ArrayRef = Arc::new(Int64Array::from_iter_values((0..16_384).map(|n| n / 128)));
    let right: ArrayRef = Arc::new(Int64Array::from_iter_values((0..16_384).map(|n| n % 128)));
    let hashes = hash_rows(&[left, right], 16_384).unwrap();
    assert_eq!(HashSet::<_>::from_iter(&hashes).len(), 16_384);
    for shift in [0, 60] {
        let mut counts = [0; 16];
        (hashes.iter()).for_each(|hash| counts[(hash >> shift) as usize % 16] += 1);
        assert!(counts.iter().all(|count| (900..1150).contains(count)));
    }
}

#[test]
fn a_column_of_another_length_is_an_error() {
    assert!(hash_rows(&every_type(), 5).is_err());
}
