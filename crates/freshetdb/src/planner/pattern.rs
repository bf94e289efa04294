//! Plans `MATCH_RECOGNIZE`.

use datafusion::common::{DFSchema, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use freshetdb_dataflow::logical::Recognition;
use freshetdb_dataflow::pattern::{Pattern, Read, Rules};
use freshetdb_sql::pattern::WITHIN;
use freshetdb_sql::sqlparser::ast::{
    self, AfterMatchSkip, MatchRecognizePattern as Written, MatchRecognizeSymbol,
    RepetitionQuantifier, RowsPerMatch, TableFactor,
};

use super::navigation::{Clause, resolve};
use super::relations::Relation;
use crate::Error;

pub(super) fn plan(
    factor: &TableFactor,
    relations: &[Relation],
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let TableFactor::MatchRecognize {
        table,
        partition_by,
        order_by,
        measures,
        rows_per_match,
        after_match_skip,
        pattern,
        symbols,
        alias: _,
    } = factor
    else {
        return internal_err!("{factor} is not MATCH_RECOGNIZE");
    };
    let input = context.plan(table.as_ref().clone())?;
    let definition = |name: &str| {
        symbols.iter().find(|defined| defined.symbol.value == name).map(|found| &found.definition)
    };
    let within = definition(WITHIN).map(freshetdb_sql::duration).transpose();
    let mut variables = Vec::new();
    let rules = Rules {
        pattern: convert(pattern, &mut variables)?,
        variables,
        gives_all_rows: matches!(rows_per_match, Some(RowsPerMatch::AllRows(_))),
        overlaps: *after_match_skip == Some(AfterMatchSkip::ToNextRow),
        within: within.map_err(Error::from)?.map(|length| length.as_nanos() as i64),
    };

    let mut plan_expr = |expr: &ast::Expr, clause| {
        resolve(context.sql_to_expr(expr.clone(), input.schema())?, clause, &rules.variables)
    };
    let (mut keys, mut order, mut conditions) = (Vec::new(), Vec::new(), Vec::new());
    let mut outputs = Vec::new();
    if rules.gives_all_rows {
        let metadata = Relation::index(table).map_or(&[][..], |index| &relations[index].metadata);
        outputs = visible_columns(input.schema(), metadata);
    }
    for key in partition_by {
        let (key, name) = match key {
            ast::Expr::Named { expr, name } => (expr.as_ref(), Some(name.value.clone())),
            other => (other, None),
        };
        let key = plan_expr(key, Clause::Key)?;
        let implied = (!rules.gives_all_rows).then(|| key.qualified_name().1);
        outputs.extend(name.or(implied).map(|name| (Read::CURRENT.of(key.clone()), name)));
        keys.push(key);
    }
    for key in order_by {
        let ast::OrderByOptions { asc, nulls_first } = key.options;
        let key = plan_expr(&key.expr, Clause::Key)?;
        order.push(key.sort(asc != Some(false), nulls_first == Some(true)));
    }
    for (index, variable) in rules.variables.iter().enumerate() {
        let condition = definition(variable).map(|expr| plan_expr(expr, Clause::Define(index)));
        conditions.push(condition.transpose()?);
    }
    for measure in measures {
        let name = &measure.alias.value;
        if outputs.iter().any(|(_, taken)| taken == name) {
            return plan_err!(
                "the measure {name} has the name of a column that MATCH_RECOGNIZE already gives; \
                 choose another"
            );
        }
        outputs.push((plan_expr(&measure.expr, Clause::Measures)?, name.clone()));
    }
    Recognition { keys, order, conditions, outputs, rules }.plan(input)
}

fn visible_columns(input: &DFSchema, metadata: &[&str]) -> Vec<(Expr, String)> {
    let columns = input.columns().into_iter();
    columns
        .filter(|column| !metadata.contains(&column.name.as_str()))
        .map(|column| (Read::CURRENT.of(Expr::Column(column.clone())), column.name))
        .collect()
}

/// Numbers the variables in the order that they appear.
fn convert(written: &Written, variables: &mut Vec<String>) -> Result<Pattern> {
    let mut each = |parts: &[Written]| -> Result<Vec<_>> {
        parts.iter().map(|part| convert(part, variables)).collect()
    };
    Ok(match written {
        Written::Concat(parts) => Pattern::Sequence(each(parts)?),
        Written::Alternation(parts) => Pattern::Choice(each(parts)?),
        Written::Group(inner) => convert(inner, variables)?,
        Written::Repetition(inner, quantifier) => {
            let (least, most) = match *quantifier {
                RepetitionQuantifier::ZeroOrMore => (0, None),
                RepetitionQuantifier::OneOrMore => (1, None),
                RepetitionQuantifier::AtMostOne => (0, Some(1)),
                RepetitionQuantifier::Exactly(count) => (count, Some(count)),
                RepetitionQuantifier::AtLeast(least) => (least, None),
                RepetitionQuantifier::AtMost(most) => (0, Some(most)),
                RepetitionQuantifier::Range(least, most) => (least, Some(most)),
            };
            Pattern::Repeat { pattern: Box::new(convert(inner, variables)?), least, most }
        }
        Written::Symbol(MatchRecognizeSymbol::Named(name))
        | Written::Exclude(MatchRecognizeSymbol::Named(name)) => {
            let variable = variables.iter().position(|known| *known == name.value);
            let variable = variable.unwrap_or_else(|| {
                variables.push(name.value.clone());
                variables.len() - 1
            });
            Pattern::Row { variable, is_excluded: matches!(written, Written::Exclude(_)) }
        }
        other => return internal_err!("the parser does not give the pattern {other}"),
    })
}
