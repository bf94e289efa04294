//! Lowers `GROUP BY` to a keyed operator, and builds the aggregate calls of such operators.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DFSchema, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, ident};

use super::branch::Branch;
use super::changes::combinations;
use super::keyed::{Columns, LogicalKeyed, Rows, fields_of, listed};
use super::physical::aggregate_call;
use super::{Lowering, intern};
use crate::operators::aggregate::Function;
use crate::operators::keyed::{Call, Codec, Exact, Grouping, Measures, Method};

/// Replaces `expr`, unless it is a constant, with a column that is named for its place in `columns`.
pub(super) fn hoist(expr: &mut Expr, columns: &mut Vec<Expr>) {
    if expr.any_column_refs() || expr.is_volatile() {
        *expr =
            ident(hoisted_name(intern(columns, expr.clone().unalias_nested().data, PartialEq::eq)));
    }
}

fn hoisted_name(index: usize) -> String {
    format!("column{index}")
}

/// The schema of what was [hoisted](hoist).
pub(super) fn hoisted_schema(rows: &Rows, columns: &[Expr]) -> Result<DFSchema> {
    let fields = rows.fields(columns)?.into_iter().enumerate();
    DFSchema::try_from(Schema::new(
        fields.map(|(at, field)| field.with_name(hoisted_name(at))).collect::<Vec<_>>(),
    ))
}

impl Lowering<'_> {
    /// Plans an aggregate over `rows`, and adds what it needs of them to `values`.
    pub(super) fn call(&self, call: &Expr, rows: &Rows, values: &mut Vec<Expr>) -> Result<Call> {
        let Expr::AggregateFunction(mut call) = call.clone().unalias_nested().data else {
            return internal_err!("{call} is not an aggregate");
        };
        let (name, params) = (call.func.name(), &mut call.params);
        let exact = match &params.args[..] {
            [argument] => Exact::of(name, &argument.get_type(&rows.schema)?),
            _ => None,
        };
        let extreme = [("min", false), ("bool_and", false), ("max", true), ("bool_or", true)];
        // The row format puts a NULL inside a list or a struct elsewhere than the functions do.
        let is_flat = params.args.first().is_some_and(|argument| {
            argument.get_type(&rows.schema).is_ok_and(|found| !found.is_nested())
        });
        let extreme = extreme.into_iter().find(|(known, _)| is_flat && *known == name);
        let distinct = std::mem::take(&mut params.distinct) && extreme.is_none();
        let method = match (exact, extreme) {
            (Some(exact), _) if distinct => Method::Distinct(exact),
            _ if !distinct && self.cause_of_change(&rows.branches).is_none() => Method::Merged,
            (Some(exact), _) => Method::Exact(exact),
            (_, Some((_, greatest))) => Method::Extreme { greatest },
            _ => Method::Recomputed { distinct },
        };
        let (mut own, sorted) = (Vec::new(), params.order_by.iter_mut().map(|sort| &mut sort.expr));
        for expr in params.args.iter_mut().chain(sorted).chain(params.filter.as_deref_mut()) {
            hoist(expr, &mut own);
        }
        let schema = hoisted_schema(rows, &own)?;
        let (function, arguments) =
            aggregate_call(&Expr::AggregateFunction(call), &schema, self.state.execution_props())?;
        Ok(Call {
            method,
            function: Function::try_new(function, None)?,
            arguments,
            input: Codec::try_new(fields_of(&schema))?,
            columns: own.into_iter().map(|expr| intern(values, expr, PartialEq::eq)).collect(),
        })
    }

    pub(super) fn grouping(&mut self, aggregate: &Aggregate, mut rows: Rows) -> Result<Branch> {
        let (key, mut value) = (&aggregate.group_expr[..], Vec::new());
        let (emission, closing) = self.emission(&mut rows, key)?;
        let calls = aggregate.aggr_expr.iter().map(|call| self.call(call, &rows, &mut value));
        let measures = Measures::try_new(calls.collect::<Result<_>>()?)?;
        let keeps_values = measures
            .calls
            .iter()
            .any(|call| !matches!(call.method, Method::Merged | Method::Exact(_)));
        let (port, layout) = self.port(
            &rows,
            Columns { time: closing.as_ref(), key, value: &value, ..Columns::default() },
        )?;
        let (fields, takes_changes) =
            (fields_of(&aggregate.schema), self.cause_of_change(&rows.branches).is_some());
        let results = Codec::try_new(fields[key.len()..].to_vec())?;
        let logic = Grouping::try_new(layout, measures, results, emission, takes_changes)?;
        let calls: Vec<_> = aggregate.aggr_expr.iter().map(|call| call.clone().unalias()).collect();
        let label = format!("Aggregate: keys=[{}], aggregates=[{}]", listed(key), listed(&calls));
        let mut keyed = LogicalKeyed::new(label, logic, vec![port], fields)
            .emitting(emission, "GROUP BY, DISTINCT, UNION or an aggregate without a window");
        keyed.traits.begins = key.is_empty();
        keyed.traits.is_unbounded &= !key.is_empty() || keeps_values;
        keyed.times = self.closing_times(&rows, key, closing.as_ref())?;
        // Any one bound of a window stands for those that follow from it.
        let mut classes: Vec<Vec<Vec<usize>>> = Vec::new();
        let mut by_strength: Vec<_> = key.iter().enumerate().collect();
        by_strength.sort_by_cached_key(|(_, expr)| self.is_irregular_start(&rows, expr));
        for (index, expr) in by_strength {
            let follows =
                classes.iter().map(|class| self.determines(&rows, &key[class[0][0]], expr));
            match follows.collect::<Result<Vec<_>>>()?.iter().position(|&follows| follows) {
                Some(class) if self.determines(&rows, expr, &key[classes[class][0][0]])? => {
                    classes[class].push(vec![index])
                }
                Some(_) => {}
                None => classes.push(vec![vec![index]]),
            }
        }
        keyed.unique = combinations(classes);
        self.add(keyed)
    }
}
