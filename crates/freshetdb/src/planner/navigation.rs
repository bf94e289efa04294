//! Works out which row of a match each column in `DEFINE` and `MEASURES` is read from.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};
use freshetdb_dataflow::pattern::{Anchor, Read};
use freshetdb_sql::pattern::NAVIGATE;

/// How far back `PREV` may look.
const MAX_PREV: u64 = 10_000;

/// Where an expression stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clause {
    /// `PARTITION BY` or `ORDER BY`.
    Key,
    /// The condition of the variable at this index.
    Define(usize),
    Measures,
}

/// Puts a [`Read`] around each column of a condition or a measure. A key is only checked.
pub(super) fn resolve(expr: Expr, clause: Clause, variables: &[String]) -> Result<Expr> {
    Resolver { clause, variables }.expr(expr, None)
}

/// A call of [`NAVIGATE`].
struct Step<'a> {
    kind: &'a str,
    value: &'a Expr,
    /// The variable of `of`, or the rows of `prev`.
    detail: Option<&'a Expr>,
}

impl<'a> Step<'a> {
    fn of(expr: &'a Expr) -> Option<Self> {
        let Expr::ScalarFunction(call) = expr else { return None };
        let [kind, value, rest @ ..] = &call.args[..] else { return None };
        let kind = text_of(kind).filter(|_| call.name() == NAVIGATE)?;
        Some(Self { kind, value, detail: rest.first() })
    }

    /// `back`, and the rows of this `PREV`.
    fn further_back(&self, back: u64) -> Result<u64> {
        let rows = match self.detail {
            Some(Expr::Cast(cast)) => cast.expr.as_literal(),
            other => other.and_then(Expr::as_literal),
        };
        let rows = rows.filter(|rows| rows.data_type().is_integer());
        match rows.map(|rows| rows.cast_to(&DataType::UInt64)) {
            Some(Ok(ScalarValue::UInt64(Some(rows)))) if rows <= MAX_PREV - back => Ok(back + rows),
            _ => plan_err!("PREV looks back a constant number of rows, from 0 to {MAX_PREV}"),
        }
    }
}

fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

struct Resolver<'a> {
    clause: Clause,
    variables: &'a [String],
}

