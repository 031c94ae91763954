//! How a field of a row is put into a page, and taken from an Arrow array.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::*;
use parquet::basic::Encoding;

use super::pages::{Values, put_bytes};
use crate::Named;

/// A column's Arrow type, and the names that it can hold if it is an enum.
pub struct Layout {
    pub data_type: DataType,
    pub nullable: bool,
    /// Whether older traces of this format lack it.
    pub added: bool,
    pub names: Vec<(&'static str, &'static str)>,
    pub encoding: Encoding,
}

impl From<DataType> for Layout {
    fn from(data_type: DataType) -> Self {
        Self { data_type, nullable: false, added: false, names: Vec::new(), encoding: Encoding::PLAIN }
    }
}

/// One column of a table of `Row`.
pub struct Column<Row> {
    pub name: &'static str,
    pub about: &'static str,
    pub layout: Layout,
    pub pack: fn(&[Row], &mut Values),
}

/// A batch's values of one column, or what is wrong with them.
pub type Cells<'a, T> = Result<Cow<'a, [T]>, String>;

pub trait Codec<T: Clone + Default + 'static> {
    fn layout() -> Layout;
    fn pack<'a>(cells: impl ExactSizeIterator<Item = &'a T> + Clone, page: &mut Values);
    /// The array has the layout's type.
    fn unpack(array: &dyn Array) -> Cells<'_, T>;
}

/// A value is stored as it is.
pub struct Plain;
/// Zero is stored as null.
pub struct Sparse;
/// A number that seldom changes from row to row.
pub struct Runs;
/// A number that rises by one from row to row.
pub struct Counted;
/// An enum is stored as its name.
pub struct Name;
/// A column that older traces lack, where it reads as empty or zero. Zero is stored as null.
pub struct Added;

macro_rules! codec_of {
    ($codec:ty, $type:ty, $layout:expr, |$cells:ident, $page:ident| $pack:expr, |$array:ident| $unpack:expr) => {
        impl Codec<$type> for $codec {
            fn layout() -> Layout {
                $layout.into()
            }

            #[inline]
            fn pack<'a>($cells: impl ExactSizeIterator<Item = &'a $type> + Clone, $page: &mut Values) {
                $pack
            }

            fn unpack($array: &dyn Array) -> Cells<'_, $type> {
                Ok($unpack)
            }
        }
    };
}

macro_rules! integer {
    ($type:ty, $arrow:ty) => {
        codec_of!(
            Plain,
            $type,
            <$arrow>::DATA_TYPE,
            |cells, page| page.plain.extend(cells.flat_map(|cell| cell.to_le_bytes())),
            |array| Cow::Borrowed(array.as_primitive::<$arrow>().values())
        );
        codec_of!(
            Sparse,
            $type,
            Layout { nullable: true, ..<$arrow>::DATA_TYPE.into() },
            |cells, page| {
                let (mut cells, any) = (cells.clone(), cells.fold(0, |any, cell| any | cell) != 0);
                for count in (1..=cells.len()).rev().step_by(64).map(|left| left.min(64)) {
                    let (mut values, mut present, mut kept) = ([<$type>::to_le_bytes(0); 64], 0, 0);
                    for (row, cell) in (0..if any { count } else { 0 }).zip(&mut cells) {
                        values[kept % 64] = cell.to_le_bytes();
                        (present, kept) =
                            (present | u64::from(*cell != 0) << row, kept + usize::from(*cell != 0));
                    }
                    page.plain.extend_from_slice(values[..kept].as_flattened());
                    page.defined.push(present, count);
                }
            },
            |array| {
                let values = array.as_primitive::<$arrow>().values();
                array.nulls().map_or(Cow::Borrowed(&values[..]), |nulls| {
                    let mut cells = vec![0; values.len()];
                    nulls.valid_indices().for_each(|row| cells[row] = values[row]);
                    cells.into()
                })
            }
        );
        codec_of!(
            Added,
            $type,
            Layout { added: true, ..<Sparse as Codec<$type>>::layout() },
            |cells, page| Sparse::pack(cells, page),
            |array| <Sparse as Codec<$type>>::unpack(array)?
        );
    };
}

