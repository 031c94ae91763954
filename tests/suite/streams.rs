//! The model between launches.

mod assumptions;
mod cpu;
mod flags;
mod memory;
mod oracle;
mod recordings;
mod script;
mod tensors;
mod unchecked;
