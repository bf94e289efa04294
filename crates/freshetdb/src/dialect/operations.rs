//! Plans the operations that the YQL parser leaves until the types of their arguments are known.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::{self, kernels::cmp};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::expr_fn::{abs, coalesce};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, cast,
};
use freshetdb_formats::sql_name;
use freshetdb_sql::yql::TYPED;

use super::kernel::kernel;
use super::{arithmetic, cast as casts, containers, documents, json_path, strings};

/// An argument, with its type.
#[derive(Clone)]
pub(super) struct Value {
    pub(super) expr: Expr,
    pub(super) of: DataType,
}

impl Value {
    /// The value by the standard `CAST`, which fails if it does not fit.
    pub(super) fn to(&self, to: &DataType) -> Expr {
        if self.of == *to { self.expr.clone() } else { cast(self.expr.clone(), to.clone()) }
    }

    /// The value as `to`, if its type is `accepted` or it is NULL.
    pub(super) fn checked(&self, accepted: bool, wanted: &str, to: &DataType) -> Result<Expr> {
        if accepted || self.of.is_null() { Ok(self.to(to)) } else { self.mismatch(wanted) }
    }

    pub(super) fn mismatch<T>(&self, wanted: &str) -> Result<T> {
        plan_err!("expected {wanted}, found {}", sql_name(&self.of))
    }

    pub(super) fn is_string(&self) -> bool {
        self.of.is_string() || self.of.is_binary()
    }

    pub(super) fn bytes(&self) -> Result<Expr> {
        self.checked(self.is_string(), "a string", &DataType::Binary)
    }

    pub(super) fn integer(&self) -> Result<Expr> {
        self.checked(self.of.is_integer(), "an integer", &DataType::Int64)
    }

    pub(super) fn constant(&self) -> Option<ScalarValue> {
        match &self.expr {
            Expr::Cast(cast) => cast.expr.as_literal()?.cast_to(&self.of).ok(),
            other => other.as_literal().cloned(),
        }
    }

    pub(super) fn constant_text(&self) -> Result<&str> {
        match self.expr.as_literal().and_then(|value| value.try_as_str().flatten()) {
            Some(text) => Ok(text),
            None => self.mismatch("a string literal"),
        }
    }
}

/// Replaces each call of [`TYPED`] with what it means.
#[derive(Debug)]
pub(crate) struct TypedOperations;

impl ExprPlanner for TypedOperations {
    fn plan_binary_op(
        &self,
        call: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let arguments = match call.left {
            Expr::ScalarFunction(marker) if marker.name() == TYPED => marker.args,
            left => return Ok(PlannerResult::Original(RawBinaryExpr { left, ..call })),
        };
        let typed = |expr: Expr| Ok(Value { of: expr.get_type(schema)?, expr });
        let arguments = arguments.into_iter().map(typed).collect::<Result<Vec<_>>>()?;
        let Some((name, arguments)) = arguments.split_first() else {
            return plan_err!("{TYPED} needs an operation");
        };
        let name = name.constant_text()?;
        plan(name, arguments)
            .map(PlannerResult::Planned)
            .or_else(|error| plan_err!("{name}: {}", error.find_root().message()))
    }
}

