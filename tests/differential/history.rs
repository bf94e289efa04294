//! Topics and tables, and the commits and restarts that they go through.

use super::random::Random;
use super::values::{Column, Domain, TYPES, Type};

/// How far a topic's watermark trails its column `ts`, in seconds.
const DELAY: i64 = 3;

/// A topic or a table. Its columns are `c0`, `c1` and so on, and a topic then has `ts`.
#[derive(Debug, Clone)]
pub struct Source {
    pub name: String,
    pub columns: Vec<Column>,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Topic {
        partitions: i64,
        is_keyed: bool,
    },
    /// The primary key is the first `key` columns.
    Table {
        key: usize,
    },
}

/// A write to one source.
#[derive(Debug, Clone)]
pub struct Write {
    pub source: String,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    /// `INSERT` or `UPSERT`.
    Add { verb: &'static str, rows: Vec<String> },
    /// A whole `UPDATE` or `DELETE`.
    Change(String),
}

#[derive(Debug, Clone)]
pub enum Step {
    /// Several writes share a commit through write streams.
    Commit(Vec<Write>),
    /// The queries start here, and find the earlier commits as a backlog.
    Create,
    /// It follows a commit at once, so a crash may find the queries at work.
    Restart { is_clean: bool, workers: usize },
}

#[derive(Debug, Clone)]
pub struct History {
    pub sources: Vec<Source>,
    pub steps: Vec<Step>,
    pub workers: usize,
    /// Whether batches are large, so that joins must be few.
    pub is_large: bool,
}

impl Source {
    fn new(random: &Random, name: &str, kind: Kind) -> Self {
        let mut columns = vec![Column::new(random, Type::Integer)];
        columns.extend(random.several(2, 4, || Column::new(random, random.pick(&TYPES))));
        if let Kind::Table { key } = kind {
            columns[..key].iter_mut().for_each(|column| column.is_nullable = false);
        }
        Self { name: name.into(), columns, kind }
    }

    pub fn is_topic(&self) -> bool {
        matches!(self.kind, Kind::Topic { .. })
    }

    pub fn create(&self) -> String {
        let column = |(index, column): (usize, &Column)| {
            let constraint = if column.is_nullable { "" } else { " NOT NULL" };
            format!("c{index} {}{constraint}", column.declared)
        };
        let columns: Vec<_> = self.columns.iter().enumerate().map(column).collect();
        let (name, columns) = (&self.name, columns.join(", "));
        match self.kind {
            Kind::Topic { partitions, is_keyed } => format!(
                "CREATE TOPIC {name} ({columns}, ts TIMESTAMP, \
                 WATERMARK FOR ts AS ts - INTERVAL '{DELAY}' SECOND) WITH (partitions = {partitions}{})",
                if is_keyed { ", key = c0" } else { "" }
            ),
            Kind::Table { key } => {
                let key = ["", ", PRIMARY KEY (c0)", ", PRIMARY KEY (c0, c1)"][key];
                format!("CREATE TABLE {name} ({columns}{key})")
            }
        }
    }
}

impl Write {
    fn statement(&self, options: &str) -> String {
        match &self.action {
            Action::Add { verb, rows } => {
                format!("{verb} INTO {}{options} VALUES {}", self.source, rows.join(", "))
            }
            Action::Change(statement) => statement.clone(),
        }
    }
}

/// The statements that make `writes` one commit. `id` names its write streams.
pub fn commit_statements(writes: &[Write], id: usize) -> Vec<String> {
    if let [write] = writes {
        return vec![write.statement("")];
    }
    let names: Vec<_> = writes.iter().map(|write| format!("{}_{id}", write.source)).collect();
    let stage = |(write, name): (&Write, &String)| {
        [
            format!("CREATE WRITE STREAM {name} ON {} WITH (TYPE = PENDING)", write.source),
            write.statement(&format!(" WITH (STREAM = {name})")),
            format!("FINALIZE WRITE STREAM {name}"),
        ]
    };
    let commit = format!("COMMIT WRITE STREAM {}", names.join(", "));
    writes.iter().zip(&names).flat_map(stage).chain([commit]).collect()
}

impl History {
    pub fn generate(seed: u64) -> Self {
        // The complement keeps these choices apart from those of the query with this seed.
        let random = &Random::new(!seed);
        let topic =
            || Kind::Topic { partitions: random.pick(&[1, 1, 2, 3]), is_keyed: random.percent(40) };
        let table = || Kind::Table { key: random.pick(&[0, 0, 1, 2]) };
        let sources = [("e0", topic()), ("e1", topic()), ("t0", table()), ("t1", table())];
        let sources = sources.map(|(name, kind)| Source::new(random, name, kind)).to_vec();

        let is_large = random.percent(5);
        let domain =
            Domain { has_extremes: random.percent(35), spread: if is_large { 8 } else { 1 } };
        let mut writer = Writer {
            random,
            domain,
            batch_limits: if is_large { [5, 40, 100] } else { [2, 5, 10] },
            latest: [random.pick(&[-12_000, 1_735_732_800_000]); 2],
        };
        let backlog = random.pick(&[0, 1, 1, 2]);
        let workers = || 1 + random.below(4);
        let mut steps = Vec::new();
        for commit in 0..backlog + 4 + random.below(3) {
            steps.extend((commit == backlog).then_some(Step::Create));
            steps.push(Step::Commit(writer.commit(&sources, commit)));
            if commit >= backlog && random.percent(20) {
                steps.push(Step::Restart { is_clean: random.percent(55), workers: workers() });
            }
        }
        Self { sources, steps, workers: workers(), is_large }
    }
}

struct Writer<'a> {
    random: &'a Random,
    domain: Domain,
    batch_limits: [usize; 3],
    /// The largest event time of each topic, in milliseconds.
    latest: [i64; 2],
}

