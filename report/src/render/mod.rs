//! An [`Outcome`](crate::Outcome) in each format. None of them holds the program's arguments.

mod changes;
mod html;
mod json;
mod junit;
mod sarif;
mod text;

pub use self::html::html;
pub use self::json::json;
pub use self::junit::junit;
pub use self::sarif::sarif;
pub use self::text::{Palette, finding, text};
