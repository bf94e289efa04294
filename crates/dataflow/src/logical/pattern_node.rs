//! The logical node of `MATCH_RECOGNIZE`.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, LogicalPlan, Projection, SortExpr, UserDefinedLogicalNodeCore,
    ident, lit,
};

use crate::pattern::{Anchor, Read, Rules, index_in};

/// A `MATCH_RECOGNIZE` clause. Conditions and outputs see the input only through [`Read`]s.
#[derive(Debug)]
pub struct Recognition {
    /// `PARTITION BY`.
    pub keys: Vec<Expr>,
    /// `ORDER BY`.
    pub order: Vec<SortExpr>,
    /// The condition of each variable, if it has one.
    pub conditions: Vec<Option<Expr>>,
    /// The columns of the result, with their names.
    pub outputs: Vec<(Expr, String)>,
    /// What to look for.
    pub rules: Rules,
}

/// The columns of a projection or a node, which get numbered names.
struct Columns {
    prefix: &'static str,
    exprs: Vec<Expr>,
}

const INPUT: &str = "__row";
const VALUE: &str = "__match";

impl Columns {
    fn add(&mut self, expr: Expr) -> Expr {
        ident(format!("{}{}", self.prefix, index_in(&mut self.exprs, expr)))
    }

    /// Makes each read of `expr` one of these columns.
    fn feed(&mut self, expr: Expr) -> Result<Expr> {
        Read::replace_all(expr, |read, value| Ok(read.of(self.add(value.clone()))))
    }
}

impl Recognition {
    /// The node stands between two projections, which compute whatever needs only one row or only
    /// the finished match.
    pub fn plan(self, input: LogicalPlan) -> Result<LogicalPlan> {
        self.check(&input)?;
        let sorted = self.order.iter().map(|key| key.expr.clone());
        // Adding zero makes one key of 0.0 and -0.0.
        let keys = self.keys.iter().map(|key| match key.get_type(input.schema()) {
            Ok(DataType::Float32 | DataType::Float64) => key.clone() + lit(0_f32),
            _ => key.clone(),
        });
        let exprs = keys.chain(sorted).collect();
        let mut inputs = Columns { prefix: INPUT, exprs };

        let mut conditions = Vec::new();
        for condition in self.conditions {
            let condition =
                condition.unwrap_or(lit(true)).cast_to(&DataType::Boolean, input.schema())?;
            let needs_one_row = Read::all_in(&condition).iter().all(|read| *read == Read::CURRENT);
            conditions.push(
                inputs.feed(match needs_one_row && condition.as_literal().is_none() {
                    true => Read::CURRENT
                        .of(Read::replace_all(condition, |_, value| Ok(value.clone()))?),
                    false => condition,
                })?,
            );
        }

        let (mut values, mut outputs) = (Columns { prefix: VALUE, exprs: Vec::new() }, Vec::new());
        for (output, name) in self.outputs {
            let output = inputs.feed(output)?.transform_down(|part| {
                Ok(
                    match matches!(part, Expr::AggregateFunction(_))
                        || Read::in_expr(&part).is_some()
                    {
                        true => Transformed::new(values.add(part), true, TreeNodeRecursion::Jump),
                        false => Transformed::no(part),
                    },
                )
            })?;
            outputs.push(output.data.unalias_nested().data.alias(name));
        }
        let variable_of = |value| match Read::all_in(value).first()?.anchor {
            Anchor::Each(variable) => variable,
            _ => None,
        };
        let options = |key: &SortExpr| SortOptions::new(!key.asc, key.nulls_first);
        let name_of = |expr: &Expr| match expr {
            Expr::Column(column) => column.name.clone(),
            other => other.human_display().to_string(),
        };
        let shape = Shape {
            keys: self.keys.len(),
            order: self.order.iter().map(options).collect(),
            names: inputs.exprs.iter().map(name_of).collect(),
            aggregated: values.exprs.iter().map(variable_of).collect(),
            rules: self.rules,
        };
        let named = |(index, expr): (usize, Expr)| expr.unalias().alias(format!("{INPUT}{index}"));
        let columns = inputs.exprs.into_iter().enumerate().map(named).collect();
        let input = LogicalPlan::Projection(Projection::try_new(columns, Arc::new(input))?);
        let node =
            Arc::new(PatternNode::try_new(input, conditions, values.exprs, Arc::new(shape))?);
        let node = Arc::new(LogicalPlan::Extension(Extension { node }));
        Ok(LogicalPlan::Projection(Projection::try_new(outputs, node)?))
    }

