//! Lowers the end of a statement: its rows as its target takes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::named_struct;
use datafusion::logical_expr::{Expr, LogicalPlan, cast, lit};

use super::branch::{Branch, Stage};
use super::keyed::{Columns, LogicalKeyed, Rows, fields_of, listed};
use super::{LogicalSink, Lowering};
use crate::Target;
use crate::logical::StepClock;
use crate::operators::keyed::{Form, Publish};

/// One `INSERT` of a streaming query, or a streaming `SELECT`.
#[derive(Debug, Clone)]
pub struct Output {
    /// The optimized plan of the rows.
    pub plan: LogicalPlan,
    /// Where they go, if they never change.
    pub target: Target,
    /// What becomes of them if they do.
    pub changes: Changes,
    /// `true` for `EMIT CHANGES`, and `false` for `EMIT FINAL`.
    pub emits_early: Option<bool>,
    /// Whether a comparison with `now()` keeps following the clock, even on rows that would
    /// otherwise never change.
    pub follows_clock: bool,
}

/// How a target takes a result that changes.
#[derive(Debug, Clone)]
pub enum Changes {
    /// It does not.
    Refused,
    /// As rows that replace and remove those with their key.
    Upserts {
        /// The columns of the result that are the key.
        key: Vec<usize>,
        /// It takes the result's columns, and then `UPSERT` or `DELETE`.
        target: Target,
    },
    /// Likewise, but each row is given a `BIGINT` as its key, which comes last.
    Numbered(Target),
    /// As Debezium's envelopes, which even rows that never change are put in.
    Changelog,
}

impl Lowering<'_> {
    pub(super) fn result(&mut self, output: &Output) -> Result<Rows> {
        self.emits_early = output.emits_early == Some(true);
        self.follows_clock = output.emits_early.unwrap_or(output.follows_clock);
        self.rows(&output.plan)
    }

    pub(super) fn output(&mut self, output: Output) -> Result<()> {
        let mut rows = self.result(&output)?;
        let (Output { mut target, changes, emits_early, .. }, mut schema) =
            (output, Arc::clone(&rows.schema));
        rows.branches.iter().try_for_each(|branch| self.follow_declared_watermark(branch))?;
        let cause = self.cause_of_change(&rows.branches).map(str::to_owned);
        let is_changelog = matches!(changes, Changes::Changelog);
        match (cause, changes) {
            (Some(cause), _) if emits_early == Some(false) => {
                return plan_err!(
                    "EMIT FINAL needs a result that never changes, and {cause} makes this one change"
                );
            }
            (None, Changes::Changelog) => {
                rows.branches.iter_mut().try_for_each(|branch| created(branch, &schema))?
            }
            (None, Changes::Refused | Changes::Upserts { .. }) => {}
            (Some(_), _) if target == Target::Blackhole => {}
            (Some(cause), Changes::Refused) => return refuse(&target, &cause),
            (cause, changes) => {
                let branch;
                (branch, target) =
                    self.publish(&rows, cause.unwrap_or_default(), changes, target)?;
                (schema, rows.branches) = (Arc::clone(branch.schema()), vec![branch]);
            }
        }
        if is_changelog {
            self.changelogs.extend(target.id());
            schema = envelope(&rows.schema)?;
            for branch in &mut rows.branches {
                let millis =
                    cast(StepClock::default().call(), DataType::Int64) / lit(1_000_000_i64);
                let columns = (0..3).map(|index| branch.column(index)).chain([millis]).collect();
                branch.push(Stage::Project(columns), schema.as_arrow())?;
            }
        }
        let mut branches = Vec::new();
        for mut branch in rows.branches {
            // The last projection restores the names that JSON output and callers see.
            branch.rename(&schema);
            let mut watermarks = BTreeMap::new();
            for (index, field) in schema.fields().iter().enumerate() {
                if matches!(field.data_type(), DataType::Timestamp(..))
                    && let Some(watermark) = self.output_watermark(&branch, index)?
                {
                    watermarks.insert(field.name().to_lowercase(), watermark);
                }
            }
            branches.push((branch, watermarks));
        }
        self.sinks.push(LogicalSink { target, branches });
        Ok(())
    }

    /// Nets the changes of each step, and shapes them for the target that it returns.
    fn publish(
        &mut self,
        rows: &Rows,
        cause: String,
        changes: Changes,
        target: Target,
    ) -> Result<(Branch, Target)> {
        let (unique, columns) = (self.unique(&rows.branches), rows.columns());
        let (mut fields, text) =
            (fields_of(&rows.schema), Field::new("change", DataType::Utf8, true));
        let (form, key, target) = match changes {
            Changes::Upserts { key, target } => {
                if !unique.iter().any(|unique| unique.iter().all(|column| key.contains(column))) {
                    return refuse_key(&target, &cause, &rows.schema, unique.first());
                }
                fields.push(text);
                (Form::Upserts, key, target)
            }
            Changes::Numbered(target) => {
                fields.extend([text, Field::new("key", DataType::Int64, true)]);
                (Form::Numbered, (0..columns.len()).collect(), target)
            }
            Changes::Changelog | Changes::Refused => {
                fields = fields_of(envelope(&rows.schema)?.as_ref())[..3].to_vec();
                (
                    Form::Changelog,
                    unique.first().cloned().unwrap_or_else(|| (0..columns.len()).collect()),
                    target,
                )
            }
        };
        self.changed_tables.extend(target.id().filter(|_| form != Form::Changelog));
        let key: Vec<_> = key.into_iter().map(|column| columns[column].clone()).collect();
        let value = if form == Form::Numbered { &[][..] } else { &columns };
        let (port, layout) = self.port(rows, Columns { key: &key, value, ..Columns::default() })?;
        for (branch, _) in &port.0 {
            // A row that is replaced by its key need not be named exactly.
            let is_free =
                |stage: &&Stage| form == Form::Upserts && matches!(stage, Stage::Project(_));
            self.check_retractable(branch, branch.stages.iter().rev().take_while(is_free).count())?;
        }
        let label = match form {
            Form::Numbered => "Publish: Numbered".to_owned(),
            _ => format!("Publish: {form:?}, keys=[{}]", listed(&key)),
        };
        let mut keyed = LogicalKeyed::new(
            label,
            Publish { layout: Arc::new(layout), form },
            vec![port],
            fields,
        );
        (keyed.traits.ignores_order, keyed.detail) = (true, format!("{:?}", target.id()));
        Ok((self.add_as_is(keyed)?, target))
    }
}

