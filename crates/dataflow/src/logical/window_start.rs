//! The start of a window that is not named by it.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use hashbrown::HashMap;

use crate::Windows;
use crate::arrays::nanoseconds;

/// The start of the window with the name `name`.
pub(super) fn window_start(windows: Windows, name: Expr) -> Expr {
    if windows.is_regular() {
        return name;
    }
    let signature = Signature::any(1, Volatility::Immutable);
    ScalarUDF::from(WindowStart { windows, signature }).call(vec![name])
}

/// The windows and the name, if `expr` is a call that [`window_start`] made.
pub(crate) fn as_window_start(expr: &Expr) -> Option<(Windows, &Expr)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((call.func.inner().downcast_ref::<WindowStart>()?.windows, call.args.first()?))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WindowStart {
    windows: Windows,
    signature: Signature,
}

impl ScalarUDFImpl for WindowStart {
    fn name(&self) -> &str {
        "window_start"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(arg_types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(args.arg_fields[0].as_ref().clone().with_name(self.name())))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let names = nanoseconds(&args.args[0].to_array(args.number_rows)?)?;
        let mut known = HashMap::new();
        let mut start = |name| *known.entry(name).or_insert_with(|| self.windows.start(name));
        let starts: Int64Array = names.iter().map(|name| name.map(&mut start)).collect();
        Ok(ColumnarValue::Array(cast(&starts, args.return_type())?))
    }
}
