//! The table functions `nexmark_person`, `nexmark_auction` and `nexmark_bid`, which generate the
//! input of the NEXMark benchmark.

mod dice;
mod events;

use std::ops::Range;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, StringArray, TimestampNanosecondArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::Boundedness;
use futures::{StreamExt, stream};

use self::events::{Cell, Event, KINDS, Kind};
use crate::engine::{Engine, upgrade};
use crate::planner::SourceExec;

/// About three years of event time.
const MAX_EVENTS: i64 = 1_000_000_000_000;
const DEFAULT_SEED: i64 = 1;
const BATCH_ROWS: i64 = 4096;

pub(crate) fn register(state: &mut SessionState, engine: &Weak<Engine>) {
    for kind in &KINDS {
        state.register_udtf(kind.function, Arc::new(Generator { engine: engine.clone(), kind }));
    }
}

#[derive(Debug)]
struct Generator {
    engine: Weak<Engine>,
    kind: &'static Kind,
}

impl TableFunctionImpl for Generator {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let function = self.kind.function;
        let (events, seed) = match call.exprs().iter().map(integer).collect::<Vec<_>>()[..] {
            [Some(events)] => (events, DEFAULT_SEED),
            [Some(events), Some(seed)] => (events, seed),
            _ => return plan_err!("write {function}(events [, seed]), with constant integers"),
        };
        if !(0..=MAX_EVENTS).contains(&events) {
            return plan_err!("{function} takes from 0 to {MAX_EVENTS} events, not {events}");
        }
        let (engine, kind) = (self.engine.clone(), self.kind);
        Ok(Arc::new(Events { engine, kind, seed, rows: kind.rows_among(events) }))
    }
}

fn integer(argument: &Expr) -> Option<i64> {
    let value = argument.as_literal().filter(|value| value.data_type().is_integer())?;
    match value.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(value)) => value,
        _ => None,
    }
}

/// The first `rows` events of one kind.
#[derive(Debug)]
struct Events {
    engine: Weak<Engine>,
    kind: &'static Kind,
    seed: i64,
    rows: i64,
}

#[async_trait]
impl TableProvider for Events {
    fn schema(&self) -> SchemaRef {
        schema_of(self.kind.columns)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (engine, Self { kind, seed, rows, .. }) = (upgrade(&self.engine)?, self);
        let (kind, seed, rows) = (*kind, *seed, *rows);
        let columns: Arc<[_]> = match projection {
            Some(indices) => indices.iter().map(|&index| kind.columns[index]).collect(),
            None => kind.columns.into(),
        };
        let (label, schema) = (format!("{}, rows={rows}", kind.function), schema_of(&columns));
        let source = SourceExec::new("NexmarkExec", label, schema, Boundedness::Bounded, {
            move |_, _| {
                let (engine, columns) = (Arc::clone(&engine), Arc::clone(&columns));
                let ahead = 2 * engine.environment.scheduler.workers();
                let generate = move |first: i64| {
                    let (columns, rows) =
                        (Arc::clone(&columns), first..rows.min(first + BATCH_ROWS));
                    engine.compute(move || batch(kind, seed, rows, &columns))
                };
                let starts = (0..rows).step_by(BATCH_ROWS as usize);
                stream::iter(starts).map(generate).buffered(ahead).boxed()
            }
        });
        Ok(Arc::new(source.with_size(1, rows as u64)))
    }
}

fn schema_of(columns: &[(&str, Cell)]) -> SchemaRef {
    let field = |&(name, cell): &(&str, Cell)| {
        let data_type = match cell {
            Cell::Integer(_) => DataType::Int64,
            Cell::Time(_) => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Cell::Text(_) => DataType::Utf8,
        };
        Field::new(name, data_type, false)
    };
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

fn batch(
    kind: &Kind,
    seed: i64,
    rows: Range<i64>,
    columns: &[(&str, Cell)],
) -> crate::Result<RecordBatch> {
    let events: Vec<_> = rows.map(|row| kind.event(seed, row)).collect();
    let arrays = columns.iter().map(|&(_, cell)| column(cell, &events)).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(events.len()));
    Ok(RecordBatch::try_new_with_options(schema_of(columns), arrays, &options)?)
}

fn column(cell: Cell, events: &[Event]) -> Result<ArrayRef> {
    let events = events.iter().copied();
    Ok(match cell {
        Cell::Integer(value) => Arc::new(Int64Array::from_iter_values(events.map(value))),
        Cell::Time(millis) => Arc::new(TimestampNanosecondArray::from_iter_values(
            events.map(|event| millis(event) * 1_000_000),
        )),
        Cell::Text(append) => {
            let mut text = Vec::new();
            let offsets = OffsetBuffer::from_lengths(events.map(|event| {
                let start = text.len();
                append(event, &mut text);
                text.len() - start
            }));
            Arc::new(StringArray::try_new(offsets, text.into(), None)?)
        }
    })
}
