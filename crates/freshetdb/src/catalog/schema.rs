//! The catalog as DataFusion's `information_schema` sees it.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::datasource::ViewTable;
use freshetdb_dataflow::Decoding;

use super::{Object, lookup, objects};
use crate::engine::{Engine, upgrade};
use crate::planner::Planner;
use crate::table::StoredTable;
use crate::topic::TopicTable;
use crate::{Result, sys};

#[derive(Debug)]
pub(crate) struct CatalogSchema(pub Weak<Engine>);

/// An object with the columns that `SELECT *` gives.
fn provider(engine: &Arc<Engine>, object: Object) -> Result<Arc<dyn TableProvider>> {
    Ok(match object {
        Object::Topic(topic) => Arc::new(
            TopicTable::new(engine, &topic, Decoding::Stored(Arc::clone(&topic.spec().schema)))
                .without_metadata(),
        ),
        Object::View(view) => Arc::new(ViewTable::new(
            Planner::finite(engine, &engine.state).view(&view)?,
            Some(view.text),
        )),
        Object::Table(table) => {
            Arc::new(StoredTable::new(engine, engine.tables.layout(engine, &table)?, true))
        }
        Object::Provider(provider) => provider,
    })
}

#[async_trait]
impl SchemaProvider for CatalogSchema {
    fn table_names(&self) -> Vec<String> {
        let objects = upgrade(&self.0).and_then(|engine| objects(&engine)).unwrap_or_default();
        objects.into_iter().map(|(name, _)| name).chain(sys::TABLES.map(str::to_owned)).collect()
    }

    /// A view that needs a missing function is left out, so that it does not hide the rest.
    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let engine = upgrade(&self.0)?;
        Ok(lookup(&engine, name)?.and_then(|object| provider(&engine, object).ok()))
    }

    fn table_exist(&self, name: &str) -> bool {
        upgrade(&self.0)
            .and_then(|engine| lookup(&engine, name))
            .is_ok_and(|object| object.is_some())
    }
}
