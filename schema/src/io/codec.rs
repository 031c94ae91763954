//! How a field of a row becomes an Arrow column, and back.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::*;

use crate::Named;

/// A column's Arrow type, and the names that it can hold if it is an enum.
pub struct Layout {
    pub data_type: DataType,
    pub nullable: bool,
    /// Whether older traces of this format lack it.
    pub added: bool,
    pub names: Vec<(&'static str, &'static str)>,
}

impl From<DataType> for Layout {
    fn from(data_type: DataType) -> Self {
        Self { data_type, nullable: false, added: false, names: Vec::new() }
    }
}

/// One column of a table of `Row`.
pub struct Column<Row> {
    pub name: &'static str,
    pub about: &'static str,
    pub layout: Layout,
    pub gather: fn(&[Row]) -> ArrayRef,
    /// Fills default rows from an array that has the layout's type.
    pub scatter: fn(&dyn Array, &mut [Row]) -> Scattered,
}

/// What was wrong with an array's values, if anything.
pub type Scattered = Result<(), String>;

pub trait Codec<T: 'static> {
    fn layout() -> Layout;
    fn gather<'a>(cells: impl ExactSizeIterator<Item = &'a T> + Clone) -> ArrayRef;
    fn scatter<'a>(array: &dyn Array, cells: impl Iterator<Item = &'a mut T>) -> Scattered;
}

/// A value is stored as it is.
pub struct Plain;
/// Zero is stored as null.
pub struct Sparse;
/// An enum is stored as its name.
pub struct Name;
/// A value is stored as it is, and is empty in a trace from before its column was added.
pub struct Added;

impl<T: 'static> Codec<T> for Added
where
    Plain: Codec<T>,
{
    fn layout() -> Layout {
        Layout { added: true, ..Plain::layout() }
    }

    fn gather<'a>(cells: impl ExactSizeIterator<Item = &'a T> + Clone) -> ArrayRef {
        Plain::gather(cells)
    }

    fn scatter<'a>(array: &dyn Array, cells: impl Iterator<Item = &'a mut T>) -> Scattered {
        Plain::scatter(array, cells)
    }
}

macro_rules! plain {
    ($type:ty, $layout:expr, |$cells:ident| $gather:expr, |$array:ident| $values:expr) => {
        impl Codec<$type> for Plain {
            fn layout() -> Layout {
                $layout.into()
            }

            fn gather<'a>($cells: impl ExactSizeIterator<Item = &'a $type> + Clone) -> ArrayRef {
                Arc::new($gather)
            }

            fn scatter<'a>($array: &dyn Array, cells: impl Iterator<Item = &'a mut $type>) -> Scattered {
                cells.zip($values).for_each(|(cell, value)| *cell = value);
                Ok(())
            }
        }
    };
}

macro_rules! integer {
    ($type:ty, $arrow:ty) => {
        plain!(
            $type,
            <$arrow>::DATA_TYPE,
            |cells| PrimitiveArray::<$arrow>::from(cells.copied().collect::<Vec<_>>()),
            |array| array.as_primitive::<$arrow>().values().iter().copied()
        );

        impl Codec<$type> for Sparse {
            fn layout() -> Layout {
                Layout { nullable: true, ..<$arrow>::DATA_TYPE.into() }
            }

            fn gather<'a>(cells: impl ExactSizeIterator<Item = &'a $type> + Clone) -> ArrayRef {
                let values: Vec<$type> = cells.copied().collect();
                let present = BooleanBuffer::collect_bool(values.len(), |row| values[row] != 0);
                Arc::new(PrimitiveArray::<$arrow>::new(values.into(), Some(NullBuffer::new(present))))
            }

            fn scatter<'a>(array: &dyn Array, cells: impl Iterator<Item = &'a mut $type>) -> Scattered {
                if array.null_count() < array.len() {
                    cells
                        .zip(array.as_primitive::<$arrow>())
                        .for_each(|(cell, value)| *cell = value.unwrap_or(0));
                }
                Ok(())
            }
        }
    };
}

