//! Keeps metadata columns out of `*`.
//!
//! A topic shows the metadata columns that its query names. Each `*` over such a topic gets them
//! added to its `EXCLUDE` list.

use freshetdb_sql::sqlparser::ast::{
    self, ExcludeSelectItem, Ident, JoinConstraint, ObjectName, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, Spanned, TableFactor, TableWithJoins,
    WildcardAdditionalOptions,
};

use super::relations::{Relation, WindowCall};
use super::spelling::{alias_of, constraint};
use super::walk::{Walker, walk};
use crate::{Error, Result};

pub(super) fn hide_metadata(query: &mut ast::Query, relations: &[Relation]) -> Result<()> {
    if relations.iter().all(|relation| relation.metadata.is_empty()) {
        return Ok(());
    }
    walk(query, &mut Hider { relations, windowed: Vec::new() })
}

struct Hider<'a> {
    relations: &'a [Relation],
    /// The relations that a window function reads directly, and passes on with their metadata.
    windowed: Vec<usize>,
}

/// The tables of one `FROM` clause.
#[derive(Default)]
struct Tables<'a> {
    /// Each one's name and metadata columns.
    tables: Vec<(Option<Ident>, &'a [&'static str])>,
    merges_columns: bool,
}

/// The relation that `factor` is, or that it only adds windows to.
fn relation_under(factor: &TableFactor) -> Option<usize> {
    let Some(call) = WindowCall::of(factor) else {
        return Relation::index(factor);
    };
    let SetExpr::Select(select) = call.table.body.as_ref() else {
        return None;
    };
    match (&select.projection[..], &select.from[..]) {
        ([SelectItem::Wildcard(_)], [TableWithJoins { relation, joins }]) if joins.is_empty() => {
            Relation::index(relation)
        }
        _ => None,
    }
}

impl<'a> Hider<'a> {
    fn collect(&mut self, table: &mut TableWithJoins, found: &mut Tables<'a>) {
        for join in &mut table.joins {
            found.merges_columns |= matches!(
                constraint(&mut join.join_operator),
                Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
            );
        }
        for factor in [&mut table.relation]
            .into_iter()
            .chain(table.joins.iter_mut().map(|join| &mut join.relation))
        {
            if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
                self.collect(table_with_joins, found);
                continue;
            }
            let relation = relation_under(factor).filter(|index| !self.windowed.contains(index));
            self.windowed.extend(relation.filter(|_| WindowCall::of(factor).is_some()));
            let metadata = relation.map_or(&[][..], |index| &self.relations[index].metadata);
            found.tables.push((alias_of(factor).map(|alias| alias.name.clone()), metadata));
        }
    }

    fn hide(&mut self, select: &mut ast::Select) -> Result<()> {
        let mut found = Tables::default();
        select.from.iter_mut().for_each(|table| self.collect(table, &mut found));
        let showing: Vec<_> =
            found.tables.iter().filter(|(_, metadata)| !metadata.is_empty()).collect();
        let mut items = Vec::new();
        for mut item in std::mem::take(&mut select.projection) {
            match (&mut item, &showing[..]) {
                (
                    SelectItem::QualifiedWildcard(
                        SelectItemQualifiedWildcardKind::ObjectName(table),
                        options,
                    ),
                    _,
                ) => {
                    let name =
                        table.0.last().and_then(|part| part.as_ident()).map(|name| &name.value);
                    let named = showing
                        .iter()
                        .find(|(alias, _)| alias.as_ref().map(|alias| &alias.value) == name);
                    exclude(options, named.map_or(&[], |(_, metadata)| metadata));
                }
                (SelectItem::Wildcard(options), [(_, metadata)]) => exclude(options, metadata),
                (SelectItem::Wildcard(options), [_, _, ..]) => {
                    items.extend(one_for_each_table(&found, options)?);
                    continue;
                }
                _ => {}
            }
            items.push(item);
        }
        select.projection = items;
        Ok(())
    }
}

/// `*` as `a.*, b.*`, as `EXCLUDE` cannot name a column that two tables have.
fn one_for_each_table(
    found: &Tables,
    options: &WildcardAdditionalOptions,
) -> Result<Vec<SelectItem>> {
    let is_plain = !found.merges_columns && options.to_string().is_empty();
    let item = |(alias, metadata): &(Option<Ident>, &[&str])| {
        let mut options = options.clone();
        exclude(&mut options, metadata);
        let table = SelectItemQualifiedWildcardKind::ObjectName(ObjectName::from(vec![
            alias.clone().filter(|_| is_plain)?,
        ]));
        Some(SelectItem::QualifiedWildcard(table, options))
    };
    let items: Option<_> = found.tables.iter().map(item).collect();
    items.ok_or_else(|| {
        Error::sql(
            "with metadata columns in this join, write t.* for each table in place of *",
            options.span(),
        )
    })
}

fn exclude(options: &mut WildcardAdditionalOptions, metadata: &[&str]) {
    let mut names = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    names.extend(metadata.iter().map(|name| ObjectName::from(vec![Ident::new(*name)])));
    options.opt_exclude = (!names.is_empty()).then_some(ExcludeSelectItem::Multiple(names));
}

impl Walker for Hider<'_> {
    fn enter_select(&mut self, select: &mut ast::Select) -> Result<()> {
        self.hide(select)
    }
}
