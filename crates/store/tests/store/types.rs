//! Every Arrow type through the log and through segments.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::*;
use freshetdb_store::*;

use crate::support::*;

/// Columns of four rows, in which the first and third differ.
pub fn every_type() -> Vec<ArrayRef> {
    use DataType::*;
    let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(0), Some(9)]));
    let long = "longer than the twelve bytes of a view";
    let text = StringArray::from(vec![Some("a"), None, Some(long), Some("")]);
    let text: ArrayRef = Arc::new(text);
    let item = |data_type| Arc::new(Field::new_list_field(data_type, true));
    let dictionary = Dictionary(Box::new(Int32), Box::new(Utf8));
    let run_ends = Arc::new(Field::new("run_ends", Int32, false));
    let from_numbers = [
        Boolean,
        Int8,
        UInt16,
        Int32,
        UInt64,
        Float16,
        Float32,
        Float64,
        Date32,
        Timestamp(TimeUnit::Microsecond, Some("+01:00".into())),
        Decimal128(20, 2),
        Decimal256(50, 2),
        List(item(Int64)),
        FixedSizeList(item(Int64), 1),
        ListView(item(Int64)),
    ];
    let from_text = [
        Utf8,
        LargeUtf8,
        Utf8View,
        Binary,
        BinaryView,
        dictionary.clone(),
        LargeList(item(Utf8View)),
        List(item(dictionary.clone())),
        RunEndEncoded(run_ends, Arc::new(Field::new("values", Utf8, true))),
    ];
    let to = |column: &ArrayRef, data_type: &DataType| cast(column, data_type).unwrap();
    let mut columns: Vec<_> = (from_numbers.iter().map(|kind| to(&numbers, kind)))
        .chain(from_text.iter().map(|kind| to(&text, kind)))
        .collect();

    let members = vec![to(&text, &Utf8View), to(&text, &dictionary), numbers];
    columns.push(Arc::new(StructArray::from(batch(members))));
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    let mut union = UnionBuilder::new_dense();
    for n in 0..4 {
        map.keys().append_value("key");
        map.values().append_value(n);
        map.append(true).unwrap();
        let member = if n % 2 == 0 { "even" } else { "odd" };
        union.append::<Int32Type>(member, n).unwrap();
    }
    let intervals = (0..4).map(|n| IntervalMonthDayNano::new(n, 1, 2));
    let pairs = FixedSizeBinaryArray::try_from_iter((0..4).map(|n| [n, 1])).unwrap();
    columns.extend([
        Arc::new(map.finish()) as ArrayRef,
        Arc::new(union.build().unwrap()),
        Arc::new(IntervalMonthDayNanoArray::from_iter_values(intervals)),
        Arc::new(pairs),
        Arc::new(NullArray::new(4)),
    ]);
    columns
}

fn read_all(topic: &Topic) -> RecordBatch {
    let columns: Vec<_> = (0..topic.spec().schema.fields().len()).collect();
    let batch = topic.read(&all_extents(topic), &columns).unwrap().batch;
    for column in batch.columns() {
        column.to_data().validate_full().unwrap();
    }
    batch
}

#[test]
fn every_type_comes_back_as_written() {
    let whole = batch(every_type());
    let parts = [whole.clone(), whole.slice(1, 2), whole.slice(3, 1)];
    let expected = concat_batches(&whole.schema(), &parts).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let bypassing_the_log = StoreOptions { inline_bytes: 0, ..manual() };
    for mut db in [Db::local(directory.path()), Db::new(Storage::memory(), bypassing_the_log)] {
        let id = db.create(TopicSpec::typed("t", whole.schema()));
        for part in &parts {
            db.append_rows(id, part.clone());
        }
        for _ in 0..2 {
            db.reopen();
            let read = read_all(&db.topic(id));
            for (read, expected) in read.columns().iter().zip(expected.columns()) {
                assert_eq!(read, expected);
            }
            db.store.maintain().unwrap();
        }
    }
}

#[test]
fn a_slice_does_not_store_what_it_shares_with_other_rows() {
    let texts = (0..5000).map(|n| format!("{n:0100}"));
    let text: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
    let views = DataType::Utf8View;
    let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    let nested = DataType::new_list(views.clone(), true);
    let columns = [views, dictionary, nested].map(|kind| cast(&text, &kind).unwrap());
    let row = batch(columns.to_vec()).slice(70, 1);

    let db = Db::memory();
    let id = db.create(TopicSpec::typed("t", row.schema()));
    db.append_rows(id, row.clone());
    assert_eq!(read_all(&db.topic(id)), row);
    assert!(db.storage.log().read(1).unwrap().len() < 4096);
}

#[test]
fn dictionaries_too_large_to_join_are_still_flushed() {
    let hundred_from = |start: i32| {
        let texts: Vec<_> = (start..start + 100).map(|n| n.to_string()).collect();
        let column: DictionaryArray<Int8Type> = texts.iter().map(String::as_str).collect();
        batch(vec![Arc::new(column)])
    };
    let db = Db::memory();
    let id = db.create(TopicSpec::typed("t", hundred_from(0).schema()));
    db.append_rows(id, hundred_from(0));
    db.append_rows(id, hundred_from(100));
    db.store.maintain().unwrap();
    let topic = db.topic(id);
    let second = topic.read(&all_extents(&topic)[1..], &[0]).unwrap();
    assert_eq!((second.batch, db.segments().len()), (hundred_from(100), 1));
}
