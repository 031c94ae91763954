//! From text to syntax trees.
//!
//! Parameters stay placeholders until they become constants of a plan, so a string is never taken for code.

mod dialect;

use anyhow::{Context, Result, bail, ensure};
use sqlparser::ast;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use self::dialect::Sql;
use crate::errors::{Refusal, refuse};
use crate::scalar::casts::parse_integer;

/// The most tokens of a text, apart from literals and commas. It bounds the depth of the tree.
const MAX_TOKENS: usize = 20_000;

/// The value of a `$name`.
#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Null,
    Integer(i128),
    Text(String),
}

impl Parameter {
    /// An integer if it reads as one, and else a string. Single quotes around it force a string.
    pub fn read(text: &str) -> Self {
        match text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
            Some(inner) => Self::Text(inner.into()),
            None => parse_integer(text).map_or_else(|| Self::Text(text.into()), Self::Integer),
        }
    }
}

/// The values of a text's `$name`s. The last of a name counts.
#[derive(Clone, Default)]
pub struct Parameters(pub Vec<(String, Parameter)>);

impl Parameters {
    pub fn read(given: &[(String, String)]) -> Self {
        Self(given.iter().map(|(name, value)| (name.clone(), Parameter::read(value))).collect())
    }

    pub fn get(&self, placeholder: &str) -> Result<&Parameter> {
        let name = placeholder.trim_start_matches(['$', ':', '?', '@']);
        let given = self.0.iter().rfind(|parameter| parameter.0 == name);
        Ok(&given.with_context(|| format!("give `{name}` with --param {name}=VALUE"))?.1)
    }
}

/// One query, ready to run on any traces.
pub struct Statement {
    pub(crate) query: Box<ast::Query>,
    pub(crate) parameters: Parameters,
    /// Whether it asks for the query's plan, and not for its rows.
    pub(crate) explains: bool,
    pub(crate) is_recipe: bool,
}

/// The statements of a text. Each `$name` in it takes the value of the last parameter of that name.
pub fn parse(text: &str, parameters: &[(String, String)]) -> Result<Vec<Statement>> {
    statements(text, &Parameters::read(parameters))
}

pub fn statements(text: &str, parameters: &Parameters) -> Result<Vec<Statement>> {
    let tokens = tokens(text, true)?;
    for (name, _) in &parameters.0 {
        let placeholder = Token::Placeholder(format!("${name}"));
        ensure!(tokens.iter().any(|token| token.token == placeholder), "the query has no parameter `{name}`");
    }
    let mut parser = Parser::new(&Sql).with_tokens_with_locations(tokens);
    let statements = parser.parse_statements().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => Refusal("the SQL nests more than 50 deep".into()),
        ParserError::ParserError(why) | ParserError::TokenizerError(why) => {
            Refusal(format!("the SQL could not be read. {why}"))
        }
    })?;
    // The parser stops without a word at an `END` that follows a statement.
    let rest = parser.peek_token();
    ensure!(rest.token == Token::EOF, "unexpected `{rest}`{}", rest.span.start);
    let prepare = |statement| {
        let (statement, explains) = match statement {
            ast::Statement::Explain { statement, analyze: false, .. } => (*statement, true),
            other => (other, false),
        };
        let ast::Statement::Query(query) = statement else {
            refuse!("only SELECT and EXPLAIN can be run. Name a step with WITH; `--list` shows the tables");
        };
        Ok(Statement { query, parameters: parameters.clone(), explains, is_recipe: false })
    };
    statements.into_iter().map(prepare).collect()
}

/// Whether a text ends with a semicolon that is outside strings and comments.
pub fn is_finished(text: &str) -> bool {
    let tokens = Tokenizer::new(&Sql, text).tokenize().unwrap_or_default();
    tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
}

/// A hex literal becomes a placeholder of its own text. Without `unescape`, tokens print as they were written.
pub fn tokens(text: &str, unescape: bool) -> Result<Vec<TokenWithSpan>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut tokens = Tokenizer::new(&Sql, &text).with_unescape(unescape).tokenize_with_location()?;
    for TokenWithSpan { token, span } in &mut tokens {
        // `0x1f` and the bytes `x'1f'` are one token, and differ in their width.
        if let Token::HexStringLiteral(digits) = token
            && span.end.column == span.start.column + digits.len() as u64 + 2
        {
            *token = Token::Placeholder(format!("0x{}", digits.replace('_', "")));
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
    ensure!(count <= MAX_TOKENS, "the SQL has {count} words and operators; the limit is {MAX_TOKENS}");
    Ok(tokens)
}

/// The value of a placeholder: a hex literal or a parameter.
pub fn placeholder(text: &str, parameters: &Parameters) -> Result<Parameter> {
    if !text.starts_with("0x") {
        return parameters.get(text).cloned();
    }
    parse_integer(text)
        .map(Parameter::Integer)
        .with_context(|| format!("`{text}` is not a number of at most 64 bits"))
}
