//! Plans the rows of an `INSERT`, in its target's columns and types.

mod options;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use freshetdb_dataflow::{Changes, Target};
use freshetdb_formats::encode_messages;
use freshetdb_sql::sqlparser::ast::{self, SelectItem, SetExpr};
use freshetdb_sql::{Insert, ObjectKind};

use self::options::InsertOptions;
use super::Planner;
use super::assign::{JSON_VALUE, assign};
use super::values::{are_messages, plain_values, plan_values};
use crate::access::{self, Access, Rights, Space};
use crate::write::{Destination, Layout};
use crate::{Error, Result, sys};

impl Planner<'_> {
    /// An `INSERT` of a streaming query, or any into the blackhole.
    pub(crate) fn output(&mut self, insert: &Insert) -> Result<(LogicalPlan, Target, Changes)> {
        if insert.target.text.eq_ignore_ascii_case(sys::BLACKHOLE) {
            InsertOptions::of(insert, None, &[])?;
            return Ok((self.named_source(insert)?, Target::Blackhole, Changes::Refused));
        }
        let layout = Destination::named(self.engine, &insert.target)?.layout(self.engine)?;
        let mut insert = insert.clone();
        let changelog = insert.options.take("changelog");
        let (plan, given) = self.insert(&insert, &layout, &["changelog"])?;
        let format = layout.take_format(&mut insert.options)?;
        let key =
            layout.key.iter().map(|key| given.iter().position(|column| column == key)).collect();
        let changes = match (changelog, layout.change_type, key) {
            (Some(flag), ..) if flag.boolean()? => {
                self.check_changelog(&layout, format.is_some(), flag.span)?;
                Changes::Changelog
            }
            (_, Some(change), Some(key)) if !layout.takes_changes(&given) => Changes::Upserts {
                key,
                target: layout.target(self.engine, [&given[..], &[change]].concat(), true, None),
            },
            _ => Changes::Refused,
        };
        Ok((plan, layout.target(self.engine, given, insert.upserts, format), changes))
    }

    fn check_changelog(&self, layout: &Layout, has_format: bool, span: crate::Span) -> Result<()> {
        let fault = match self.engine.store.topic(layout.id).filter(|_| layout.raw) {
            None => "needs a raw topic, one made without columns",
            Some(topic) if topic.spec().partitions > 1 => {
                "needs a topic with one partition, which keeps the changes in order"
            }
            Some(_) if has_format => "writes Debezium's JSON, and takes no FORMAT",
            Some(_) => return Ok(()),
        };
        Err(Error::sql(format!("CHANGELOG {fault}"), span))
    }

    /// The rows, and the stored columns that they have: of a typed topic, all. `taken` lists the
    /// options that the caller knows.
    pub(crate) fn insert(
        &mut self,
        insert: &Insert,
        layout: &Layout,
        taken: &[&str],
    ) -> Result<(LogicalPlan, Vec<usize>)> {
        let by_position = self.by_position(insert, layout)?;
        let insert = by_position.as_ref().unwrap_or(insert);
        let refuse = |message: String| Error::sql(message, insert.target.span);
        let InsertOptions { timestamp_unit: unit, format } =
            InsertOptions::of(insert, Some(layout), taken)?;
        self.uses.insert(layout.name.to_lowercase());
        let width = self.width(layout.id, layout.columns.fields().len());
        let given = given_columns(insert, layout, width)?;
        // Authorizing the statement saw only its column list, and YQL takes names from the query.
        if layout.takes_changes(&given) {
            let access = Access::of(self.engine, &access::user_of(self.state.config()))?;
            access.require(Space::Object, &layout.name, Rights::ERASE_ROW)?;
        }
        let values = plain_values(insert);
        if let Some(messages) = values.filter(|values| layout.raw && are_messages(insert, values)) {
            return Ok((plan_values(self.state, messages, layout, &[0], None)?, given));
        }
        if layout.raw {
            let plan = self.named_source(insert)?;
            let fields = plan.schema().fields();
            if fields.iter().any(|field| matches!(field.data_type(), DataType::Union(..))) {
                return Err(refuse(format!("topic `{}` {JSON_VALUE}", layout.name)));
            }
            if let Some(format) = format {
                let no_rows = RecordBatch::new_empty(Arc::clone(plan.schema().inner()));
                encode_messages(&no_rows, &format).map_err(|error| refuse(error.to_string()))?;
            }
            if let Some((_, twice)) = fields.iter().enumerate().find(|(index, field)| {
                fields[..*index].iter().any(|other| other.name() == field.name())
            }) {
                return Err(refuse(format!(
                    "two columns are named `{}`, and a JSON object needs distinct names",
                    twice.name()
                )));
            }
            return Ok((plan, given));
        }

        let plan = match values {
            Some(values) => plan_values(self.state, values, layout, &given, unit)?,
            None => {
                let mut source = insert.source.clone();
                name_by_position(&mut source.ast.body);
                self.query(&source)?
            }
        };
        let source = plan.schema();
        if source.fields().len() != given.len() {
            return Err(refuse(format!(
                "INSERT into `{}` needs {} column(s), but the query gives {}",
                layout.name,
                given.len(),
                source.fields().len()
            )));
        }
        let written = if layout.kind == ObjectKind::Topic {
            layout.visible().collect()
        } else {
            given.clone()
        };
        let mut columns = Vec::new();
        for &column in &written {
            let field = layout.columns.field(column);
            let value = match given.iter().position(|&known| known == column) {
                Some(at) => assign(
                    Expr::Column(source.qualified_field(at).into()),
                    source.field(at).data_type(),
                    field,
                    unit,
                )
                .map_err(refuse)?,
                None => lit(ScalarValue::try_from(field.data_type())?),
            };
            columns.push(value.alias(field.name()));
        }
        Ok((LogicalPlanBuilder::from(plan).project(columns)?.build()?, written))
    }

    /// The source of a statement whose column list gives names, and matches no columns.
    fn named_source(&mut self, insert: &Insert) -> Result<LogicalPlan> {
        let names: Vec<_> = insert.columns.iter().map(|column| column.value.clone()).collect();
        self.named_query(&insert.source, &names)
    }
}

