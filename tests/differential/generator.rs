//! Queries of nested operators, each with one right answer.

use std::cell::{Cell, RefCell};

use super::expressions::{Expressions, Term, list};
use super::history::{History, Source};
use super::query::{FOLLOW, Output, Query, Relation, TOPIC};
use super::random::Random;
use super::values::Type;

pub struct Generator<'a> {
    pub random: &'a Random,
    pub exprs: Expressions<'a>,
    pub sources: &'a [Source],
    seed: u64,
    uses_time: bool,
    /// Joins multiply rows, so a query has only so many.
    joins_left: Cell<usize>,
    aliases: Cell<usize>,
    views: RefCell<Vec<(String, String)>>,
    parts: RefCell<Vec<Relation>>,
}

/// A relation in `FROM`.
pub struct Input {
    pub relation: Relation,
    pub from: String,
    pub scope: Vec<Term>,
}

pub fn generate(seed: u64, history: &History) -> Query {
    let random = &Random::new(seed);
    let uses_time = random.percent(30);
    // What waits for a watermark passes through states that the query at rest never sees.
    let may_overflow = !uses_time;
    let generator = Generator {
        random,
        exprs: Expressions { random, may_overflow },
        sources: &history.sources,
        seed,
        uses_time,
        joins_left: Cell::new(if history.is_large { 1 } else { 2 }),
        aliases: Cell::new(0),
        views: RefCell::default(),
        parts: RefCell::default(),
    };
    let mut result = generator.relation(random.pick(&[1, 1, 2, 2, 2, 3, 3]));
    let output = if random.percent(10) { Output::Changelog } else { Output::View };
    if output == Output::Changelog {
        result = generator.as_text(result);
    }
    let (views, parts) = (generator.views.take(), generator.parts.take());
    Query { seed, result, output, views, parts, is_explicit: random.percent(30) }
}

