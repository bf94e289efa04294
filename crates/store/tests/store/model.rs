//! Random operations, checked against a plain list of extents.

use freshetdb_store::*;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::*;

const PERIOD_SECONDS: u32 = 60;

struct Model {
    db: Db,
    id: TopicId,
    random: StdRng,
    /// Every extent as it was first seen, including those that have expired.
    history: Vec<Extent>,
    /// Every row ever written to each partition.
    partitions: Vec<Vec<i64>>,
    hold: Vec<u64>,
    /// How many extents retention has been entitled to remove so far.
    removable: usize,
}

impl Model {
    fn new(seed: u64) -> Self {
        let options = StoreOptions {
            inline_bytes: 2000,
            segment_bytes: 1500,
            flush_bytes: 3000,
            snapshot_log_bytes: 20_000,
            footer_cache_bytes: 10_000,
            background_maintenance: seed % 2 == 1,
            ..StoreOptions::default()
        };
        let db = Db::new(Storage::memory(), options);
        let id = db
            .create(TopicSpec { retention_period: Some(PERIOD_SECONDS * SECOND), ..spec("t", 1) });
        db.commit(|commit| commit.set_hold(id, 1, Vec::new()));
        Self {
            db,
            id,
            random: StdRng::seed_from_u64(seed),
            history: Vec::new(),
            partitions: vec![Vec::new()],
            hold: Vec::new(),
            removable: 0,
        }
    }

    fn ends(&self) -> Vec<u64> {
        Vec::from_iter(self.partitions.iter().map(|rows| rows.len() as u64))
    }

    fn step(&mut self) {
        let (db, id) = (&self.db, self.id);
        match self.random.random_range(0..100) {
            0..55 => self.append(),
            55..75 => db.clock.advance(self.random.random_range(0..10) * SECOND),
            75..82 => {
                let time = self.random.random();
                db.commit(|commit| commit.set_producer(id, 1, frontier(&[("at", time)])));
            }
            82..87 => {
                let ends = self.ends();
                self.hold.resize(ends.len(), 0);
                for (held, end) in self.hold.iter_mut().zip(ends) {
                    *held = self.random.random_range(*held..=end);
                }
                db.commit(|commit| commit.set_hold(id, 1, self.hold.clone()));
            }
            87..89 => {
                db.alter(id, |spec| spec.partitions += 1).unwrap();
                self.partitions.push(Vec::new());
            }
            89..95 => {
                db.store.maintain().unwrap();
                let start = self.offsets_after(self.removable);
                assert_eq!(db.topic(id).start_offsets(), start);
            }
            _ => self.db.reopen(),
        }
        let expired_by = self.db.clock.now() - i64::from(PERIOD_SECONDS) * 1_000_000_000;
        let is_removable = |extent: &&Extent| {
            let held = self.hold.get(extent.partition as usize).unwrap_or(&0);
            extent.write_time <= expired_by && extent.offsets.end <= *held
        };
        self.removable = self.history.iter().take_while(is_removable).count();
    }

    fn append(&mut self) {
        let ends = self.ends();
        let first = ends.iter().sum::<u64>() as i64;
        let most = if self.random.random_bool(0.3) { 300 } else { 5 };
        let rows = first..first + self.random.random_range(1..most);
        let frontier = self.db.topic(self.id).frontier();
        let receipt = self.db.append(self.id, rows.clone());
        rows.for_each(|n| self.partitions[n as usize % ends.len()].push(n));

        let topic = self.db.topic(self.id);
        for extent in stable(topic.extents(&ends, Budget::UNLIMITED).unwrap()) {
            assert_eq!(extent.commit, receipt.sequence);
            assert_eq!(extent.write_time, self.db.clock.now());
            assert_eq!(extent.frontier, frontier);
            self.history.push(extent);
        }
    }

    /// Each partition's offset after the first `count` extents.
    fn offsets_after(&self, count: usize) -> Vec<u64> {
        let mut offsets = vec![0; self.partitions.len()];
        for extent in &self.history[..count] {
            offsets[extent.partition as usize] = extent.offsets.end;
        }
        offsets
    }

    fn check(&mut self) {
        let topic = self.db.topic(self.id);
        let extents = stable(all_extents(&topic));
        let removed = self.history.len() - extents.len();
        assert!(removed <= self.removable);
        assert_eq!(extents, self.history[removed..]);
        assert_eq!(topic.start_offsets(), self.offsets_after(removed));
        assert_eq!(topic.end_offsets(), self.ends());
        let bytes = extents.iter().map(|extent| extent.bytes);
        assert_eq!(topic.stored_bytes(), bytes.sum::<u64>());

        let time = self.db.clock.now() - self.random.random_range(0..100) * 1_000_000_000;
        let earlier = self.history.partition_point(|e| e.write_time < time);
        let expected = self.offsets_after(earlier.max(removed));
        assert_eq!(topic.offsets_at(time).unwrap(), expected);
        self.check_read(&topic, &extents);
    }

    /// Reads a little from random offsets.
    fn check_read(&mut self, topic: &Topic, live: &[Extent]) {
        let bounds = topic.start_offsets().into_iter().zip(self.ends());
        let from = Vec::from_iter(bounds.map(|(start, end)| self.random.random_range(start..=end)));
        let rows = self.random.random_range(1..400);
        let mut expected = Vec::new();
        for extent in live {
            let partition = extent.partition as usize;
            let offsets = extent.offsets.start.max(from[partition])..extent.offsets.end;
            if expected.len() < rows {
                expected.extend(offsets.map(|at| self.partitions[partition][at as usize]));
            }
        }
        let budget = Budget { rows: rows as u64, ..Budget::UNLIMITED };
        let extents = topic.extents(&from, budget).unwrap();
        assert_eq!(numbers(topic, &extents), expected);
    }
}

#[test]
fn the_store_agrees_with_the_model() {
    for seed in 0..12 {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        for _ in 0..250 {
            model.step();
            model.check();
        }
        model.db.commit(|commit| commit.drop_topic(model.id));
        model.db.store.maintain().unwrap();
        assert_eq!(model.db.segments(), [""; 0]);
    }
}
