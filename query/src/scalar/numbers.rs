//! Arithmetic. Integers and decimals are worked out in 128 bits, so where DuckDB overflows this still answers.

use anyhow::{Context, Result, ensure};

use super::casts::{OVERFLOW, cast, divide_rounding, power_of_ten};
use super::kernels::{exact, float};
use super::{Scalar, Type};
use crate::errors::refuse;

const BY_ZERO: &str = "division by zero. Divide by `nullif(divisor, 0)` to get null";

fn number(name: &str, value: &Scalar) -> Result<()> {
    if !value.ty.is_number() {
        refuse!("`{name}` needs a number, not {}", value.ty);
    }
    Ok(())
}

pub fn integer(name: &str, value: Scalar) -> Result<Scalar> {
    match value.ty {
        Type::Null => Ok(Scalar::null(Type::Int64)),
        _ if value.ty.is_integer() => Ok(value),
        _ => refuse!("`{name}` needs an integer, not {}", value.ty),
    }
}

pub fn double(name: &str, value: Scalar) -> Result<Scalar> {
    number(name, &value)?;
    cast(value, &Type::Double)
}

/// The type of a sum or difference.
pub fn result_type(name: &str, values: &[&Scalar]) -> Result<Type> {
    values.iter().try_for_each(|value| number(name, value))?;
    Ok(values.iter().fold(Type::Int128, |all, value| all.meet(&value.ty).unwrap_or(all)))
}

/// An operation whose result has the scale of its operands, once they are aligned.
fn aligned<const N: usize>(
    name: &'static str,
    operands: [Scalar; N],
    on_digits: impl Fn([i128; N]) -> Result<i128> + Send + Sync + 'static,
    on_doubles: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
) -> Result<Scalar> {
    let ty = result_type(name, &operands.each_ref())?;
    let mut operands = operands;
    for operand in &mut operands {
        // The kernel widens integers itself.
        if !(ty.is_integer() && operand.ty.is_integer()) {
            *operand = cast(operand.clone(), &ty)?;
        }
    }
    if ty == Type::Double { float(name, operands, on_doubles) } else { exact(name, operands, ty, on_digits) }
}

pub fn add(left: Scalar, right: Scalar) -> Result<Scalar> {
    aligned("+", [left, right], |[a, b]| a.checked_add(b).context(OVERFLOW), |[a, b]| a + b)
}

pub fn subtract(left: Scalar, right: Scalar) -> Result<Scalar> {
    aligned("-", [left, right], |[a, b]| a.checked_sub(b).context(OVERFLOW), |[a, b]| a - b)
}

pub fn negate(value: Scalar) -> Result<Scalar> {
    aligned("negate", [value], |[a]| a.checked_neg().context(OVERFLOW), |[a]| -a)
}

pub fn absolute(value: Scalar) -> Result<Scalar> {
    aligned("abs", [value], |[a]| a.checked_abs().context(OVERFLOW), |[a]| a.abs())
}

/// It has the sign of the dividend, as in C.
pub fn remainder(left: Scalar, right: Scalar) -> Result<Scalar> {
    aligned("%", [left, right], |[a, b]| a.checked_rem(b).context(BY_ZERO), |[a, b]| a % b)
}

pub fn multiply(left: Scalar, right: Scalar) -> Result<Scalar> {
    let product = |[a, b]: [i128; 2]| a.checked_mul(b).context(OVERFLOW);
    match (result_type("*", &[&left, &right])?, left.ty.scale().zip(right.ty.scale())) {
        (Type::Decimal(_), Some((a, b))) => {
            power_of_ten(a + b)?;
            exact("*", [left, right], Type::Decimal(a + b), product)
        }
        _ => aligned("*", [left, right], product, |[a, b]| a * b),
    }
}

pub fn divide(left: Scalar, right: Scalar) -> Result<Scalar> {
    float("/", [double("/", left)?, double("/", right)?], |[a, b]| a / b)
}

/// `//` rounds towards zero, as in C.
pub fn divide_integers(left: Scalar, right: Scalar) -> Result<Scalar> {
    let operands = [integer("//", left)?, integer("//", right)?];
    exact("//", operands, Type::Int128, |[a, b]| a.checked_div(b).context(BY_ZERO))
}

pub fn bitwise(
    name: &'static str,
    left: Scalar,
    right: Scalar,
    operation: fn(i128, i128) -> i128,
) -> Result<Scalar> {
    exact(name, [integer(name, left)?, integer(name, right)?], Type::Int128, move |[a, b]| {
        Ok(operation(a, b))
    })
}