impl Generator<'_> {
    pub fn alias(&self) -> String {
        format!("r{}", self.aliases.replace(self.aliases.get() + 1))
    }

    pub fn take_join(&self) -> bool {
        self.joins_left.replace(self.joins_left.get().saturating_sub(1)) > 0
    }

    pub fn record(&self, relation: Relation) -> Relation {
        self.parts.borrow_mut().push(relation.clone());
        relation
    }

    pub fn bind(&self, relation: Relation) -> Input {
        let alias = self.alias();
        let table = relation.name.clone().unwrap_or_else(|| format!("({})", relation.sql));
        Input {
            from: format!("{table} AS {alias}"),
            scope: columns(&alias, &relation.types),
            relation,
        }
    }

    /// An input of an operator that has `depth` levels, itself included.
    pub fn input(&self, depth: usize) -> Input {
        let relation = self.relation(depth - 1);
        let is_stored = depth > 1 && self.random.percent(10);
        self.bind(if is_stored { self.materialize(relation) } else { relation })
    }

    /// A second input, which is often shallower.
    fn other_input(&self, depth: usize) -> Input {
        self.input(1 + self.random.below(depth))
    }

    fn relation(&self, depth: usize) -> Relation {
        if depth == 0 {
            return self.scan(&self.random.pick(self.sources));
        }
        if self.uses_time && (depth == 1 || self.random.percent(50)) {
            return self.record(self.event_time_operator(depth));
        }
        let input = self.input(depth);
        self.record(match self.random.below(24) {
            0..5 if self.take_join() => self.join(&input, &self.other_input(depth)),
            5..8 => self.subquery(&input, &self.other_input(depth)),
            8..10 => self.set_operation(&input, &self.other_input(depth)),
            10..13 => self.top(&input, &[], None),
            13..16 => self.over(&input, None),
            16 => self.limit(&input),
            17 => self.distinct(&input),
            18 | 19 => self.project(&input),
            _ => self.group(&input),
        })
    }

    fn scan(&self, source: &Source) -> Relation {
        let types: Vec<_> = source.columns.iter().map(|column| column.family).collect();
        let name = format!("{}{}", source.name, if source.is_topic() { TOPIC } else { FOLLOW });
        let relation =
            Relation::select(&columns(&source.name, &types), &format!("FROM {name}"), &[]);
        Relation { name: Some(name), ..relation }.changing_if(!source.is_topic())
    }

    fn materialize(&self, relation: Relation) -> Relation {
        let mut views = self.views.borrow_mut();
        let view = format!("v{}_{}", self.seed, views.len());
        let name = format!("{view}{FOLLOW}");
        views.push((view, relation.sql.clone()));
        Relation { sql: format!("SELECT * FROM {name}"), name: Some(name), ..relation }
    }

    fn as_text(&self, relation: Relation) -> Relation {
        let Input { relation, from, scope } = self.bind(relation);
        let text = |Term { sql, family }| match family {
            Type::Binary => Term::new(Type::Text, format!("encode({sql}, 'hex')")),
            _ => Term::new(Type::Text, format!("CAST({sql} AS TEXT)")),
        };
        let terms: Vec<_> = scope.into_iter().map(text).collect();
        Relation::select(&terms, &format!("FROM {from}"), &[&relation])
    }

    /// Sometimes a `WHERE` clause.
    pub fn filter(&self, scope: &[Term], share: u32) -> String {
        match self.random.percent(share) {
            true => format!(" WHERE {}", self.exprs.predicate(scope)),
            false => String::new(),
        }
    }

    fn project(&self, Input { relation, from, scope }: &Input) -> Relation {
        let terms = self.random.several(1, 4, || self.exprs.scalar(scope));
        Relation::select(&terms, &format!("FROM {from}{}", self.filter(scope, 70)), &[relation])
    }

    fn distinct(&self, Input { relation, from, scope }: &Input) -> Relation {
        let all =
            Relation::select(&self.random.some(1, 3, scope), &format!("FROM {from}"), &[relation]);
        Relation { sql: all.sql.replacen("SELECT", "SELECT DISTINCT", 1), ..all }
    }

    /// The select list and the clauses of a grouping by `fixed` and some columns.
    pub fn grouping(&self, fixed: &[Term], scope: &[Term]) -> (Vec<Term>, String) {
        let random = self.random;
        let mut keys = random.some(0, 2, scope);
        if keys.is_empty() && random.percent(40) {
            keys.push(self.exprs.scalar(scope));
        }
        let aggregates = random.several(1, 3, || self.exprs.aggregate(scope));
        let mut clauses = self.filter(scope, 20);
        if !fixed.is_empty() || !keys.is_empty() {
            clauses += &format!(" GROUP BY {}", list(&[fixed, &keys].concat()));
        }
        if random.percent(15) {
            clauses += &format!(" HAVING {}", self.exprs.predicate(&aggregates));
        }
        // Without its keys, a result can hold the same row twice.
        keys.retain(|_| random.percent(85));
        ([keys, aggregates].concat(), clauses)
    }

    fn group(&self, Input { relation, from, scope }: &Input) -> Relation {
        let (terms, clauses) = self.grouping(&[], scope);
        Relation::select(&terms, &format!("FROM {from}{clauses}"), &[relation]).changing()
    }

    fn limit(&self, Input { relation, from, scope }: &Input) -> Relation {
        let terms = self.random.some(1, 3, scope);
        let (order, limit) = (self.exprs.total_order(&terms), self.random.pick(&[1, 1, 2, 3, 7]));
        let offset = self.random.pick(&["", "", "", " OFFSET 1", " OFFSET 3"]);
        let rest = format!("FROM {from} ORDER BY {order} LIMIT {limit}{offset}");
        Relation::select(&terms, &rest, &[relation]).changing()
    }

    fn join(&self, left: &Input, right: &Input) -> Relation {
        let kind = self.random.pick(&[
            "INNER",
            "INNER",
            "INNER",
            "LEFT",
            "LEFT",
            "LEFT",
            "RIGHT",
            "RIGHT",
            "FULL",
            "FULL",
            "FULL",
            "CROSS",
            "LEFT SEMI",
            "LEFT ANTI",
        ]);
        let condition = (kind != "CROSS").then(|| self.exprs.link(&left.scope, &right.scope));
        self.joined(left, kind, right, condition, &[])
            .changing_if(!matches!(kind, "INNER" | "CROSS" | "LEFT SEMI"))
    }

    /// Selects `first`, and columns from both sides of a join.
    pub fn joined(
        &self,
        left: &Input,
        kind: &str,
        right: &Input,
        condition: Option<String>,
        first: &[Term],
    ) -> Relation {
        let visible = if kind.starts_with("LEFT ") { &[][..] } else { &right.scope };
        let terms = [first, &self.random.some(1, 3, &left.scope), &self.random.some(1, 2, visible)];
        let on = condition.map_or(String::new(), |condition| format!(" ON {condition}"));
        let filter = self.filter(&[&left.scope, visible].concat(), 15);
        let rest = format!("FROM {} {kind} JOIN {}{on}{filter}", left.from, right.from);
        Relation::select(&terms.concat(), &rest, &[&left.relation, &right.relation])
    }

    fn set_operation(&self, left: &Input, right: &Input) -> Relation {
        let operator =
            self.random.pick(&["UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT"]);
        let is_shared = |term: &&Term| right.scope.iter().any(|other| other.family == term.family);
        let shared: Vec<_> = left.scope.iter().filter(is_shared).cloned().collect();
        let first = self.random.some(1, 2, if shared.is_empty() { &left.scope } else { &shared });
        let matching =
            |term: &Term| Term::new(term.family, self.exprs.atom(&right.scope, term.family));
        let second: Vec<_> = first.iter().map(matching).collect();
        let [first, second] = [(first, left), (second, right)].map(|(terms, input)| {
            let rest = format!("FROM {}{}", input.from, self.filter(&input.scope, 20));
            Relation::select(&terms, &rest, &[&input.relation])
        });
        let sql = format!("{} {operator} {}", first.sql, second.sql);
        Relation::over(sql, first.types.clone(), &[&first, &second])
            .changing_if(operator == "EXCEPT")
    }

    fn subquery(&self, outer: &Input, inner: &Input) -> Relation {
        let (random, exprs, from) = (self.random, &self.exprs, &inner.from);
        let mut terms = random.some(1, 3, &outer.scope);
        let not = random.pick(&["", "NOT "]);
        let is_shared = |term: &Term| inner.scope.iter().any(|other| other.family == term.family);
        let condition = match random.below(3) {
            0 => {
                let ((x, y), filter) =
                    (exprs.pair(&outer.scope, &inner.scope), self.filter(&inner.scope, 40));
                format!("{x} {not}IN (SELECT {y} FROM {from}{filter})")
            }
            1 => {
                let condition = match random.below(8) {
                    0 => exprs.predicate(&inner.scope),
                    1..4 => exprs.link(&outer.scope, &inner.scope),
                    _ => exprs.equality(&outer.scope, &inner.scope),
                };
                format!("{not}EXISTS (SELECT 1 FROM {from} WHERE {condition})")
            }
            _ => {
                let Term { sql, family } = exprs.plain_aggregate(&inner.scope);
                let filter = match random.percent(50) && outer.scope.iter().any(is_shared) {
                    true => format!(" WHERE {}", exprs.equality(&outer.scope, &inner.scope)),
                    false => self.filter(&inner.scope, 30),
                };
                let value = Term::new(family, format!("(SELECT {sql} FROM {from}{filter})"));
                if random.percent(50) {
                    terms.push(value);
                    "TRUE".into()
                } else {
                    format!(
                        "{} {} {}",
                        exprs.atom(&outer.scope, family),
                        exprs.operator(),
                        value.sql
                    )
                }
            }
        };
        let alternative =
            random.percent(10).then(|| format!(" OR {}", exprs.predicate(&outer.scope)));
        let rest =
            format!("FROM {} WHERE {condition}{}", outer.from, alternative.unwrap_or_default());
        Relation::select(&terms, &rest, &[&outer.relation, &inner.relation]).changing()
    }
}

pub fn columns(alias: &str, types: &[Type]) -> Vec<Term> {
    let column = |(index, family): (usize, &Type)| Term::new(*family, format!("{alias}.c{index}"));
    types.iter().enumerate().map(column).collect()
}
