//! The scalar functions that a query can call by name.

use anyhow::{Result, ensure};
use polars::prelude::*;

use super::casts::cast;
use super::kernels::{Row, by_row, float, owned};
use super::numbers::{self, double, integer};
use super::text::{self, characters, item_at, length};
use super::{Comparison, Scalar, Type, logic};
use crate::errors::refuse;

pub fn call(name: &str, arguments: &[Scalar]) -> Result<Scalar> {
    for family in [of_any, of_numbers, of_lists, of_text] {
        if let Some(call) = family(name, arguments)? {
            return Ok(call);
        }
    }
    let count =
        if arguments.len() == 1 { "1 argument".into() } else { format!("{} arguments", arguments.len()) };
    refuse!("there is no function `{name}` of {count}")
}

fn of_any(name: &str, arguments: &[Scalar]) -> Result<Option<Scalar>> {
    Ok(Some(match (name, arguments) {
        ("coalesce", [_, ..]) | ("ifnull", [_, _]) => logic::coalesce(arguments.to_vec())?,
        ("nullif", [value, unwanted]) => {
            let unwanted = logic::equal(value.clone(), unwanted.clone())?;
            logic::case(vec![(unwanted, Scalar::null(value.ty.clone()))], value.clone())?
        }
        ("if", [condition, then, otherwise]) => {
            logic::case(vec![(condition.clone(), then.clone())], otherwise.clone())?
        }
        ("greatest", [_, ..]) => logic::extreme(Comparison::Greater, arguments.to_vec())?,
        ("least", [_, ..]) => logic::extreme(Comparison::Less, arguments.to_vec())?,
        _ => return Ok(None),
    }))
}

fn of_numbers(name: &str, arguments: &[Scalar]) -> Result<Option<Scalar>> {
    let of_double = |function: fn(f64) -> f64| {
        float(name, [double(name, arguments[0].clone())?], move |[value]| function(value))
    };
    Ok(Some(match (name, arguments) {
        ("abs", [value]) => numbers::absolute(value.clone())?,
        ("sign", [value]) => numbers::sign(value.clone())?,
        ("round", [value]) => numbers::round(value.clone(), Scalar::integer(0))?,
        ("round", [value, digits]) => numbers::round(value.clone(), digits.clone())?,
        ("floor", [value]) => numbers::to_whole("floor", value.clone())?,
        ("ceil" | "ceiling", [value]) => numbers::to_whole("ceil", value.clone())?,
        ("trunc", [value]) => numbers::to_whole("trunc", value.clone())?,
        ("mod", [a, b]) => numbers::remainder(a.clone(), b.clone())?,
        ("xor", [a, b]) => numbers::bitwise("xor", a.clone(), b.clone(), |a, b| a ^ b)?,
        ("bit_count", [value]) => numbers::bit_count(value.clone())?,
        ("sqrt", [_]) => of_double(f64::sqrt)?,
        ("cbrt", [_]) => of_double(f64::cbrt)?,
        ("exp", [_]) => of_double(f64::exp)?,
        ("ln", [_]) => of_double(f64::ln)?,
        ("log" | "log10", [_]) => of_double(f64::log10)?,
        ("log2", [_]) => of_double(f64::log2)?,
        ("pow" | "power", [a, b]) => {
            float("pow", [double(name, a.clone())?, double(name, b.clone())?], |[a, b]| a.powf(b))?
        }
        ("isnan", [value]) => logic::equal(double(name, value.clone())?, Scalar::double(f64::NAN))?,
        ("hex" | "to_hex", [value]) => {
            by_row("hex", vec![integer(name, value.clone())?], Type::Text, |row| {
                ensure!(row.integer(0) >= 0, "`hex` needs a value that is not negative");
                Ok(owned(&format!("{:X}", row.integer(0))))
            })?
        }
        _ => return Ok(None),
    }))
}

fn of_lists(name: &str, arguments: &[Scalar]) -> Result<Option<Scalar>> {
    let [list @ Scalar { ty: Type::List(item), .. }, others @ ..] = arguments else { return Ok(None) };
    Ok(Some(match (name, others) {
        ("len" | "length" | "array_length", []) => {
            by_row("len", vec![list.clone()], Type::Int64, |row| Ok((row.list(0).len() as i64).into()))?
        }
        ("list_extract" | "array_extract", [place]) => {
            by_row("item", vec![list.clone(), integer(name, place.clone())?], (**item).clone(), |row| {
                let Some(index) = item_at(row.integer(1), row.list(0).len()) else {
                    return Ok(AnyValue::Null);
                };
                Ok(row.list(0).get(index)?.into_static())
            })?
        }
        ("list_contains" | "array_contains", [wanted]) if item.is_integer() || **item == Type::Text => {
            let wanted = if item.is_integer() {
                integer(name, wanted.clone())?
            } else {
                text::text(name, wanted.clone())?
            };
            by_row("list_contains", vec![list.clone(), wanted], Type::Boolean, |row| {
                let is_wanted = |item: AnyValue| match item.extract_str() {
                    Some(text) => text == row.text(1),
                    None => !item.is_null() && item.extract() == Some(row.integer(1)),
                };
                Ok(row.list(0).rechunk().iter().any(is_wanted).into())
            })?
        }
        _ => return Ok(None),
    }))
}

