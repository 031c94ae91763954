//! The macros that turn one declaration into a row type, its Arrow columns and its documentation.

/// An enum that is stored as its name, so that a trace never depends on a numbering.
pub trait Named: Copy + 'static {
    /// Every value with its name and meaning, in declaration order.
    const ALL: &'static [(Self, &'static str, &'static str)];

    /// The position in [`Self::ALL`].
    fn index(self) -> usize;

    /// The name that a trace stores.
    fn name(self) -> &'static str {
        Self::ALL[self.index()].1
    }

    /// The value with this name. The search starts at the position where it probably is.
    fn find(name: &[u8], likely: usize) -> Option<Self> {
        let mut entries = Self::ALL.get(likely).into_iter().chain(Self::ALL);
        entries.find(|entry| entry.1.as_bytes() == name).map(|entry| entry.0)
    }
}

macro_rules! named {
    ($(#[doc = $about:literal])+ $name:ident { $($(#[doc = $doc:literal])+ $variant:ident = $text:literal,)+ }) => {
        $(#[doc = $about])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[doc = $doc])+ #[serde(rename = $text)] $variant,)+ }

        impl $crate::Named for $name {
            const ALL: &'static [(Self, &'static str, &'static str)] =
                &[$((Self::$variant, $text, concat!($($doc),+)),)+];

            fn index(self) -> usize {
                self as usize
            }
        }

        impl Default for $name {
            fn default() -> Self {
                <Self as $crate::Named>::ALL[0].0
            }
        }
    };
}

/// The codec of a column: `Plain` unless the declaration names another.
#[cfg(feature = "io")]
macro_rules! codec {
    () => {
        $crate::io::codec::Plain
    };
    ($codec:ident) => {
        $crate::io::codec::$codec
    };
}

/// Declares a table's rows column by column too, if it gives that a name.
macro_rules! columns {
    (of $($row:tt)+) => {};
    ($name:ident of $row:ident { $($field:ident: $type:ty,)+ }) => {
        #[doc = concat!("[`", stringify!($row), "`]s, column by column.")]
        #[derive(Clone, Debug, Default)]
        pub struct $name { $(#[doc = concat!("See [`", stringify!($row), "`].")] pub $field: Vec<$type>,)+ }

        impl $name {
            /// One row. Only the fields that the caller uses are fetched.
            #[inline(always)]
            pub fn get(&self, row: usize) -> $row {
                $row { $($field: self.$field.get(row).copied().unwrap_or_default(),)+ }
            }

            /// Adds some of another's rows. A column that is empty in both stays so.
            pub fn extend_from(&mut self, other: &Self, rows: std::ops::Range<usize>) {
                let before = 0$(.max(self.$field.len()))+;
                $(if !other.$field.is_empty() {
                    self.$field.resize(before, Default::default());
                    self.$field.extend_from_slice(&other.$field[rows.clone()]);
                } else if !self.$field.is_empty() {
                    self.$field.resize(before + rows.len(), Default::default());
                })+
            }

            /// Makes room for so many more rows, in the columns that another has.
            pub fn reserve_like(&mut self, other: &Self, rows: usize) {
                $(if !other.$field.is_empty() {
                    self.$field.reserve(rows);
                })+
            }
        }

        #[cfg(feature = "io")]
        impl $crate::Columns for $name {
            type Row = $row;

            fn push(&mut self, row: $row) {
                $(self.$field.push(row.$field);)+
            }

            fn buffers(&mut self) -> Vec<&mut dyn $crate::io::column::Buffer> {
                vec![$(&mut self.$field,)+]
            }
        }
    };
}

macro_rules! table {
    (
        $(#[doc = $about:literal])+ $row:ident $(+ $derive:ident)* in $table:literal $(as $columns:ident)? {
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty $(as $codec:ident)?,)+
        }
    ) => {
        $(#[doc = $about])+
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize $(, $derive)*)]
        pub struct $row { $($(#[doc = $doc])+ pub $field: $type,)+ }

        columns!($($columns)? of $row { $($field: $type,)+ });

        #[cfg(feature = "io")]
        const _: () = {
            use $crate::io::codec::{BATCH_ROWS, Codec, Column};

            pub struct Batch { $(pub $field: [$type; BATCH_ROWS],)+ }

            impl $crate::io::codec::Packed for $row {
                type Batch = Batch;

                fn new_batch() -> Box<Batch> {
                    Box::new(Batch { $($field: std::array::from_fn(|_| Default::default()),)+ })
                }

                #[inline(always)]
                fn put(self, batch: &mut Batch, at: usize) {
                    $(batch.$field[at] = self.$field;)+
                }

                fn columns() -> Vec<Column<Self>> {
                    vec![$(Column {
                        name: stringify!($field),
                        about: concat!($($doc),+),
                        layout: <codec!($($codec)?) as Codec<$type>>::layout(),
                        pack: |batch: &Batch, rows, page| <codec!($($codec)?)>::pack(&batch.$field[..rows], page),
                    },)+]
                }
            }
        };

        #[cfg(feature = "io")]
        impl $crate::Table for $row {
            const NAME: &'static str = $table;
            const ABOUT: &'static str = concat!($($about),+);

            fn append(arrays: &[Option<arrow::array::ArrayRef>], count: usize, rows: &mut Vec<Self>) -> Result<(), String> {
                use $crate::io::codec::Codec;
                let mut arrays = arrays.iter();
                $(
                    let $field = arrays.next().and_then(Option::as_ref).map(|array| {
                        <codec!($($codec)?) as Codec<$type>>::unpack(array)
                            .map_err(|what| format!("the column {} holds {what}", stringify!($field)))
                    });
                    let $field = $field.transpose()?;
                )+
                // A few rows at a time, so that each column finds them in the nearest cache.
                for start in (0..count).step_by($crate::io::near_rows::<Self>()) {
                    let first = rows.len();
                    rows.resize_with(first + $crate::io::near_rows::<Self>().min(count - start), Self::default);
                    $(if let Some(cells) = &$field {
                        rows[first..].iter_mut().zip(&cells[start..]).for_each(|(row, cell)| row.$field.clone_from(cell));
                    })+
                }
                Ok(())
            }
        }
    };
}
