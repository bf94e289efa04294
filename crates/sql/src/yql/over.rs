//! Window functions: `OVER` and `WINDOW`.

use sqlparser::ast::{
    Expr, Function, FunctionArguments, Ident, NamedWindowDefinition, NamedWindowExpr,
    NullTreatment, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};
use sqlparser::tokenizer::Token;

use super::literal::untyped;
use super::tree::{argument_list, function};
use crate::reader::Reader;
use crate::{Error, Result};

/// Each one's name in YQL and in standard SQL, and its least and most arguments. Any argument but
/// a first value is a count of rows.
const FUNCTIONS: &[(&str, &str, usize, usize)] = &[
    ("rownumber", "row_number", 0, 0),
    ("rank", "rank", 0, 0),
    ("denserank", "dense_rank", 0, 0),
    ("percentrank", "percent_rank", 0, 0),
    ("ntile", "ntile", 1, 1),
    ("lag", "lag", 1, 2),
    ("lead", "lead", 1, 2),
    ("firstvalue", "first_value", 1, 1),
    ("lastvalue", "last_value", 1, 1),
    ("nthvalue", "nth_value", 2, 2),
];

impl Reader<'_> {
    /// Reads the arguments and the window of the function `key`, if it needs one.
    pub(super) fn window_function(&mut self, key: &str, name: &Ident) -> Result<Option<Expr>> {
        let Some(&(_, standard, least, most)) = FUNCTIONS.iter().find(|(known, ..)| *known == key)
        else {
            return Ok(None);
        };
        let mut arguments = self.items(&Token::RParen, Self::yql_expr)?;
        if !(least..=most).contains(&arguments.len()) {
            let count =
                if least == most { least.to_string() } else { format!("{least} or {most}") };
            return Err(Error::new(format!("{name} takes {count} argument(s)"), name.span));
        }
        let counts = arguments.split_off(arguments.len().min(usize::from(key != "ntile")));
        let arguments = argument_list(arguments.into_iter().chain(counts.into_iter().map(untyped)));
        let mut call = function(Ident::with_span(name.span, standard), arguments);
        if key.ends_with("value") && !self.eat("RESPECT NULLS") && self.eat("IGNORE NULLS") {
            call.null_treatment = Some(NullTreatment::IgnoreNulls);
        }
        if !self.at("OVER") {
            return Err(self.expected(&format!("OVER after {name}")));
        }
        self.over(&mut call, name)?;
        Ok(Some(Expr::Function(call)))
    }

    /// Gives `call` the window that is next, if one is.
    pub(super) fn over(&mut self, call: &mut Function, name: &Ident) -> Result<()> {
        if !self.eat("OVER") {
            return Ok(());
        }
        if matches!(&call.args, FunctionArguments::List(list) if !list.clauses.is_empty()) {
            return Err(Error::unsupported(&format!("{name} with OVER"), name.span));
        }
        call.over = Some(match self.peek(0) {
            Token::LParen => WindowType::WindowSpec(self.window()?),
            _ => WindowType::NamedWindow(self.identifier("a window")?),
        });
        Ok(())
    }

    /// Reads `WINDOW name AS (...), ...`, if that is next.
    pub(super) fn named_windows(&mut self) -> Result<Vec<NamedWindowDefinition>> {
        if !self.eat("WINDOW") {
            return Ok(Vec::new());
        }
        self.commas(|reader| {
            let name = reader.identifier("a name for the window")?;
            reader.expect("AS")?;
            Ok(NamedWindowDefinition(name, NamedWindowExpr::WindowSpec(reader.window()?)))
        })
    }

    fn window(&mut self) -> Result<WindowSpec> {
        self.parser.expect_token(&Token::LParen)?;
        let is_partitioned = self.eat("PARTITION BY") || self.eat("PARTITION COMPACT BY");
        let partition_by = if is_partitioned { self.commas(Self::key)? } else { Vec::new() };
        self.refuse("in a window's PARTITION BY, ", &["AS"])?;
        let order_by =
            if self.eat("ORDER BY") { self.commas(Self::order_key)? } else { Vec::new() };
        // Standard SQL's default frame also takes in the later rows that tie with the present one.
        let running = (!order_by.is_empty()).then_some(WindowFrame {
            units: WindowFrameUnits::Rows,
            start_bound: WindowFrameBound::Preceding(None),
            end_bound: Some(WindowFrameBound::CurrentRow),
        });
        let window_frame = self.frame()?.or(running);
        self.refuse("in a window, ", &["EXCLUDE"])?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(WindowSpec { window_name: None, partition_by, order_by, window_frame })
    }

    fn frame(&mut self) -> Result<Option<WindowFrame>> {
        self.refuse("in YQL, a frame of ", &["GROUPS"])?;
        let units = if self.eat("ROWS") {
            WindowFrameUnits::Rows
        } else if self.eat("RANGE") {
            WindowFrameUnits::Range
        } else {
            return Ok(None);
        };
        let has_end = self.eat("BETWEEN");
        let start_bound = self.frame_bound()?;
        let end_bound = has_end.then(|| self.expect("AND").and_then(|()| self.frame_bound()));
        Ok(Some(WindowFrame { units, start_bound, end_bound: end_bound.transpose()? }))
    }

    fn frame_bound(&mut self) -> Result<WindowFrameBound> {
        if self.eat("CURRENT ROW") {
            return Ok(WindowFrameBound::CurrentRow);
        }
        let distance = (!self.eat("UNBOUNDED")).then(|| self.yql_expr()).transpose()?;
        let distance = distance.map(|distance| Box::new(untyped(distance)));
        if self.eat("PRECEDING") {
            Ok(WindowFrameBound::Preceding(distance))
        } else if self.eat("FOLLOWING") {
            Ok(WindowFrameBound::Following(distance))
        } else {
            Err(self.expected("PRECEDING or FOLLOWING"))
        }
    }
}
