//! Functions over arrays, as expressions.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

type Compute = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// Calls `compute` with one array for each argument. Calls with the same `name` and type are
/// taken for the same function, so the name must show whatever `compute` captures.
pub(super) fn kernel(
    name: impl Into<String>,
    returns: DataType,
    arguments: Vec<Expr>,
    compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    let signature = Signature::variadic_any(Volatility::Immutable);
    let kernel = Kernel { name: name.into(), returns, compute: Box::new(compute), signature };
    ScalarUDF::from(kernel).call(arguments)
}

/// The arguments of `expr`, if it calls the kernel `name`.
pub(super) fn arguments_of<'a>(expr: &'a Expr, name: &str) -> Option<&'a [Expr]> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == name => Some(&call.args),
        _ => None,
    }
}

pub(super) fn done(array: impl Array + 'static) -> Result<ArrayRef> {
    Ok(Arc::new(array))
}

struct Kernel {
    name: String,
    returns: DataType,
    compute: Box<Compute>,
    signature: Signature,
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.returns == other.returns
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = (self.compute)(&ColumnarValue::values_to_arrays(&call.args)?)?;
        Ok(match call.args.iter().all(|value| matches!(value, ColumnarValue::Scalar(_))) {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}
