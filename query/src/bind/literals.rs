//! Constants, and the names of types.

use anyhow::{Context, Result, ensure};
use sqlparser::ast::{DataType, ExactNumberInfo, Value};

use crate::errors::{excerpt, refuse};
use crate::scalar::casts::{cast, power_of_ten, to_integer};
use crate::scalar::kernels::exact;
use crate::scalar::{Scalar, Type};
use crate::sql::{Parameter, Parameters, placeholder};

pub fn literal(value: &Value, parameters: &Parameters) -> Result<Scalar> {
    Ok(match value {
        Value::Null => Scalar::null(Type::Null),
        Value::Boolean(truth) => Scalar::boolean(*truth),
        Value::SingleQuotedString(text) => Scalar::text(text),
        Value::Number(digits, false) => number(&digits.replace('_', ""))?,
        Value::Placeholder(text) => match placeholder(text, parameters)? {
            Parameter::Null => Scalar::null(Type::Null),
            Parameter::Integer(value) => Scalar::integer(value),
            Parameter::Text(text) => Scalar::text(&text),
        },
        other => refuse!("{} is a kind of literal that is not supported", excerpt(other)),
    })
}

fn number(text: &str) -> Result<Scalar> {
    let unreadable = || format!("{} is not a number of at most 128 bits", excerpt(&text));
    if text.contains(['e', 'E']) {
        return Ok(Scalar::double(text.parse().with_context(unreadable)?));
    }
    let digits = text.replace('.', "").parse().ok().with_context(unreadable)?;
    let Some((_, fraction)) = text.split_once('.') else { return Ok(Scalar::integer(digits)) };
    power_of_ten(fraction.len() as u32)?;
    Ok(Scalar::exact(digits, Type::Decimal(fraction.len() as u32)))
}

pub fn cast_to(value: Scalar, ty: &DataType) -> Result<Scalar> {
    let signed = |bits: u32| (-1i128 << (bits - 1), (1 << (bits - 1)) - 1);
    if let DataType::Decimal(digits) | DataType::Numeric(digits) = ty {
        return to_decimal(value, digits);
    }
    match ty.to_string().to_uppercase().as_str() {
        "BOOLEAN" | "BOOL" => cast(value, &Type::Boolean),
        "TINYINT" => to_integer(value, Type::Int64, signed(8)),
        "SMALLINT" | "INT2" | "INT16" => to_integer(value, Type::Int64, signed(16)),
        "INTEGER" | "INT" | "INT4" | "INT32" => to_integer(value, Type::Int64, signed(32)),
        "BIGINT" | "INT8" | "INT64" => cast(value, &Type::Int64),
        "HUGEINT" | "INT128" => cast(value, &Type::Int128),
        "UTINYINT" | "UINT8" => to_integer(value, Type::Int128, (0, u8::MAX.into())),
        "USMALLINT" | "UINT16" => to_integer(value, Type::Int128, (0, u16::MAX.into())),
        "UINTEGER" | "UINT32" => cast(value, &Type::UInt32),
        "UBIGINT" | "UINT64" => cast(value, &Type::UInt64),
        "DOUBLE" | "DOUBLE PRECISION" | "FLOAT8" => cast(value, &Type::Double),
        "VARCHAR" | "TEXT" | "STRING" => cast(value, &Type::Text),
        "FLOAT" | "REAL" | "FLOAT4" => refuse!("there are no 32-bit floats. Cast to DOUBLE"),
        _ => refuse!("nothing can be cast to {}", excerpt(ty)),
    }
}

fn to_decimal(value: Scalar, digits: &ExactNumberInfo) -> Result<Scalar> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => (18, 3),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    ensure!(precision <= 38 && (0..=precision as i64).contains(&scale), "DECIMAL{digits} is not a type");
    let ty = Type::Decimal(scale as u32);
    exact(format!("at most {precision} digits"), [cast(value, &ty)?], ty, move |[value]| {
        ensure!(
            value.unsigned_abs() < 10u128.pow(precision as u32),
            "a number has more than {precision} digits"
        );
        Ok(value)
    })
}
