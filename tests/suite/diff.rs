//! Fingerprints and `diff`.
