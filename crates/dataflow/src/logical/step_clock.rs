//! Keeps the optimizer from evaluating, once, what changes while a stream runs.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
};
use datafusion::optimizer::AnalyzerRule;

use super::{is_stream, rewrite_expressions};

/// In a plan that reads a stream, makes `now()` and its kin read the step's clock, and has other
/// stable functions called again in every step.
#[derive(Debug)]
pub struct UseStepClock;

impl AnalyzerRule for UseStepClock {
    fn name(&self) -> &str {
        "use_step_clock"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !is_stream(&plan)? {
            return Ok(plan);
        }
        read_step_clock(plan, config)
    }
}

/// What [`UseStepClock`] does, to any plan.
pub(crate) fn read_step_clock(plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
    let zone = config.execution.time_zone.as_deref().map(Arc::from);
    rewrite_expressions(plan, |expr, schema| match &expr {
        Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable => {
            Ok(Transformed::yes(match call.name() {
                "now" | "current_date" | "current_time" => {
                    let local = DataType::Timestamp(
                        TimeUnit::Nanosecond,
                        zone.clone().or(Some("+00:00".into())),
                    );
                    cast(cast(StepClock::default().call(), local), expr.get_type(schema)?)
                }
                _ => {
                    let signature = Signature::variadic_any(Volatility::Volatile);
                    let signature = if call.args.is_empty() {
                        Signature::nullary(Volatility::Volatile)
                    } else {
                        signature
                    };
                    ScalarUDF::from(Unfolded { inner: Arc::clone(&call.func), signature })
                        .call(call.args.clone())
                }
            }))
        }
        _ => Ok(Transformed::no(expr)),
    })
}

/// The time of the running step. Clones share it.
#[derive(Debug, Clone)]
pub(crate) struct StepClock {
    nanos: Arc<AtomicI64>,
    signature: Signature,
}

impl Default for StepClock {
    fn default() -> Self {
        Self { nanos: Arc::default(), signature: Signature::nullary(Volatility::Volatile) }
    }
}

impl StepClock {
    pub(crate) fn set(&self, nanos: i64) {
        self.nanos.store(nanos, Ordering::Relaxed);
    }

    pub(crate) fn call(&self) -> Expr {
        ScalarUDF::from(self.clone()).call(Vec::new())
    }

    /// Makes `expr` read this clock.
    pub(crate) fn bind(&self, expr: Expr) -> Result<Expr> {
        let bound = expr.transform_up(|expr| match &expr {
            Expr::ScalarFunction(call) if call.func.inner().is::<Self>() => {
                Ok(Transformed::yes(self.call()))
            }
            _ => Ok(Transformed::no(expr)),
        })?;
        Ok(bound.data)
    }
}

/// A plan has one clock, so all mentions of it are equal.
impl PartialEq for StepClock {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}

impl Eq for StepClock {}

impl Hash for StepClock {
    fn hash<H: Hasher>(&self, _state: &mut H) {}
}

impl ScalarUDFImpl for StepClock {
    fn name(&self) -> &str {
        "step_time"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arg_types: &[DataType]) -> Result<DataType> {
        Ok(DataType::Timestamp(TimeUnit::Nanosecond, Some("+00:00".into())))
    }

    fn invoke_with_args(&self, _args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let now = self.nanos.load(Ordering::Relaxed);
        Ok(ColumnarValue::Scalar(ScalarValue::TimestampNanosecond(
            Some(now),
            Some("+00:00".into()),
        )))
    }
}

/// A function that the optimizer leaves alone.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Unfolded {
    inner: Arc<ScalarUDF>,
    signature: Signature,
}

impl ScalarUDFImpl for Unfolded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arg_types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(args)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.inner.invoke_with_args(args)
    }
}

/// Whether this node of an expression gives the same value when its step is replayed.
pub(crate) fn is_reproducible(expr: &Expr) -> bool {
    !expr.is_volatile_node() || is_clock(expr)
}

/// Whether this node of an expression is the step's time.
pub(crate) fn is_clock(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<StepClock>())
}
