//! Uses a scalar function and an aggregate function of one's own in a streaming query.

use std::sync::Arc;

use freshetdb::Database;
use freshetdb::datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use freshetdb::datafusion::arrow::datatypes::{DataType, Float64Type};
use freshetdb::datafusion::common::ScalarValue;
use freshetdb::datafusion::error::Result;
use freshetdb::datafusion::logical_expr::{
    Accumulator, ColumnarValue, Volatility, create_udaf, create_udf,
};

fn to_celsius(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(arguments)?;
    let celsius: Float64Array = arrays[0].as_primitive::<Float64Type>().unary(|f| (f - 32.0) / 1.8);
    Ok(ColumnarValue::Array(Arc::new(celsius)))
}

/// The largest value less the smallest.
#[derive(Debug, Default)]
struct Spread(Option<(f64, f64)>);

impl Accumulator for Spread {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for value in
            columns.iter().flat_map(|column| column.as_primitive::<Float64Type>()).flatten()
        {
            let (least, most) = self.0.unwrap_or((value, value));
            self.0 = Some((least.min(value), most.max(value)));
        }
        Ok(())
    }

    /// This is what a checkpoint stores.
    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let (least, most) = self.0.unzip();
        Ok(vec![least.into(), most.into()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.map(|(least, most)| most - least).into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

#[tokio::main]
async fn main() -> freshetdb::Result<()> {
    use DataType::Float64;
    let celsius = create_udf(
        "to_celsius",
        vec![Float64],
        Float64,
        Volatility::Immutable,
        Arc::new(to_celsius),
    );
    let spread = create_udaf(
        "spread",
        vec![Float64],
        Arc::new(Float64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::<Spread>::default())),
        Arc::new(vec![Float64, Float64]),
    );
    let db = Database::builder().with_udf(celsius).with_udaf(spread).open("memory://").await?;
    let session = db.session();
    for statement in [
        "CREATE TOPIC weather (at TIMESTAMP, fahrenheit DOUBLE, WATERMARK FOR at AS at)",
        "CREATE TOPIC swings (day TIMESTAMP, celsius DOUBLE)",
        "CREATE STREAMING QUERY daily AS
           INSERT INTO swings
           SELECT window_start, spread(to_celsius(fahrenheit)) FROM TUMBLE(weather, at, 'P1D')
           GROUP BY window_start",
        "INSERT INTO weather VALUES ('2025-03-01T06:00:00', 32), ('2025-03-01T15:00:00', 50)",
        "ALTER TOPIC weather SET (sealed = TRUE)",
        "WAIT FOR STREAMING QUERY daily",
    ] {
        session.sql(statement).await?;
    }
    session.sql("SELECT * FROM swings").await?.show().await?;
    db.close().await
}
