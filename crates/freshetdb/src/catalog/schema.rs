//! The catalog as DataFusion's `information_schema` sees it: what one user may describe.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    SchemaProvider, Session, TableProvider,
};
use datafusion::common::plan_err;
use datafusion::datasource::TableType;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;

use super::{CATALOG, Object, SCHEMA, is_reserved, lookup, objects};
use crate::access::{Access, Space};
use crate::engine::{Engine, upgrade};
use crate::planner::Planner;
use crate::{Result, sys};

pub(crate) fn catalog_list(engine: Weak<Engine>, user: &str) -> Arc<dyn CatalogProviderList> {
    let (list, catalog) = (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new());
    // Registering a schema in memory cannot fail.
    let _ =
        catalog.register_schema(SCHEMA, Arc::new(CatalogSchema { engine, user: user.to_owned() }));
    list.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
    Arc::new(list)
}

#[derive(Debug)]
struct CatalogSchema {
    engine: Weak<Engine>,
    user: String,
}

impl CatalogSchema {
    fn names(&self) -> Result<Vec<String>> {
        let engine = upgrade(&self.engine)?;
        let (access, names) =
            (Access::of(&engine, &self.user)?, objects(&engine)?.into_iter().map(|(name, _)| name));
        Ok(names
            .filter(|name| access.may_describe(Space::Object, name))
            .chain(sys::names())
            .collect())
    }

    fn describe(&self, name: &str) -> Result<Option<Description>> {
        let engine = upgrade(&self.engine)?;
        let is_shown =
            is_reserved(name) || Access::of(&engine, &self.user)?.may_describe(Space::Object, name);
        let (schema, kind, text) = match lookup(&engine, name)?.filter(|_| is_shown) {
            None => return Ok(None),
            Some(Object::Topic(topic)) => (Arc::clone(&topic.spec().schema), TableType::Base, None),
            Some(Object::Table(table)) => {
                let layout = engine.tables.layout(&engine, &table)?;
                (
                    Arc::new(layout.columns.project(&layout.visible().collect::<Vec<_>>())?),
                    TableType::Base,
                    None,
                )
            }
            Some(Object::View(view)) => {
                let plan = Planner::finite(&engine, &engine.state).view(&view)?;
                (Arc::clone(plan.schema().inner()), TableType::View, Some(view.text))
            }
            Some(Object::Provider(provider)) => (provider.schema(), provider.table_type(), None),
        };
        Ok(Some(Description { schema, kind, text }))
    }
}

#[async_trait]
impl SchemaProvider for CatalogSchema {
    fn table_names(&self) -> Vec<String> {
        self.names().unwrap_or_default()
    }

    /// A view that needs a missing function is left out, so that it does not hide the rest.
    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.describe(name).ok().flatten().map(|description| Arc::new(description) as _))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.describe(name).is_ok_and(|description| description.is_some())
    }
}

/// An object's columns without its rows, which are reached only through the planner and its checks.
#[derive(Debug)]
struct Description {
    schema: SchemaRef,
    kind: TableType,
    text: Option<String>,
}

#[async_trait]
impl TableProvider for Description {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        self.kind
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.text.as_deref()
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        _projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        plan_err!("a table cannot be read from this place in a statement")
    }
}