/// `~`, whose result depends on the width of an unsigned operand.
pub fn complement(value: Scalar, is_signed: bool) -> Result<Scalar> {
    let value = integer("~", value)?;
    let ty = value.ty.clone();
    let all_ones = match ty.range() {
        Some((0, most)) => most,
        _ if is_signed || ty == Type::Int64 => -1,
        _ => refuse!("`~` needs to know its operand's width. Cast that to BIGINT, UINTEGER or UBIGINT"),
    };
    exact("~", [value], ty, move |[a]| Ok(a ^ all_ones))
}

pub fn shift_left(left: Scalar, right: Scalar) -> Result<Scalar> {
    exact("<<", [integer("<<", left)?, integer("<<", right)?], Type::Int128, |[value, bits]| {
        ensure!(value >= 0 && bits >= 0, "`<<` needs operands that are not negative");
        ensure!(value == 0 || bits < i128::from(value.leading_zeros()), OVERFLOW);
        Ok(value << bits.min(127))
    })
}

pub fn shift_right(left: Scalar, right: Scalar) -> Result<Scalar> {
    exact(">>", [integer(">>", left)?, integer(">>", right)?], Type::Int128, |[value, bits]| {
        // DuckDB gives 0 for a shift by the type's width or more, whatever the sign.
        ensure!(value >= 0 || bits < 8, "`>>` by {bits} needs a value that is not negative. Use `//`");
        Ok(if (0..127).contains(&bits) { value >> bits } else { 0 })
    })
}

pub fn bit_count(value: Scalar) -> Result<Scalar> {
    exact("bit_count", [integer("bit_count", value)?], Type::Int64, |[value]| {
        ensure!(value >= 0, "`bit_count` needs a value that is not negative");
        Ok(value.count_ones().into())
    })
}

pub fn sign(value: Scalar) -> Result<Scalar> {
    let sign = |[value]: [f64; 1]| f64::from(i8::from(value > 0.0) - i8::from(value < 0.0));
    cast(float("sign", [double("sign", value)?], sign)?, &Type::Int64)
}

/// Rounds half away from zero, to `digits` after the point.
pub fn round(value: Scalar, digits: Scalar) -> Result<Scalar> {
    let Some(digits @ -18..=18) = digits.as_integer() else {
        refuse!("`round` needs a constant number of digits, from -18 to 18")
    };
    let name = format!("round to {digits}");
    let ty = result_type("round", &[&value])?;
    let Some(scale) = ty.scale() else {
        let unit = power_of_ten(digits.unsigned_abs() as u32)? as f64;
        return float(name, [value], move |[value]| match (value * unit).round() / unit {
            _ if digits < 0 && !value.is_finite() => 0.0,
            _ if digits < 0 => (value / unit).round() * unit,
            rounded if rounded.is_finite() => rounded,
            _ => value,
        });
    };
    let kept = digits.clamp(0, scale.into()) as u32;
    let divisor = power_of_ten((i128::from(scale) - digits).max(0) as u32)?;
    let factor = power_of_ten((-digits).max(0) as u32)?;
    exact(name, [value], if ty.is_integer() { ty } else { Type::Decimal(kept) }, move |[value]| {
        divide_rounding(value, divisor).checked_mul(factor).context(OVERFLOW)
    })
}

/// `floor`, `ceil` or `trunc`.
pub fn to_whole(name: &'static str, value: Scalar) -> Result<Scalar> {
    let on_digits = move |digits: i128, unit: i128| match name {
        "floor" => digits.div_euclid(unit),
        "ceil" => digits / unit + i128::from(digits % unit > 0),
        _ => digits / unit,
    };
    let on_double = match name {
        "floor" => f64::floor,
        "ceil" => f64::ceil,
        _ => f64::trunc,
    };
    match value.ty {
        Type::Decimal(scale) => {
            let unit = power_of_ten(scale)?;
            exact(name, [value], Type::Decimal(0), move |[digits]| Ok(on_digits(digits, unit)))
        }
        _ if name == "trunc" && value.ty.is_integer() => Ok(value),
        _ => float(name, [double(name, value)?], move |[value]| on_double(value)),
    }
}

/// A term of a sum. No trace has the 2^40 rows that it would take to overflow with terms this small.
pub fn summable(value: Scalar) -> Result<Scalar> {
    let value = if value.ty == Type::Boolean { cast(value, &Type::Int64)? } else { value };
    let ty = result_type("sum", &[&value])?;
    if !matches!(value.ty, Type::Int128 | Type::Decimal(_)) {
        return cast(value, &ty);
    }
    exact("summable", [value], ty, |[term]| {
        ensure!(term.unsigned_abs() < 1 << 87, "a sum may not fit in 128 bits. Cast its terms to DOUBLE");
        Ok(term)
    })
}