fn of_text(name: &str, arguments: &[Scalar]) -> Result<Option<Scalar>> {
    type Function = fn(&Row) -> Result<AnyValue<'static>>;
    // The first `texts` arguments are text, and the others integers.
    let kernel = |texts: usize, ty: Type, function: Function| {
        let converted = arguments.iter().cloned().enumerate();
        let converted = converted
            .map(|(place, value)| if place < texts { text::text(name, value) } else { integer(name, value) });
        by_row(name, converted.collect::<Result<_>>()?, ty, function)
    };
    let trimmed = || [arguments, &[Scalar::text(" ")]].concat();
    use Type::{Boolean, Int64, Text};
    Ok(Some(match (name, arguments) {
        ("len" | "length" | "char_length", [_]) => {
            kernel(1, Int64, |row| Ok((length(row.text(0)) as i64).into()))?
        }
        ("octet_length", [bytes @ Scalar { ty: Type::Bytes, .. }]) => {
            by_row(name, vec![bytes.clone()], Int64, |row| {
                Ok((row.0[0].extract_bytes().map_or(0, <[u8]>::len) as i64).into())
            })?
        }
        ("lower", [_]) => kernel(1, Text, |row| text::change_case(row.text(0), char::to_lowercase))?,
        ("upper", [_]) => kernel(1, Text, |row| text::change_case(row.text(0), char::to_uppercase))?,
        ("trim" | "ltrim" | "rtrim", [_]) => call(name, &trimmed())?,
        ("trim", [_, _]) => {
            kernel(2, Text, |row| Ok(owned(row.text(0).trim_matches(|c| row.text(1).contains(c)))))?
        }
        ("ltrim", [_, _]) => {
            kernel(2, Text, |row| Ok(owned(row.text(0).trim_start_matches(|c| row.text(1).contains(c)))))?
        }
        ("rtrim", [_, _]) => {
            kernel(2, Text, |row| Ok(owned(row.text(0).trim_end_matches(|c| row.text(1).contains(c)))))?
        }
        ("contains", [_, _]) => kernel(2, Boolean, |row| Ok(row.text(0).contains(row.text(1)).into()))?,
        ("starts_with" | "prefix", [_, _]) => {
            kernel(2, Boolean, |row| Ok(row.text(0).starts_with(row.text(1)).into()))?
        }
        ("ends_with" | "suffix", [_, _]) => {
            kernel(2, Boolean, |row| Ok(row.text(0).ends_with(row.text(1)).into()))?
        }
        ("strpos" | "instr", [_, _]) => kernel(2, Int64, |row| {
            Ok(row.text(0).find(row.text(1)).map_or(0, |at| length(&row.text(0)[..at]) as i64 + 1).into())
        })?,
        ("replace", [_, _, _]) => kernel(3, Text, |row| match row.text(1) {
            "" => Ok(owned(row.text(0))),
            old => Ok(owned(&row.text(0).replace(old, row.text(2)))),
        })?,
        ("substr" | "substring", [_, _]) => {
            kernel(1, Text, |row| text::substring(row.text(0), row.integer(1), u32::MAX.into()))?
        }
        ("substr" | "substring", [_, _, _]) => {
            kernel(1, Text, |row| text::substring(row.text(0), row.integer(1), row.integer(2)))?
        }
        ("left", [_, _]) => kernel(1, Text, |row| match row.integer(1) {
            dropped @ ..0 => Ok(characters(row.text(0), 0, length(row.text(0)) + dropped)),
            kept => Ok(characters(row.text(0), 0, kept)),
        })?,
        ("right", [_, _]) => kernel(1, Text, |row| match row.integer(1) {
            dropped @ ..0 => Ok(characters(row.text(0), dropped.saturating_neg(), i128::MAX)),
            kept => Ok(characters(row.text(0), length(row.text(0)) - kept, i128::MAX)),
        })?,
        ("split_part", [_, _, _]) => {
            kernel(2, Text, |row| Ok(text::split_part(row.text(0), row.text(1), row.integer(2))))?
        }
        ("concat", [_, ..]) => arguments.iter().try_fold(Scalar::text(""), |all, next| {
            text::join(all, logic::coalesce(vec![cast(next.clone(), &Text)?, Scalar::text("")])?)
        })?,
        ("regexp_matches", [value, pattern]) => text::regexp_matches(value.clone(), pattern, false)?,
        ("regexp_full_match", [value, pattern]) => text::regexp_matches(value.clone(), pattern, true)?,
        ("regexp_extract", [value, pattern]) => {
            text::regexp_extract(value.clone(), pattern, &Scalar::integer(0))?
        }
        ("regexp_extract", [value, pattern, group]) => text::regexp_extract(value.clone(), pattern, group)?,
        ("regexp_replace", [value, pattern, new]) => {
            text::regexp_replace(value.clone(), pattern, new, false)?
        }
        ("regexp_replace", [value, pattern, new, options]) if options.as_text() == Some("g") => {
            text::regexp_replace(value.clone(), pattern, new, true)?
        }
        _ => return Ok(None),
    }))
}
