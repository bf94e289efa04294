//! DataFusion as Freshet sets it up.

use std::sync::Arc;

use crate::planner::ForgetFalseOrders;
use datafusion::catalog::TableProvider;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::optimizer::{Analyzer, Optimizer};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;
use freshetdb_dataflow::Environment;
use freshetdb_dataflow::logical::{
    CheckOverflow, CompareDecimals, CompareIntervals, FiniteAggregatesOnly, HoldFilters,
    KeepGuards, PlanGroupWindows, RewriteSubqueries, SlideBooleans, UseStepClock, window_markers,
};

use crate::Result;
use crate::catalog::{CATALOG, SCHEMA};
use crate::dialect::{TypedOperations, typed_udf};
use crate::modulo::mod_udf;
use crate::planner::{DateArithmetic, date_udf, navigate_udf};

/// What the embedding program registered.
#[derive(Debug, Default)]
pub(crate) struct Extensions {
    pub scalar_functions: Vec<ScalarUDF>,
    pub aggregate_functions: Vec<AggregateUDF>,
    pub tables: Vec<(String, Arc<dyn TableProvider>)>,
}

impl Extensions {
    /// DataFusion as Freshet sets it up, still without a catalog.
    pub(crate) fn session_state(&self, environment: &Environment) -> Result<SessionState> {
        let mut config = SessionConfig::new()
            .with_default_catalog_and_schema(CATALOG, SCHEMA)
            .with_create_default_catalog_and_schema(false)
            .with_information_schema(true)
            .with_target_partitions(environment.scheduler.workers())
            // Scans decode on every worker already, and this keeps their rows in commit order.
            .with_round_robin_repartition(false);
        config.options_mut().sql_parser.enable_ident_normalization = false;
        config.options_mut().sql_parser.map_string_types_to_utf8view = false;
        config.options_mut().sql_parser.collect_spans = true;
        // An ORDER BY in a view or a subquery is kept, or on a stream refused.
        config.options_mut().sql_parser.enable_subquery_sort_elimination = false;
        if let MemoryLimit::Finite(limit) = environment.memory.memory_limit() {
            // Each sort sets this much aside before it has seen a row.
            let reserved = &mut config.options_mut().execution.sort_spill_reservation_bytes;
            *reserved = (limit / 8 / environment.scheduler.workers()).min(*reserved);
        }

        let mut analyzers = Analyzer::new().rules;
        analyzers.insert(0, Arc::new(PlanGroupWindows));
        analyzers.splice(1..1, [Arc::new(RewriteSubqueries) as _, Arc::new(CompareDecimals) as _]);
        analyzers.extend([
            Arc::new(CompareIntervals) as _,
            Arc::new(SlideBooleans) as _,
            Arc::new(CheckOverflow) as _,
            Arc::new(KeepGuards) as _,
            Arc::new(UseStepClock) as _,
        ]);
        // This rule makes two aggregates of one, and a window must stay one operator.
        let mut optimizers = Optimizer::new().rules;
        for rule in optimizers
            .iter_mut()
            .filter(|rule| rule.name() == "single_distinct_aggregation_to_group_by")
        {
            *rule = Arc::new(FiniteAggregatesOnly(Arc::clone(rule)));
        }
        for rule in optimizers.iter_mut().filter(|rule| rule.name() == "push_down_filter") {
            *rule = Arc::new(HoldFilters(Arc::clone(rule)));
        }

        let mut physical = PhysicalOptimizer::new().rules;
        // These find a column by its name, and so may test another that has the same. Logical
        // plans have had their filters pushed down already.
        physical.retain(|rule| !rule.name().starts_with("FilterPushdown"));
        let joins_chosen = physical.iter().position(|rule| rule.name() == "join_selection");
        physical.insert(joins_chosen.map_or(0, |at| at + 1), Arc::new(ForgetFalseOrders));
        let mut builder = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(
                RuntimeEnvBuilder::new()
                    .with_memory_pool(Arc::clone(&environment.memory))
                    .build_arc()?,
            )
            .with_default_features()
            .with_analyzer_rules(analyzers)
            .with_optimizer_rules(optimizers)
            .with_physical_optimizer_rules(physical);
        builder.expr_planners().get_or_insert_default().insert(0, Arc::new(DateArithmetic));
        builder.expr_planners().get_or_insert_default().insert(0, Arc::new(TypedOperations));
        let mut state = builder.build();
        datafusion_functions_json::register_all(&mut state)?;
        for function in [date_udf(), mod_udf(), navigate_udf(), typed_udf()]
            .into_iter()
            .chain(window_markers())
            .chain(self.scalar_functions.iter().cloned())
        {
            state.register_udf(Arc::new(function))?;
        }
        for function in &self.aggregate_functions {
            state.register_udaf(Arc::new(function.clone()))?;
        }
        Ok(state)
    }
}