/// The stored column of each that the statement gives. `width` is how many it knows of.
pub(super) fn given_columns(insert: &Insert, layout: &Layout, width: usize) -> Result<Vec<usize>> {
    if insert.upserts && layout.key.is_empty() {
        let message = format!(
            "UPSERT needs a table with a primary key, and {} `{}` has none; use INSERT",
            layout.kind, layout.name
        );
        return Err(Error::sql(message, insert.target.span));
    }
    if insert.columns.is_empty() || layout.raw {
        return Ok((layout.hidden..width).collect());
    }
    let given = layout.find(insert.columns.iter().map(|name| (name.value.as_str(), name.span)))?;
    layout.check_given(&given).map_err(|error| error.at(insert.target.span))?;
    Ok(given)
}

/// Columns go by position, so `SELECT NULL, NULL` must not fail for having one name twice.
fn name_by_position(query: &mut SetExpr) {
    match query {
        SetExpr::Select(select) => {
            let mut columns = HashSet::new();
            for (position, item) in select.projection.iter_mut().enumerate() {
                let SelectItem::UnnamedExpr(expr) = item else { continue };
                let keeps_name = match expr {
                    ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) => {
                        columns.insert(expr.to_string().to_lowercase())
                    }
                    // It may give several columns.
                    ast::Expr::Function(call) => {
                        call.name.to_string().eq_ignore_ascii_case("unnest")
                    }
                    _ => false,
                };
                if !keeps_name {
                    *item = SelectItem::ExprWithAlias {
                        expr: expr.clone(),
                        alias: ast::Ident::new(format!("#{}", position + 1)),
                    };
                }
            }
        }
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|side| name_by_position(side))
        }
        SetExpr::Query(query) => name_by_position(&mut query.body),
        _ => {}
    }
}
