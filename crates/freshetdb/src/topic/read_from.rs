//! Where a read starts.

use std::fmt;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use freshetdb_sql::Setting;
use freshetdb_store::Topic;
use serde::{Deserialize, Serialize};

use crate::planner::scalar;
use crate::{Error, Result, Span};

/// Where a subscription, a stream or a streaming query starts reading.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadFrom {
    /// After the rows that the topic has now.
    #[default]
    Latest,
    /// At the oldest row that is retained.
    Earliest,
    /// At the first row written at or after this time, in nanoseconds since 1970.
    WriteTime(i64),
    /// At these offsets, one for each partition. Partitions beyond them start at 0.
    Offsets(Vec<u64>),
}

impl ReadFrom {
    /// Reads the option `READ_FROM`.
    pub(crate) fn parse(state: &SessionState, setting: &Setting) -> Result<Self> {
        let wrong =
            || Error::sql("option read_from must be LATEST, EARLIEST or a timestamp", setting.span);
        if let Ok(text) = setting.text() {
            return match text.to_lowercase().as_str() {
                "latest" => Ok(Self::Latest),
                "earliest" => Ok(Self::Earliest),
                _ => {
                    freshetdb_formats::parse_timestamp(&text).map(Self::WriteTime).ok_or_else(wrong)
                }
            };
        }
        let nothing = DFSchema::empty();
        let now = state.execution_props().query_execution_start_time;
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder().with_query_execution_start_time(now).build(),
        );
        let time =
            simplifier.coerce(scalar(state, setting.expr()?.clone(), &nothing)?, &nothing)?;
        if !matches!(time.get_type(&nothing)?, DataType::Timestamp(..) | DataType::Date32) {
            return Err(wrong());
        }
        match simplifier
            .simplify(time.cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, None), &nothing)?)?
            .as_literal()
        {
            Some(ScalarValue::TimestampNanosecond(Some(nanos), _)) => Ok(Self::WriteTime(*nanos)),
            _ => Err(wrong()),
        }
    }

    /// The offset of each partition.
    pub(crate) fn resolve(&self, topic: &Topic) -> Result<Vec<u64>> {
        match self {
            Self::Latest => Ok(topic.end_offsets()),
            Self::Earliest => Ok(topic.start_offsets()),
            Self::WriteTime(time) => Ok(topic.offsets_at(*time)?),
            Self::Offsets(offsets) => {
                let ends = topic.end_offsets();
                if offsets.len() > ends.len()
                    || offsets.iter().zip(&ends).any(|(offset, end)| offset > end)
                {
                    let name = &topic.spec().name;
                    return Err(Error::sql(
                        format!(
                            "offsets {offsets:?} are past the end of topic `{name}`, which is {ends:?}"
                        ),
                        Span::empty(),
                    ));
                }
                Ok(offsets.iter().copied().chain(std::iter::repeat(0)).take(ends.len()).collect())
            }
        }
    }
}

impl fmt::Display for ReadFrom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => write!(f, "LATEST"),
            Self::Earliest => write!(f, "EARLIEST"),
            Self::WriteTime(nanos) => {
                write!(f, "'{:?}'", chrono::DateTime::from_timestamp_nanos(*nanos))
            }
            Self::Offsets(offsets) => write!(f, "{offsets:?}"),
        }
    }
}
