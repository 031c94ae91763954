//! One column's Parquet pages.
//!
//! Writing is the recorder's bottleneck, and Arrow's writer spends several times as long on levels and
//! copies as zstd does on the values. So values go from the rows straight into a page's bytes, in the
//! four encodings that the tables need. The `parquet` crate frames the pages and writes the footer.
//!
//! A column is a required or optional value, or a required list of required values. So a level is one bit.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use rustc_hash::FxHashMap;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use super::encodings::{Bits, Deltas, literal_run, repeated_run};
use super::steps::ADDRESS_STEP;

/// A page is closed at either size, so that the open pages of all columns stay in the cache.
const PAGE_ROWS: usize = 1 << 15;
const PAGE_BYTES: usize = 1 << 18;
/// Starting zstd takes longer than reading a column of this size does.
const SMALL_BYTES: usize = 256;

/// What a column's values are put into. A column uses one of them.
#[derive(Default)]
pub struct Values {
    /// `PLAIN` bytes.
    pub plain: Vec<u8>,
    pub booleans: Bits,
    pub deltas: Deltas,
    /// Positions in `names`, a byte each.
    pub keys: Vec<u8>,
    pub names: Vec<&'static str>,
    /// Numbers, each with how often it stands in a row.
    pub runs: Vec<(u32, u32)>,
    /// For an optional value or a list: whether each slot holds a value.
    pub defined: Bits,
    /// For a list: whether each slot continues the list of the one before.
    pub repeated: Bits,
}

pub struct Pages {
    pub values: Values,
    column: ColumnDescPtr,
    encoding: Encoding,
    /// The rows of the open page.
    rows: usize,
    closed: Chunk,
    /// The distinct numbers of all runs, and the position of each.
    numbers: (Vec<u32>, FxHashMap<u32, u32>),
    nulls: usize,
    /// Decided by the first page.
    effort: Option<Effort>,
}

/// How hard zstd tries.
#[derive(Clone, Copy, PartialEq)]
enum Effort {
    None,
    /// Of random offsets, only the levels shrink.
    Glance,
    /// Scattered addresses have little to be found.
    Quick,
    Full,
}

/// Pages with their headers.
#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    values: i64,
    uncompressed: i64,
}

impl Chunk {
    fn add(&mut self, page: Page, uncompressed: usize) -> Result<()> {
        let mut sink = TrackedWrite::new(&mut self.bytes);
        let written =
            SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, uncompressed))?;
        self.values += i64::from(written.num_values);
        self.uncompressed += written.uncompressed_size as i64;
        sink.into_inner().map(drop)
    }
}

/// What the columns of a file share.
#[derive(Default)]
pub struct Workspace {
    zstd: Option<Compressor<'static>>,
    page: Vec<u8>,
}

impl Pages {
    pub fn new(column: ColumnDescPtr, encoding: Encoding) -> Self {
        let (values, closed, numbers) = Default::default();
        Self { values, column, encoding, rows: 0, closed, numbers, nulls: 0, effort: None }
    }

    /// Counts rows whose values have been added, and closes the page if it is full.
    pub fn advance(&mut self, rows: usize, workspace: &mut Workspace) -> Result<()> {
        self.rows += rows;
        let bytes = self.values.plain.len() + self.values.deltas.bytes();
        if self.rows < PAGE_ROWS && bytes < PAGE_BYTES { Ok(()) } else { self.close_page(false, workspace) }
    }

