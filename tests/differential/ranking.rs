//! Top-N, and window functions with `OVER`.

use super::expressions::{Term, list};
use super::generator::{Generator, Input};
use super::query::Relation;
use super::values::Type::{Binary, Float, Integer, Text};

impl Generator<'_> {
    /// The inside of `OVER (...)`, up to the frame. `time` leads the order.
    fn window(&self, keys: &[Term], time: Option<&str>, order: String) -> String {
        let partition =
            if keys.is_empty() { String::new() } else { format!("PARTITION BY {} ", list(keys)) };
        format!(
            "{partition}ORDER BY {}{order}",
            time.map_or(String::new(), |time| format!("{time}, "))
        )
    }

    /// The first rows of each partition. Those are within `window`, if it has columns.
    pub fn top(&self, input: &Input, window: &[Term], time: Option<&str>) -> Relation {
        let (random, Input { relation, from, scope }) = (self.random, input);
        let shown = random.some(1, 4, scope);
        let function = random.pick(&["row_number", "row_number", "rank", "dense_rank"]);
        let order = match function {
            "row_number" => self.exprs.total_order(&sortable(&shown)),
            _ => self.exprs.partial_order(&sortable(scope)),
        };
        let over = self.window(&[window, &random.some(0, 2, scope)].concat(), time, order);
        let terms =
            [&shown[..], &[Term::new(Integer, format!("{function}() OVER ({over})"))]].concat();
        let mut ranked = self.bind(Relation::select(&terms, &format!("FROM {from}"), &[relation]));

        let place = ranked.scope.pop().unwrap().sql;
        if random.percent(50) {
            ranked.scope.push(Term::new(Integer, format!("CAST({place} AS BIGINT)")));
        }
        let bound = random.pick(&["= 1", "= 1", "<= 1", "<= 2", "< 4", "= 2", "BETWEEN 2 AND 3"]);
        let rest = format!("FROM {} WHERE {place} {bound}", ranked.from);
        Relation::select(&ranked.scope, &rest, &[&ranked.relation]).changing_if(window.is_empty())
    }

    /// The calls share one window, so that they agree on the order of equal rows.
    pub fn over(&self, input: &Input, time: Option<&str>) -> Relation {
        let (random, Input { relation, from, scope }) = (self.random, input);
        let (shown, keys) = (random.some(1, 3, scope), random.some(0, 2, scope));
        let calls = match random.below(8) {
            0 if time.is_none() => {
                let partition = if keys.is_empty() {
                    String::new()
                } else {
                    format!("PARTITION BY {}", list(&keys))
                };
                random.several(1, 2, || called(self.exprs.plain_aggregate(scope), &partition))
            }
            1 if time.is_none() => {
                let order = format!("{} % 100", self.exprs.atom(scope, Integer));
                let over = format!("{} RANGE {}", self.window(&keys, None, order), self.frame());
                vec![called(self.exprs.plain_aggregate(scope), &over)]
            }
            0 | 1 if let Some(time) = time => {
                let over = self.window(&keys, None, time.into());
                let frame = "RANGE BETWEEN INTERVAL '2' SECOND PRECEDING AND CURRENT ROW";
                vec![called(self.exprs.plain_aggregate(scope), &format!("{over} {frame}"))]
            }
            2 | 3 => {
                let over = self.window(&keys, time, self.exprs.partial_order(&sortable(scope)));
                random.several(1, 2, || self.call_on_peers(scope, &over))
            }
            _ => {
                let over = self.window(&keys, time, self.exprs.total_order(&sortable(&shown)));
                random.several(1, 2, || self.call_on_rows(&shown, &over))
            }
        };
        Relation::select(&[shown, calls].concat(), &format!("FROM {from}"), &[relation]).changing()
    }

    fn frame(&self) -> &'static str {
        self.random.pick(&[
            "BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW",
            "BETWEEN 1 PRECEDING AND CURRENT ROW",
            "BETWEEN 2 PRECEDING AND 1 FOLLOWING",
            "BETWEEN 3 PRECEDING AND 1 PRECEDING",
            "BETWEEN 1 FOLLOWING AND 2 FOLLOWING",
            "BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
            "BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
        ])
    }

    /// A call that treats rows that tie alike.
    fn call_on_peers(&self, scope: &[Term], over: &str) -> Term {
        match self.random.below(6) {
            0 | 1 => counted(self.random.pick(&["rank()", "dense_rank()"]), over),
            2 => {
                called(Term::new(Float, self.random.pick(&["percent_rank()", "cume_dist()"])), over)
            }
            3 => called(
                self.exprs.plain_aggregate(scope),
                &format!("{over} GROUPS {}", self.frame()),
            ),
            _ => called(self.exprs.plain_aggregate(scope), over),
        }
    }

    /// A call that depends on each row's place, so `over` must order all of `scope`.
    fn call_on_rows(&self, scope: &[Term], over: &str) -> Term {
        let (random, framed) = (self.random, format!("{over} ROWS {}", self.frame()));
        let Term { sql: x, family } = random.pick(scope);
        match random.below(10) {
            0 => counted(random.pick(&["row_number()", "ntile(3)"]), over),
            1..4 => {
                let (function, by) = (random.pick(&["lag", "lead"]), random.pick(&["", "", ", 2"]));
                called(Term::new(family, format!("{function}({x}{by})")), over)
            }
            4 | 5 => {
                let calls = [
                    format!("first_value({x})"),
                    format!("last_value({x})"),
                    format!("nth_value({x}, 2)"),
                ];
                called(Term::new(family, random.pick(&calls)), &framed)
            }
            _ => called(self.exprs.plain_aggregate(scope), &framed),
        }
    }
}

/// DataFusion cannot order a window by bytes, but their digits have the same order.
fn sortable(terms: &[Term]) -> Vec<Term> {
    let key = |term: &Term| match term.family {
        Binary => Term::new(Text, format!("encode({}, 'hex')", term.sql)),
        _ => term.clone(),
    };
    terms.iter().map(key).collect()
}

fn called(call: Term, over: &str) -> Term {
    Term::new(call.family, format!("{} OVER ({over})", call.sql))
}

/// Places are unsigned, which no column is.
fn counted(call: &str, over: &str) -> Term {
    Term::new(Integer, format!("CAST({call} OVER ({over}) AS BIGINT)"))
}
