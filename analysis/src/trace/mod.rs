//! A trace, decoded. This is the only part of the analysis that knows kinds of rows, flags and files.

pub mod activity;
pub mod bytes;
pub(crate) mod file;
pub(crate) mod footprint;
pub mod host;
mod ids;
mod names;
pub(crate) mod program;
pub(crate) mod tensor_map;
pub mod unchecked;

pub use ids::*;
pub(crate) use names::name_site;
pub use names::short_name;
pub use unchecked::UncheckedKind;
