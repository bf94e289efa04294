//! Converts a value for the column that `INSERT` puts it in.

use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::logical_expr::{Expr, cast};

/// The result of `->` has no one type, and a cast of it gives NULL for every type but one.
pub(super) const JSON_VALUE: &str =
    "cannot take the result of `->`; use `->>`, or a CAST directly around it";

/// `value`, of type `from`, in the type of `column`. `unit` is the statement's `TIMESTAMP_UNIT`.
pub(super) fn assign(
    value: Expr,
    from: &DataType,
    column: &Field,
    unit: Option<TimeUnit>,
) -> Result<Expr, String> {
    let (name, to) = (column.name(), column.data_type());
    match (to, unit) {
        _ if from == to => Ok(value),
        (DataType::Timestamp(_, zone), Some(unit)) if from.is_integer() => {
            Ok(cast(cast(value, DataType::Timestamp(unit, zone.clone())), to.clone()))
        }
        (DataType::Timestamp(..), Some(_)) if from.is_numeric() => Err(format!(
            "a number for column `{name}` must be an integer; use a finer TIMESTAMP_UNIT, or to_timestamp"
        )),
        (DataType::Timestamp(..), None) if from.is_numeric() => Err(format!(
            "a number for column `{name}` needs a unit: INSERT INTO t WITH (TIMESTAMP_UNIT = s|ms|us|ns)"
        )),
        _ => match loss(from, to) {
            Some(loss) => Err(format!("column `{name}` {loss}")),
            None if can_cast_types(from, to) => Ok(cast(value, to.clone())),
            None => Err(format!("column `{name}` is {to}, and cannot take a value of type {from}")),
        },
    }
}

/// What a cast would guess or drop without a word, at any depth.
fn loss(from: &DataType, to: &DataType) -> Option<String> {
    use DataType::{FixedSizeList, LargeList, List, Struct};
    match (from, to) {
        (
            List(from) | LargeList(from) | FixedSizeList(from, _),
            List(to) | LargeList(to) | FixedSizeList(to, _),
        ) => loss(from.data_type(), to.data_type()),
        (_, List(to) | LargeList(to) | FixedSizeList(to, _)) => loss(from, to.data_type()),
        (DataType::Union(..), _) => Some(JSON_VALUE.to_owned()),
        (Struct(from), Struct(to)) => from.iter().find_map(|field| match to.find(field.name()) {
            Some((_, target)) => loss(field.data_type(), target.data_type()),
            None => {
                let names: Vec<_> = to.iter().map(|target| target.name().as_str()).collect();
                Some(format!(
                    "has no field `{}`; its fields are {}",
                    field.name(),
                    names.join(", ")
                ))
            }
        }),
        _ => (from.is_numeric() && to.is_temporal())
            .then(|| format!("needs a {to}, not a number; write it in quotes, or convert it")),
    }
}
