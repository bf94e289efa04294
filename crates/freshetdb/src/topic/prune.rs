//! Works out from a filter which offsets a scan can skip.

use std::ops::Range;

use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use freshetdb_dataflow::{Decoding, Fact};
use freshetdb_store::Topic;

use crate::Result;

const ALL: Range<u64> = 0..u64::MAX;
const NONE: Range<u64> = 0..0;

/// Whether a filter could narrow a scan.
pub(super) fn can_prune(decoding: &Decoding, filter: &Expr) -> bool {
    filter.column_refs().iter().any(|column| fact_in(decoding, column).is_some())
}

/// What `column` says about the place of a message, if anything.
fn fact_in(decoding: &Decoding, column: &Column) -> Option<Fact> {
    let fact = decoding.metadata().find(|known| known.name == column.name)?.fact;
    (fact != Fact::Unknown).then_some(fact)
}

/// For each partition, the stored offsets outside which no row passes all of `filters`.
pub(super) fn offset_ranges(
    topic: &Topic,
    decoding: &Decoding,
    from: &[u64],
    filters: &[Expr],
) -> Result<Vec<Range<u64>>> {
    let starts =
        topic.start_offsets().into_iter().zip(from.iter().copied().chain(std::iter::repeat(0)));
    let mut ranges: Vec<_> =
        starts.zip(topic.end_offsets()).map(|((start, from), end)| start.max(from)..end).collect();
    for filter in filters {
        ranges = combine(ranges, bounds(topic, decoding, filter)?, intersect);
    }
    Ok(ranges)
}

fn bounds(topic: &Topic, decoding: &Decoding, filter: &Expr) -> Result<Vec<Range<u64>>> {
    let everywhere = |range| vec![range; topic.spec().partitions as usize];
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            Ok(combine(
                bounds(topic, decoding, left)?,
                bounds(topic, decoding, right)?,
                if *op == Operator::And { intersect } else { hull },
            ))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let direct = compare(topic, decoding, left, *op, right)?;
            let swapped = op
                .swap()
                .map(|op| compare(topic, decoding, right, op, left))
                .transpose()?
                .flatten();
            Ok(direct.or(swapped).unwrap_or_else(|| everywhere(ALL)))
        }
        Expr::InList(list) if !list.negated => {
            list.list.iter().try_fold(everywhere(NONE), |ranges, item| {
                Ok(combine(
                    ranges,
                    compare(topic, decoding, &list.expr, Operator::Eq, item)?
                        .unwrap_or_else(|| everywhere(ALL)),
                    hull,
                ))
            })
        }
        _ => Ok(everywhere(ALL)),
    }
}

/// The offsets where `column op value` may hold, if that is a comparison with a metadata column.
fn compare(
    topic: &Topic,
    decoding: &Decoding,
    column: &Expr,
    op: Operator,
    value: &Expr,
) -> Result<Option<Vec<Range<u64>>>> {
    let fact = column.try_as_col().and_then(|column| fact_in(decoding, column));
    let (Some(fact), Some(value)) = (fact, value.as_literal()) else {
        return Ok(None);
    };
    let partitions = 0..i64::from(topic.spec().partitions);
    // The first offset of each partition whose value is at least `least`.
    let first_at_least = |least: i64| -> Result<Vec<u64>> {
        Ok(match fact {
            Fact::Partition => partitions
                .clone()
                .map(|partition| if partition >= least { 0 } else { u64::MAX })
                .collect(),
            Fact::Offset => partitions.clone().map(|_| least.max(0) as u64).collect(),
            _ => topic.offsets_at(least)?,
        })
    };
    let value = match *value {
        ScalarValue::Int32(Some(value)) => i64::from(value),
        ScalarValue::Int64(Some(value)) | ScalarValue::TimestampNanosecond(Some(value), _) => value,
        ScalarValue::UInt64(Some(value)) => i64::try_from(value).unwrap_or(i64::MAX),
        _ => return Ok(None),
    };
    let range = |(equal, above): (u64, u64)| match op {
        Operator::Eq => equal..above,
        Operator::Lt => 0..equal,
        Operator::LtEq => 0..above,
        Operator::Gt => above..u64::MAX,
        Operator::GtEq => equal..u64::MAX,
        _ => ALL,
    };
    Ok(Some(
        first_at_least(value)?
            .into_iter()
            .zip(first_at_least(value.saturating_add(1))?)
            .map(range)
            .collect(),
    ))
}

fn combine(
    a: Vec<Range<u64>>,
    b: Vec<Range<u64>>,
    how: fn(Range<u64>, Range<u64>) -> Range<u64>,
) -> Vec<Range<u64>> {
    a.into_iter().zip(b).map(|(a, b)| how(a, b)).collect()
}

fn intersect(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn hull(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b,
        (_, true) => a,
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}