    fn close_page(&mut self, is_last: bool, Workspace { zstd, page }: &mut Workspace) -> Result<()> {
        let Values { plain, booleans, deltas, keys, runs, defined, repeated, .. } = &mut self.values;
        let slots = std::mem::take(&mut self.rows).max(defined.len());
        self.nulls += defined.zeros();
        page.clear();
        repeated.drain_as_levels(page);
        defined.drain_as_levels(page);
        booleans.drain(page);
        if self.encoding == Encoding::DELTA_BINARY_PACKED {
            deltas.drain(page, self.column.physical_type() == Type::INT32);
        } else if !keys.is_empty() {
            page.push(8);
            literal_run(page, keys.len().div_ceil(8));
            keys.resize(keys.len().next_multiple_of(8), 0);
            page.append(keys);
        } else if !runs.is_empty() {
            let (numbers, positions) = &mut self.numbers;
            for (number, _) in runs.iter_mut() {
                *number = *positions.entry(*number).or_insert_with(|| {
                    numbers.push(*number);
                    numbers.len() as u32 - 1
                });
            }
            let width = numbers.len().ilog2() as usize + 1;
            page.push(width as u8);
            for (position, count) in runs.drain(..) {
                repeated_run(page, count as usize, &position.to_le_bytes()[..width.div_ceil(8)]);
            }
        }
        if page.is_empty() {
            std::mem::swap(page, plain);
        } else {
            page.append(plain);
        }
        let data = Page::DataPage {
            buf: self.compress(page, is_last, zstd)?,
            num_values: slots as u32,
            encoding: self.encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.closed.add(data, page.len())
    }

    fn compress(&mut self, page: &[u8], is_last: bool, zstd: &mut Option<Compressor>) -> Result<Bytes> {
        if self.effort.is_none() && is_last && page.len() <= SMALL_BYTES {
            self.effort = Some(Effort::None);
        }
        let is_address = self.column.physical_type() == Type::INT64
            && self.encoding == Encoding::PLAIN
            && self.column.name() != ADDRESS_STEP;
        let (level, least_match) = match self.effort {
            Some(Effort::None) => return Ok(Bytes::copy_from_slice(page)),
            Some(Effort::Glance) => (-128, 7),
            Some(Effort::Quick) => (1, 7),
            // Level 3 finds a block's addresses in the block before, and is then faster too.
            _ if is_address => (3, 5),
            _ => (1, 7),
        };
        let zstd = zstd.get_or_insert_default();
        zstd.set_compression_level(level)?;
        zstd.set_parameter(CParameter::MinMatch(least_match))?;
        let small = zstd.compress(page)?;
        self.effort.get_or_insert(match self.encoding {
            Encoding::DELTA_BINARY_PACKED if small.len() > page.len() / 4 * 3 => Effort::Glance,
            _ if small.len() > page.len() / 6 => Effort::Quick,
            _ => Effort::Full,
        });
        Ok(small.into())
    }

    /// The column chunk and its metadata. The column is empty again afterwards.
    pub fn finish(&mut self, rows: u64, workspace: &mut Workspace) -> Result<(Bytes, ColumnCloseResult)> {
        if self.rows > 0 {
            self.close_page(true, workspace)?;
        }
        let (numbers, names) = (std::mem::take(&mut self.numbers.0), &self.values.names);
        let (mut chunk, mut head) = (ColumnChunkMetaData::builder(self.column.clone()), Chunk::default());
        if self.encoding == Encoding::RLE_DICTIONARY {
            let mut page: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
            names.iter().for_each(|name| put_bytes(&mut page, name.as_bytes()));
            let dictionary = Page::DictionaryPage {
                num_values: (numbers.len() + names.len()) as u32,
                buf: self.compress(&page, true, &mut workspace.zstd)?,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            head.add(dictionary, page.len())?;
            chunk = chunk.set_dictionary_page_offset(Some(0));
        }
        let Chunk { mut bytes, values, uncompressed } = std::mem::take(&mut self.closed);
        // The next file's will be about as long.
        self.closed.bytes.reserve(bytes.len() + bytes.len() / 8);
        bytes.splice(..0, head.bytes.iter().copied());
        let nulls = Some(std::mem::take(&mut self.nulls) as u64);
        // Readers skip files by their least and greatest launch, and columns that hold only nulls.
        let ends = [numbers.iter().min(), numbers.iter().max()].map(|end| end.map(|&number| number as i32));
        if !numbers.is_empty() || (self.column.max_def_level(), self.column.max_rep_level()) == (1, 0) {
            chunk = chunk.set_statistics(match self.column.physical_type() {
                Type::INT32 => Statistics::int32(ends[0], ends[1], None, nulls, false),
                _ => Statistics::int64(None, None, None, nulls, false),
            });
        }
        self.numbers.1.clear();
        let metadata = chunk
            .set_compression(match self.effort.take() {
                Some(Effort::None) => Compression::UNCOMPRESSED,
                _ => Compression::ZSTD(ZstdLevel::default()),
            })
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, self.encoding])
            .set_num_values(values)
            .set_data_page_offset(head.bytes.len() as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(head.uncompressed + uncompressed)
            .build()?;
        let (bytes_written, (bloom_filter, column_index, offset_index)) =
            (bytes.len() as u64, (None, None, None));
        Ok((
            bytes.into(),
            ColumnCloseResult {
                bytes_written,
                rows_written: rows,
                metadata,
                bloom_filter,
                column_index,
                offset_index,
            },
        ))
    }
}

/// Adds a `PLAIN` byte array.
pub fn put_bytes(page: &mut Vec<u8>, bytes: &[u8]) {
    page.extend((bytes.len() as u32).to_le_bytes());
    page.extend(bytes);
}
