//! One column of a file that this crate wrote, from its pages straight into a vector.
//!
//! Reading is half of most analyses. Arrow's reader would copy each value twice more, and spend longer on a
//! list's levels than on its values. The `parquet` crate still finds the pages.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::bulk::Decompressor;

use super::Cause;
use super::decodings::{Run, deltas, run, sized};
use crate::{Kind, Named};

const _: () = assert!(cfg!(target_endian = "little"), "pages are unpacked in place");

/// No page that the writer makes comes near either.
const MOST_PAGE_BYTES: usize = 1 << 22;
const MOST_PAGE_SLOTS: usize = 1 << 22;

pub const UNDECODABLE: &str = "it is damaged: its pages cannot be decoded";

thread_local!(static WORKSPACE: RefCell<(Decompressor<'static>, Vec<u8>)> = RefCell::default());

/// A page as it is stored.
pub struct Stored<'a> {
    bytes: &'a [u8],
    is_compressed: bool,
    is_optional: bool,
    encoding: Encoding,
    slots: usize,
    dictionary: &'a [u8],
}

impl Stored<'_> {
    fn unpack_into(&self, into: &mut [u8]) -> Option<()> {
        if !self.is_compressed {
            return (self.bytes.len() == into.len()).then(|| into.copy_from_slice(self.bytes));
        }
        let size = WORKSPACE.with_borrow_mut(|(zstd, _)| zstd.decompress_to_buffer(self.bytes, into));
        (size.ok()? == into.len()).then_some(())
    }

    fn unpacked<T>(&self, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        if !self.is_compressed {
            return read(self.bytes);
        }
        WORKSPACE.with_borrow_mut(|(zstd, page)| {
            let size = zstd::zstd_safe::get_frame_content_size(self.bytes).ok()??;
            page.clear();
            page.reserve(MOST_PAGE_BYTES.min(size as usize));
            zstd.decompress_to_buffer(self.bytes, page).ok()?;
            read(page)
        })
    }

    /// Adds the dictionary's entries that the page names.
    fn look_up<T: Copy>(&self, cells: &mut Vec<T>, entries: &[T]) -> Option<()> {
        self.unpacked(|mut bytes| {
            let (width, end) = (*bytes.split_off_first()?, cells.len() + self.slots);
            while let left @ 1.. = end - cells.len() {
                match run(&mut bytes, width)? {
                    Run::Repeated(key, count) => {
                        cells.resize(cells.len() + count.min(left), *entries.get(key as usize)?)
                    }
                    Run::Packed(keys) => {
                        let keys = &keys[..keys.len().min(left)];
                        let greatest = keys.iter().fold(0, |most, &key| key.max(most));
                        let last = entries.get(usize::from(greatest)).filter(|_| width == 8)?;
                        let table: [T; 256] = std::array::from_fn(|key| *entries.get(key).unwrap_or(last));
                        cells.extend(keys.iter().map(|&key| table[usize::from(key)]));
                    }
                }
            }
            Some(())
        })
    }

    /// Adds `PLAIN` values, and zeros for nulls.
    fn plain<T: Pod>(&self, cells: &mut Vec<T>) -> Option<()> {
        let first = cells.len();
        cells.resize(first + self.slots, T::zeroed());
        let cells = &mut cells[first..];
        if self.encoding != Encoding::PLAIN {
            return None;
        } else if !self.is_optional {
            return self.unpack_into(bytemuck::cast_slice_mut(cells));
        }
        self.unpacked(|mut bytes| {
            let levels = run(&mut sized(&mut bytes)?, 1)?;
            let mut values = bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned);
            match levels {
                Run::Repeated(_, count) if count != self.slots => None,
                Run::Repeated(0, _) => Some(()),
                Run::Repeated(..) => {
                    cells.iter_mut().try_for_each(|cell| values.next().map(|value| *cell = value))
                }
                Run::Packed(bits) => {
                    cells.chunks_mut(32).zip(bits.chunks(4)).try_for_each(|(cells, bits)| {
                        let present = bits.iter().rfold(0, |all, &byte| all << 8 | u32::from(byte));
                        crate::lanes(present).try_for_each(|row| {
                            cells.get_mut(row).zip(values.next()).map(|(cell, value)| *cell = value)
                        })
                    })
                }
            }
        })
    }
}

/// What a column that is read this way can hold.
pub trait Cell: Copy {
    /// Adds a page's rows, if it is what the writer makes.
    fn decode(page: &Stored, cells: &mut Vec<Self>) -> Option<()>;
}

