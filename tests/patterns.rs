//! Seeded comparisons of `MATCH_RECOGNIZE` with a matcher that tries every way to match.

use freshetdb::Database;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::TestDb;

const VARIABLES: [char; 3] = ['A', 'B', 'C'];

#[derive(Debug, Clone, Copy)]
struct Event {
    id: usize,
    time: i64,
    key: i64,
    value: Option<i64>,
}

/// Times have ties, and are under ten seconds out of order.
fn events(random: &mut StdRng) -> Vec<Event> {
    let (keys, mut now) = (random.random_range(1..4), 0);
    let mut events: Vec<_> = (0..200)
        .map(|id| {
            now += random.random_range(0..2);
            let (time, key) = (now + random.random_range(0..5), random.random_range(0..keys));
            Event { id, time, key, value: Some(random.random_range(0..4)) }
        })
        .collect();
    // No condition accepts a NULL, and so these bound the work of trying every way.
    for (key, is_timed) in (0..keys).flat_map(|key| [(key, false), (key, true)]) {
        for event in partition(&events, key, is_timed).iter().step_by(10) {
            events[event.id].value = None;
        }
    }
    events
}

fn partition(events: &[Event], key: i64, is_timed: bool) -> Vec<Event> {
    let mut rows: Vec<_> = events.iter().copied().filter(|event| event.key == key).collect();
    rows.sort_by_key(|event| is_timed.then_some(event.time));
    rows
}

enum Pattern {
    Row(char),
    Then(Box<Pattern>, Box<Pattern>),
    Or(Box<Pattern>, Box<Pattern>),
    Repeat(Box<Pattern>, usize, Option<usize>),
}

impl Pattern {
    fn random(random: &mut StdRng, depth: u32) -> Self {
        let kind = if depth == 0 { 0 } else { random.random_range(0..7) };
        let (least, extra) = (random.random_range(0..3), random.random_range(0..4));
        let variable = VARIABLES[random.random_range(0..3)];
        let mut part = || Box::new(Self::random(random, depth - 1));
        match kind {
            0 => Self::Row(variable),
            1..4 => Self::Then(part(), part()),
            4 => Self::Or(part(), part()),
            _ => {
                let part = part();
                let is_bounded = extra < 2 || part.can_be_empty();
                Self::Repeat(part, least, is_bounded.then_some(least + extra))
            }
        }
    }

    fn can_be_empty(&self) -> bool {
        match self {
            Self::Row(_) => false,
            Self::Then(one, other) => one.can_be_empty() && other.can_be_empty(),
            Self::Or(one, other) => one.can_be_empty() || other.can_be_empty(),
            Self::Repeat(part, least, _) => *least == 0 || part.can_be_empty(),
        }
    }

    fn sql(&self) -> String {
        match self {
            Self::Row(variable) => variable.to_string(),
            Self::Then(one, other) => format!("{} {}", one.sql(), other.sql()),
            Self::Or(one, other) => format!("({} | {})", one.sql(), other.sql()),
            Self::Repeat(part, least, most) => {
                format!(
                    "({}){{{least},{}}}",
                    part.sql(),
                    most.map_or(String::new(), |n| n.to_string())
                )
            }
        }
    }

    /// Every way to go on from the variables in `taken`, the preferred first.
    fn ways(&self, taken: &str, accepts: &dyn Fn(&str) -> bool) -> Vec<String> {
        match self {
            Self::Row(variable) => {
                Some(format!("{taken}{variable}")).filter(|way| accepts(way)).into_iter().collect()
            }
            Self::Then(one, other) => {
                one.ways(taken, accepts).iter().flat_map(|way| other.ways(way, accepts)).collect()
            }
            Self::Or(one, other) => [one.ways(taken, accepts), other.ways(taken, accepts)].concat(),
            Self::Repeat(part, least, most) => {
                part.repeats(taken, accepts, *least, most.unwrap_or(usize::MAX))
            }
        }
    }

    fn repeats(
        &self,
        taken: &str,
        accepts: &dyn Fn(&str) -> bool,
        least: usize,
        most: usize,
    ) -> Vec<String> {
        let once = if most == 0 { Vec::new() } else { self.ways(taken, accepts) };
        let again = |way: &String| self.repeats(way, accepts, least.saturating_sub(1), most - 1);
        once.iter().flat_map(again).chain((least == 0).then(|| taken.to_owned())).collect()
    }
}

