//! A trace, decoded into what its threads did. The layers above know no kind of row and no flag.
//!
//! A [`Program`] holds the launches and their machine code. A [`File`] of events comes as [`Chunk`]s, one for each
//! cluster, whose [`Row`]s decode to [`Op`](op::Op)s. An operation's [`Operand`]s give its bytes.
//!
//! ```no_run
//! use warptrace_analysis::trace::{File, Program, Space};
//! use warptrace_schema::{Event, Trace};
//!
//! let program = Program::load(&Trace::open("run-7".as_ref())?)?;
//! let mut written = 0;
//! for part in program.trace.parts::<Event>()? {
//!     let file = File::load(&program, part)?;
//!     for row in (0..file.len()).map(|index| file.row(&program, index)) {
//!         row.for_each_operand(|operand| {
//!             if operand.space == Space::Global && operand.writes() {
//!                 written += operand.footprint.bytes(&file);
//!             }
//!         });
//!     }
//! }
//! println!("{written} bytes written");
//! # Ok::<(), warptrace_schema::Error>(())
//! ```

pub mod activity;
pub mod bytes;
mod chunk;
mod decode;
mod features;
mod file;
pub(crate) mod footprint;
mod geometry;
pub(crate) mod heap;
pub mod host;
mod ids;
mod names;
pub mod op;
mod patterns;
pub(crate) mod program;
mod site;
pub(crate) mod tensor_map;
pub mod unchecked;
mod unrecorded_ops;

pub use chunk::{Chunk, WarpRows};
pub use decode::{RESERVED_SHARED_BYTES, Row};
pub use features::KernelFeatures;
pub use file::File;
pub(crate) use file::{Joiner, Postponed};
pub use footprint::{Class, Footprint, Mode, Operand, PerLane, Range, SharedBox};
pub use geometry::{Geometry, clusters};
pub use ids::*;
pub(crate) use names::name_site;
pub use names::{short_name, telling_name};
pub(crate) use patterns::mix;
pub use program::{Kernel, Program};
pub(crate) use site::Strictness;
pub use site::{Peek, Site, Watch};
pub use unchecked::UncheckedKind;
pub use unrecorded_ops::{Position, Unrecorded, UnrecordedOps, WarpDecoder};