integer!(u32, UInt32Type);
integer!(u64, UInt64Type);
codec_of!(
    Runs,
    u32,
    Layout { encoding: Encoding::RLE_DICTIONARY, ..DataType::UInt32.into() },
    |cells, page| {
        let mut run = page.runs.pop().unwrap_or_default();
        for &cell in cells {
            if cell != run.0 {
                page.runs.extend(Some(std::mem::replace(&mut run, (cell, 0))).filter(|run| run.1 > 0));
            }
            run.1 += 1;
        }
        page.runs.push(run)
    },
    |array| <Plain as Codec<u32>>::unpack(array)?
);
codec_of!(
    Counted,
    u32,
    Layout { encoding: Encoding::DELTA_BINARY_PACKED, ..DataType::UInt32.into() },
    |cells, page| page.deltas.extend(&cells.map(|&cell| cell.into()).collect::<Vec<_>>()),
    |array| <Plain as Codec<u32>>::unpack(array)?
);
codec_of!(
    Plain,
    bool,
    DataType::Boolean,
    |cells, page| cells.for_each(|&cell| page.booleans.push(cell.into(), 1)),
    |array| array.as_boolean().values().iter().collect()
);
codec_of!(
    Plain,
    String,
    DataType::Utf8,
    |cells, page| cells.for_each(|cell| put_bytes(&mut page.plain, cell.as_bytes())),
    |array| strings(array).collect()
);
codec_of!(
    Added,
    String,
    Layout { added: true, ..DataType::Utf8.into() },
    |cells, page| Plain::pack(cells, page),
    |array| <Plain as Codec<String>>::unpack(array)?
);
codec_of!(
    Plain,
    Vec<u8>,
    DataType::Binary,
    |cells, page| cells.for_each(|cell| put_bytes(&mut page.plain, cell)),
    |array| array.as_binary::<i32>().iter().map(|bytes| bytes.unwrap_or_default().to_vec()).collect()
);
codec_of!(
    Plain,
    Vec<String>,
    list_of(DataType::Utf8),
    |cells, page| for cell in cells {
        begin_list(page, cell.len());
        Plain::pack(cell.iter(), page);
    },
    |array| {
        let lists = array.as_list::<i32>().iter();
        lists.map(|list| list.map_or(Vec::new(), |list| strings(&list).collect())).collect()
    }
);
codec_of!(
    Plain,
    Vec<i64>,
    Layout { encoding: Encoding::DELTA_BINARY_PACKED, ..list_of(DataType::Int64).into() },
    |cells, page| for cell in cells {
        begin_list(page, cell.len());
        page.deltas.extend(cell);
    },
    |array| {
        let (ends, values) = integer_lists(array);
        ends.windows(2).map(|ends| values[ends[0] as usize..ends[1] as usize].to_vec()).collect()
    }
);
codec_of!(
    Plain,
    [i64; 32],
    <Plain as Codec<Vec<i64>>>::layout(),
    |cells, page| for cell in cells {
        begin_list(page, cell.len());
        page.deltas.extend(cell);
    },
    |array| {
        let (ends, values) = integer_lists(array);
        if let Some(length) = ends.windows(2).map(|ends| ends[1] - ends[0]).find(|&length| length != 32) {
            return Err(format!("a list of {length} where 32 are needed"));
        }
        Cow::Borrowed(&values[ends[0] as usize..].as_chunks().0[..array.len()])
    }
);

impl<T: Named + Default> Codec<T> for Name {
    fn layout() -> Layout {
        let data_type = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let names = T::ALL.iter().map(|&(_, name, about)| (name, about)).collect();
        Layout { names, encoding: Encoding::RLE_DICTIONARY, ..data_type.into() }
    }

    #[inline]
    fn pack<'a>(cells: impl ExactSizeIterator<Item = &'a T> + Clone, page: &mut Values) {
        const { assert!(T::ALL.len() <= 256) };
        page.names.extend(T::ALL[page.names.len()..].iter().map(|entry| entry.1));
        page.keys.extend(cells.map(|cell| cell.index() as u8));
    }

    fn unpack(array: &dyn Array) -> Cells<'_, T> {
        let array = array.as_dictionary::<Int32Type>();
        let (names, keys) = (array.values().as_string::<i32>(), array.keys().values());
        let known: Vec<_> =
            names.iter().enumerate().map(|(at, name)| T::find(name?.as_bytes(), at)).collect();
        let mut unknown = None;
        let cells = keys.iter().map(|&key| {
            known.get(key as usize).copied().flatten().unwrap_or_else(|| {
                unknown = Some(key as usize);
                T::default()
            })
        });
        let cells = cells.collect();
        unknown.map_or(Ok(cells), |key| {
            Err(format!("the unknown name {:?}", names.iter().nth(key).flatten().unwrap_or_default()))
        })
    }
}

fn list_of(data_type: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", data_type, false)))
}

/// Adds the levels of a list. An empty one takes a slot too.
#[inline]
fn begin_list(page: &mut Values, length: usize) {
    for start in (0..length.max(1)).step_by(64) {
        let slots = (length - start).clamp(1, 64);
        let ones = u64::MAX >> (64 - slots);
        page.repeated.push(ones & !u64::from(start == 0), slots);
        page.defined.push(if length == 0 { 0 } else { ones }, slots);
    }
}

fn strings(array: &dyn Array) -> impl Iterator<Item = String> {
    array.as_string::<i32>().iter().map(|text| text.unwrap_or_default().to_owned())
}

/// Where the lists start and end, and all their values.
fn integer_lists(array: &dyn Array) -> (&[i32], &[i64]) {
    let lists = array.as_list::<i32>();
    (lists.offsets(), lists.values().as_primitive::<Int64Type>().values())
}
