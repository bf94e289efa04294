//! Writes whose columns go by name, as they do in YQL.

use freshetdb_sql::sqlparser::ast::{Ident, SetExpr};
use freshetdb_sql::{Insert, ObjectKind};

use super::Planner;
use super::insert::given_columns;
use super::values::plain_values;
use crate::write::Layout;
use crate::{Error, Result};

impl Planner<'_> {
    /// The statement as one that goes by position, if its dialect has it go by name.
    pub(super) fn by_position(
        &mut self,
        insert: &Insert,
        layout: &Layout,
    ) -> Result<Option<Insert>> {
        if !self.is_yql() || layout.raw {
            return Ok(None);
        }
        let mut insert = insert.clone();
        // The parser puts the `VALUES` of an `UPSERT` in parentheses, so that they come here.
        let source = &mut insert.source.ast;
        if let SetExpr::Query(inner) = source.body.as_ref()
            && source.order_by.is_none()
            && source.limit_clause.is_none()
        {
            *source = inner.clone();
        }
        if insert.columns.is_empty() && plain_values(&insert).is_none() {
            let plan = self.query(&insert.source)?;
            let names = plan.schema().fields().iter().map(|field| field.name());
            insert.columns = names.map(|name| Ident::with_span(insert.target.span, name)).collect();
        }
        if insert.upserts && layout.kind == ObjectKind::Table {
            self.check_whole_row(&insert, layout)?;
        }
        Ok(Some(insert))
    }

    /// YDB keeps the columns that an `UPSERT` leaves out, where Freshet would reset them.
    fn check_whole_row(&mut self, insert: &Insert, layout: &Layout) -> Result<()> {
        let width = self.width(layout.id, layout.columns.fields().len());
        let given = given_columns(insert, layout, width)?;
        let left_out: Vec<_> = (layout.hidden..width)
            .filter(|column| !given.contains(column))
            .map(|column| format!("`{}`", layout.columns.field(column).name()))
            .collect();
        if left_out.is_empty() {
            return Ok(());
        }
        let message = format!(
            "this UPSERT leaves out {}, which YDB would keep and Freshet would reset; give every \
             column of `{}`, or use UPDATE or MERGE",
            left_out.join(", "),
            layout.name
        );
        Err(Error::sql(message, insert.target.span))
    }
}
