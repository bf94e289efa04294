//! Resolves the names in `FROM` clauses, and `$names`.

use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use freshetdb_dataflow::METADATA_COLUMNS;
use freshetdb_sql::sqlparser::ast::{
    self, Ident, ObjectName, Spanned, TableAlias, TableFactor, Value, VisitMut,
};
use freshetdb_sql::{Name, Options, Query, read_index};

use super::json_columns::{json_columns, with_documents};
use super::read::Shown;
use super::relations::Relation;
use super::walk::{Walker, walk, walk_exprs};
use super::{Defined, Planner, flatten, ready};
use crate::catalog::{self, CATALOG, Object, SCHEMA};
use crate::table::PARTITION_COLUMNS;
use crate::{Error, Result, sys};

/// The most terms that `$names` may add to one statement.
const MAX_EXPANSION: usize = 10_000;

impl Planner<'_> {
    /// Replaces each `$name` that stands for a value.
    pub(super) fn expand_definitions(&self, tree: &mut impl VisitMut) -> Result<()> {
        if self.streaming.is_none() {
            return Ok(());
        }
        let mut terms = 0;
        walk_exprs(tree, |expr| {
            let ast::Expr::Value(value) = &expr else {
                return Ok(());
            };
            let Value::Placeholder(name) = &value.value else {
                return Ok(());
            };
            let refuse = |message: String| Err(Error::sql(message, value.span));
            match self.definitions.get(&name.to_lowercase()) {
                Some(Defined::Expr(defined)) => {
                    let mut defined = defined.clone();
                    walk_exprs(&mut defined, |_| {
                        terms += 1;
                        Ok(())
                    })?;
                    if terms > MAX_EXPANSION {
                        return refuse(format!(
                            "the statement has over {MAX_EXPANSION} terms once its names are expanded"
                        ));
                    }
                    *expr = ast::Expr::Nested(defined);
                    Ok(())
                }
                Some(Defined::Query(_)) => refuse(format!("{name} is a query; read it in FROM")),
                None => refuse(format!("{name} is not defined")),
            }
        })
    }

    /// Plans each table of `query`, and leaves in its place a reference to the returned list.
    pub(super) fn bind(
        &mut self,
        query: &mut ast::Query,
        reads: &[Options],
    ) -> Result<Vec<Relation>> {
        let metadata = mentioned_metadata(query)?;
        let mut binder =
            Binder { planner: self, reads, metadata, scopes: Vec::new(), relations: Vec::new() };
        walk(query, &mut binder)?;
        Ok(binder.relations)
    }

    /// The plan of a table. `metadata` has the metadata columns that the query names.
    fn relation(
        &mut self,
        parts: &[Ident],
        options: Option<Options>,
        metadata: &[&'static str],
    ) -> Result<Shown> {
        let span = crate::Span::union_iter(parts.iter().map(|part| part.span));
        let lower: Vec<_> = parts.iter().map(|part| part.value.to_lowercase()).collect();
        let scan = |name: &str, table| {
            LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)?
                .build()
        };
        let missing = |text: &str| {
            Error::not_found("table, topic or view", &Name { text: text.to_owned(), span })
        };
        let plan = match &lower.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["information_schema", table] | [CATALOG, "information_schema", table] => {
                let schema = self
                    .state
                    .schema_for_ref(TableReference::partial("information_schema", *table))?;
                let provider =
                    ready(schema.table(table))?.ok_or_else(|| missing(&lower.join(".")))?;
                scan(&format!(".information_schema/{table}"), provider)?
            }
            [name] if name.starts_with('$') => match self.definitions.get(*name) {
                Some(Defined::Query(plan)) => plan.as_ref().clone(),
                Some(Defined::Expr(_)) => {
                    return Err(Error::sql(format!("{name} is a value, not a query"), span));
                }
                None => return Err(Error::sql(format!("{name} is not defined"), span)),
            },
            [sys::BLACKHOLE] => {
                return Err(Error::sql(
                    format!("`{}` keeps nothing to read", sys::BLACKHOLE),
                    span,
                ));
            }
            [_] | [SCHEMA, _] | [CATALOG, SCHEMA, _] => {
                let name = Name::new(&parts[parts.len() - 1].value, span)?;
                self.uses.insert(name.text.to_lowercase());
                match catalog::readable(self.engine, self.state, &name)?
                    .ok_or_else(|| missing(&name.text))?
                {
                    Object::Topic(topic) => {
                        let options = options.unwrap_or_default();
                        let json = if self.is_yql() { json_columns(&options) } else { Vec::new() };
                        let (plan, metadata) = self.read(&topic, options, metadata)?;
                        return Ok((with_documents(plan, &json)?, metadata));
                    }
                    Object::Table(table) => {
                        let mut options = options.unwrap_or_default();
                        let follows =
                            options.take("streaming").map_or(Ok(false), |flag| flag.boolean())?;
                        if !options.is_empty() {
                            return Err(no_options(span));
                        }
                        let is_changed =
                            self.changed_table.take_if(|changed| *changed == span).is_some();
                        let (plan, metadata) = self.read_table(&table, metadata, is_changed)?;
                        return Ok((
                            if follows { super::outputs::follow_tables(plan)? } else { plan },
                            metadata,
                        ));
                    }
                    Object::View(view) => self
                        .view(&view)
                        .map_err(|error| error.within(format!("view `{}`", view.name), span))?,
                    Object::Provider(table) => scan(&name.text, table)?,
                }
            }
            _ => return Err(missing(&lower.join("."))),
        };
        match options {
            Some(_) => Err(no_options(span)),
            None => Ok((plan, Vec::new())),
        }
    }
}

