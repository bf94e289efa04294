//! What is stored about pools and classifiers.

use std::collections::BTreeMap;

use freshetdb_store::Store;
use serde::{Deserialize, Serialize};

use super::DEFAULT;
use crate::{Result, access, catalog};

const POOL_PREFIX: &str = "pool/";
const CLASSIFIER_PREFIX: &str = "classifier/";

/// An option of a pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Limit {
    Concurrency,
    Queue,
    LoadThreshold,
    TotalCpu,
    QueryCpu,
    TotalMemory,
    QueryMemory,
    Weight,
}

impl Limit {
    pub(super) const ALL: [Self; 8] = [
        Self::Concurrency,
        Self::Queue,
        Self::LoadThreshold,
        Self::TotalCpu,
        Self::QueryCpu,
        Self::TotalMemory,
        Self::QueryMemory,
        Self::Weight,
    ];

    /// Its option's key, and its column in `.sys/resource_pools`.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Concurrency => ("concurrent_query_limit", "ConcurrentQueryLimit"),
            Self::Queue => ("queue_size", "QueueSize"),
            Self::LoadThreshold => ("database_load_cpu_threshold", "DatabaseLoadCpuThreshold"),
            Self::TotalCpu => ("total_cpu_limit_percent_per_node", "TotalCpuLimitPercentPerNode"),
            Self::QueryCpu => ("query_cpu_limit_percent_per_node", "QueryCpuLimitPercentPerNode"),
            Self::TotalMemory => {
                ("total_memory_limit_percent_per_node", "TotalMemoryLimitPercentPerNode")
            }
            Self::QueryMemory => {
                ("query_memory_limit_percent_per_node", "QueryMemoryLimitPercentPerNode")
            }
            Self::Weight => ("resource_weight", "ResourceWeight"),
        }
    }

    pub(super) fn key(self) -> &'static str {
        self.names().0
    }

    pub(super) fn column(self) -> &'static str {
        self.names().1
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PoolRecord {
    pub id: u64,
    pub name: String,
    pub owner: String,
    /// Those that are set.
    pub limits: BTreeMap<Limit, f64>,
}

impl PoolRecord {
    /// It is stored only once it has been altered.
    pub(super) fn default_pool() -> Self {
        Self { id: 0, name: DEFAULT.to_owned(), owner: access::root(), limits: BTreeMap::new() }
    }

    pub(super) fn all(store: &Store) -> Result<Vec<Self>> {
        store.records(POOL_PREFIX).iter().map(|(key, bytes)| catalog::decode(key, bytes)).collect()
    }

    pub(super) fn key(&self) -> String {
        format!("{POOL_PREFIX}{}", self.name.to_lowercase())
    }

    pub(super) fn limit(&self, limit: Limit) -> Option<f64> {
        self.limits.get(&limit).copied()
    }

    /// The pool's part of the node, and one query's part, which is taken of the pool's.
    pub(super) fn fractions(&self, total: Limit, query: Limit) -> (Option<f64>, Option<f64>) {
        let total = self.limit(total).map(|percent| percent / 100.0);
        (total, self.limit(query).map(|percent| total.unwrap_or(1.0) * percent / 100.0))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Classifier {
    pub name: String,
    pub rank: u64,
    /// The user or group that it is for, unless it is for everyone.
    pub member: Option<String>,
    pub pool: String,
}

impl Classifier {
    /// By rank.
    pub(super) fn all(store: &Store) -> Result<Vec<Self>> {
        let mut all = store
            .records(CLASSIFIER_PREFIX)
            .iter()
            .map(|(key, bytes)| catalog::decode(key, bytes))
            .collect::<Result<Vec<Self>>>()?;
        all.sort_by_key(|classifier| classifier.rank);
        Ok(all)
    }

    pub(super) fn key(&self) -> String {
        format!("{CLASSIFIER_PREFIX}{}", self.name.to_lowercase())
    }
}
