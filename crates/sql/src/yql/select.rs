//! Queries, apart from `FROM`.

use sqlparser::ast::{
    self, Distinct, ExcludeSelectItem, Expr, GroupByExpr, Ident, LimitClause, ObjectName,
    OrderByKind, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetOperator,
    SetQuantifier, WildcardAdditionalOptions,
};
use sqlparser::tokenizer::Token;

use super::literal::untyped;
use super::operand::is_reserved;
use super::tree::{arguments_of, query_of, select_all, sort_key, text_of, typed_arguments};
use crate::reader::Reader;
use crate::{Error, Options, Result};

/// The keys of a `GROUP BY` that were given names.
type NamedKeys = Vec<(Ident, Expr)>;

impl Reader<'_> {
    pub(crate) fn yql_query(&mut self) -> Result<(Box<ast::Query>, Vec<Options>)> {
        let mut ast = self.outer_tree()?;
        self.measure(&mut ast)?;
        Ok((ast, self.scope().reads.clone()))
    }

    pub(super) fn query_tree(&mut self) -> Result<Box<ast::Query>> {
        let query = self.outer_tree()?;
        self.refuse_emit().map(|()| query)
    }

    fn outer_tree(&mut self) -> Result<Box<ast::Query>> {
        self.refuse("in YQL, ", &["WITH"])?;
        let (mut body, mut keys) = self.deeper(Self::query_term)?;
        while self.eat("UNION") {
            let set_quantifier =
                if self.eat("ALL") { SetQuantifier::AllByName } else { SetQuantifier::ByName };
            self.eat("DISTINCT");
            let (left, right) = (Box::new(body), Box::new(self.deeper(Self::query_term)?.0));
            body = SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right };
            keys.clear();
        }
        self.refuse("in YQL, ", &["INTERSECT", "EXCEPT", "ASSUME", "INTO RESULT"])?;
        let mut query = query_of(body);
        if self.eat("ORDER BY") {
            let mut order = self.commas(Self::order_key)?;
            let outputs = query.body.as_select().map_or(&[][..], |select| &select.projection);
            keys.retain(|(key, _)| !outputs.iter().any(|item| is_named(item, key)));
            for (name, value) in keys {
                self.substitute(&mut order, &name, value)?;
            }
            let kind = OrderByKind::Expressions(order);
            query.order_by = Some(ast::OrderBy { kind, interpolate: None });
        }
        query.limit_clause = self.limit()?;
        Ok(query)
    }

    fn limit(&mut self) -> Result<Option<LimitClause>> {
        if !self.eat("LIMIT") {
            return Ok(None);
        }
        let (mut limit, mut offset) = (untyped(self.yql_expr()?), None);
        if self.parser.consume_token(&Token::Comma) {
            offset = Some(std::mem::replace(&mut limit, untyped(self.yql_expr()?)));
        } else if self.eat("OFFSET") {
            offset = Some(untyped(self.yql_expr()?));
        }
        let offset = offset.map(|value| ast::Offset { value, rows: ast::OffsetRows::None });
        Ok(Some(LimitClause::LimitOffset { limit: Some(limit), offset, limit_by: Vec::new() }))
    }

    fn query_term(&mut self) -> Result<(SetExpr, NamedKeys)> {
        if self.parser.consume_token(&Token::LParen) {
            let query = self.query_tree()?;
            self.parser.expect_token(&Token::RParen)?;
            return Ok((SetExpr::Query(query), Vec::new()));
        }
        if self.eat("VALUES") {
            let rows = self.commas(|reader| {
                reader.parser.expect_token(&Token::LParen)?;
                reader.items(&Token::RParen, Self::yql_expr).map(ast::Parens::with_empty_span)
            })?;
            let values = ast::Values { explicit_row: false, value_keyword: false, rows };
            return Ok((SetExpr::Values(values), Vec::new()));
        }
        let mut select = select_all(None)?;
        if self.eat("FROM") {
            select.from.push(self.joined_tables()?);
        }
        self.expect("SELECT")?;
        if self.eat("DISTINCT") {
            select.distinct = Some(Distinct::Distinct);
        } else {
            self.eat("ALL");
        }
        self.projection(&mut select)?;
        if select.from.is_empty() && self.eat("FROM") {
            select.from.push(self.joined_tables()?);
        }
        if self.eat("WHERE") {
            select.selection = Some(self.yql_expr()?);
        }
        let keys = self.grouping(&mut select)?;
        Ok((SetExpr::Select(select), keys))
    }

    /// One item or more, and perhaps a comma before the next clause.
    pub(super) fn commas<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) && !self.at_end_of_list() {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn at_end_of_list(&self) -> bool {
        matches!(self.peek(0), Token::RParen | Token::SemiColon | Token::EOF)
            || (is_reserved(self.peek(0)) && !self.at("NOT"))
            || self.at("END DO")
            || self.at_emit()
    }

    /// `[AS] name`, if that is next.
    pub(super) fn alias(&mut self) -> Result<Option<Ident>> {
        let is_bare = matches!(self.peek(0), Token::Word(_))
            && !(self.at_end_of_list() || self.at("NOT") || self.at_variable() || self.at_insert());
        (self.eat("AS") || is_bare).then(|| self.identifier("a name")).transpose()
    }

    fn projection(&mut self, select: &mut Select) -> Result<()> {
        let mut position = 0..;
        select.projection =
            self.commas(|reader| reader.select_item(position.next().unwrap_or_default()))?;
        let start = self.span();
        if !self.eat("WITHOUT") {
            return Ok(());
        }
        let columns = self.commas(|reader| {
            let first = reader.identifier("a column name")?;
            Ok(match reader.parser.consume_token(&Token::Period) {
                true => (Some(first), reader.identifier("a column name")?),
                false => (None, first),
            })
        })?;
        for (table, column) in columns {
            let options = select.projection.iter_mut().find_map(|item| match (item, &table) {
                (SelectItem::Wildcard(options), None) => Some(options),
                (SelectItem::QualifiedWildcard(of, options), _) => (table.as_ref())
                    .is_none_or(|table| of.to_string().eq_ignore_ascii_case(&format!("{table}.*")))
                    .then_some(options),
                _ => None,
            });
            let options = options.ok_or_else(|| {
                Error::new("WITHOUT column needs *, and WITHOUT t.column needs t.*", start)
            })?;
            if let ExcludeSelectItem::Multiple(names) =
                options.opt_exclude.get_or_insert(ExcludeSelectItem::Multiple(Vec::new()))
            {
                names.push(ObjectName::from(vec![column]));
            }
        }
        Ok(())
    }

    fn select_item(&mut self, position: usize) -> Result<SelectItem> {
        let options = WildcardAdditionalOptions::default();
        if self.parser.consume_token(&Token::Mul) {
            return Ok(SelectItem::Wildcard(options));
        }
        if [self.peek(1), self.peek(2)] == [&Token::Period, &Token::Mul] {
            let table = ObjectName::from(vec![self.identifier("the name of a table")?]);
            self.parser.expect_token(&Token::Period)?;
            self.parser.advance_token();
            let table = SelectItemQualifiedWildcardKind::ObjectName(table);
            return Ok(SelectItem::QualifiedWildcard(table, options));
        }
        let (start, expr) = (self.span(), self.yql_expr()?);
        if matches!(expr, Expr::Lambda(_)) {
            return Err(Error::new("a lambda is not a value; call it", start));
        }
        let alias = match (self.alias()?, &expr) {
            (Some(alias), _) => alias,
            (None, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) => {
                return Ok(SelectItem::UnnamedExpr(expr));
            }
            (None, _) => Ident::new(
                typed_arguments(&expr, ".")
                    .and_then(|access| text_of(access.get(1)?))
                    .filter(|field| !field.starts_with(|c: char| c.is_ascii_digit()))
                    .map_or_else(|| format!("column{position}"), str::to_owned),
            ),
        };
        Ok(SelectItem::ExprWithAlias { expr, alias })
    }

    pub(super) fn order_key(&mut self) -> Result<ast::OrderByExpr> {
        let key = self.key()?;
        Ok(sort_key(key, self.eat("ASC") || !self.eat("DESC")))
    }

    /// A key to sort or group by.
    pub(super) fn key(&mut self) -> Result<Expr> {
        let start = self.span();
        let key = self.yql_expr()?;
        match untyped(key.clone()) {
            Expr::Value(_) => {
                Err(Error::new("a key cannot be a constant or a position; name the column", start))
            }
            _ => Ok(key),
        }
    }

    /// Reads `GROUP BY` to `WINDOW`. A key's name stands for its value in the whole `SELECT`.
    fn grouping(&mut self, select: &mut Select) -> Result<NamedKeys> {
        let (mut keys, mut named) = (Vec::new(), NamedKeys::new());
        if self.eat("GROUP BY") || self.eat("GROUP COMPACT BY") {
            for (key, name) in self.commas(|reader| Ok((reader.key()?, reader.alias()?)))? {
                let is_window =
                    ["hop", "hoppingwindow"].iter().any(|name| arguments_of(&key, name).is_some());
                match (name, typed_arguments(&key, "AsTuple")) {
                    (Some(name), _) if is_window => {
                        let message = "a window cannot be named; use HOP_START() and HOP_END()";
                        return Err(Error::new(message, name.span));
                    }
                    (Some(name), _) if arguments_of(&key, "sessionwindow").is_some() => {
                        named.push((name, super::tree::call("sessionstart", [])));
                        keys.push(key);
                    }
                    (Some(name), _) => {
                        named.push((name, key.clone()));
                        keys.push(key);
                    }
                    (None, Some(items)) => keys.extend(items.into_iter().cloned()),
                    (None, None) => keys.push(key),
                }
            }
        }
        if self.eat("HAVING") {
            select.having = Some(self.yql_expr()?);
        }
        select.named_window = self.named_windows()?;
        // In two passes, so that one key's name is not looked for in the value of another.
        let stand_ins: Vec<_> = named.iter().map(|_| self.made_up_name()).collect();
        for ((name, _), stand_in) in named.iter().zip(&stand_ins) {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(expr @ Expr::Identifier(_)) = item.clone()
                    && is_named(item, name)
                {
                    *item = SelectItem::ExprWithAlias { expr, alias: name.clone() };
                }
            }
            self.substitute(select, name, Expr::Identifier(stand_in.clone()))?;
        }
        for ((_, value), stand_in) in named.iter().zip(&stand_ins) {
            self.substitute(select, stand_in, value.clone())?;
        }
        select.group_by = GroupByExpr::Expressions(keys, Vec::new());
        Ok(named)
    }
}

fn is_named(item: &SelectItem, name: &Ident) -> bool {
    matches!(item,
        SelectItem::UnnamedExpr(Expr::Identifier(own)) | SelectItem::ExprWithAlias { alias: own, .. }
        if own.value.eq_ignore_ascii_case(&name.value))
}
