//! Conversions between types. None loses a value silently, but for the rounding that SQL asks for.

use anyhow::{Context, Result, ensure};
use polars::prelude::AnyValue;

use super::kernels::{by_row, exact, float, owned, rounded};
use super::{Scalar, Type};
use crate::errors::refuse;

pub const OVERFLOW: &str = "a number does not fit in 128 bits. Cast an operand to DOUBLE";
/// The most digits after the point.
const MAX_SCALE: u32 = 30;

pub fn power_of_ten(digits: u32) -> Result<i128> {
    if digits > MAX_SCALE {
        refuse!("a decimal has more than {MAX_SCALE} digits after its point. Cast an operand to DOUBLE");
    }
    Ok(10i128.pow(digits))
}

/// Rounds half away from zero.
pub fn divide_rounding(value: i128, divisor: i128) -> i128 {
    value / divisor + if (value % divisor).abs() * 2 >= divisor { value.signum() } else { 0 }
}

/// The value as another type, as `CAST` gives it.
pub fn cast(value: Scalar, to: &Type) -> Result<Scalar> {
    use Type::*;
    let from = value.ty.clone();
    match (&from, to) {
        _ if from == *to => Ok(value),
        (Null, _) => Ok(Scalar::null(to.clone())),
        (Boolean | UInt32 | UInt64 | Int64, Int128)
        | (Boolean | UInt32, UInt64 | Int64)
        | (Boolean, UInt32) => widen(value, to),
        (Boolean | UInt32 | UInt64 | Int64 | Int128, Double) => widen(value, to),
        (Decimal(scale), Double) => {
            let unit = power_of_ten(*scale)? as f64;
            float("cast to double", [value], move |[digits]| digits / unit)
        }
        (_, Boolean) if from.is_number() => by_row("cast to boolean", vec![value], Boolean, |row| {
            Ok((row.0[0].extract() != Some(0f64)).into())
        }),
        (_, UInt32 | UInt64 | Int64 | Int128) => {
            to_integer(value, to.clone(), to.range().unwrap_or_default())
        }
        (_, Decimal(scale)) => to_exact(value, *scale, to.clone()),
        (Text, Double) => by_row("parse a double", vec![value], Double, |row| {
            let number: Option<f64> = row.text(0).trim().parse().ok();
            Ok(number.with_context(|| format!("'{}' is not a number", row.text(0)))?.into())
        }),
        (_, Text) if from.is_number() || from == Boolean => to_text(value),
        _ => refuse!("{from} cannot be converted to {to}"),
    }
}

fn widen(value: Scalar, to: &Type) -> Result<Scalar> {
    let stored = to.stored();
    Scalar::kernel("widen", vec![value], to.clone(), move |columns| Ok(columns[0].cast(&stored)?))
}

/// An integer between two bounds, which `ty` can hold.
pub fn to_integer(value: Scalar, ty: Type, (least, most): (i128, i128)) -> Result<Scalar> {
    let whole = to_exact(value, 0, Type::Int128)?;
    exact(format!("cast to {least}..={most}"), [whole], ty, move |[value]| {
        ensure!(
            (least..=most).contains(&value),
            "{value} is out of the range of the type that it is cast to"
        );
        Ok(value)
    })
}

/// The digits of a number with `scale` of them after the point.
fn to_exact(value: Scalar, scale: u32, ty: Type) -> Result<Scalar> {
    let name = format!("cast to scale {scale}");
    match (&value.ty, value.ty.scale()) {
        (Type::Null, _) => Ok(Scalar::null(ty)),
        (Type::Boolean, _) => to_exact(widen(value, &Type::Int128)?, scale, ty),
        (_, Some(had)) if had <= scale => {
            let factor = power_of_ten(scale - had)?;
            exact(name, [value], ty, move |[digits]| digits.checked_mul(factor).context(OVERFLOW))
        }
        (_, Some(had)) => {
            let divisor = power_of_ten(had - scale)?;
            exact(name, [value], ty, move |[digits]| Ok(divide_rounding(digits, divisor)))
        }
        (Type::Double, _) => {
            let unit = power_of_ten(scale)? as f64;
            let to_integer = ty.is_integer();
            rounded(name, value, ty, move |number| {
                let digits = if to_integer { number.round_ties_even() } else { (number * unit).round() };
                ensure!(digits.abs() < 1e38, "{number} is out of the range of the type that it is cast to");
                Ok(digits as i128)
            })
        }
        (Type::Text, _) if ty.is_integer() => by_row(name, vec![value], ty, |row| {
            let number = parse_integer(row.text(0).trim());
            Ok(AnyValue::Int128(number.with_context(|| format!("'{}' is not an integer", row.text(0)))?))
        }),
        (from, _) => refuse!("{from} cannot be converted to {ty}"),
    }
}

/// Reads `-12` or `0x1f`.
pub fn parse_integer(text: &str) -> Option<i128> {
    match text.strip_prefix("0x") {
        Some(digits) if digits.starts_with('+') => None,
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(i128::from),
        None => text.parse().ok(),
    }
}

fn to_text(value: Scalar) -> Result<Scalar> {
    let scale = value.ty.scale().unwrap_or(0) as usize;
    by_row("cast to text", vec![value], Type::Text, move |row| {
        Ok(owned(&match row.0[0] {
            AnyValue::Boolean(truth) => truth.to_string(),
            AnyValue::Float64(number) => {
                let is_plain = number == 0.0 || (1e-4..1e15).contains(&number.abs());
                ensure!(is_plain, "{number:e} is too large or too small to be written as text");
                format!("{number:?}")
            }
            _ if scale == 0 => row.integer(0).to_string(),
            _ => {
                let mut text = format!("{:0width$}", row.integer(0).unsigned_abs(), width = scale + 1);
                text.insert(text.len() - scale, '.');
                if row.integer(0) < 0 { format!("-{text}") } else { text }
            }
        }))
    })
}

/// Converts values that are compared, or stand in for each other, to one type.
///
/// An integer constant takes the type of the others if it fits, so that `launch = 3` converts no column. A text
/// constant beside numbers is read as one.
pub fn unify(values: Vec<Scalar>) -> Result<Vec<Scalar>> {
    let meet = |all: Type, value: &Scalar| -> Result<Type> {
        let Some(both) = all.meet(&value.ty) else {
            refuse!("{all} and {} cannot be mixed. Cast one", value.ty)
        };
        Ok(both)
    };
    let (loose, firm): (Vec<_>, Vec<_>) =
        values.iter().partition(|value| value.as_integer().is_some() || value.as_text().is_some());
    let mut ty = firm.into_iter().try_fold(Type::Null, meet)?;
    for constant in loose {
        let number = constant.as_integer().or_else(|| parse_integer(constant.as_text()?));
        let fits =
            number.zip(ty.range()).is_some_and(|(number, (least, most))| (least..=most).contains(&number));
        if !fits {
            ty = meet(ty, constant)?;
        }
    }
    values.into_iter().map(|value| cast(value, &ty)).collect()
}