impl Resolver<'_> {
    /// `row` is the row that an enclosing call has picked, if there is one.
    fn expr(&self, expr: Expr, row: Option<Read>) -> Result<Expr> {
        if let Some(step) = Step::of(&expr) {
            return self.step(&step, row, 0);
        }
        let mut inner = row;
        match &expr {
            Expr::Column(_) if self.clause == Clause::Key => return Ok(expr),
            Expr::Column(_) => return Ok(row.unwrap_or(Read::CURRENT).of(expr)),
            Expr::AggregateFunction(call) if self.clause != Clause::Measures => {
                return plan_err!(
                    "in MATCH_RECOGNIZE, an aggregate such as {} can stand only in MEASURES; \
                     DEFINE can use FIRST, LAST and PREV",
                    call.func.name()
                );
            }
            Expr::AggregateFunction(_) if row.is_some() => {
                return plan_err!(
                    "in MEASURES, an aggregate cannot stand inside FIRST, LAST, PREV or another \
                     aggregate"
                );
            }
            Expr::AggregateFunction(_) => {
                inner =
                    Some(Read { anchor: Anchor::Each(self.variable_in(&expr)?), ..Read::CURRENT })
            }
            Expr::WindowFunction(_) => return plan_err!("MATCH_RECOGNIZE cannot hold OVER (...)"),
            Expr::Unnest(_) => return plan_err!("MATCH_RECOGNIZE cannot hold unnest"),
            Expr::Exists(_)
            | Expr::InSubquery(_)
            | Expr::SetComparison(_)
            | Expr::ScalarSubquery(_)
            | Expr::OuterReferenceColumn(..) => {
                return plan_err!(
                    "MATCH_RECOGNIZE cannot hold a subquery, or a column of an outer query; \
                     make the value a column of its input"
                );
            }
            _ => {}
        }
        Ok(expr.map_children(|part| self.expr(part, inner).map(Transformed::yes))?.data)
    }

    /// `back` comes from the calls of `PREV` directly around `step`.
    fn step(&self, step: &Step, row: Option<Read>, back: u64) -> Result<Expr> {
        let value = step.value.clone();
        match (step.kind, row) {
            ("classifier", _) if self.clause != Clause::Measures => {
                plan_err!("CLASSIFIER() can stand only in MEASURES")
            }
            ("classifier", _) => {
                Ok(Read { is_label: true, ..row.unwrap_or(Read::CURRENT) }.of(value))
            }
            ("of", Some(row)) if !value.any_column_refs() => Ok(row.of(value)),
            ("of", Some(_)) => self.expr(value, row),
            ("prev", Some(row)) => {
                self.at(Read { back: step.further_back(row.back)?, ..row }, value)
            }
            (_, Some(_)) => plan_err!(
                "FIRST and LAST cannot stand inside each other or an aggregate, and inside PREV \
                 they must be its whole argument"
            ),
            ("prev", None) => match (Step::of(step.value), step.further_back(back)?) {
                (Some(inner), back) if inner.kind != "classifier" => self.step(&inner, None, back),
                (_, back) => {
                    let anchor = self.variable_in(&value)?.map(|own| self.last(Some(own)));
                    let anchor = anchor.unwrap_or(Anchor::Current);
                    self.at(Read { anchor, back, is_label: false }, value)
                }
            },
            (kind, None) => {
                let variable = self.variable(step).or(self.variable_in(&value)?);
                let anchor =
                    if kind == "first" { Anchor::First(variable) } else { self.last(variable) };
                self.at(Read { anchor, back, is_label: false }, value)
            }
        }
    }

    /// A condition takes the row that it tests for the last of its own variable.
    fn last(&self, variable: Option<usize>) -> Anchor {
        match self.clause {
            Clause::Define(own) if variable.is_none_or(|variable| variable == own) => {
                Anchor::Current
            }
            _ => Anchor::Last(variable),
        }
    }

    /// `value` in `row`, or NULL if there is no such row.
    fn at(&self, row: Read, value: Expr) -> Result<Expr> {
        let value = self.expr(value, Some(row))?;
        if row == Read::CURRENT || Read::in_expr(&value).is_some() {
            return Ok(value);
        }
        Ok(Expr::Case(Case::new(None, vec![(Box::new(row.of(lit(true))), Box::new(value))], None)))
    }

    fn variable(&self, step: &Step) -> Option<usize> {
        let name = text_of(step.detail?).filter(|_| step.kind == "of")?;
        self.variables.iter().position(|variable| variable == name)
    }

    /// The one variable that `expr` mentions, if any.
    fn variable_in(&self, expr: &Expr) -> Result<Option<usize>> {
        let mut found = BTreeSet::new();
        expr.apply(|part| {
            found.extend(Step::of(part).and_then(|step| self.variable(&step)));
            Ok(TreeNodeRecursion::Continue)
        })?;
        match (found.pop_first(), found.pop_first()) {
            (Some(one), Some(other)) => plan_err!(
                "in MATCH_RECOGNIZE, an aggregate, FIRST, LAST or PREV can mention only one \
                 variable, not both {} and {}",
                self.variables[one],
                self.variables[other]
            ),
            (variable, _) => Ok(variable),
        }
    }
}

/// The function named [`NAVIGATE`]. It only gives DataFusion's SQL planner a type.
pub(crate) fn navigate_udf() -> ScalarUDF {
    Navigate(Signature::variadic_any(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Navigate(Signature);

impl ScalarUDFImpl for Navigate {
    fn name(&self) -> &str {
        NAVIGATE
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arg_types: &[DataType]) -> Result<DataType> {
        internal_err!("{NAVIGATE} returns a field")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        match args.arg_fields {
            [_, value, ..] => Ok(Arc::new(value.as_ref().clone().with_nullable(true))),
            _ => plan_err!("{NAVIGATE} takes a kind and a value"),
        }
    }

    fn invoke_with_args(&self, _args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("{NAVIGATE} can be used only in MATCH_RECOGNIZE")
    }
}
