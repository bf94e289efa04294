//! How conditions and measures read the rows of a match.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, ident,
};

use super::index_in;
use crate::arrays::batch_of;

/// A row of a match. It is among those of one variable, or with `None` among all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Anchor {
    /// The row that is tested or put out. For one row per match, that is the last.
    Current,
    /// The first so far.
    First(Option<usize>),
    /// The last so far.
    Last(Option<usize>),
    /// Each in turn, for an aggregate.
    Each(Option<usize>),
}

/// Picks the row that a value is taken from. The value is NULL if there is no such row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Read {
    /// Where to count from.
    pub anchor: Anchor,
    /// How many rows of the partition to go back.
    pub back: u64,
    /// Whether to give the name of the row's variable in place of the value.
    pub is_label: bool,
}

impl Read {
    /// The row at hand.
    pub const CURRENT: Self = Self { anchor: Anchor::Current, back: 0, is_label: false };

    /// An expression for `value`, which is over one input row, in the row that this picks.
    pub fn of(self, value: Expr) -> Expr {
        let label = if self.is_label { " label" } else { "" };
        let name = format!("read[{:?} - {}{label}]", self.anchor, self.back);
        let signature = Signature::any(1, Volatility::Immutable);
        ScalarUDF::from(Marker { read: self, name, signature }).call(vec![value])
    }

    /// The read and its value, if `expr` was made by [`Self::of`].
    pub fn in_expr(expr: &Expr) -> Option<(Self, &Expr)> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref::<Marker>()?.read, call.args.first()?))
    }

    pub(crate) fn all_in(expr: &Expr) -> Vec<Self> {
        let mut reads = Vec::new();
        // No step of this walk can fail.
        let _ = expr.apply(|part| {
            reads.extend(Self::in_expr(part).map(|(read, _)| read));
            Ok(TreeNodeRecursion::Continue)
        });
        reads
    }

    pub(crate) fn replace_all(
        expr: Expr,
        mut replace: impl FnMut(Self, &Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let replaced = expr.transform_up(|part| match Self::in_expr(&part) {
            Some((read, value)) => replace(read, value).map(Transformed::yes),
            None => Ok(Transformed::no(part)),
        })?;
        Ok(replaced.data)
    }
}

/// The reads of one expression, each with its column of the input.
#[derive(Debug)]
pub(super) struct Operands {
    pub reads: Vec<(Read, usize)>,
    /// A column for each read.
    pub schema: DFSchema,
}

impl Operands {
    /// Also returns `expr` as an expression over [`Self::schema`].
    pub(super) fn of(expr: &Expr, input: &DFSchema) -> Result<(Self, Expr)> {
        let mut reads = Vec::new();
        let expr = Read::replace_all(expr.clone(), |read, value| {
            let Some(column) = value.try_as_col() else {
                return internal_err!("{value} is not a column of the pattern's input");
            };
            Ok(ident(index_in(&mut reads, (read, input.index_of_column(column)?)).to_string()))
        })?;
        let fields = reads.iter().enumerate().map(|(index, &(_, column))| {
            input.field(column).as_ref().clone().with_name(index.to_string()).with_nullable(true)
        });
        let schema = DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?;
        Ok((Self { reads, schema }, expr))
    }

    pub(super) fn gather(
        &self,
        rows: usize,
        mut column: impl FnMut(Read, usize) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let columns = self.reads.iter().map(|&(read, index)| column(read, index));
        batch_of(self.schema.inner(), columns.collect::<Result<_>>()?, rows)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Marker {
    read: Read,
    name: String,
    signature: Signature,
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(arg_types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(args.arg_fields[0].as_ref().clone().with_nullable(true)))
    }

    fn invoke_with_args(&self, _args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("only the matcher can evaluate {}", self.name)
    }
}
