//! Keeps warptrace traces as regression data, in a folder or on S3.

mod expected;

pub use crate::expected::Expected;
