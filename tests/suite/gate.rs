//! A new bug never passes a gate.
