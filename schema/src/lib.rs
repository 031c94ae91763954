//! The trace format: every table and column, declared once with its meaning, and the reader and writer.
//!
//! A trace is a folder with one subfolder of Parquet files per table, and a [`Manifest`] that is renamed
//! into place last. Columns may be added within a format version; what one means never changes.
#![forbid(unsafe_code)]

#[macro_use]
mod declare;
mod code;
mod device;
mod host;
mod host_events;
mod host_memory;
mod manifest;

pub use code::*;
pub use declare::Named;
pub use device::*;
pub use host::*;
pub use host_events::*;
pub use host_memory::*;
pub use manifest::*;

#[cfg(feature = "io")]
mod io;
#[cfg(feature = "io")]
pub use io::{
    ColumnInfo, Columns, Error, EventBatches, Finished, Part, PartWriter, Result, Snapshot, Source, Table,
    TableInfo, TableWriter, Trace, TraceWriter, reference, run_length, tables,
};