impl Cell for u32 {
    fn decode(page: &Stored, cells: &mut Vec<Self>) -> Option<()> {
        match page.encoding {
            Encoding::RLE_DICTIONARY => page.look_up(cells, &bytemuck::pod_collect_to_vec(page.dictionary)),
            Encoding::DELTA_BINARY_PACKED => {
                let end = cells.len() + page.slots;
                page.unpacked(|bytes| {
                    deltas(bytes, page.slots, |wide| cells.extend(wide.map(|cell| cell as u32)))
                })?;
                cells.truncate(end);
                Some(())
            }
            _ => page.plain(cells),
        }
    }
}

impl Cell for u64 {
    fn decode(page: &Stored, cells: &mut Vec<Self>) -> Option<()> {
        page.plain(cells)
    }
}

impl Cell for Kind {
    fn decode(page: &Stored, cells: &mut Vec<Self>) -> Option<()> {
        let mut names = page.dictionary;
        let names = std::iter::from_fn(|| sized(&mut names));
        let kinds: Vec<Self> = names.enumerate().map_while(|(at, name)| Self::find(name, at)).collect();
        page.look_up(cells, &kinds)
    }
}

impl Cell for [i64; 32] {
    fn decode(page: &Stored, cells: &mut Vec<Self>) -> Option<()> {
        page.unpacked(|mut bytes| {
            let (Run::Packed(repeated), Run::Repeated(1, slots)) =
                (run(&mut sized(&mut bytes)?, 1)?, run(&mut sized(&mut bytes)?, 1)?)
            else {
                return None;
            };
            let lists = repeated.as_chunks().0;
            let are_whole =
                slots == 32 * lists.len() && lists.iter().all(|&list| u32::from_le_bytes(list) == !1);
            cells.reserve(page.slots / 32);
            deltas(bytes, page.slots, |list| cells.push(list)).filter(|()| are_whole && slots == page.slots)
        })
    }
}

/// A vector of cells, whatever their type.
pub trait Buffer {
    fn rows(&self) -> usize;
    fn decode(&mut self, page: &Stored) -> Option<()>;
    /// Removes those of these rows that it has.
    fn remove(&mut self, rows: Range<usize>);
}

impl<T: Cell> Buffer for Vec<T> {
    fn rows(&self) -> usize {
        self.len()
    }

    fn decode(&mut self, page: &Stored) -> Option<()> {
        T::decode(page, self)
    }

    fn remove(&mut self, rows: Range<usize>) {
        self.drain(rows.start.min(self.len())..rows.end.min(self.len()));
    }
}

/// Reads some of a column's rows, a page at a time.
pub struct ColumnReader {
    pages: SerializedPageReader<Bytes>,
    is_compressed: bool,
    is_optional: bool,
    dictionary: Vec<u8>,
    /// The row at which the next page starts.
    position: usize,
    wanted: Range<usize>,
}

impl ColumnReader {
    pub fn new(file: &Bytes, chunk: &ColumnChunkMetaData, wanted: Range<usize>) -> Result<Self, Cause> {
        // The crate would make a decompressor for each column, which takes longer than most columns do.
        let as_stored = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        Ok(Self {
            pages: SerializedPageReader::new(Arc::new(file.clone()), &as_stored, 0, None)?,
            is_compressed: chunk.compression() != Compression::UNCOMPRESSED,
            is_optional: chunk.column_descr().max_def_level() > 0,
            dictionary: Vec::new(),
            position: 0,
            wanted,
        })
    }

    /// How many of the wanted rows are still to come.
    pub fn left(&self) -> usize {
        self.wanted.end.saturating_sub(self.position.max(self.wanted.start))
    }

    /// Adds the wanted rows of the next page, which may be none.
    pub fn read_page(&mut self, cells: &mut dyn Buffer) -> Result<(), Cause> {
        let page = self.pages.get_next_page()?.ok_or("it holds fewer rows than its footer says")?;
        let (first, slots) = (cells.rows(), page.num_values() as usize);
        let stored = Stored {
            bytes: page.buffer(),
            is_compressed: self.is_compressed,
            is_optional: self.is_optional,
            encoding: page.encoding(),
            slots,
            dictionary: &self.dictionary,
        };
        match page {
            Page::DictionaryPage { .. } => {
                self.dictionary = stored.unpacked(|bytes| Some(bytes.to_vec())).ok_or(UNDECODABLE)?
            }
            Page::DataPage { .. } if self.position + slots <= self.wanted.start => self.position += slots,
            Page::DataPage { .. } if slots <= MOST_PAGE_SLOTS => {
                cells.decode(&stored).ok_or(UNDECODABLE)?;
                let [start, end] =
                    [self.wanted.start, self.wanted.end].map(|row| first + row.saturating_sub(self.position));
                self.position += cells.rows() - first;
                cells.remove(end..usize::MAX);
                cells.remove(first..start);
            }
            _ => return Err(UNDECODABLE.into()),
        }
        Ok(())
    }
}
