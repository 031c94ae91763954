//! From text to statements that Polars can run.
//!
//! Everything is done on tokens or on the syntax tree, so a string is never taken for code. Hex literals and
//! parameters travel through the parser as placeholders, and `arithmetic` gives them their values.

use std::ops::Range;

use anyhow::{Result, anyhow, bail, ensure};
use sqlparser::ast::{self, Ident};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserOptions};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::shape::Shape;
use crate::{arithmetic, launches};

/// The most tokens of a text, apart from literals and commas. It bounds the depth of the tree.
const MOST_TOKENS: usize = 20_000;

/// One query, ready to run on any traces.
pub struct Statement {
    pub(crate) sql: String,
    pub(crate) shape: Shape,
    /// It can see no event of any other.
    pub(crate) launches: Range<u32>,
    pub(crate) is_recipe: bool,
}

/// The statements of a text. Each `$name` in it takes the value of the last parameter of that name.
pub fn parse(text: &str, parameters: &[(String, String)]) -> Result<Vec<Statement>> {
    let tokens = tokens(&text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))?;
    for (name, _) in parameters {
        let placeholder = Token::Placeholder(format!("${name}"));
        ensure!(tokens.iter().any(|token| token.token == placeholder), "the query has no parameter `{name}`");
    }
    let options = ParserOptions::new().with_trailing_commas(true);
    let mut parser = Parser::new(&GenericDialect).with_options(options).with_tokens_with_locations(tokens);
    let statements = parser.parse_statements().map_err(|error| anyhow!("{error}"))?;
    // The parser stops without a word at an `END` that follows a statement.
    let rest = parser.peek_token();
    ensure!(rest.token == Token::EOF, "unexpected `{rest}`{}", rest.span.start);
    statements.into_iter().map(|statement| prepare(statement, parameters)).collect()
}

fn prepare(mut statement: ast::Statement, parameters: &[(String, String)]) -> Result<Statement> {
    let query = match &mut statement {
        ast::Statement::Explain { statement, .. } => &mut **statement,
        other => other,
    };
    let ast::Statement::Query(query) = query else {
        bail!("only SELECT and EXPLAIN can be run. Name a step with WITH; `--list` shows the tables");
    };
    let shape = Shape::of(query)?;
    arithmetic::make_exact(query, parameters, shape.counts_kinds)?;
    // An event's number counts those of all launches, and an alias may hide the column.
    let is_simple =
        shape.selects == 1 && !shape.columns.contains("event") && !shape.aliases.contains("launch");
    let launches = if is_simple { launches::wanted(query) } else { launches::ALL };
    Ok(Statement { sql: statement.to_string(), shape, launches, is_recipe: false })
}

/// Whether a text ends with a semicolon that is outside strings and comments.
pub fn is_finished(text: &str) -> bool {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().unwrap_or_default();
    tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
}

fn tokens(text: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location()?;
    for TokenWithSpan { token, span } in &mut tokens {
        // `0x1f` and the bytes `x'1f'`, which Polars refuses, are one token, and differ in their width.
        if let Token::HexStringLiteral(digits) = token
            && span.end.column == span.start.column + digits.len() as u64 + 2
        {
            *token = Token::Placeholder(format!("0x{digits}"));
        }
    }
    for pair in tokens.windows(2) {
        // Such a word would be taken for the number's alias.
        if let (Token::Number(..) | Token::Placeholder(_), Token::Word(_)) = (&pair[0].token, &pair[1].token)
        {
            bail!("`{}{}`{} is not a number. Write it as 255 or 0xff", pair[0], pair[1], pair[0].span.start);
        }
    }
    let is_data = |token: &Token| {
        use Token::*;
        matches!(token, Whitespace(_) | Comma | Number(..) | Placeholder(_) | SingleQuotedString(_))
    };
    let count = tokens.iter().filter(|token| !is_data(&token.token)).count();
    ensure!(count <= MOST_TOKENS, "the SQL has {count} words and operators; the limit is {MOST_TOKENS}");
    Ok(tokens)
}

/// A name that is printed in quotes, whatever it holds. The printer's own escaping skips quotes that look escaped.
pub fn quoted(name: &str) -> Ident {
    Ident::new(format!("\"{}\"", name.replace('"', "\"\"")))
}