fn plan(name: &str, arguments: &[Value]) -> Result<Expr> {
    match (name, arguments) {
        ("+", [left, right]) => arithmetic::binary(left, Operator::Plus, right),
        ("-", [left, right]) => arithmetic::binary(left, Operator::Minus, right),
        ("*", [left, right]) => arithmetic::binary(left, Operator::Multiply, right),
        ("/", [left, right]) => arithmetic::binary(left, Operator::Divide, right),
        ("%", [left, right]) => arithmetic::binary(left, Operator::Modulo, right),
        ("-", [value]) => arithmetic::negate(value),
        ("ABS", [value]) => value.checked(value.of.is_numeric(), "a number", &value.of).map(abs),
        ("COALESCE", [_, ..]) => arithmetic::unify(arguments).map(coalesce),
        ("MAX_OF", [_, ..]) => arithmetic::extreme(name, arguments, cmp::gt),
        ("MIN_OF", [_, ..]) => arithmetic::extreme(name, arguments, cmp::lt),
        ("CASE", [branches @ .., otherwise]) => case(branches, otherwise),
        ("Unwrap", [value, message @ ..]) => unwrap(value, message.first()),

        ("CAST", [value, to]) => casts::plan(value, &to.of),
        ("CAST AS String", [value]) if value.of.is_binary() => Ok(value.expr.clone()),
        ("CAST AS String", [value]) => casts::plan(value, &DataType::Utf8),
        ("CAST AS Json", [value]) => documents::try_parse(value),
        ("CAST AS Uuid", [value]) => casts::uuid(value),

        ("AsList", _) => containers::list(arguments),
        ("AsStruct", _) => containers::structure(arguments),
        ("AsTuple", _) => containers::tuple(arguments),
        ("." | "[]" | "Yson::Lookup", [document, key])
            if document.of == documents::DOCUMENT || name == "Yson::Lookup" =>
        {
            documents::lookup(document, key)
        }
        ("." | "[]" | "DictLookup", [container, key]) => containers::item(container, key),
        ("DictContains", [dictionary, key]) => containers::has_key(dictionary, key),
        ("ListLength", [list]) => containers::length(list),
        ("ListHas", [list, item]) | ("IN", [item, list]) => containers::has(list, item),

        ("Json" | "Yson::ParseJson", [text]) => documents::parse(text),
        ("Yson::From", [value]) => documents::from(value),
        ("Yson::SerializeJson", [document]) => documents::serialize(document),
        ("Yson::ConvertTo", [document, to, nullability]) => {
            documents::convert(document, &to.of, nullability.constant_text()?)
        }
        ("JSON_VALUE", [document, path, to @ ..]) => {
            json_path::value(document, path, to.first().map(|to| &to.of))
        }
        ("JSON_QUERY", [document, path]) => json_path::query(document, path),
        ("JSON_EXISTS", [document, path]) => json_path::exists(document, path),

        _ => strings::plan(name, arguments),
    }
}

/// `branches` has each condition and then its result.
fn case(branches: &[Value], otherwise: &Value) -> Result<Expr> {
    let results: Vec<_> = branches.iter().skip(1).step_by(2).chain([otherwise]).cloned().collect();
    let mut results = arithmetic::unify(&results)?;
    let otherwise = results.pop().map(Box::new);
    let branch = |(condition, result): (&Value, Expr)| {
        let is_boolean = condition.of == DataType::Boolean;
        let condition = condition.checked(is_boolean, "a condition", &DataType::Boolean)?;
        Ok((Box::new(condition), Box::new(result)))
    };
    let branches = branches.iter().step_by(2).zip(results).map(branch).collect::<Result<_>>()?;
    Ok(Expr::Case(Case::new(None, branches, otherwise)))
}

fn unwrap(value: &Value, message: Option<&Value>) -> Result<Expr> {
    let message = message.map(strings::lossy_text).transpose()?;
    let arguments = [value.expr.clone()].into_iter().chain(message).collect();
    let of = value.of.clone();
    Ok(kernel("Unwrap", of.clone(), arguments, move |arrays| {
        let nulls = arrays[0].logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let Some(row) = nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) else {
            return Ok(compute::cast(&arrays[0], &of)?);
        };
        match arrays.get(1).filter(|message| message.is_valid(row)) {
            Some(text) => exec_err!("Unwrap met a NULL: {}", text.as_string::<i32>().value(row)),
            None => exec_err!("Unwrap met a NULL"),
        }
    }))
}

/// The function named [`TYPED`].
pub(crate) fn typed_udf() -> ScalarUDF {
    Marker(Signature::variadic_any(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Marker(Signature);

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        TYPED
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        plan_err!("{TYPED} is for the yql dialect's own use")
    }

    fn invoke_with_args(&self, _call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!("{TYPED} is for the yql dialect's own use")
    }
}
