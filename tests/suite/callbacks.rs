//! The Sanitizer API's callbacks on the host.
