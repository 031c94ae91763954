//! Formats of reports, and suppressions.
