//! Makes documents of the columns that a YQL `SCHEMA` declares as `Json`, so that `Yson::From`
//! does not quote them.

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use freshetdb_sql::{Options, yql};

use crate::Result;
use crate::dialect::DOCUMENT;

pub(super) fn json_columns(options: &Options) -> Vec<String> {
    let columns = options.iter().filter_map(|setting| setting.columns().ok()).flatten();
    let json = columns.filter(|column| column.data_type == yql::JSON);
    json.map(|column| column.name.value.clone()).collect()
}

pub(super) fn with_documents(read: LogicalPlan, json: &[String]) -> Result<LogicalPlan> {
    if json.is_empty() {
        return Ok(read);
    }
    let columns =
        read.schema().columns().into_iter().map(|column| match json.contains(&column.name) {
            true => cast(Expr::Column(column.clone()), DOCUMENT).alias(column.name),
            false => Expr::Column(column),
        });
    Ok(LogicalPlanBuilder::from(read).project(columns)?.build()?)
}
