//! `MOD(a, b)`, which is `a % b`.

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::physical_expr_common::datum::apply;

pub(crate) fn mod_udf() -> ScalarUDF {
    Modulo(Signature::user_defined(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Modulo(Signature);

impl Modulo {
    fn coercer<'a>(&self, arguments: &'a [DataType]) -> Result<BinaryTypeCoercer<'a>> {
        let [dividend, divisor] = take_function_args(self.name(), arguments)?;
        Ok(BinaryTypeCoercer::new(dividend, &Operator::Modulo, divisor))
    }
}

impl ScalarUDFImpl for Modulo {
    fn name(&self) -> &str {
        "mod"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let (dividend, divisor) = self.coercer(arguments)?.get_input_types()?;
        Ok(vec![dividend, divisor])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.coercer(arguments)?.get_result_type()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [dividend, divisor] = take_function_args(self.name(), &call.args)?;
        apply(dividend, divisor, numeric::rem)
    }

    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let [dividend, divisor] = take_function_args(self.name(), arguments)?;
        Ok(ExprSimplifyResult::Simplified(dividend % divisor))
    }
}
