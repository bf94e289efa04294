//! The topics and tables of one query as of one commit, so that it sees no commit in part.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use freshetdb_store::{Snapshot, Table, TableId, Topic, TopicId};

use crate::access::Access;
use crate::engine::Engine;
use crate::{Result, table, topic};

/// An extension of the session that plans the query. A scan that is planned without it takes what
/// is stored now.
pub(crate) struct Snapshots(Snapshot);

impl Snapshots {
    pub(crate) fn take(access: &Access, plan: &LogicalPlan) -> Result<Self> {
        let (mut topics, mut tables) = (Vec::new(), Vec::new());
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                topics.extend(topic::topic_of(scan));
                tables.extend(table::table_of(scan).map(|stored| stored.table));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        // A frame may be run long after it was planned.
        access.require_reading(topics.iter().chain(&tables).copied())?;
        Ok(Self(access.engine.store.snapshot(&topics, &tables)?))
    }

    pub(crate) fn topic(engine: &Engine, state: &dyn Session, id: TopicId) -> Result<Arc<Topic>> {
        let taken = state.config().get_extension::<Self>();
        match taken.iter().flat_map(|taken| &taken.0.topics).find(|topic| topic.id() == id) {
            Some(topic) => Ok(Arc::clone(topic)),
            None => Ok(engine.store.snapshot(&[id], &[])?.topics.remove(0)),
        }
    }

    pub(crate) fn table(engine: &Engine, state: &dyn Session, id: TableId) -> Result<Arc<Table>> {
        let taken = state.config().get_extension::<Self>();
        match taken.iter().flat_map(|taken| &taken.0.tables).find(|table| table.id() == id) {
            Some(table) => Ok(Arc::clone(table)),
            None => Ok(engine.store.snapshot(&[], &[id])?.tables.remove(0)),
        }
    }
}
