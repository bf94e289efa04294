//! The rows of one key, in order.

use std::cmp::Ordering;
use std::collections::{BTreeMap, btree_map};
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

/// A stored row. Rows are ordered by time, order, arrival and value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub time: i64,
    /// Breaks ties in commit order. It is 0 for rows that may be retracted, which go by value.
    pub arrival: u64,
    /// The order, then the value.
    bytes: Arc<[u8]>,
    order_len: usize,
}

impl Entry {
    pub(crate) fn new(time: i64, order: &[u8], arrival: u64, value: &[u8]) -> Self {
        let bytes = match (order, value) {
            ([], []) => Arc::default(),
            ([], only) | (only, []) => Arc::from(only),
            _ => Arc::from([order, value].concat()),
        };
        Self { time, arrival, bytes, order_len: order.len() }
    }

    pub(crate) fn order(&self) -> &[u8] {
        &self.bytes[..self.order_len]
    }

    pub(crate) fn value(&self) -> &[u8] {
        &self.bytes[self.order_len..]
    }

    /// Whether `ORDER BY` cannot tell the two apart.
    pub(crate) fn is_peer_of(&self, other: &Self) -> bool {
        (self.time, self.order()) == (other.time, other.order())
    }

    /// Bounds that hold exactly this row's peers.
    pub(crate) fn peers(&self) -> (Self, Self) {
        let bound = |arrival| Self::new(self.time, self.order(), arrival, &[]);
        (bound(0), bound(u64::MAX))
    }

    pub(super) fn size(&self) -> usize {
        size_of::<(Self, Cell)>() + 2 * size_of::<usize>() + self.bytes.len()
    }
}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.time.cmp(&other.time))
            .then_with(|| self.order().cmp(other.order()))
            .then(self.arrival.cmp(&other.arrival))
            .then_with(|| self.value().cmp(other.value()))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What is kept with a row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Cell {
    /// How many copies there are. A row with none is absent.
    pub weight: i64,
    /// For the operator's own use.
    pub tag: i64,
}

impl Cell {
    pub(crate) fn tagged(tag: i64) -> Self {
        Self { weight: 1, tag }
    }
}

#[derive(Debug)]
pub(crate) enum Bag {
    Few(Vec<(Entry, Cell)>),
    Many(BTreeMap<Entry, Cell>),
}

impl Bag {
    /// Up to this many rows, moving the later ones costs less than a tree.
    const FEW: usize = 32;

    pub(super) const fn new() -> Self {
        Self::Few(Vec::new())
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Few(rows) => rows.len(),
            Self::Many(rows) => rows.len(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn iter(&self) -> Iter<'_> {
        self.range(..)
    }

    pub(crate) fn first(&self) -> Option<(&Entry, Cell)> {
        self.iter().next()
    }

    /// The rows whose time is from `least` to `most`.
    pub(crate) fn during(&self, least: i64, most: i64) -> Iter<'_> {
        let first_at = |time| Entry::new(time, &[], 0, &[]);
        match self {
            _ if least > most => Iter::Few([].iter()),
            Self::Few(rows) => {
                let start = rows.partition_point(|(row, _)| row.time < least);
                Iter::Few(rows[start..rows.partition_point(|(row, _)| row.time <= most)].iter())
            }
            Self::Many(_) if most == i64::MAX => self.range(first_at(least)..),
            Self::Many(_) => self.range(first_at(least)..first_at(most + 1)),
        }
    }

    /// The rows that `watermark` has passed. The end of the input passes all.
    pub(crate) fn before(&self, watermark: i64) -> Iter<'_> {
        match watermark {
            i64::MAX => self.iter(),
            _ => self.range(..Entry::new(watermark, &[], 0, &[])),
        }
    }

    pub(crate) fn range(&self, range: impl RangeBounds<Entry>) -> Iter<'_> {
        let rows = match self {
            Self::Few(rows) => rows,
            Self::Many(rows) => return Iter::Many(rows.range(range)),
        };
        let below = |bound: &Entry| rows.partition_point(|(row, _)| row < bound);
        let through = |bound: &Entry| rows.partition_point(|(row, _)| row <= bound);
        let start = match range.start_bound() {
            Bound::Included(first) => below(first),
            Bound::Excluded(before) => through(before),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => through(last),
            Bound::Excluded(after) => below(after),
            Bound::Unbounded => rows.len(),
        };
        Iter::Few(rows[start..end].iter())
    }

    /// Gives a row the cell that `change` makes of the one that it has. Returns both.
    pub(super) fn update(&mut self, entry: &Entry, change: impl Fn(Cell) -> Cell) -> (Cell, Cell) {
        let absent = Cell::default();
        let changed = |old| (old, Some(change(old)).filter(|new| new.weight > 0).unwrap_or(absent));
        let rows = match self {
            Self::Few(rows) => rows,
            Self::Many(rows) => {
                let slot = rows.entry(entry.clone());
                let (old, new) = changed(match &slot {
                    btree_map::Entry::Occupied(slot) => *slot.get(),
                    btree_map::Entry::Vacant(_) => absent,
                });
                match slot {
                    btree_map::Entry::Occupied(slot) if new == absent => drop(slot.remove()),
                    _ if new == absent => {}
                    slot => drop(slot.insert_entry(new)),
                }
                return (old, new);
            }
        };
        let place = rows.binary_search_by(|(row, _)| row.cmp(entry));
        let (old, new) = changed(place.map_or(absent, |at| rows[at].1));
        match place {
            Ok(at) if new == absent => drop(rows.remove(at)),
            Ok(at) => rows[at].1 = new,
            Err(_) if new == absent => {}
            // Most keys never get a second row.
            Err(_) if rows.capacity() == 0 => *rows = vec![(entry.clone(), new)],
            Err(at) => rows.insert(at, (entry.clone(), new)),
        }
        if rows.len() > Self::FEW {
            *self = Self::Many(std::mem::take(rows).into_iter().collect());
        }
        (old, new)
    }
}

#[derive(Clone)]
pub(crate) enum Iter<'a> {
    Few(std::slice::Iter<'a, (Entry, Cell)>),
    Many(btree_map::Range<'a, Entry, Cell>),
}

impl Iter<'_> {
    /// The rows, free of their bag.
    pub(crate) fn into_vec(self) -> Vec<(Entry, Cell)> {
        self.map(|(entry, cell)| (entry.clone(), cell)).collect()
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a Entry, Cell);

    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Few(rows) => rows.next().map(|(entry, cell)| (entry, *cell)),
            Self::Many(rows) => rows.next().map(|(entry, cell)| (entry, *cell)),
        }
    }
}

impl DoubleEndedIterator for Iter<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        match self {
            Self::Few(rows) => rows.next_back().map(|(entry, cell)| (entry, *cell)),
            Self::Many(rows) => rows.next_back().map(|(entry, cell)| (entry, *cell)),
        }
    }
}