impl Writer<'_> {
    /// The first commit fills most sources, so that the later ones have rows to meet and remove.
    fn commit(&mut self, sources: &[Source], number: usize) -> Vec<Write> {
        let random = self.random;
        let count =
            if number == 0 { random.pick(&[1, 3, 4, 4, 4]) } else { random.pick(&[1, 1, 3]) };
        let chosen = match count {
            1 => vec![random.pick(&[0, 1, 2, 2, 3, 3])],
            _ => random.some(count, count, &[0, 1, 2, 3]),
        };
        let write = |index: usize| {
            let source = &sources[index];
            let action = match source.kind {
                Kind::Table { .. } if count == 1 && random.percent(80) => self.change(source),
                Kind::Table { key: 1.. } if count == 1 && random.percent(40) => {
                    Action::Add { verb: "INSERT", rows: self.rows(source, index, 1) }
                }
                kind => {
                    let is_keyed = matches!(kind, Kind::Table { key: 1.. });
                    let rows = self.rows(source, index, random.pick(&self.batch_limits));
                    Action::Add { verb: if is_keyed { "UPSERT" } else { "INSERT" }, rows }
                }
            };
            Write { source: source.name.clone(), action }
        };
        chosen.into_iter().map(write).collect()
    }

    fn rows(&mut self, source: &Source, index: usize, limit: usize) -> Vec<String> {
        let (random, mut rows) = (self.random, Vec::new());
        for _ in 0..1 + random.below(limit) {
            let cells = source.columns.iter().map(|column| column.value(random, self.domain));
            let mut cells: Vec<_> = cells.collect();
            cells.extend(source.is_topic().then(|| self.event_time(index)));
            let copies = if random.percent(15) { 2 } else { 1 };
            rows.extend(std::iter::repeat_n(format!("({})", cells.join(", ")), copies));
        }
        rows
    }

    /// A time that is not before the watermark. It is often on the bound of a window.
    fn event_time(&mut self, topic: usize) -> String {
        let step =
            self.random.pick(&[-DELAY * 1000, -1000, -500, 0, 0, 500, 1000, 1000, 2000, 7000]);
        let time = self.latest[topic] + step;
        self.latest[topic] = time.max(self.latest[topic]);
        let time =
            freshetdb::datafusion::arrow::temporal_conversions::timestamp_ms_to_datetime(time);
        format!("'{}'", time.unwrap())
    }

    fn change(&self, source: &Source) -> Action {
        let (random, name) = (self.random, &source.name);
        let tested = random.pick(&[0, 0, 1, 2]);
        let value = source.columns[tested].family.literal(random);
        let condition = match random.below(10) {
            0 => "TRUE".into(),
            1 => format!("c{tested} IS NULL OR c0 % 2 = 0"),
            _ => format!("c{tested} {} {value}", random.pick(&["=", "<>", "<=", ">="])),
        };
        let set = random.below(source.columns.len());
        let value = source.columns[set].value(random, self.domain);
        Action::Change(match random.below(9) {
            0..4 => format!("DELETE FROM {name} WHERE {condition}"),
            4 => format!("UPDATE {name} SET c0 = c0 + 1 WHERE {condition}"),
            _ => format!("UPDATE {name} SET c{set} = {value} WHERE {condition}"),
        })
    }
}
