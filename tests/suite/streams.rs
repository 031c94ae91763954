//! The model between launches.

mod assumptions;
mod flags;
mod memory;
mod oracle;
mod recordings;
mod script;
mod unchecked;
