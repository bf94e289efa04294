//! Scalar expressions and aggregates whose values do not depend on the order of rows.

use super::random::Random;
use super::values::TYPES;
use super::values::Type::{self, *};

/// An expression and its type.
#[derive(Debug, Clone)]
pub struct Term {
    pub sql: String,
    pub family: Type,
}

impl Term {
    pub fn new(family: Type, sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), family }
    }
}

pub fn list(terms: &[Term]) -> String {
    terms.iter().map(|term| term.sql.as_str()).collect::<Vec<_>>().join(", ")
}

/// Makes expressions over the columns in a scope.
pub struct Expressions<'a> {
    pub random: &'a Random,
    /// Whether integer arithmetic may meet extreme values.
    pub may_overflow: bool,
}

impl Expressions<'_> {
    /// A column of this type, or else a literal.
    pub fn atom(&self, scope: &[Term], family: Type) -> String {
        let columns: Vec<_> = scope.iter().filter(|term| term.family == family).collect();
        match columns.is_empty() {
            true => family.literal(self.random),
            false => self.random.pick(&columns).sql.clone(),
        }
    }

    fn operand(&self, scope: &[Term], family: Type) -> String {
        if self.random.percent(60) { family.literal(self.random) } else { self.atom(scope, family) }
    }

    /// An integer that cannot make a result overflow, unless that is wanted.
    fn summand(&self, integer: &str) -> String {
        if self.may_overflow { integer.into() } else { format!("({integer} % 100)") }
    }

    /// A column, or something computed from one.
    pub fn scalar(&self, scope: &[Term]) -> Term {
        let random = self.random;
        let column = random.pick(scope);
        let (Term { sql: x, family }, other) = (&column, self.operand(scope, column.family));
        let same = |sql: String| Term::new(*family, sql);
        match (random.below(12), family) {
            (0, _) => same(format!("coalesce({x}, {other})")),
            (1, _) => same(format!("CASE WHEN {} THEN {x} END", self.comparison(scope))),
            (2, _) => Term::new(Boolean, format!("({})", self.comparison(scope))),
            (3, Integer) => Term::new(Float, format!("CAST({x} AS DOUBLE)")),
            (4, Integer) => same(format!("({x} % 2)")),
            (5 | 6, Integer) => {
                let op = random.pick(&["+", "-", "*"]);
                same(format!("({} {op} {})", self.summand(x), self.summand(&other)))
            }
            (3..6, Quarter | Decimal) => {
                same(format!("({x} {} {other})", random.pick(&["+", "-"])))
            }
            (3, Text) => same(format!("upper({x})")),
            (4, Text) => same(format!("({x} || {other})")),
            (5, Text) => Term::new(Integer, format!("length({x})")),
            (3 | 4, Timestamp) => Term::new(Date, format!("CAST({x} AS DATE)")),
            (3 | 4, Boolean) => same(format!("(NOT {x})")),
            _ => column.clone(),
        }
    }

    pub fn operator(&self) -> &'static str {
        self.random.pick(&["=", "<>", "<>", "<", "<=", "<=", ">", ">=", ">="])
    }

    fn comparison(&self, scope: &[Term]) -> String {
        let Term { sql: x, family } = self.random.pick(scope);
        let other = self.operand(scope, family);
        match self.random.below(10) {
            0 => format!("{x} IS NULL"),
            1 => format!("{x} IS NOT NULL"),
            2 => format!("{x} IS DISTINCT FROM {other}"),
            3 => format!("{x} IN ({other}, {})", family.literal(self.random)),
            _ => format!("{x} {} {other}", self.operator()),
        }
    }

    pub fn predicate(&self, scope: &[Term]) -> String {
        let first = self.comparison(scope);
        match self.random.below(10) {
            0 => format!("(({first}) AND ({}))", self.comparison(scope)),
            1..4 => format!("(({first}) OR ({}))", self.comparison(scope)),
            4 => format!("(NOT ({first}))"),
            _ => format!("({first})"),
        }
    }

    /// A column from each side, of one type. If there are none such, the second is a literal.
    pub fn pair(&self, left: &[Term], right: &[Term]) -> (String, String) {
        let shared = |family: &Type| {
            [left, right].iter().all(|side| side.iter().any(|term| term.family == *family))
        };
        let families: Vec<_> = TYPES.into_iter().filter(shared).collect();
        if families.is_empty() {
            let column = self.random.pick(left);
            return (column.sql, column.family.literal(self.random));
        }
        let family = self.random.pick(&families);
        (self.atom(left, family), self.atom(right, family))
    }

    pub fn equality(&self, left: &[Term], right: &[Term]) -> String {
        let (left, right) = self.pair(left, right);
        format!("{left} = {right}")
    }

    /// What a join or a correlated subquery tests.
    pub fn link(&self, left: &[Term], right: &[Term]) -> String {
        let (x, y) = self.pair(left, right);
        match self.random.below(16) {
            0 => format!("{x} {} {y}", self.operator()),
            1 => format!("({x} IS NOT DISTINCT FROM {y})"),
            2 => format!("({x} = {y} OR {})", self.equality(left, right)),
            3 => format!("{x} = {y} AND {}", self.equality(left, right)),
            4 | 5 => format!("{} AND {x} {} {y}", self.equality(left, right), self.operator()),
            6 | 7 => format!("{x} = {y} AND {}", self.predicate(&[left, right].concat())),
            _ => format!("{x} = {y}"),
        }
    }

    /// A call that can take `OVER` as well as `GROUP BY`.
    pub fn plain_aggregate(&self, scope: &[Term]) -> Term {
        let Term { sql: x, family } = self.random.pick(scope);
        match (self.random.below(10), family) {
            (0, _) => Term::new(Integer, "count(*)"),
            (1, _) | (_, Float) => Term::new(Integer, format!("count({x})")),
            (2..5, Integer) => Term::new(Integer, format!("sum({})", self.summand(&x))),
            (2..5, Quarter | Decimal) => Term::new(family, format!("sum({x})")),
            (5, Integer) => Term::new(Float, format!("avg({x} % 100)")),
            (5, Quarter) => Term::new(Float, format!("avg({x})")),
            (5, Decimal) => Term::new(Decimal, format!("avg({x})")),
            (2..6, Boolean) => {
                Term::new(Boolean, format!("{}({x})", self.random.pick(&["bool_and", "bool_or"])))
            }
            _ => Term::new(family, format!("{}({x})", self.random.pick(&["min", "max"]))),
        }
    }

    pub fn aggregate(&self, scope: &[Term]) -> Term {
        let random = self.random;
        let column = random.pick(scope);
        let (Term { sql: x, family }, order) = (&column, self.sort_key(&column));
        match (random.below(24), *family) {
            (0..3, _) => Term::new(Integer, format!("count(DISTINCT {x})")),
            (3, Integer) => Term::new(Integer, format!("sum(DISTINCT {})", self.summand(x))),
            (4, Integer) => Term::new(
                Integer,
                format!("{}({x})", random.pick(&["bit_and", "bit_or", "bit_xor"])),
            ),
            (3 | 4, Quarter) => Term::new(Float, format!("median({x})")),
            // The odd term keeps the result away from the points at which rounding could go either way.
            (5, Integer) => {
                Term::new(Float, format!("round(var_pop({x} % 100) + 0.0000314159, 3)"))
            }
            (3..6, Text) => Term::new(Text, format!("string_agg({x}, ',' ORDER BY {order})")),
            (6, Integer | Text) => Term::new(
                Text,
                format!("array_to_string(array_agg({x} ORDER BY {order}), ',', '?')"),
            ),
            (7, family) => {
                let function = random.pick(&["first_value", "last_value"]);
                Term::new(family, format!("{function}({x} ORDER BY {order})"))
            }
            (8..11, _) => {
                let Term { sql, family } = self.plain_aggregate(scope);
                Term::new(family, format!("{sql} FILTER (WHERE {})", self.predicate(scope)))
            }
            _ => self.plain_aggregate(scope),
        }
    }

    fn sort_key(&self, term: &Term) -> String {
        let direction =
            self.random.pick(&["", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST"]);
        format!("{}{direction}", term.sql)
    }

    /// An order under which different rows may tie.
    pub fn partial_order(&self, scope: &[Term]) -> String {
        self.order(&self.random.some(1, 2, scope))
    }

    /// An order under which only equal rows tie.
    pub fn total_order(&self, scope: &[Term]) -> String {
        self.order(&self.random.some(scope.len(), scope.len(), scope))
    }

    fn order(&self, keys: &[Term]) -> String {
        keys.iter().map(|key| self.sort_key(key)).collect::<Vec<_>>().join(", ")
    }
}
