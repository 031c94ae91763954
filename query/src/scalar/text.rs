//! Functions of text. Places count characters, from 1.

use anyhow::{Context, Result, anyhow, ensure};
use polars::prelude::AnyValue;
use regex::{Regex, RegexBuilder};

use super::casts::cast;
use super::kernels::{by_row, owned};
use super::{Scalar, Type};
use crate::errors::refuse;

pub fn text(name: &str, value: Scalar) -> Result<Scalar> {
    if !matches!(value.ty, Type::Text | Type::Null) {
        refuse!("`{name}` needs text, not {}", value.ty);
    }
    cast(value, &Type::Text)
}

/// `||`, which is null if either side is.
pub fn join(left: Scalar, right: Scalar) -> Result<Scalar> {
    by_row("||", vec![cast(left, &Type::Text)?, cast(right, &Type::Text)?], Type::Text, |row| {
        Ok(owned(&[row.text(0), row.text(1)].concat()))
    })
}

/// The characters from `start` up to `end`, both counted from 0, as far as the text has them.
pub fn characters(text: &str, start: i128, end: i128) -> AnyValue<'static> {
    let (start, end) =
        (start.clamp(0, text.len() as i128) as usize, end.clamp(0, text.len() as i128) as usize);
    owned(&text.chars().take(end).skip(start).collect::<String>())
}

pub fn length(text: &str) -> i128 {
    text.chars().count() as i128
}

/// A negative `first` counts from the end, and a negative `count` goes back from it.
pub fn substring(text: &str, first: i128, count: i128) -> Result<AnyValue<'static>> {
    let start = if first < 0 { length(text) + first } else { first - 1 };
    // DuckDB's answer there depends on what else the column holds.
    ensure!(
        first >= 0 || start >= 0 || count >= i128::from(u32::MAX),
        "`substr` starts before the text does. Use `right`"
    );
    Ok(characters(text, start.min(start.saturating_add(count)), start.max(start.saturating_add(count))))
}

pub fn split_part(text: &str, separator: &str, place: i128) -> AnyValue<'static> {
    let mut parts: Vec<&str> = text.split(separator).collect();
    if separator.is_empty() {
        parts.retain(|part| !part.is_empty());
    }
    owned(item_at(place, parts.len()).map_or("", |index| parts[index]))
}

/// The index of item `place`, which counts from 1, or from the end if it is negative.
pub fn item_at(place: i128, items: usize) -> Option<usize> {
    let index = if place < 0 { items as i128 + place } else { place - 1 };
    usize::try_from(index).ok().filter(|&index| index < items)
}

/// DuckDB changes the case of one character at a time, and never changes their number.
pub fn change_case<I: ExactSizeIterator<Item = char>>(
    text: &str,
    change: fn(char) -> I,
) -> Result<AnyValue<'static>> {
    let changed = text.chars().map(|character| {
        let mut changed = change(character);
        ensure!(changed.len() == 1, "the case of `{character}` cannot be changed");
        Ok(changed.next().unwrap_or(character))
    });
    Ok(owned(&changed.collect::<Result<String>>()?))
}

fn constant<'a>(name: &str, pattern: &'a Scalar) -> Result<&'a str> {
    let Some(text) = pattern.as_text() else { refuse!("the pattern of `{name}` must be constant text") };
    Ok(text)
}

fn compiled(pattern: &str) -> Result<Regex> {
    let why =
        |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
    RegexBuilder::new(pattern)
        .build()
        .map_err(|error| anyhow!("the pattern '{pattern}' is not valid: {}", why(error)))
}

fn matches(value: Scalar, pattern: &str) -> Result<Scalar> {
    let regex = compiled(pattern)?;
    by_row(format!("matches {pattern}"), vec![value], Type::Boolean, move |row| {
        Ok(regex.is_match(row.text(0)).into())
    })
}

pub fn like(value: Scalar, pattern: &Scalar, escape: Option<char>, ignore_case: bool) -> Result<Scalar> {
    if pattern.is_null() {
        return Ok(Scalar::null(Type::Boolean));
    }
    let mut regex = String::from(if ignore_case { "(?si)^" } else { "(?s)^" });
    let mut characters = constant("LIKE", pattern)?.chars();
    while let Some(character) = characters.next() {
        regex += &match character {
            _ if Some(character) == escape => {
                regex::escape(&characters.next().context("a LIKE pattern ends with its escape")?.to_string())
            }
            '%' => ".*".into(),
            '_' => ".".into(),
            _ => regex::escape(&character.to_string()),
        };
    }
    matches(text("LIKE", value)?, &(regex + "$"))
}

pub fn regexp_matches(value: Scalar, pattern: &Scalar, whole: bool) -> Result<Scalar> {
    let pattern = constant("regexp_matches", pattern)?;
    matches(text("regexp_matches", value)?, &if whole { format!("^(?:{pattern})$") } else { pattern.into() })
}

pub fn regexp_extract(value: Scalar, pattern: &Scalar, group: &Scalar) -> Result<Scalar> {
    let regex = compiled(constant("regexp_extract", pattern)?)?;
    let group = group.as_integer().and_then(|group| usize::try_from(group).ok());
    let group =
        group.filter(|&group| group < regex.captures_len()).context("the pattern has no such group")?;
    by_row(
        format!("group {group} of {regex}"),
        vec![text("regexp_extract", value)?],
        Type::Text,
        move |row| {
            Ok(owned(
                regex
                    .captures(row.text(0))
                    .and_then(|groups| groups.get(group))
                    .map_or("", |found| found.as_str()),
            ))
        },
    )
}

/// `\1` in the replacement stands for a group.
pub fn regexp_replace(value: Scalar, pattern: &Scalar, replacement: &Scalar, all: bool) -> Result<Scalar> {
    let regex = compiled(constant("regexp_replace", pattern)?)?;
    let mut template = String::new();
    let mut characters = constant("regexp_replace", replacement)?.chars();
    while let Some(character) = characters.next() {
        match character {
            '$' => template += "$$",
            '\\' => {
                let group = characters.next().and_then(|digit| digit.to_digit(10));
                let group = group.filter(|&group| (group as usize) < regex.captures_len());
                template +=
                    &format!("${{{}}}", group.context("a backslash in the replacement must name a group")?);
            }
            _ => template.push(character),
        }
    }
    let name = format!("replace {:?} by {template:?}, {all}", regex.as_str());
    by_row(name, vec![text("regexp_replace", value)?], Type::Text, move |row| {
        Ok(owned(&regex.replacen(row.text(0), usize::from(!all), &template)))
    })
}
