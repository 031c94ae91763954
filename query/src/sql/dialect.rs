//! DuckDB's grammar. The parser's own dialect of that name binds some operators more or less tightly than DuckDB
//! does, which would silently change what `'a' || 1 + 2` or `a IS DISTINCT FROM b AND c` means.

use std::any::TypeId;

use sqlparser::ast::{Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, DuckDbDialect, Precedence};
use sqlparser::keywords::Keyword::{DISTINCT, FROM, IS, NOT};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

#[derive(Debug)]
pub struct Sql;

macro_rules! supports {
    ($($feature:ident)+) => { $(fn $feature(&self) -> bool { true })+ };
}

impl Dialect for Sql {
    supports!(supports_trailing_commas supports_filter_during_aggregation supports_group_by_expr
        supports_bitwise_shift_operators supports_from_first_select supports_order_by_all
        supports_select_wildcard_exclude supports_select_wildcard_replace supports_notnull_operator
        supports_comma_separated_trim supports_numeric_literal_underscores);

    fn dialect(&self) -> TypeId {
        TypeId::of::<DuckDbDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        DuckDbDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        DuckDbDialect.is_identifier_part(character)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Between | Precedence::Like => DuckDbDialect.prec_value(Precedence::Eq) + 1,
            Precedence::Pipe | Precedence::Caret => DuckDbDialect.prec_value(Precedence::Ampersand),
            other => DuckDbDialect.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_like_a_bitwise_operator = matches!(
            parser.peek_token_ref().token,
            Token::StringConcat | Token::Tilde | Token::ExclamationMarkTilde
        );
        is_like_a_bitwise_operator.then(|| Ok(self.prec_value(Precedence::Ampersand)))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        parser.consume_token(&Token::Tilde).then(|| {
            let operand = parser.parse_subexpr(self.prec_value(Precedence::Ampersand))?;
            Ok(Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr: Box::new(operand) })
        })
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        let comparison = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(
            parser.parse_subexpr(precedence).map(|right| comparison(Box::new(left.clone()), Box::new(right))),
        )
    }
}
