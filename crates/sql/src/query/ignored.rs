//! Clauses that `sqlparser` reads and DataFusion would drop, or refuse with a dump of the tree.
//!
//! Each function names the first such clause of one node. The first word in capitals is the keyword
//! that the error points at.

use sqlparser::ast::{
    ForClause, Function, FunctionArguments, GroupByExpr, GroupByWithModifier, LockType, Query,
    Select, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins,
};

type Clause = Option<&'static str>;

fn first<const N: usize>(clauses: [(bool, &'static str); N]) -> Clause {
    clauses.into_iter().find_map(|(is_present, name)| is_present.then_some(name))
}

pub(super) fn in_query(query: &Query) -> Clause {
    let locks = |kind| query.locks.iter().any(|lock| lock.lock_type == kind);
    let ctes = || query.with.iter().flat_map(|with| &with.cte_tables);
    first([
        (locks(LockType::Update), "FOR UPDATE"),
        (locks(LockType::Share), "FOR SHARE"),
        (matches!(query.for_clause, Some(ForClause::Browse)), "FOR BROWSE"),
        (matches!(query.for_clause, Some(ForClause::Json { .. })), "FOR JSON"),
        (matches!(query.for_clause, Some(ForClause::Xml { .. })), "FOR XML"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
        (ctes().any(|cte| cte.materialized.is_some()), "MATERIALIZED"),
        (ctes().any(|cte| cte.from.is_some()), "FROM directly after a common table expression"),
        (matches!(*query.body, SetExpr::Insert(_)), "INSERT after WITH, or inside a query,"),
        (matches!(*query.body, SetExpr::Update(_)), "UPDATE after WITH, or inside a query,"),
        (matches!(*query.body, SetExpr::Delete(_)), "DELETE after WITH, or inside a query,"),
        (matches!(*query.body, SetExpr::Merge(_)), "MERGE after WITH, or inside a query,"),
    ])
    .or_else(|| ctes().find_map(|cte| in_alias(&cte.alias)))
}

pub(super) fn in_select(select: &Select) -> Clause {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    let filters_wildcard = select.projection.iter().any(|item| match item {
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            options.opt_ilike.is_some()
        }
        _ => false,
    });
    first([
        (select.into.is_some(), "INTO in a SELECT"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (select.exclude.is_some(), "EXCLUDE after a list of columns"),
        (select.value_table_mode.is_some(), "SELECT AS"),
        (select.select_modifiers.is_some(), "a modifier of SELECT"),
        (filters_wildcard, "* ILIKE"),
    ])
    .or_else(|| select.from.iter().find_map(in_joins))
    .or_else(|| {
        modifiers.first().map(|modifier| match modifier {
            GroupByWithModifier::Rollup => "WITH ROLLUP",
            GroupByWithModifier::Cube => "WITH CUBE",
            GroupByWithModifier::Totals => "WITH TOTALS",
            GroupByWithModifier::GroupingSets(_) => "GROUPING SETS without a comma before it",
        })
    })
}

pub(super) fn in_table(table: &TableFactor) -> Clause {
    match table {
        TableFactor::Table {
            name: _,
            with_hints: _,
            alias,
            args,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
        } => first([
            (version.is_some(), "FOR SYSTEM_TIME"),
            (*with_ordinality, "WITH ORDINALITY"),
            (!partitions.is_empty(), "PARTITION (...)"),
            (json_path.is_some(), "a path after the name of a table"),
            (sample.is_some(), "TABLESAMPLE"),
            (!index_hints.is_empty(), "an INDEX hint"),
            (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS"),
        ])
        .or_else(|| in_alias(alias.as_ref()?)),
        TableFactor::Derived { sample: Some(_), .. } => Some("TABLESAMPLE"),
        TableFactor::Function { with_ordinality: true, .. } => Some("WITH ORDINALITY"),
        TableFactor::NestedJoin { table_with_joins, alias } => {
            in_joins(table_with_joins).or_else(|| in_alias(alias.as_ref()?))
        }
        TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::TableFunction { alias, .. }
        | TableFactor::UNNEST { alias, .. } => in_alias(alias.as_ref()?),
        TableFactor::JsonTable { .. } => Some("JSON_TABLE"),
        TableFactor::OpenJsonTable { .. } => Some("OPENJSON"),
        TableFactor::Pivot { .. } => Some("PIVOT"),
        TableFactor::Unpivot { .. } => Some("UNPIVOT"),
        TableFactor::MatchRecognize { .. } => Some("MATCH_RECOGNIZE outside a query"),
        TableFactor::XmlTable { .. } => Some("XMLTABLE"),
        TableFactor::SemanticView { .. } => Some("SEMANTIC_VIEW"),
    }
}

pub(super) fn in_function(function: &Function) -> Clause {
    first([(function.parameters != FunctionArguments::None, "a second list of arguments")])
}

fn in_joins(table: &TableWithJoins) -> Clause {
    first([(table.joins.iter().any(|join| join.global), "GLOBAL JOIN")])
}

fn in_alias(alias: &TableAlias) -> Clause {
    first([
        (alias.at.is_some(), "AT after an alias"),
        (
            alias.columns.iter().any(|column| column.data_type.is_some()),
            "a column type in an alias",
        ),
    ])
}
