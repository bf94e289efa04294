//! Windows, and the joins and rankings that wait for watermarks.

use super::expressions::Term;
use super::generator::{Generator, Input, columns};
use super::query::{Relation, TOPIC};
use super::values::Type::Timestamp;

/// An input with a watermark. Its time is kept out of its scope, as the other operators must not
/// come to wait by chance.
struct Timed {
    input: Input,
    time: Term,
    /// Its name in `TUMBLE` and its kin.
    table: String,
    /// The name of its time there.
    column: &'static str,
}

/// A table function and its lengths.
type Windows = (&'static str, String);

fn seconds(count: i64) -> String {
    format!("INTERVAL '{count}' SECOND")
}

impl Generator<'_> {
    pub fn event_time_operator(&self, depth: usize) -> Relation {
        let (random, timed) = (self.random, self.timed(depth));
        match random.below(18) {
            0..4 if self.take_join() => {
                let kind = random.pick(&[
                    "INNER",
                    "INNER",
                    "LEFT",
                    "RIGHT",
                    "FULL",
                    "LEFT SEMI",
                    "LEFT ANTI",
                ]);
                self.interval_join(&timed, kind, &self.timed(1))
            }
            4..7 if self.take_join() => self.window_join(&timed, &self.timed(1)),
            7 | 8 => {
                let (input, bounds) = self.windowed(&timed, &self.windows());
                self.top(&input, &bounds, None).waiting()
            }
            9 => {
                let order = format!("{}{}", timed.time.sql, random.pick(&["", " DESC"]));
                self.top(&timed.input, &[], Some(&order)).waiting().changing()
            }
            10 => self.over(&timed.input, Some(&timed.time.sql)).waiting().changing(),
            13 | 14 => self.as_of_join(&timed),
            11 | 12 => self.sessions(&timed),
            _ => self.window_aggregate(&timed, &self.windows(), &["window_start", "window_end"]),
        }
    }

    /// An input of an operator that has `depth` levels, itself included.
    fn timed(&self, depth: usize) -> Timed {
        let random = self.random;
        // Its first column is the time.
        let relation = match random.below(if depth > 1 { 3 } else { 12 }) {
            0 if depth > 1 && self.take_join() => {
                self.interval_join(&self.timed(depth - 1), "INNER", &self.timed(1))
            }
            0 | 1 if depth > 1 => {
                self.window_aggregate(&self.timed(depth - 1), &self.windows(), &["window_time"])
            }
            0..2 => {
                let Timed { input: Input { relation, from, scope }, time, .. } = self.topic();
                let terms =
                    [vec![time], random.several(1, 3, || self.exprs.scalar(&scope))].concat();
                Relation::select(
                    &terms,
                    &format!("FROM {from}{}", self.filter(&scope, 60)),
                    &[&relation],
                )
            }
            2 => {
                let [first, second] =
                    [self.topic(), self.topic()].map(|Timed { input, time, .. }| {
                        let terms = [time, input.scope[0].clone()];
                        Relation::select(&terms, &format!("FROM {}", input.from), &[])
                    });
                Relation { sql: format!("{} UNION ALL {}", first.sql, second.sql), ..first }
            }
            _ => return self.topic(),
        };
        let table = format!("({})", relation.sql);
        let mut input = self.bind(self.record(relation));
        Timed { time: input.scope.remove(0), input, table, column: "c0" }
    }

    fn topic(&self) -> Timed {
        let topics: Vec<_> = self.sources.iter().filter(|source| source.is_topic()).collect();
        let (topic, alias) = (self.random.pick(&topics), self.alias());
        let types: Vec<_> = topic.columns.iter().map(|column| column.family).collect();
        let table = format!("{}{TOPIC}", topic.name);
        let input = Input {
            from: format!("{table} AS {alias}"),
            scope: columns(&alias, &types),
            relation: Relation::over(String::new(), types, &[]),
        };
        Timed { input, time: Term::new(Timestamp, format!("{alias}.ts")), table, column: "ts" }
    }

    fn windows(&self) -> Windows {
        let (step, times) = (self.random.pick(&[1, 2, 3, 5]), self.random.pick(&[2, 3]));
        match self.random.below(8) {
            0 | 1 => ("HOP", format!("{}, {}", seconds(step), seconds(step * times))),
            2 => ("HOP", format!("{}, {}", seconds(step), seconds(step + 1))),
            3 => ("CUMULATE", format!("{}, {}", seconds(step), seconds(step * times))),
            4 => ("TUMBLE", format!("{}, {}", seconds(step * times), seconds(1))),
            _ => ("TUMBLE", seconds(step * times)),
        }
    }

    /// The rows of `timed` in their windows, and the windows' bounds.
    fn windowed(&self, timed: &Timed, (function, lengths): &Windows) -> (Input, [Term; 2]) {
        let Timed { input, time, table, column } = timed;
        let (alias, _) = time.sql.split_once('.').unwrap();
        let from = format!("{function}( {table}, {column}, {lengths}) AS {alias}");
        let bounds =
            ["start", "end"].map(|bound| Term::new(Timestamp, format!("{alias}.window_{bound}")));
        (Input { from, relation: input.relation.clone(), scope: input.scope.clone() }, bounds)
    }

    /// Its first columns are `shown`.
    fn window_aggregate(&self, timed: &Timed, windows: &Windows, shown: &[&str]) -> Relation {
        let (Input { relation, from, scope }, _) = self.windowed(timed, windows);
        let terms = |names: &[&str]| {
            names.iter().map(|name| Term::new(Timestamp, *name)).collect::<Vec<_>>()
        };
        let keys = ["window_start", "window_end", "window_time"];
        let keys = if shown.contains(&keys[2]) { &keys[..] } else { &keys[..2] };
        let (grouped, clauses) = self.grouping(&terms(keys), &scope);
        Relation::select(
            &[terms(shown), grouped].concat(),
            &format!("FROM {from}{clauses}"),
            &[&relation],
        )
        .waiting()
    }

    fn sessions(&self, Timed { input, time, .. }: &Timed) -> Relation {
        let arguments = format!("{}, {}", time.sql, seconds(self.random.pick(&[1, 2, 5])));
        let call = |function| Term::new(Timestamp, format!("{function}({arguments})"));
        let (grouped, clauses) = self.grouping(&[call("SESSION")], &input.scope);
        let terms = [vec![call("SESSION_START"), call("SESSION_END")], grouped].concat();
        Relation::select(&terms, &format!("FROM {}{clauses}", input.from), &[&input.relation])
            .waiting()
    }

    /// Its first column is the left side's time.
    fn interval_join(&self, left: &Timed, kind: &str, right: &Timed) -> Relation {
        let (random, x, y) = (self.random, &left.time.sql, &right.time.sql);
        let shifted = |by: i64| match by {
            0 => x.clone(),
            _ => format!("{x} {} {}", if by < 0 { "-" } else { "+" }, seconds(by.abs())),
        };
        let first = random.pick(&[-5, -2, -1, 0, 1]);
        let (from, to) = (shifted(first), shifted(first + random.pick(&[0, 1, 2, 4, 10])));
        let mut condition = match random.below(3) {
            0 => format!("{y} BETWEEN {from} AND {to}"),
            1 => format!("{y} > {from} AND {to} >= {y}"),
            _ => format!("{y} >= {from} AND {y} < {to}"),
        };
        if random.percent(70) {
            condition +=
                &format!(" AND {}", self.exprs.link(&left.input.scope, &right.input.scope));
        }
        let time = std::slice::from_ref(&left.time);
        self.joined(&left.input, kind, &right.input, Some(condition), time).waiting()
    }

    fn as_of_join(&self, left: &Timed) -> Relation {
        let (random, mut right) = (self.random, self.topic().input);
        let lag = if random.percent(20) { format!(" - {}", seconds(2)) } else { String::new() };
        let version = format!(" FOR SYSTEM_TIME AS OF {}{lag} AS ", left.time.sql);
        right.from = right.from.replace(" AS ", &version);
        let mut condition = match random.percent(85) {
            true => self.exprs.equality(&left.input.scope, &right.scope),
            false => "TRUE".into(),
        };
        if random.percent(25) {
            condition += &format!(" AND {}", self.exprs.predicate(&right.scope));
        }
        let (kind, time) = (random.pick(&["INNER", "LEFT"]), std::slice::from_ref(&left.time));
        self.joined(&left.input, kind, &right, Some(condition), time).waiting()
    }

    fn window_join(&self, left: &Timed, right: &Timed) -> Relation {
        let (random, windows) = (self.random, self.windows());
        let [(left, x), (right, y)] = [left, right].map(|side| {
            if random.percent(50) {
                return self.windowed(side, &windows);
            }
            let grouped = self.window_aggregate(side, &windows, &["window_start", "window_end"]);
            let mut input = self.bind(self.record(grouped));
            let bounds = [input.scope.remove(0), input.scope.remove(0)];
            (input, bounds)
        });
        let mut condition = format!("{} = {} AND {} = {}", x[0].sql, y[0].sql, x[1].sql, y[1].sql);
        if random.percent(70) {
            condition += &format!(" AND {}", self.exprs.link(&left.scope, &right.scope));
        }
        let kind =
            random.pick(&["INNER", "INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"]);
        self.joined(&left, kind, &right, Some(condition), &x[..1]).waiting()
    }
}