integer!(u32, UInt32Type);
integer!(u64, UInt64Type);
plain!(bool, DataType::Boolean, |cells| BooleanArray::from(cells.copied().collect::<Vec<_>>()), |array| {
    array.as_boolean().values()
});
plain!(String, DataType::Utf8, |cells| StringArray::from_iter_values(cells), |array| strings(array));
plain!(Vec<u8>, DataType::Binary, |cells| BinaryArray::from_iter_values(cells), |array| array
    .as_binary::<i32>()
    .iter()
    .map(|bytes| bytes.unwrap_or_default().to_vec()));
plain!(
    Vec<String>,
    DataType::List(element(DataType::Utf8)),
    |cells| list(
        cells.clone().map(Vec::len),
        StringArray::from_iter_values(cells.flatten().collect::<Vec<_>>())
    ),
    |array| array
        .as_list::<i32>()
        .iter()
        .map(|list| list.map_or(Vec::new(), |list| strings(&list).collect()))
);
plain!(
    Vec<i64>,
    DataType::List(element(DataType::Int64)),
    |cells| list(cells.clone().map(Vec::len), Int64Array::from_iter_values(cells.flatten().copied())),
    |array| integer_lists(array).map(<[i64]>::to_vec)
);

impl Codec<[i64; 32]> for Plain {
    fn layout() -> Layout {
        <Self as Codec<Vec<i64>>>::layout()
    }

    fn gather<'a>(cells: impl ExactSizeIterator<Item = &'a [i64; 32]> + Clone) -> ArrayRef {
        let values = cells.clone().copied().collect::<Vec<_>>().into_flattened();
        Arc::new(list(cells.map(|cell| cell.len()), Int64Array::from(values)))
    }

    fn scatter<'a>(array: &dyn Array, cells: impl Iterator<Item = &'a mut [i64; 32]>) -> Scattered {
        for (cell, list) in cells.zip(integer_lists(array)) {
            *cell = list.try_into().map_err(|_| format!("a list of {} where 32 are needed", list.len()))?;
        }
        Ok(())
    }
}

impl<T: Named> Codec<T> for Name {
    fn layout() -> Layout {
        let data_type = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        Layout { names: T::ALL.iter().map(|&(_, name, about)| (name, about)).collect(), ..data_type.into() }
    }

    fn gather<'a>(cells: impl ExactSizeIterator<Item = &'a T> + Clone) -> ArrayRef {
        let keys = Int32Array::from(cells.map(|cell| cell.index() as i32).collect::<Vec<_>>());
        let names = StringArray::from_iter_values(T::ALL.iter().map(|entry| entry.1));
        Arc::new(DictionaryArray::new(keys, Arc::new(names)))
    }

    fn scatter<'a>(array: &dyn Array, cells: impl Iterator<Item = &'a mut T>) -> Scattered {
        let array = array.as_dictionary::<Int32Type>();
        let names = array.values().as_string::<i32>();
        let known: Vec<Option<T>> = names
            .iter()
            .map(|name| T::ALL.iter().find(|entry| Some(entry.1) == name).map(|entry| entry.0))
            .collect();
        for (cell, &key) in cells.zip(array.keys().values()) {
            match known.get(key as usize) {
                Some(Some(value)) => *cell = *value,
                Some(None) => return Err(format!("the unknown name {:?}", names.value(key as usize))),
                None => return Err("a name that its dictionary lacks".into()),
            }
        }
        Ok(())
    }
}

fn element(data_type: DataType) -> FieldRef {
    Arc::new(Field::new("element", data_type, false))
}

fn list(lengths: impl Iterator<Item = usize>, values: impl Array + 'static) -> ListArray {
    ListArray::new(
        element(values.data_type().clone()),
        OffsetBuffer::from_lengths(lengths),
        Arc::new(values),
        None,
    )
}

fn strings(array: &dyn Array) -> impl Iterator<Item = String> {
    array.as_string::<i32>().iter().map(|text| text.unwrap_or_default().to_owned())
}

fn integer_lists(array: &dyn Array) -> impl Iterator<Item = &[i64]> {
    let lists = array.as_list::<i32>();
    let values = lists.values().as_primitive::<Int64Type>().values();
    lists.offsets().windows(2).map(|ends| &values[ends[0] as usize..ends[1] as usize])
}