/// What a row's value must be at least.
#[derive(Clone, Copy)]
enum Floor {
    Constant(i64),
    Prev(usize),
    First(char),
    Last(char),
    BeforeMatch,
}

impl Floor {
    fn random(random: &mut StdRng, pattern: &str) -> Self {
        let used: Vec<_> = VARIABLES.into_iter().filter(|&name| pattern.contains(name)).collect();
        let variable = used[random.random_range(0..used.len())];
        match random.random_range(0..7) {
            0 => Self::Prev(random.random_range(1..3)),
            1 => Self::First(variable),
            2 => Self::Last(variable),
            3 => Self::BeforeMatch,
            _ => Self::Constant(random.random_range(0..3)),
        }
    }

    fn sql(self) -> String {
        match self {
            Self::Constant(value) => value.to_string(),
            Self::Prev(rows) => format!("PREV(v, {rows})"),
            Self::First(variable) => format!("FIRST({variable}.v)"),
            Self::Last(variable) => format!("{variable}.v"),
            Self::BeforeMatch => "PREV(FIRST(v))".to_owned(),
        }
    }

    fn value(self, rows: &[Event], start: usize, way: &str) -> Option<i64> {
        let row = match self {
            Self::Constant(value) => return Some(value),
            Self::Prev(back) => (start + way.len() - 1).checked_sub(back)?,
            Self::First(variable) => start + way.find(variable)?,
            Self::Last(variable) => start + way.rfind(variable)?,
            Self::BeforeMatch => start.checked_sub(1)?,
        };
        rows[row].value
    }
}

struct Case {
    pattern: Pattern,
    floors: [Floor; 3],
    overlaps: bool,
    within: Option<i64>,
    /// Whether rows go by time, and not by arrival.
    is_timed: bool,
}

impl Case {
    fn random(random: &mut StdRng) -> Self {
        let pattern = Pattern::random(random, 3);
        let floors = VARIABLES.map(|_| Floor::random(random, &pattern.sql()));
        let within = random.random_bool(0.5).then(|| random.random_range(1..8));
        Self {
            pattern,
            floors,
            overlaps: random.random_bool(0.4),
            within,
            is_timed: within.is_some() || random.random_bool(0.5),
        }
    }

    fn sql(&self) -> String {
        let pattern = self.pattern.sql();
        let used = VARIABLES.iter().zip(self.floors).filter(|(name, _)| pattern.contains(**name));
        let define =
            used.map(|(name, floor)| format!("{name} AS v >= coalesce({}, 1)", floor.sql()));
        format!(
            "SELECT id, labels FROM e MATCH_RECOGNIZE (PARTITION BY k {} \
             MEASURES FIRST(id) AS id, string_agg(CLASSIFIER(), '') AS labels \
             AFTER MATCH SKIP {} PATTERN ({pattern}) {} DEFINE {})",
            if self.is_timed { "ORDER BY ts" } else { "" },
            if self.overlaps { "TO NEXT ROW" } else { "PAST LAST ROW" },
            self.within.map_or(String::new(), |seconds| format!("WITHIN 'PT{seconds}S'")),
            define.collect::<Vec<_>>().join(", ")
        )
    }

    fn longest(&self, rows: &[Event], start: usize) -> Option<String> {
        let accepts = |way: &str| {
            let Some(row) = rows.get(start + way.len() - 1) else { return false };
            let floor = self.floors[usize::from(way.as_bytes()[way.len() - 1] - b'A')];
            row.value >= floor.value(rows, start, way).or(Some(1))
                && self.within.is_none_or(|within| row.time < rows[start].time + within)
        };
        let ways = self.pattern.ways("", &accepts).into_iter().filter(|way| !way.is_empty());
        ways.rev().max_by_key(String::len)
    }

