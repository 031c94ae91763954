//! Keeps warptrace traces as regression data, in a folder or on S3.