    fn check(&self, input: &LogicalPlan) -> Result<()> {
        self.rules.check()?;
        if self.outputs.is_empty() {
            return plan_err!(
                "MATCH_RECOGNIZE gives no columns; add MEASURES, PARTITION BY or ALL ROWS PER MATCH"
            );
        }
        for (condition, variable) in self.conditions.iter().zip(&self.rules.variables) {
            match condition.as_ref().map(|expr| expr.get_type(input.schema())).transpose()? {
                None | Some(DataType::Boolean | DataType::Null) => {}
                Some(other) => {
                    return plan_err!("DEFINE {variable} must be a BOOLEAN, not {other}");
                }
            }
        }
        let time = self.order.first().filter(|key| key.asc);
        let time = time.map(|key| key.expr.get_type(input.schema())).transpose()?;
        let is_timed = matches!(time, Some(DataType::Timestamp(..) | DataType::Date32));
        if self.rules.within.is_some() && !is_timed {
            return plan_err!("WITHIN needs an ORDER BY that starts with an ascending TIMESTAMP");
        }
        let mut below = input;
        while let LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_) = below
        {
            below = below.inputs()[0];
        }
        if self.order.is_empty() && matches!(below, LogicalPlan::Sort(_)) {
            return plan_err!(
                "MATCH_RECOGNIZE does not follow the ORDER BY of its input; give it one of its own"
            );
        }
        Ok(())
    }
}

/// What the optimizer cannot change about a [`PatternNode`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    /// How many columns of the input, the first, are partition keys.
    pub keys: usize,
    /// How the columns after them order the rows.
    pub order: Vec<SortOptions>,
    /// What messages call each column of the input.
    pub names: Vec<String>,
    /// For each value, the variable whose rows it aggregates, if it has one.
    pub aggregated: Vec<Option<usize>>,
    pub rules: Rules,
}

/// Finds the matches of a pattern, and gives a row for each, or for each of their rows.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct PatternNode {
    pub input: LogicalPlan,
    /// One for each variable.
    pub conditions: Vec<Expr>,
    /// The output: each is a read or an aggregate.
    pub values: Vec<Expr>,
    pub shape: Arc<Shape>,
    schema: DFSchemaRef,
}

impl PatternNode {
    fn try_new(
        input: LogicalPlan,
        conditions: Vec<Expr>,
        values: Vec<Expr>,
        shape: Arc<Shape>,
    ) -> Result<Self> {
        let fields = values.iter().enumerate().map(|(index, value)| {
            let field = Arc::unwrap_or_clone(value.to_field(input.schema())?.1);
            Ok((None, Arc::new(field.with_name(format!("{VALUE}{index}")))))
        });
        let schema =
            DFSchema::new_with_metadata(fields.collect::<Result<_>>()?, Default::default())?;
        Ok(Self { input, conditions, values, shape, schema: Arc::new(schema) })
    }
}

impl PartialOrd for PatternNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.input, &self.conditions, &self.values)
            .partial_cmp(&(&other.input, &other.conditions, &other.values))
            .filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for PatternNode {
    fn name(&self) -> &str {
        "MatchRecognize"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.conditions.iter().chain(&self.values).cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MatchRecognize: {}", self.shape.rules)
    }

    fn with_exprs_and_inputs(
        &self,
        exprs: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        let Some(input) = inputs.pop() else {
            return internal_err!("MatchRecognize takes one input");
        };
        let mut exprs = exprs.into_iter().map(|expr| expr.unalias_nested().data);
        let conditions = exprs.by_ref().take(self.conditions.len()).collect();
        Self::try_new(input, conditions, exprs.collect(), Arc::clone(&self.shape))
    }

    fn necessary_children_exprs(&self, _output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }
}
