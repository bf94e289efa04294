//! A stateless path from a source or an operator, still in logical expressions.
//!
//! Columns are named `name@position`, which makes every name unique and lets an expression be
//! moved across a projection by substitution.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, UnnestOptions, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Unnest, ident};

use super::lookup::LogicalLookup;
use crate::plan::Input;
use crate::{TopicRead, Windows};

/// Substitution can double an expression at each level, so its result is capped.
const MAX_EXPRESSION_NODES: usize = 20_000;

#[derive(Debug, Clone)]
pub(super) enum Origin {
    Source {
        source: usize,
        reader: usize,
        read: Arc<TopicRead>,
    },
    Operator(usize),
    Followed(usize),
    /// The table's side of a join.
    Table,
}

/// Reads that differ only in their watermark give the same rows.
impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.input() == other.input()
    }
}

impl Origin {
    pub(super) fn input(&self) -> Option<Input> {
        match *self {
            Self::Source { source, reader, .. } => Some(Input::Source { source, reader }),
            Self::Operator(index) => Some(Input::Operator(index)),
            Self::Followed(index) => Some(Input::Table(index)),
            Self::Table => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Stage {
    Filter(Expr),
    Project(Vec<Expr>),
    Unnest {
        lists: Vec<(usize, usize)>,
        structs: Vec<usize>,
        options: UnnestOptions,
        /// For each output column, the input column that it repeats, if it is not unnested.
        repeats: Vec<Option<usize>>,
    },
    Lookup(Box<LogicalLookup>),
    Window {
        time: Expr,
        windows: Windows,
        delay: Option<i64>,
        panes: bool,
        clock: Option<usize>,
    },
    /// Takes out the rows that are late by a clock.
    Punctual {
        time: Expr,
        clock: usize,
    },
}

impl Stage {
    pub(super) fn unnest(unnest: &Unnest) -> Self {
        let lists: Vec<_> =
            unnest.list_type_columns.iter().map(|(index, list)| (*index, list.depth)).collect();
        let structs = unnest.struct_type_columns.clone();
        let is_kept =
            |input: &usize| !structs.contains(input) && lists.iter().all(|list| list.0 != *input);
        let repeats =
            unnest.dependency_indices.iter().map(|&input| Some(input).filter(is_kept)).collect();
        Self::Unnest { lists, structs, options: unnest.options.clone(), repeats }
    }

    pub(super) fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Filter(expr)
            | Self::Window { time: expr, .. }
            | Self::Punctual { time: expr, .. } => vec![expr],
            Self::Project(exprs) => exprs.iter().collect(),
            Self::Lookup(lookup) => lookup.exprs(),
            Self::Unnest { .. } => Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Branch {
    pub origin: Origin,
    pub stages: Vec<Stage>,
    /// The input of each stage, and last the branch's output.
    pub schemas: Vec<DFSchemaRef>,
}

impl Branch {
    pub(super) fn new(origin: Origin, schema: DFSchemaRef) -> Self {
        Self { origin, stages: Vec::new(), schemas: vec![schema] }
    }

    pub(super) fn schema(&self) -> &DFSchemaRef {
        &self.schemas[self.stages.len()]
    }

    pub(super) fn column(&self, index: usize) -> Expr {
        column(self.schema(), index)
    }

    pub(super) fn push(&mut self, stage: Stage, output: &Schema) -> Result<()> {
        let schema = match stage {
            Stage::Filter(_) => Arc::clone(self.schema()),
            _ => positional_schema(output)?,
        };
        self.stages.push(stage);
        self.schemas.push(schema);
        Ok(())
    }

    pub(super) fn filter(&mut self, predicate: Expr) {
        self.thin(Stage::Filter(predicate));
    }

    /// Adds a stage that only takes rows out.
    pub(super) fn thin(&mut self, stage: Stage) {
        self.schemas.push(Arc::clone(self.schema()));
        self.stages.push(stage);
    }

    /// Ends the branch with the columns under the names that `schema` gives them.
    pub(super) fn rename(&mut self, schema: &DFSchemaRef) {
        self.stages.push(Stage::Project(
            (0..schema.fields().len()).map(|index| self.column(index)).collect(),
        ));
        self.schemas.push(Arc::clone(schema));
    }

    /// Rewrites an expression over `logical`, the plan's view of this branch's output.
    pub(super) fn adopt(&self, expr: &Expr, logical: &DFSchema) -> Result<Expr> {
        substitute(expr.clone().unalias_nested().data, logical, |index| Some(self.column(index)))?
            .map_or_else(|| plan_err!("cannot resolve {expr} on a stream"), Ok)
    }

    /// The stage of a filter or a projection whose input is this branch's output.
    pub(super) fn row_by_row(&self, plan: &LogicalPlan) -> Result<Stage> {
        let adopt = |expr| self.adopt(expr, plan.inputs()[0].schema());
        match plan {
            LogicalPlan::Filter(filter) => Ok(Stage::Filter(adopt(&filter.predicate)?)),
            LogicalPlan::Projection(projection) => {
                Ok(Stage::Project(projection.expr.iter().map(adopt).collect::<Result<_>>()?))
            }
            other => plan_err!("{} does not work row by row", other.display()),
        }
    }

    /// Rewrites an expression over the output of stage `index` as one over its input. `None` if it
    /// uses a column that the stage makes up.
    pub(super) fn before(&self, index: usize, expr: Expr) -> Result<Option<Expr>> {
        let (input, output) = (&self.schemas[index], &self.schemas[index + 1]);
        match &self.stages[index] {
            Stage::Filter(_) | Stage::Punctual { .. } => Ok(Some(expr)),
            Stage::Project(exprs) => substitute(expr, output, |index| Some(exprs[index].clone())),
            Stage::Unnest { repeats, .. } => {
                substitute(expr, output, |index| Some(column(input, repeats[index]?)))
            }
            Stage::Window { .. } | Stage::Lookup(_) => substitute(expr, output, |index| {
                (index < input.fields().len()).then(|| column(input, index))
            }),
        }
    }

    /// Folds trailing projections into `exprs`, so that columns nobody needs are not computed.
    pub(super) fn inline_projections(&mut self, exprs: &mut [Expr]) -> Result<()> {
        // The first stage picks the source's columns, and has to stay.
        while let [_, .., Stage::Project(_)] = self.stages[..] {
            for expr in exprs.iter_mut() {
                if let Some(inlined) = self.before(self.stages.len() - 1, expr.clone())? {
                    *expr = inlined;
                }
            }
            self.stages.pop();
            self.schemas.pop();
        }
        Ok(())
    }
}

pub(super) fn column(schema: &DFSchema, index: usize) -> Expr {
    Expr::Column(schema.qualified_field(index).into())
}

/// The position of `expr` in `schema`, if it is a plain column.
pub(super) fn column_index(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    schema.maybe_index_of_column(expr.try_as_col()?)
}

pub(super) fn positional_schema(schema: &Schema) -> Result<DFSchemaRef> {
    let fields = schema.fields().iter().enumerate().map(|(index, field)| {
        Field::clone(field).with_name(format!("{}@{index}", field.name())).with_nullable(true)
    });
    Ok(Arc::new(DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?))
}

/// An expression as `EXPLAIN` and messages show it.
pub(super) fn show(expr: &Expr) -> String {
    let plain = expr.clone().transform_up(|expr| {
        Ok(match expr.try_as_col().and_then(|column| column.name.rsplit_once('@')) {
            Some((name, _)) => Transformed::yes(ident(name)),
            None => Transformed::no(expr),
        })
    });
    plain.map_or_else(|_| expr.to_string(), |plain| plain.data.to_string())
}

/// Replaces each column of `schema` in `expr`. `None` if one has no replacement.
pub(super) fn substitute(
    expr: Expr,
    schema: &DFSchema,
    replacement: impl Fn(usize) -> Option<Expr>,
) -> Result<Option<Expr>> {
    let (mut complete, mut nodes) = (true, 0);
    let substituted = expr.transform_up(|expr| {
        if !matches!(expr, Expr::Column(_)) {
            return Ok(Transformed::no(expr));
        }
        let Some(replaced) = column_index(&expr, schema).and_then(&replacement) else {
            complete = false;
            return Ok(Transformed::no(expr));
        };
        replaced.apply(|node| {
            nodes += usize::from(!matches!(node, Expr::Column(_)));
            Ok(TreeNodeRecursion::Continue)
        })?;
        if nodes > MAX_EXPRESSION_NODES {
            return plan_err!("an expression has over {MAX_EXPRESSION_NODES} terms once its subqueries are expanded");
        }
        Ok(Transformed::yes(replaced))
    })?;
    Ok(complete.then_some(substituted.data))
}
