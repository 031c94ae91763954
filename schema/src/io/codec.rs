//! How a field of a row is put into a page, and taken from an Arrow array.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::*;
use bytemuck::Pod;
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

/// So many rows are packed at a time. They stay in the nearest cache.
pub const BATCH_ROWS: usize = 256;

/// A row that can be written.
pub trait Packed: Sized {
    /// An array for each column, so that packing one is a loop over neighbouring values.
    type Batch;
    fn new_batch() -> Box<Self::Batch>;
    fn put(self, batch: &mut Self::Batch, at: usize);
    fn columns() -> Vec<Column<Self>>;
}

/// One column of a table of `Row`.
pub struct Column<Row: Packed> {
    pub name: &'static str,
    pub about: &'static str,
    pub layout: Layout,
    /// Adds so many of a batch's rows to a page.
    pub pack: fn(&Row::Batch, usize, &mut Values),
}

/// A batch's values of one column, or what is wrong with them.
pub type Cells<'a, T> = Result<Cow<'a, [T]>, String>;

pub trait Codec<T: Clone + Default + 'static> {
    fn layout() -> Layout;
    fn pack(cells: &[T], page: &mut Values);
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
            fn pack($cells: &[$type], $page: &mut Values) {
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
            |cells, page| page.plain.extend_from_slice(bytemuck::cast_slice(cells)),
            |array| Cow::Borrowed(array.as_primitive::<$arrow>().values())
        );
        codec_of!(
            Sparse,
            $type,
            Layout { nullable: true, ..<$arrow>::DATA_TYPE.into() },
            |cells, page| cells.chunks(64).for_each(|cells| pack_sparse(cells, page)),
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
    |cells, page| pack_runs(cells, &mut page.runs),
    |array| <Plain as Codec<u32>>::unpack(array)?
);
codec_of!(
    Counted,
    u32,
    Layout { encoding: Encoding::DELTA_BINARY_PACKED, ..DataType::UInt32.into() },
    |cells, page| page.deltas.extend(&cells.iter().map(|&cell| cell.into()).collect::<Vec<_>>()),
    |array| <Plain as Codec<u32>>::unpack(array)?
);
codec_of!(
    Plain,
    bool,
    DataType::Boolean,
    |cells, page| cells.iter().for_each(|&cell| page.booleans.push(cell.into(), 1)),
    |array| array.as_boolean().values().iter().collect()
);
codec_of!(
    Plain,
    String,
    DataType::Utf8,
    |cells, page| cells.iter().for_each(|cell| put_bytes(&mut page.plain, cell.as_bytes())),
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
    |cells, page| cells.iter().for_each(|cell| put_bytes(&mut page.plain, cell)),
    |array| array.as_binary::<i32>().iter().map(|bytes| bytes.unwrap_or_default().to_vec()).collect()
);
codec_of!(
    Plain,
    Vec<String>,
    list_of(DataType::Utf8),
    |cells, page| for cell in cells {
        begin_list(page, cell.len());
        Plain::pack(&cell[..], page);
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
    fn pack(cells: &[T], page: &mut Values) {
        const { assert!(T::ALL.len() <= 256) };
        page.names.extend(T::ALL[page.names.len()..].iter().map(|entry| entry.1));
        page.keys.extend(cells.iter().map(|cell| cell.index() as u8));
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

/// Adds up to 64 cells, with null for zero.
#[inline(always)]
fn pack_sparse<T: Pod + PartialEq>(cells: &[T], page: &mut Values) {
    let is_present = |cell: &T| *cell != T::zeroed();
    let count = cells.iter().fold(0u32, |count, cell| count + u32::from(is_present(cell))) as usize;
    if count == 0 {
        return page.defined.push(0, cells.len());
    }
    let present =
        cells.iter().zip(0..).fold(0, |bits, (cell, row)| bits | u64::from(is_present(cell)) << row);
    let mut kept = [T::zeroed(); 64];
    let mut rows = present;
    for cell in &mut kept[..count] {
        *cell = cells[rows.trailing_zeros() as usize];
        rows &= rows - 1;
    }
    page.plain.extend_from_slice(bytemuck::cast_slice(&kept[..count]));
    page.defined.push(present, cells.len());
}

/// Adds each run of equal cells with its length. The first may continue the last that there is.
fn pack_runs(mut cells: &[u32], runs: &mut Vec<(u32, u32)>) {
    while let Some(&cell) = cells.first() {
        let length = run_length(cells);
        match runs.last_mut() {
            Some(last) if last.0 == cell => last.1 += length as u32,
            _ => runs.push((cell, length as u32)),
        }
        cells = &cells[length..];
    }
}

/// How many of the cells at the front are equal to the first.
#[inline(always)]
pub fn run_length(cells: &[u32]) -> usize {
    let same = cells.as_chunks::<8>().0.iter().take_while(|chunk| **chunk == [cells[0]; 8]).count() * 8;
    same + cells[same..].iter().take_while(|&&cell| cell == cells[0]).count()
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