    fn expected(&self, events: &[Event]) -> Vec<String> {
        let mut matches = Vec::new();
        for rows in (0..3).map(|key| partition(events, key, self.is_timed)) {
            let mut start = 0;
            while start < rows.len() {
                let way = self.longest(&rows, start);
                let skip = way.as_ref().filter(|_| !self.overlaps).map_or(1, String::len);
                matches.extend(way.map(|way| (rows[start].id, way)));
                start += skip;
            }
        }
        matches.sort();
        matches.into_iter().map(|(id, way)| format!("{id} {way}")).collect()
    }
}

fn insert(events: &[Event]) -> String {
    let rows = events.iter().map(|Event { id, time, key, value }| {
        let value = value.map_or("NULL".to_owned(), |value| value.to_string());
        format!("({id}, '2020-01-01T00:{:02}:{:02}', {key}, {value})", time / 60, time % 60)
    });
    format!("INSERT INTO e VALUES {}", rows.collect::<Vec<_>>().join(", "))
}

const TOPIC: &str = "CREATE TOPIC e (id INT, ts TIMESTAMP, k INT, v INT)";

#[tokio::test]
async fn finite_matches_are_those_of_brute_force() {
    for seed in 0..12 {
        let mut random = StdRng::seed_from_u64(seed);
        let (db, events) = (TestDb::new().await, events(&mut random));
        let batch_size =
            format!("SET datafusion.execution.batch_size = {}", [7, 8192][seed as usize % 2]);
        db.run_all(&[TOPIC, &insert(&events), &batch_size]).await;
        for case in (0..25).map(|_| Case::random(&mut random)) {
            let found = db.run(&format!("{} ORDER BY id", case.sql())).await;
            assert_eq!(found, case.expected(&events), "seed {seed}: {}", case.sql());
        }
    }
}

#[tokio::test]
async fn streamed_matches_are_those_of_brute_force() {
    for seed in 100..103 {
        let mut random = StdRng::seed_from_u64(seed);
        let (mut db, events) = (TestDb::new().await, events(&mut random));
        let cases: Vec<_> = (0..15).map(|_| Case::random(&mut random)).collect();
        let inserts = (0..).zip(&cases).map(|(number, case)| {
            format!("INSERT INTO o SELECT {number}, * FROM ({});", case.sql())
        });
        let query =
            format!("CREATE STREAMING QUERY q AS DO BEGIN {} END DO", inserts.collect::<String>());
        db.run_all(&[TOPIC, "CREATE TOPIC o (number INT, id INT, labels TEXT)", &query]).await;
        let mut rest = &events[..];
        while !rest.is_empty() {
            let some;
            (some, rest) = rest.split_at(random.random_range(1..30).min(rest.len()));
            db.run_all(&[&insert(some), "WAIT FOR STREAMING QUERY q"]).await;
            let action = random.random_range(0..5);
            if action == 0 {
                db.close().await;
            }
            if action < 2 {
                db.reopen(Database::builder().with_workers(random.random_range(1..4))).await;
            }
        }
        db.run_all(&["ALTER TOPIC e SET (sealed = TRUE)", "WAIT FOR STREAMING QUERY q"]).await;
        for (number, case) in cases.iter().enumerate() {
            let found = db
                .run(&format!("SELECT id, labels FROM o WHERE number = {number} ORDER BY id"))
                .await;
            assert_eq!(found, case.expected(&events), "seed {seed}: {}", case.sql());
        }
    }
}

#[tokio::test]
async fn within_bounds_the_state_unless_prev_keeps_every_key() {
    let db = TestDb::new().await;
    db.run(TOPIC).await;
    for (tail, is_unbounded) in [
        ("DEFINE A AS v > 0", true),
        ("WITHIN 'PT5S' DEFINE A AS v > 0", false),
        ("WITHIN 'PT5S' DEFINE A AS v > PREV(v)", true),
    ] {
        db.run(&format!(
            "CREATE STREAMING QUERY q AS INSERT INTO `.sys/blackhole` SELECT * FROM e \
             MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts PATTERN (A+) {tail})"
        ))
        .await;
        let plan = db.run("EXPLAIN STREAMING QUERY q").await.concat();
        assert!(plan.contains("MatchRecognize: pattern=(A+)"), "{plan}");
        assert_eq!(plan.contains("state=unbounded"), is_unbounded, "{plan}");
        db.run("DROP STREAMING QUERY q").await;
    }
}