/// Debezium's envelope for rows with these columns.
fn envelope(row: &DFSchema) -> Result<Arc<DFSchema>> {
    let fields =
        row.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    let row = DataType::Struct(fields.collect::<Fields>());
    let types = [row.clone(), row, DataType::Utf8, DataType::Int64];
    let fields = ["before", "after", "op", "ts_ms"].into_iter().zip(types);
    let fields: Vec<_> =
        fields.map(|(name, data_type)| Field::new(name, data_type, true)).collect();
    DFSchema::try_from(Schema::new(fields)).map(Arc::new)
}

/// Puts each row of a branch in the envelope of a new one, as far as `op`.
fn created(branch: &mut Branch, row: &DFSchema) -> Result<()> {
    let envelope = envelope(row)?;
    let names = row.fields().iter().enumerate();
    let after: Vec<Expr> =
        names.flat_map(|(at, field)| [lit(field.name()), branch.column(at)]).collect();
    let before = lit(ScalarValue::try_from(envelope.field(0).data_type())?);
    branch.push(
        Stage::Project(vec![before, named_struct(after), lit("c")]),
        &envelope.as_arrow().project(&[0, 1, 2])?,
    )
}

const ALTERNATIVES: &str = "CREATE MATERIALIZED VIEW takes any result, and so does a raw topic with INSERT INTO ... WITH (CHANGELOG = TRUE)";

fn refuse<T>(target: &Target, cause: &str) -> Result<T> {
    let place = match target {
        Target::Topic { name, .. } => format!("topic `{name}`"),
        Target::Table { name, .. } => {
            format!("table `{name}` has no primary key that the result fills, so it")
        }
        Target::Blackhole | Target::Caller => "a streaming SELECT".to_owned(),
    };
    plan_err!("{cause} makes the result change, and {place} cannot take a row back; {ALTERNATIVES}")
}

fn refuse_key<T>(
    target: &Target,
    cause: &str,
    schema: &DFSchema,
    unique: Option<&Vec<usize>>,
) -> Result<T> {
    let Target::Table { name, .. } = target else { return refuse(target, cause) };
    let hint = "a cast that loses detail, or a computed column, no longer tells rows apart; ";
    let advice = unique.filter(|key| !key.is_empty()).map_or(hint.to_owned(), |key| {
        let names: Vec<_> = key.iter().map(|&column| schema.field(column).name()).collect();
        format!("PRIMARY KEY ({}) would do; ", listed(&names))
    });
    plan_err!(
        "{cause} makes the result change, and two of its rows could have the same primary key in table `{name}`; {advice}{ALTERNATIVES}"
    )
}