fn no_options(span: crate::Span) -> Error {
    Error::sql(
        "only a topic takes WITH (...), apart from STREAMING on a table; put the options where the topic is read",
        span,
    )
}

/// The metadata columns of topics and tables that the query names.
fn mentioned_metadata(query: &mut ast::Query) -> Result<Vec<&'static str>> {
    let mut mentioned = Vec::new();
    walk_exprs(query, |expr| {
        let name = match expr {
            ast::Expr::Identifier(name) => Some(&*name),
            ast::Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        let mut known = METADATA_COLUMNS.into_iter().chain(PARTITION_COLUMNS);
        let found =
            name.and_then(|name| known.find(|column| column.eq_ignore_ascii_case(&name.value)));
        mentioned.extend(found.filter(|name| !mentioned.contains(name)));
        Ok(())
    })?;
    Ok(mentioned)
}

struct Binder<'p, 'a> {
    planner: &'p mut Planner<'a>,
    reads: &'p [Options],
    metadata: Vec<&'static str>,
    /// For each enclosing query, the names that its `WITH` has defined so far, and the clause.
    scopes: Vec<(Vec<String>, Option<ast::With>)>,
    relations: Vec<Relation>,
}

impl Binder<'_, '_> {
    fn bind_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        if let TableFactor::UNNEST { array_exprs, .. } = factor
            && let Some(column) = array_exprs.iter().find(|list| {
                matches!(list, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_))
            })
        {
            return Err(Error::sql(
                format!("unnest in FROM cannot use a column; write SELECT unnest({column}), ..."),
                column.span(),
            ));
        }
        if self.planner.is_yql() && matches!(factor, TableFactor::Derived { .. }) {
            return self.bind_subquery(factor);
        }
        let TableFactor::Table { name, alias, args, with_hints, .. } = factor else {
            return Ok(());
        };
        let options = read_index(with_hints).and_then(|index| self.reads.get(index)).cloned();
        with_hints.clear();
        let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        let is_cte = matches!(&parts[..], [part] if self.scopes.iter().any(|(names, _)| names.contains(&part.value.to_lowercase())));
        let Some(last) = parts.last().filter(|_| args.is_none() && !is_cte) else {
            return options.map_or(Ok(()), |_| Err(no_options(name.span())));
        };
        let (plan, metadata) = self.planner.relation(&parts, options, &self.metadata)?;
        let alias = alias.get_or_insert_with(|| TableAlias {
            explicit: false,
            name: last.clone(),
            columns: Vec::new(),
            at: None,
        });
        *name = ObjectName::from(vec![Relation::reference(self.relations.len())]);
        self.relations.push(Relation { plan, alias: alias.name.value.clone(), metadata });
        Ok(())
    }

    /// In YQL a subquery sees nothing outside it. Planned on its own, it keeps the spelling of its
    /// columns, and they are known to the query around it.
    fn bind_subquery(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Derived { subquery, alias: Some(alias), .. } = factor else {
            return Ok(());
        };
        if let Some(table) = self.needless_any(subquery)? {
            *factor = table;
            return self.bind_table(factor);
        }
        let (plan, metadata) = match flatten::take(subquery) {
            Some((mut table, how)) => {
                self.bind_table(&mut table)?;
                let input = self.relations.pop();
                let input =
                    input.ok_or_else(|| Error::sql("FLATTEN needs a table", table.span()))?;
                (flatten::plan(self.planner.state, &input, &how)?, input.metadata)
            }
            None => {
                let names: Vec<_> = alias.columns.drain(..).map(|new| new.name.value).collect();
                let query = Query {
                    ast: subquery.clone(),
                    reads: self.reads.to_vec(),
                    emit: None,
                    text: String::new(),
                };
                (self.planner.named_query(&query, &names)?, Vec::new())
            }
        };
        let relation = Relation { plan, alias: alias.name.value.clone(), metadata };
        *factor = freshetdb_sql::named_table(
            Relation::reference(self.relations.len()),
            Some(alias.clone()),
            None,
            Vec::new(),
        );
        self.relations.push(relation);
        Ok(())
    }

    /// The table under `ANY`, if its primary key already gives each join key one row. A stream can
    /// look rows up in a table, but not in its `DISTINCT ON`.
    fn needless_any(&self, query: &ast::Query) -> Result<Option<TableFactor>> {
        let Planner { engine, state, .. } = *self.planner;
        if let Some(select) = query.body.as_select()
            && let Some(ast::Distinct::On(keys)) = &select.distinct
            && let [ast::TableWithJoins { relation, .. }] = &select.from[..]
            && let TableFactor::Table { name, .. } = relation
            && let Some(name) = name.0.first().and_then(|part| part.as_ident())
            && let Some(Object::Table(table)) =
                catalog::readable(engine, state, &Name::new(&name.value, name.span)?)?
        {
            let layout = engine.tables.layout(engine, &table)?;
            let is_joined = |&column: &usize| {
                let name = layout.columns.field(column).name();
                keys.iter().any(|key| matches!(key, ast::Expr::Identifier(key) if key.value.eq_ignore_ascii_case(name)))
            };
            let is_unique = !layout.key.is_empty() && layout.key.iter().all(is_joined);
            return Ok(is_unique.then(|| relation.clone()));
        }
        Ok(None)
    }
}

impl Walker for Binder<'_, '_> {
    /// A `WITH` clause is walked here, because each of its names is in scope only after its query.
    fn enter_query(&mut self, query: &mut ast::Query) -> Result<()> {
        let mut with = query.with.take();
        let scope = self.scopes.len();
        self.scopes.push((Vec::new(), None));
        let recursive = with.as_ref().is_some_and(|with| with.recursive);
        for cte in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let name = cte.alias.name.value.to_lowercase();
            self.scopes[scope].0.extend(recursive.then(|| name.clone()));
            walk(&mut cte.query, self)?;
            self.scopes[scope].0.push(name);
        }
        self.scopes[scope].1 = with;
        Ok(())
    }

    fn leave_query(&mut self, query: &mut ast::Query) {
        query.with = self.scopes.pop().and_then(|(_, with)| with);
    }

    fn enter_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        self.bind_table(factor)
    }
}
