//! The `standard` dialect, as `sqlparser` sees it.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::{DictionaryField, Expr};
use sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::lambda::parse_lambda;

/// [`GenericDialect`] with these differences. A comment is always a comment, and `q'...'` is not a
/// string, so that [`crate::split`] and the parser agree on where statements end. And backtracking
/// is bounded: `sqlparser` reads a malformed `CAST(CAST(...` twice at every level. JSON's arrows
/// bind tighter than any other binary operator, and there are lambdas.
#[derive(Debug)]
pub(crate) struct Standard {
    attempts_left: Cell<usize>,
}

impl Standard {
    /// A dialect with ample attempts for a text of `bytes` bytes.
    pub(crate) fn for_text(bytes: usize) -> Self {
        Self { attempts_left: Cell::new(bytes.saturating_mul(16).saturating_add(20_000)) }
    }
}

/// `{name: value, ...}`. Left to `sqlparser`, a first field named `d`, `t` or `ts` would start an
/// ODBC date.
fn parse_struct(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    let [Token::LBrace, Token::Word(_), Token::Colon] =
        parser.peek_tokens_ref().map(|next| &next.token)
    else {
        return None;
    };
    parser.advance_token();
    let fields = parser.parse_comma_separated(|parser| {
        let key = parser.parse_identifier()?;
        parser.expect_token(&Token::Colon)?;
        Ok(DictionaryField { key, value: Box::new(parser.parse_expr()?) })
    });
    Some(fields.and_then(|fields| {
        parser.expect_token(&Token::RBrace)?;
        Ok(Expr::Dictionary(fields))
    }))
}

macro_rules! as_generic {
    ($($feature:ident)*) => {
        $(fn $feature(&self) -> bool { GenericDialect.$feature() })*
    };
}

impl Dialect for Standard {
    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(left) = self.attempts_left.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        self.attempts_left.set(left);
        parse_struct(parser).or_else(|| parse_lambda(parser))
    }

    /// Left to `sqlparser`, `a IS DISTINCT FROM b AND c` would compare `a` with `b AND c`.
    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        let build = match parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            true => Expr::IsDistinctFrom,
            false => parser
                .parse_keywords(&[IS, NOT, DISTINCT, FROM])
                .then_some(Expr::IsNotDistinctFrom)?,
        };
        Some(
            parser
                .parse_subexpr(precedence)
                .map(|right| build(Box::new(left.clone()), Box::new(right))),
        )
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_json = matches!(parser.peek_token_ref().token, Token::Arrow | Token::LongArrow);
        is_json.then(|| Ok(self.prec_value(Precedence::MulDivModOp) + 1))
    }

    as_generic! {
        supports_unicode_string_literal supports_partition_by_after_order_by
        supports_array_join_syntax supports_group_by_expr supports_group_by_with_modifier
        supports_left_associative_joins_without_parens supports_connect_by supports_match_recognize
        supports_pipe_operator supports_start_transaction_modifier
        supports_window_function_null_treatment_arg supports_dictionary_syntax
        supports_window_clause_named_window_reference supports_parenthesized_set_variables
        supports_select_wildcard_except support_map_literal_syntax allow_extract_custom
        allow_extract_single_quotes supports_extract_comma_syntax
        supports_create_view_comment_syntax supports_parens_around_table_factor
        supports_values_as_table_factor supports_create_index_with_clause
        supports_explain_with_utility_options supports_limit_comma supports_update_order_by
        supports_from_first_select supports_projection_trailing_commas
        supports_asc_desc_in_column_definition supports_try_convert supports_bitwise_shift_operators
        supports_comment_on supports_load_extension supports_named_fn_args_with_assignment_operator
        supports_struct_literal supports_empty_projections supports_nested_comments
        supports_user_host_grantee supports_string_escape_constant
        supports_array_typedef_with_brackets supports_match_against supports_set_names
        supports_comma_separated_set_assignments supports_filter_during_aggregation
        supports_select_wildcard_exclude supports_data_type_signed_suffix supports_interval_options
        supports_select_wildcard_replace supports_select_wildcard_ilike
        supports_select_wildcard_rename supports_optimize_table supports_install supports_detach
        supports_prewhere supports_with_fill supports_limit_by supports_interpolate
        supports_settings supports_select_format supports_constraint_keyword_without_name
        supports_key_column_option supports_comma_separated_trim supports_cte_without_as
        supports_select_item_multi_column_alias supports_xml_expressions
    }
}
