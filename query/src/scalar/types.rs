//! The types of values, and the type in which two of them meet.

use polars::prelude::DataType;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// That of a bare `NULL`, which becomes any other.
    Null,
    Boolean,
    UInt32,
    UInt64,
    Int64,
    /// That of all integer arithmetic, so that nothing in a trace overflows.
    Int128,
    /// An exact number with this many digits after the point, held as a scaled integer. `0.1 + 0.2 = 0.3`.
    Decimal(u32),
    Double,
    Text,
    Bytes,
    List(Box<Type>),
}

impl Type {
    /// The type that the schema calls by this name.
    pub fn named(name: &str) -> Self {
        match name {
            "uint32" => Self::UInt32,
            "uint64" => Self::UInt64,
            "int64" => Self::Int64,
            "boolean" => Self::Boolean,
            "binary" => Self::Bytes,
            "string" => Self::Text,
            list => Self::named(list.strip_prefix("list of ").expect("the schema has no other types")).list(),
        }
    }

    pub fn list(self) -> Self {
        Self::List(Box::new(self))
    }

    /// How Polars holds it.
    pub fn stored(&self) -> DataType {
        match self {
            Self::Null | Self::Boolean => DataType::Boolean,
            Self::UInt32 => DataType::UInt32,
            Self::UInt64 => DataType::UInt64,
            Self::Int64 => DataType::Int64,
            Self::Int128 | Self::Decimal(_) => DataType::Int128,
            Self::Double => DataType::Float64,
            Self::Text => DataType::String,
            Self::Bytes => DataType::Binary,
            Self::List(item) => item.stored().implode(),
        }
    }

    /// The least and the greatest value of an integer type.
    pub fn range(&self) -> Option<(i128, i128)> {
        match self {
            Self::UInt32 => Some((0, u32::MAX.into())),
            Self::UInt64 => Some((0, u64::MAX.into())),
            Self::Int64 => Some((i64::MIN.into(), i64::MAX.into())),
            Self::Int128 => Some((i128::MIN, i128::MAX)),
            _ => None,
        }
    }

    pub fn is_integer(&self) -> bool {
        self.range().is_some()
    }

    /// The digits after the point of an exact number.
    pub fn scale(&self) -> Option<u32> {
        match self {
            Self::Decimal(scale) => Some(*scale),
            Self::Null => Some(0),
            other => other.is_integer().then_some(0),
        }
    }

    pub fn is_number(&self) -> bool {
        self.scale().is_some() || *self == Self::Double
    }

    /// The type that holds the values of both, if there is one.
    pub fn meet(&self, other: &Self) -> Option<Self> {
        use Type::*;
        Some(match (self, other) {
            (a, b) if a == b => a.clone(),
            (Null, known) | (known, Null) => known.clone(),
            (Boolean, integer) | (integer, Boolean) if integer.is_integer() => integer.clone(),
            (a, b) if !a.is_number() || !b.is_number() => return None,
            (Double, _) | (_, Double) => Double,
            (Decimal(_), _) | (_, Decimal(_)) => Decimal(self.scale().max(other.scale())?),
            (UInt32, wider) | (wider, UInt32) => wider.clone(),
            _ => Int128,
        })
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Null => "NULL",
            Self::Boolean => "a boolean",
            Self::UInt32 | Self::UInt64 | Self::Int64 | Self::Int128 => "an integer",
            Self::Decimal(_) => "a decimal",
            Self::Double => "a double",
            Self::Text => "text",
            Self::Bytes => "bytes",
            Self::List(_) => "a list",
        })
    }
}
